"""Packages' names and releases, this process's Dask and Python, and whether another's differ."""

import re
import sys
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version

Versions = Mapping[str, str]


def release(text: str) -> tuple[int, ...]:
    """A version as three numbers, so that `2023.01` and `2023.1.0` are one release."""
    return (*map(int, re.findall(r"\d+", text)[:3]), 0, 0, 0)[:3]


def project_name(line: str) -> str:
    """The name at the start of a requirement, in the spelling that indexes use."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", line.strip())[0]).lower().strip("-")


@cache
def here() -> Versions:
    return {"dask": version("distributed"), "python": "{}.{}".format(*sys.version_info)}


def differ(one: Versions, other: Versions) -> bool:
    return release(one["dask"]) != release(other["dask"]) or one["python"] != other["python"]


def named(versions: Versions) -> str:
    return f"Dask {versions['dask']} on Python {versions['python']}"


def client_refusal(client: Versions, cluster: Versions, offered: Mapping[str, Versions]) -> str:
    """Why the client may not connect. Empty if it may."""
    if not differ(client, cluster):
        return ""
    built = f'{{dask: "{client["dask"]}", python: "{client["python"]}"}}'
    fitting = next((name for name, it in offered.items() if not differ(client, it)), built)
    return (
        f"the cluster has {named(cluster)}, and this client has {named(client)}. Create it with "
        f"`environment: {fitting}`, or connect from Python {cluster['python']} with "
        f"dask=={cluster['dask']} distributed=={cluster['dask']}"
    )
