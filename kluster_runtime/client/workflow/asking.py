"""What a run adds to its spec, for a command that knows nothing of Kluster."""

import json
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ...agent import workdir
from ...spec.cluster import ClusterSpec
from ..surroundings import with_env

Keys = dict[str, Any]


def for_command(spec: ClusterSpec, command: Sequence[str]) -> Keys:
    """The spec's keys, with jobs that start in this folder and import from beside the script."""
    # Unlike Path's, this check takes a word of any length.
    scripts = [Path(word) for word in command if word.endswith(".py") and os.path.isfile(word)]  # noqa: PTH113
    folders = [Path.cwd(), *(script.resolve().parent for script in scripts[:1])]
    variable = {workdir.VARIABLE: json.dumps(list(map(str, folders)))}
    # The command may work alone for hours between tasks, and the lease ends what is abandoned.
    return with_env({"idle_timeout": "never"} | spec.given(), variable)


def without_needless_image(asked: Keys, backend: str, say: Callable[[str], None]) -> Keys:
    """REANA's schema demands an image. Beside a version it is only the place of the build."""
    environment = asked.get("environment")
    has_both = isinstance(environment, dict) and environment.keys() >= {"dask", "image"}
    if not has_both or backend == "kubernetes" or shutil.which("apptainer"):
        return asked
    built = dict(asked["environment"])
    say(f"There is no Apptainer here, so Dask {built['dask']} runs without {built.pop('image')}")
    return asked | {"environment": built}


def for_plain_client(asked: Keys, in_effect: Keys) -> Keys:
    """Its tasks are not sealed, so the scheduler needs the workers' libraries."""
    group = min(in_effect["groups"].values(), key=lambda it: it["gpus"])
    if group["environment"] in (None, in_effect["scheduler"]["environment"]):
        return asked
    return asked | {"scheduler": {"environment": group["environment"]} | asked["scheduler"]}
