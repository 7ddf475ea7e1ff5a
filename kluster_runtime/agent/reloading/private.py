"""The private interfaces of Dask's that a reload needs, in the manner of `compat`."""

from collections.abc import Callable
from typing import Any

import distributed.worker

from .. import compat

_TAKE_GRAPH = "distributed:Scheduler._create_taskstate_from_graph"

OLD_RESULTS = compat.Feature(
    "the check for results from before a reload", _TAKE_GRAPH + "(dsk, client, ...)"
)
compat.FEATURES.remove(OLD_RESULTS)  # If it is off, a reload says so, and not each start.


def before_each_graph(scheduler: Any, look: Callable[[str, dict[Any, Any]], None]) -> None:
    """Call `look(client, tasks)`. A plugin cannot tell a graph's tasks from its futures."""
    name = _TAKE_GRAPH.rpartition(".")[2]
    original = getattr(scheduler, name)

    def take(**arguments: Any) -> Any:
        look(arguments["client"], arguments["dsk"])
        return original(**arguments)

    setattr(scheduler, name, take)


def forget_loaded_functions() -> None:
    """Workers of older releases keep each function that they have loaded, by its pickle."""
    getattr(distributed.worker, "cache_loads", {}).clear()
