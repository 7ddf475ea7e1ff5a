"""What only the client can read for a spec's environments: its files, and its own packages."""

import os
import re
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import SpecError


def with_files_read(keys: Mapping[str, Any], source: str = "") -> dict[str, Any]:
    """A spec's keys, with requirements files and `sync` read, and conda prefixes made absolute.

    `source` is the spec's file. Without one, paths start at the current folder. Whatever is
    malformed stays as it is, for the models to refuse.
    """
    client = keys["client"] if isinstance(keys.get("client"), Mapping) else {}
    installed = cache(_installed)

    def read(shape: Any, path: str) -> Any:
        if not (isinstance(shape, Mapping) and isinstance(shape.get("environment"), Mapping)):
            return shape
        given = shape["environment"]
        if _is_on(given.get("sync")) and not (given.get("name") or given.get("conda")):
            given = {**given, "installed": installed()}
        try:
            return {**shape, "environment": _environment(given, source, client)}
        except SpecError as error:
            where = f"{source}: " if source else ""
            raise SpecError(f"{where}{path}environment.requirements: {error}") from None

    spec = dict(read(keys, ""))
    if "scheduler" in spec:
        spec["scheduler"] = read(spec["scheduler"], "scheduler.")
    if isinstance(groups := spec.get("groups"), Mapping):
        spec["groups"] = {name: read(it, f"groups.{name}.") for name, it in groups.items()}
    return spec


def _is_on(value: object) -> bool:
    return str(value).lower() in ("true", "yes", "on", "1", "t", "y")


def _installed() -> dict[str, Any]:
    from .installed import read_installed  # Most specs do without its imports.

    return read_installed()


def _folder(source: str) -> Path:
    is_a_pipe = source.startswith(("/dev/stdin", "/dev/fd/", "/proc/"))
    return Path(source).expanduser().absolute().parent if source and not is_a_pipe else Path.cwd()


def _usual_dask(client: Mapping[str, Any]) -> Any:
    from importlib.metadata import version  # Most specs do without its imports.

    return client.get("dask") or version("distributed")


def _environment(given: Mapping[str, Any], source: str, client: Mapping[str, Any]) -> Any:
    keys, conda, files = dict(given), given.get("conda"), given.get("requirements")
    # `~` and variables are the node's to expand.
    if isinstance(conda, os.PathLike) or (isinstance(conda, str) and re.match(r"\.|.+/", conda)):
        prefix = str(conda)
        keys["conda"] = prefix if prefix[0] in "/~$" else os.path.normpath(_folder(source) / prefix)
    files = files if isinstance(files, list | tuple) else [files]
    if not (files and all(isinstance(it, str | os.PathLike) and it for it in files)):
        if keys.get("installed") and not keys.get("dask"):
            keys["dask"] = _usual_dask(client)
        return keys
    from .requirements import RequirementsReader  # Most specs do without its imports.

    pythons = keys.get("python"), client.get("python"), "{}.{}".format(*sys.version_info)
    python = next(found[0] for it in pythons if (found := re.search(r"3\.\d+", str(it))))
    reader = RequirementsReader(_folder(source), python)
    for file in files:
        reader.read(os.fspath(file))
    usual = _usual_dask(client)
    if isinstance(it := keys.get("dask") or usual, str) and re.match(r"20\d\d\.\d", it):
        keys["dask"] = reader.dask(keys.get("dask"), usual)
    return keys | {"requirements": {"lines": reader.lines, "constraints": reader.constraints}}
