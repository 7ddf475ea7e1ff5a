"""Reads pip's requirements files, in the client. What comes out names no other local file to read.

Jobs install the lines with uv, from another folder. So includes are followed, paths are made
absolute, and each option gets a line of its own, under its long name.
"""

import codecs
import hashlib
import logging
import os
import re
import shlex
from collections.abc import Iterator
from getopt import GetoptError, getopt
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ..errors import SpecError
from .model import quoted
from .values import without_secrets

MAX_BYTES = 512 * 1024
_DASK = ("dask", "distributed")
_SHORT = {
    "-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url",
    "-f": "--find-links",
}  # fmt: skip
_OPTIONS = (
    *(f"{it[2:]}=" for it in _SHORT.values()), "extra-index-url=", "trusted-host=", "no-binary=",
    "only-binary=", "use-feature=", "no-index", "pre", "prefer-binary", "require-hashes",
)  # fmt: skip
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tar.bz2", ".tgz")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_LOCAL = re.compile(r"(?P<name>[\w.-]+ *(\[.*?\])? *@ *)?(?P<path>.+?)(?P<extras>\[[\w, .-]*\])?")
# `pip freeze` names a version that an index may have from a stranger, or a wheel that is long gone.
_KLUSTER = re.compile(r"kluster[-_.]runtime(?![\w./\\-])", re.IGNORECASE)
_REMOTE = re.compile(r"([\w.-]+ *(\[.*?\])? *@ *)?(?!file:)[a-z][\w+]*://")


class RequirementsReader:
    """`folder` is where relative names start, and `python` is the version that jobs will have."""

    def __init__(self, folder: Path, python: str) -> None:
        self.lines: list[str] = []
        self.constraints: list[str] = []
        self._folder, self._room = folder, MAX_BYTES
        self._dask: list[Requirement] = []
        self._in_jobs = {
            "python_version": python, "python_full_version": f"{python}.99",
            "sys_platform": "linux", "platform_system": "Linux", "os_name": "posix",
        }  # fmt: skip

    def read(self, name: str) -> None:
        self._read(file := self._folder / _at_home(name), (), self.lines)
        if not self.lines:
            _tell(f"{file} names no packages, so jobs get only Dask")

    def dask(self, given: str | None, usual: str) -> str:
        """The release of Dask to build with: the `given` one, the files' own, or the `usual`."""
        limits = [it for wanted in self._dask for it in wanted.specifier]
        exact = [it.version for it in limits if "==" in it.operator and "*" not in it.version]
        version = given or next(iter(exact), usual)
        if "--require-hashes" in self.lines and not exact:
            raise SpecError("--require-hashes needs dask and distributed, with their hashes, too")
        for wanted in self._dask:
            if not wanted.specifier.contains(version, prereleases=True):
                if given:
                    raise SpecError(f"asks for {wanted}, and dask is {given}; change one of them")
                other = f"also for {version}" if exact else f"this client has {version}"
                raise SpecError(f"asks for {wanted}, and {other}; pin one release, with ==")
        return version

    def _read(self, file: Path, above: tuple[Path, ...], into: list[str]) -> None:
        content = self._content(file)
        if file.resolve() in above or len(above) > 20:
            raise SpecError(f"{file} includes itself; remove that line")
        for number, typed in _logical_lines(content):
            try:
                if not typed.isprintable() or "\ufffd" in typed:
                    raise SpecError("is not plain text; save the file as UTF-8")
                # A variable that only the job has is expanded there.
                line = re.sub(r"\$\{(\w+)\}", lambda it: os.environ.get(it[1]) or it[0], typed)
                if line.startswith("-"):
                    self._take_options(line, file, (*above, file.resolve()), into)
                else:
                    self._take(line, file, into)
            except (SpecError, GetoptError, OSError, ValueError) as error:
                raise SpecError(f"{file}, line {number}: {without_secrets(str(error))}") from None

    def _content(self, file: Path) -> bytes:
        try:
            with file.open("rb") as stream:
                content = stream.read(self._room + 1)
        except (OSError, ValueError) as error:
            raise SpecError(f"cannot read {file}: {getattr(error, 'strerror', error)}") from None
        self._room -= len(content)
        if self._room < 0:
            raise SpecError(f"{file} is over the limit of {MAX_BYTES // 1024} KiB in all")
        return content

    def _take_options(
        self, line: str, file: Path, above: tuple[Path, ...], into: list[str]
    ) -> None:
        # What is to be installed may hold spaces, and a marker's quotes.
        if editable := re.fullmatch(r"(?:-e *|--editable[ =]+)(['\"]?)(.+)\1", line):
            return self._take(editable[2], file, into, editable=True)
        options, rest = getopt(shlex.split(line.replace("\\", "/")), "r:c:i:f:", _OPTIONS)
        if rest:
            raise SpecError(f"{_shown(rest[0])} follows an option; give it a line of its own")
        for typed, value in options:
            option, is_url = _SHORT.get(typed, typed), "://" in value or "${" in value
            if option in ("--requirement", "--constraint"):
                if is_url:
                    self.lines.append(f"{option} {value}")
                else:
                    kind = self.constraints if option == "--constraint" else self.lines
                    self._read(file.parent / _at_home(value), above, kind)
            elif option in ("--no-binary", "--only-binary"):
                self.lines += [f"{option} {name}" for name in value.split(",") if name]
            elif option.endswith(("-url", "-links")) and not is_url:
                self.lines.append(f"{option} {self._found(value, file).as_uri()}")
            elif option in ("--prefer-binary", "--use-feature"):
                _tell(f"{file}: {option} has no effect, since uv installs the packages")
            else:
                self.lines.append(f"{option} {value}".strip())

    def _take(self, line: str, file: Path, into: list[str], *, editable: bool = False) -> None:
        wanted, hashes = _split(line, r" +(?=--?[a-zA-Z])")
        if other := re.search(r"(?<!\S)(?!--hash\b)-[\w-]+", hashes):
            raise SpecError(f"{other[0]} cannot follow a package here; only --hash can")
        place, marker = _split(wanted, r" *; *(?=[('\"]|[a-z_]+ *(?:[<>]|[=!~]=|in |not ))")
        if _KLUSTER.match(wanted):
            _tell(f"{file}: kluster-runtime is left out, since jobs bring what they need of it")
        elif "${" in wanted or _REMOTE.match(wanted):
            # uv has no editable checkouts, and nobody could edit one in a build.
            into.append(f"-e {line}" if editable and not _REMOTE.match(wanted) else line)
        elif editable or re.search(r"^[.~]|[/\\]|^file:|@ *\.", place) or place.endswith(_ARCHIVES):
            local, stamp = self._local(place, file)
            parts = "-e" * editable, local, marker and f"; {marker}", hashes, stamp
            into.append(" ".join(filter(None, parts)))
        else:
            self._check(wanted)
            into.append(line)

    def _check(self, wanted: str) -> None:
        try:
            package = Requirement(wanted)
        except InvalidRequirement:
            raise SpecError(
                f"{_shown(wanted)} is not a requirement for pip; write it as in numpy==2.3, or "
                "use {conda: NAME} for an environment of conda's"
            ) from None
        name, marker = canonicalize_name(package.name), package.marker
        if name in _DASK and (not marker or marker.evaluate(self._in_jobs)):
            self._dask.append(package)

    def _local(self, place: str, file: Path) -> tuple[str, str]:
        """A project or an archive as a URL, and a comment that changes when it must be rebuilt."""
        parts = _LOCAL.fullmatch(place)
        assert parts
        name, fragment = parts["path"].replace("\\", "/"), ""
        if name.startswith("file:"):
            name, mark, fragment = re.sub(r"^file:(//(localhost)?)?", "", name).partition("#")
            name, fragment = unquote(name), mark + fragment
        path = self._found(name, file, project=True)
        if not path.exists() and re.search(r"feedstock_root|conda-bld|/croot/|/work$", name):
            raise SpecError(
                "names the folder that conda built a package in; write the file with "
                "`pip list --format=freeze`, or use {conda: NAME}"
            )
        files = [path / it for it in _PROJECT_FILES]
        state = [it.read_bytes() for it in files if it.is_file()] or (
            path.is_file() and (path.stat().st_size, path.stat().st_mtime)
        )
        stamp = hashlib.sha256(repr(state).encode()).hexdigest()[:12]
        return (
            f"{parts['name'] or ''}{path.as_uri()}{fragment}{parts['extras'] or ''}",
            f"# {stamp}",
        )

    def _found(self, name: str, file: Path, *, project: bool = False) -> Path:
        """Look beside the file, and then where pip is likely to be run: `-e .` is for there."""
        if (path := _at_home(name)).is_absolute():  # Only the nodes need to see it.
            return path
        places = [Path(os.path.normpath(it / path)) for it in (file.parent, self._folder)]
        for place in places:
            is_project = place.is_file() or any((place / it).exists() for it in _PROJECT_FILES)
            if is_project if project else place.exists():
                return place
        what = "project or archive" if project else "folder"
        raise SpecError(f"there is no {what} at {' or '.join(dict.fromkeys(map(str, places)))}")


def _logical_lines(content: bytes) -> Iterator[tuple[int, str]]:
    """Each line with its continuations and without its comment, and the number that it has."""
    # PowerShell's `>` writes UTF-16. A comment may be in any encoding.
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    whole, first = "", 0
    for number, line in enumerate([*re.split(r"\r\n?|\n", text), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", line).rstrip()
        whole, first = whole + line.removesuffix("\\"), first or number
        if not line.endswith("\\"):
            if whole.strip():
                yield first, " ".join(whole.split())
            whole, first = "", 0


def _split(text: str, pattern: str) -> tuple[str, str]:
    before, after, *_ = *re.split(pattern, text, maxsplit=1), ""
    return before, after


def _at_home(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111  # Path's raises for an unknown user.


def _shown(text: str) -> str:
    return quoted(without_secrets(text))  # In this order, since a long text is cut.


def _tell(notice: str) -> None:
    logging.getLogger("kluster").warning("%s", notice)
