"""Holds the cluster's code, tells clients what each process has imported, and runs reloads."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any
from weakref import WeakSet

from distributed.protocol.pickle import dumps

from .. import compat
from ..reloading import CODE, RELOAD, UPLOADED, old_result
from ..reloading.modules import Source
from ..reloading.process import ProcessCode, Version
from ..reloading.renewal import renew_in_place
from ..startup.node import Fatal, Settings
from ..worker.reloading import CatchUp
from .failures import UNFINISHED
from .guard import GuardedPlugin
from .workers import about, group_of, job_of

_SCHEDULER = "the scheduler"
_GONE = "a worker that has left"
_BEGUN = ("memory", "erred", "processing")


class Reloads(GuardedPlugin):
    name = CODE
    purpose = "keep track of the workers' code"
    drains: Any

    def __init__(self, scheduler: Any, settings: Settings) -> None:
        super().__init__(scheduler)
        self.sync: bool = settings["sync"] or settings["any_sync"]
        self._version = Version()
        self._reloads = 0
        self._sender = ""
        """The host and the folder that the code was sent from."""
        self._has: dict[str, dict[str, Source]] = defaultdict(dict)
        """The modules that each process has imported, by their names."""
        self._imported: Counter[Source] = Counter()
        """How many processes have each."""
        self._clients: set[str] = set()
        """Those that listen. A client of an earlier release would not know the messages."""
        self._old_tasks: WeakSet[Any] = WeakSet()
        self._one_at_a_time = asyncio.Lock()
        self._handing_over: dict[str, asyncio.Future[None]] = {}
        loop = asyncio.get_running_loop()
        note = self.guard.wrap(lambda source: self._note(_SCHEDULER, source))
        self._own = ProcessCode(settings["build"], lambda it: loop.call_soon_threadsafe(note, it))
        scheduler.handlers["kluster_code"] = self._describe
        scheduler.handlers["kluster_build"] = lambda: self._version.build
        scheduler.handlers["kluster_reload"] = self._reload
        if compat.OLD_RESULTS.is_on:
            compat.before_each_graph(scheduler, self.guard.wrap(self._look_for_old_results))

    # What each process has imported.

    def _state(self) -> dict[str, Any]:
        return {"reloads": self._reloads, "imported": list(map(list, self._imported))}

    def _describe(self, client: str = "") -> dict[str, Any]:
        """A client that names itself hears of each change."""
        self._clients.add(client)
        sent = {"sync": self.sync, "sender": self._sender, "files": self._version.files or {}}
        return self._state() | sent

    def _send(self, clients: Iterable[str], **message: Any) -> None:
        for client in self.scheduler.client_comms.keys() & clients:
            self.scheduler.client_send(client, {"op": CODE, **message})

    def _tell(self, text: str, clients: Iterable[str]) -> None:
        """Warn directly if possible, so that a short script hears before it ends."""
        if listening := self._clients.intersection(clients, self.scheduler.client_comms):
            self._send(listening, text=text)
        else:
            self.scheduler.outbox.tell(text, text)

    def _note(self, process: str, source: Source) -> None:
        if (before := self._has[process].get(source.name)) and before != source:
            self._set(process, (self._has[process] | {source.name: source}).values())
        elif not before:
            self._has[process][source.name] = source
            self._imported[source] += 1
            # What a reload imports may still be undone. Clients hear the outcome as it ends.
            if self._imported[source] == 1 and not self._one_at_a_time.locked():
                self._send(self._clients, reloads=self._reloads, added=[list(source)])
                self._tell_clients_by_address(source)

    def _tell_clients_by_address(self, source: Source) -> None:
        """They have no way to compare with their disk."""
        if source.origin != UPLOADED and self._clients.isdisjoint(self.scheduler.client_comms):
            others = (it.get(source.name, source) for it in self._has.values())
            if any(it.origin == source.origin and it != source for it in others):
                self._tell(f"workers have different code for {source.name}; {RELOAD}", ())

    def _set(self, process: str, sources: Iterable[Any]) -> None:
        """Replace all that is known of a process's modules."""
        before, has = set(self._imported), {it[0]: Source(*it) for it in sources}
        self._imported -= Counter(self._has.pop(process, {}).values())
        if has:
            self._has[process] = has
            self._imported.update(has.values())
        if set(self._imported) != before and not self._one_at_a_time.locked():
            self._send(self._clients, **self._state())

    def log_event(self, topic: str, msg: Any) -> None:
        if topic != CODE or not (worker := self.scheduler.workers.get(msg["worker"])):
            return
        if about(worker)["program"] in self._handing_over:
            return
        if "imported" in msg:
            self._note(worker.address, Source(*msg["imported"]))
        elif "has" in msg:
            self._set(worker.address, msg["has"])
        elif "need_restart" in msg:
            self._start_anew(worker)
        else:
            self._replace_job(worker, f"it cannot load the cluster's code: {msg['failed']}")

    def add_worker(self, scheduler: Any, worker: str) -> None:
        self.sync |= about(scheduler.workers[worker]).get("sync", False)
        for source in scheduler.workers[worker].extra.get(CODE, ()):
            self._note(worker, Source(*source))

    def remove_worker(self, scheduler: Any, worker: str, **kwargs: Any) -> None:
        """What it has computed may live on, and differ from what a new worker computes."""
        if (has := self._has.get(worker)) and scheduler.tasks:
            self._set(f"{_GONE} {hash(frozenset(has.values()))}", has.values())
        self._set(worker, ())

    def restart(self, scheduler: Any) -> None:
        self._forget(it for it in self._has if it.startswith(_GONE))

    def _forget(self, processes: Iterable[str]) -> None:
        for process in list(processes):
            self._set(process, ())

    def _look_for_old_results(self, client: str, graph: dict[Any, Any]) -> None:
        """A task's key names its function, and so stays the same when that function is edited."""
        for key in graph if self._old_tasks else ():
            task = self.scheduler.tasks.get(key)
            if task in self._old_tasks and task.state in _BEGUN and _is_computed(key, graph):
                self._tell(old_result(key), [client])
                return

    # A reload.

    async def _reload(
        self,
        sender: str,
        clients: list[str],
        files: dict[str, str] | None,
        contents: dict[str, bytes],
        build: dict[str, Any] | None,
    ) -> dict[str, Any]:
        """Without `build`, this is the cluster's first code, and replaces none."""
        notes: list[str] = []
        async with self._one_at_a_time:
            if build is None and self._sender:
                return self._state() | {"notes": notes}
            old, known = self._version, {**self._version.contents, **contents}
            if not known.keys() >= set((files or {}).values()):
                return {"error": "another client has reloaded meanwhile; try again"}
            kept = {it: known[it] for it in (files or {}).values()}
            try:
                await self._change(Version(old.number + 1, files, kept, build), notes)
            except Fatal as error:
                return {"error": str(error)}
            finally:
                self._send(self._clients, **self._state())
            if files is not None:
                if self._sender not in ("", sender):
                    text = f"the code from {sender} has replaced that from {self._sender}"
                    self._send(self._clients.difference(clients), text=text)
                    notes.append(text)
                self.sync, self._sender = True, sender
        return self._state() | {"notes": notes}

    async def _change(self, version: Version, notes: list[str]) -> None:
        scheduler, old = self.scheduler, self._version
        asked = [it for it in self._workers() if about(it)["program"] not in self._handing_over]
        lacking = {key: it for key, it in version.contents.items() if key not in old.contents}
        brief, switched, keep = replace(version, contents=lacking), [], False
        try:
            own = asyncio.to_thread(self._own.prepare, brief)
            told = await self._step("prepare", asked, own, after=old.number, **vars(brief))
            need_restart = {process: it["need_restart"] for process, it in told.items() if it}
            notes += dict.fromkeys(note for it in told.values() if it for note in it["notes"])
            anew = {about(it)["program"]: it for it in asked if need_restart.get(it.address)}
            for worker in asked:
                if worker.actors and (first := anew.get(about(worker)["program"])):
                    changed = ", ".join(need_restart[first.address])
                    raise Fatal(
                        f"{changed} can change only in a new process, and "
                        f"the worker {worker.name} holds an actor; release that first"
                    )
            ready = (it for it in asked if it.address in need_restart)
            switched = [it for it in ready if about(it)["program"] not in anew]
            await self._step("switch", [], self._switch())  # First, as it names functions to them.
            await self._step("switch", switched, asyncio.sleep(0))
            keep = True
            self._commit(version, notes)
            self._forget(self._has)  # Those that stay say what they have, as they finish.
        finally:
            done = await self._step("finish", switched, self._finish(keep), keep=keep)
            for process, it in done.items():
                self._set(process, it["has"])
        if unfit := sorted({text for it in done.values() for text in it["unfit"]}):
            more = f" and {len(unfit) - 3} more" * (len(unfit) > 3)
            notes.append(f"these keep their old classes: {', '.join(unfit[:3])}{more}")
        if names := need_restart[_SCHEDULER]:
            notes.append(
                f"the scheduler keeps its old {', '.join(names)}, which only a new cluster can "
                "replace. The client of get_client() seals tasks, so that these do not use it"
            )
        leaving = {*anew, *self._handing_over}
        late = [it for it in self._workers() if about(it)["program"] not in leaving]
        message = {"op": "plugin-add", "plugin": scheduler.worker_plugins[CODE], "name": CODE}
        addresses = [it.address for it in late if it.address not in done]
        await scheduler.broadcast(msg=message, workers=addresses, on_error="ignore")
        await self._wait_for_successors(list(map(self._start_anew, anew.values())), notes)

    def _workers(self) -> list[Any]:
        return [it for it in self.scheduler.workers.values() if "program" in about(it)]

    async def _step(self, step: str, workers: list[Any], own: Any, **arguments: Any) -> Any:
        """Have workers and the scheduler take a step. One that leaves meanwhile has no answer."""
        addresses = [it.address for it in workers]
        calls = [
            self._ask(it, getattr(self.scheduler.rpc(it), f"kluster_{step}")(**arguments))
            for it in addresses
        ]
        outcomes = await asyncio.gather(own, *calls, return_exceptions=True)
        answers = {}
        for worker, outcome in zip([None, *workers], outcomes, strict=True):
            if not isinstance(outcome, BaseException):
                answers[worker.address if worker else _SCHEDULER] = outcome
            elif not worker or worker.address in self.scheduler.workers:
                where = f"in the group {group_of(worker)}" if worker else "on the scheduler"
                raise Fatal(f"{where}, {outcome}")
        return answers

    async def _ask(self, address: str, call: Any) -> Any:
        """A node that has died answers no call. The scheduler learns of that by other means."""
        asking = asyncio.ensure_future(call)
        while address in self.scheduler.workers and not asking.done():
            await asyncio.wait([asking], timeout=1)
        if asking.done() and isinstance(asking.exception(), OSError):
            await asyncio.sleep(1)
        asking.cancel()
        return await asking

    def _commit(self, version: Version, notes: list[str]) -> None:
        scheduler, self._version = self.scheduler, version
        # First, since the user's plugins may need it.
        plugins = {CODE: b""} | scheduler.worker_plugins | {CODE: dumps(CatchUp(version))}
        scheduler.worker_plugins.clear()
        scheduler.worker_plugins.update(plugins)
        if version.build is None:
            return
        self._reloads += 1
        tasks = scheduler.tasks.values()
        self._old_tasks = WeakSet(it for it in tasks if it.state in _BEGUN)
        if count := sum(it.state in UNFINISHED for it in tasks):
            notes.append(
                f"{count} of the tasks had not finished. Those that were running finish with the "
                "old code, and the others get the new"
            )
        if self._old_tasks and not compat.OLD_RESULTS.is_on:
            notes.append("a collection that is computed again may use results of the old code")

    async def _switch(self) -> None:
        self._own.switch()

    async def _finish(self, keep: bool) -> dict[str, Any]:
        """Its tasks need no renewal: they are only ever pickled."""
        has_unloaded = self._own.finish(keep=keep)
        unfit = renew_in_place(list(self.scheduler.plugins.items())) if has_unloaded else []
        return {"unfit": unfit, "has": list(self._own.modules.sources.values())}

    # New processes, where the old cannot change.

    def _start_anew(self, worker: Any) -> "asyncio.Future[None]":
        program = about(worker)["program"]
        if program not in self._handing_over:
            self._handing_over[program] = task = asyncio.ensure_future(self._hand_over(worker))
            task.add_done_callback(lambda _: self._handing_over.pop(program))
        return self._handing_over[program]

    async def _hand_over(self, first: Any) -> None:
        scheduler, program = self.scheduler, about(first)["program"]

        def having(key: str) -> list[Any]:
            return [it for it in self._workers() if about(it)[key] == program]

        try:
            while (old := having("program")) and (
                len(scheduler.running.intersection(having("succeeds"))) < about(first)["processes"]
            ):
                if not await scheduler.rpc(old[0].nanny or old[0].address).kluster_succeed():
                    raise Fatal("new workers did not start in it; its log says why")
                await asyncio.sleep(0.1)
            for worker in old:
                await scheduler.rpc(worker.address).kluster_make_room()
            if old:
                await self.drains.hand_over(old, having("succeeds"))
        except Exception as error:
            for worker in having("program"):
                self._replace_job(worker, str(error))

    async def _wait_for_successors(self, handing_over: list[Any], notes: list[str]) -> None:
        """Wait until the old workers have left, but not for the tasks that they still run."""
        while not all(it.done() for it in handing_over):
            old = [it for it in self._workers() if about(it)["program"] in self._handing_over]
            busy = {about(it)["program"] for it in old if it.processing}
            is_taking = any(it.status.name != "closing_gracefully" for it in old)
            if old and not is_taking and all(about(it)["program"] in busy for it in old):
                return
            await asyncio.sleep(0.1)

    def _replace_job(self, worker: Any, why: str) -> None:
        """The last resort, which keeps the results too: the gateway drains it to a new job."""
        self.scheduler.stuck.addresses.add(worker.address)
        self.scheduler.outbox.changed.set()
        text = f"the job {job_of(worker)} has the old code until another replaces it: {why}"
        self._tell(text, self._clients)


def _is_computed(key: Any, graph: dict[Any, Any]) -> bool:
    """False for data and for a future. A fused task keeps its key as an alias."""
    node = graph[key]
    if isinstance(node, compat.Alias):
        return node.target != key and node.target in graph and _is_computed(node.target, graph)
    return not isinstance(node, compat.DataNode)
