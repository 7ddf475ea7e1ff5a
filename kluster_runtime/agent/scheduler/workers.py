"""What the scheduler knows of a worker: its group, its job, and how long it has to live."""

import math
import time
from typing import Any


def about(worker: Any) -> Any:
    """What one of Kluster's workers said of itself as it joined. Empty for anyone else's."""
    return worker.extra.get("kluster", {})


def group_of(worker: Any) -> str:
    return str(about(worker).get("group", ""))


def job_of(worker: Any) -> str:
    return str(worker.name).rpartition(".")[0]


def is_fresh(worker: Any, at: float) -> bool:
    """Whether the worker then had about as long to live as any of its group ever has."""
    return bool(at - about(worker).get("joined", at) <= max(5, 0.1 * _walltime(worker)))


def time_left(worker: Any) -> float:
    walltime = _walltime(worker)
    return float(about(worker)["started"] + walltime - time.time()) if walltime else math.inf


def is_out_of_time(worker: Any) -> bool:
    """Whether a worker's time is nearly up: the batch system's clock starts before the script."""
    return time_left(worker) < min(max(0.05 * _walltime(worker), 2), 60)


def _walltime(worker: Any) -> float:
    return about(worker).get("walltime") or 0
