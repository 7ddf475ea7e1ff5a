"""Tasks that take memory, and groups to run them in."""

import sys
import time
import uuid

import cloudpickle
from distributed import get_worker

SMALL = {"memory": "400MiB", "maximum": 1}
BIG = {"memory": "2GiB", "maximum": 1, "reserved": True}
# Dask's nanny would often be quicker than the batch system.
NO_NANNY_KILLS = {"env": {"DASK_DISTRIBUTED__WORKER__MEMORY__TERMINATE": "False"}}

cloudpickle.register_pickle_by_value(sys.modules[__name__])


def where():
    return get_worker().name.partition(".")[0]


def note_try(folder):
    (folder / f"{where()}-{uuid.uuid4().hex}").touch()


def tried(folder):
    """The group of each try that was noted."""
    return sorted(it.name.partition("-")[0] for it in folder.iterdir())


def hog(mebibytes, tries=None, seconds=0.5):
    """Hold so much memory, and note each try in the folder `tries`."""
    if tries:
        note_try(tries)
    held = b"x" * (mebibytes * 2**20)
    time.sleep(seconds)
    return where() if held else None


def nap(seconds):
    time.sleep(seconds)
    return where()


def told(cluster):
    return "\n".join(event["text"] for event in cluster.describe()["events"])
