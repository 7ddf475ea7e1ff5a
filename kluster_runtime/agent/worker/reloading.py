"""A worker's part in a reload. The scheduler tells all workers to take each step."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from distributed import WorkerPlugin

from ..reloading import CODE
from ..reloading.modules import Source, top_of
from ..reloading.process import ProcessCode, Version
from ..reloading.renewal import renew_all, renew_in_place, renewed


class CatchUp(WorkerPlugin):
    """Gives the cluster's code to a worker as it joins. Dask sends it no task before that."""

    def __init__(self, version: Version) -> None:
        self.version = version

    async def setup(self, worker: Any) -> None:
        version, self.version = self.version, Version()  # The worker keeps its plugins.
        if isinstance(getattr(worker, "code", None), WorkerCode):
            await worker.code.catch_up(version)


class WorkerCode:
    def __init__(self, worker: Any, request: Mapping[str, Any] | None) -> None:
        """Make this before the worker itself, to see what its preloads import."""
        self._worker = worker
        self._process = ProcessCode(request, self._tell)
        self.settled = asyncio.Event()
        """Clear while the code may still change, so that no task starts."""
        self.settled.set()
        self.switches = 0

    def serve(self) -> None:
        """Call this once the worker has been made."""
        worker = self._worker
        self._process.preloads = set(map(top_of, self._process.modules.names()))
        worker.startup_information[CODE] = lambda _: self._imported()
        for step in (self.prepare, self.switch, self.finish, self.make_room):
            worker.handlers[f"kluster_{step.__name__}"] = step

    def _imported(self) -> list[list[str]]:
        return list(map(list, list(self._process.modules.sources.values())))

    def _tell(self, source: Source) -> None:
        self._log(imported=list(source))

    def _log(self, **facts: object) -> None:
        """On the worker's stream, so that the scheduler knows before it hears of a result."""
        with suppress(ValueError, AttributeError):  # It has not started, and will say so then.
            self._worker.log_event(CODE, {"worker": self._worker.address, **facts})

    async def catch_up(self, version: Version) -> None:
        """Nothing is awaited until the code is there, since the next plugin may need it."""
        if version.number <= self._process.number:
            return
        try:
            if need_restart := self._process.prepare(version)["need_restart"]:
                self._worker.hold()
                self._log(need_restart=need_restart)
                return
            self.switch()
        except Exception as error:
            self._worker.hold()
            self._log(failed=str(error))
            await self.finish(keep=False)
        else:
            await self.finish(keep=True)

    async def prepare(self, after: int, **version: Any) -> dict[str, list[str]] | None:
        """None if this worker lacks the version before, of which it would need files."""
        if after != self._process.number:
            return None
        return await asyncio.to_thread(self._process.prepare, Version(**version))

    def switch(self) -> None:
        self.settled.clear()
        self.switches += 1
        self._process.switch()

    async def finish(self, keep: bool) -> dict[str, Any]:
        try:
            unfit = await self._renew() if self._process.finish(keep=keep) else []
        finally:
            self.settled.set()
        self._log(has=(has := self._imported()))
        return {"unfit": unfit, "has": has}

    async def _renew(self) -> list[str]:
        """Spilled results need nothing: they are pickles, which name their classes."""
        worker, data = self._worker, self._worker.data
        held = dict(getattr(data, "fast", data))
        results, unfit = await asyncio.to_thread(renew_all, held)
        for key in results.keys() & getattr(data, "fast", data).keys():
            data[key] = results[key]
        waiting = {it: it.run_spec for it in worker.state.tasks.values() if it.run_spec}
        for task, spec in (await asyncio.to_thread(renew_all, waiting))[0].items():
            task.run_spec = task.run_spec and spec
        holders = [*worker.state.actors.items(), *worker.plugins.items()]
        return unfit + renew_in_place(holders)

    async def renew_outcome(self, outcome: Any) -> None:
        """For a task that has run on through a reload, and so has made a value of old classes."""
        await self.settled.wait()
        with suppress(Exception):  # It has failed, or its class is gone.
            outcome.value = await asyncio.to_thread(renewed, outcome.value)

    async def make_room(self) -> None:
        """Move the results to disk: the workers that are to have them share this job's memory."""
        data = self._worker.data
        with suppress(AttributeError):  # Spilling is off.
            data.n = data.fast.n = 0
            while data.fast and data.evict() >= 0:
                await asyncio.sleep(0)
