"""The errors that are also Dask's. `errors.py` at the top must load without Dask."""

from typing import Any

from distributed import KilledWorker

from ..errors import KlusterError


class OutOfMemory(KlusterError, KilledWorker, MemoryError):
    """A task has run out of memory on a worker of its own, and no group may give it more.

    It takes the place of Dask's `KilledWorker`, and of the `MemoryError` that the task raised.
    """

    def __init__(self, task: Any, last_worker: Any, allowed_failures: int, text: str = "") -> None:
        Exception.__init__(self, task, last_worker, allowed_failures, text)

    def __str__(self) -> str:
        return self.args[3] or f"the task {self.task!r} ran out of memory"

    def __repr__(self) -> str:
        return f"OutOfMemory({str(self)!r})"
