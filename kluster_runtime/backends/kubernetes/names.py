"""The names and labels of Kluster's objects. They hold digests, so any cluster's name fits."""

import hashlib
import re
from pathlib import Path

from .api import Object

PREFIX = "kluster-"
OURS = {"app.kubernetes.io/managed-by": "kluster"}
TAG_LABEL = "kluster.dask/tag"
FOLDER_LABEL = "kluster.dask/folder"
JOB_NOTE = "kluster.dask/job"
FOLDER_NOTE = "kluster.dask/folder"
CONTAINER = "dask"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def pod_name(tag: str, index: int) -> str:
    """Known before the submit, so that a lost answer loses nothing."""
    group = tag.removeprefix(PREFIX).rpartition("-")[0]
    return f"{PREFIX}{re.sub('[^a-z0-9]', '-', group.lower())[:24]}-{digest(tag)}-{index}"


def lasting_part(folder: Path) -> Path:
    """What a client's folder and its head's have in common."""
    return Path(folder.parent.name, folder.name)


def secret_name(folder: Path) -> str:
    return PREFIX + digest(str(lasting_part(folder)))


def selector(labels: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items())


def owned_by(owner: Object) -> list[Object]:
    known = {key: owner["metadata"][key] for key in ("name", "uid")}
    return [{"apiVersion": "v1", "kind": owner["kind"], **known}]
