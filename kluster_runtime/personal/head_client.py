"""One personal cluster, as a client sees it: through its head, or else through its files."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from ..backends import make_backend
from ..backends.account import blocking
from ..backends.account.logs import last_words, read_logs
from ..backends.base import BackendError, FileTransport, JobRef, OverQuota, Refused, Seen, State
from ..client.api import ENDED
from ..client.http import Http
from ..errors import AuthError, ClusterFailed, ClusterNotFound, GatewayError
from ..protocol import API, SECRET_FILES
from ..reasons import Reason, described
from .files import Address, EarlyJobs, Ending, HeadFile, Lease, Orders, Pulse, Record, StopAsked
from .own_jobs import own_account

# A record with no job yet is taken for dead after this long: its creator died while submitting.
_SUBMIT_SECONDS = 120
# A head that has written its ending takes a moment to leave the queue.
_EXIT_SECONDS = 20

File = TypeVar("File", bound=HeadFile)


class Head:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.account = own_account()
        self._seen = Seen(State.UNKNOWN)
        self._first_look = time.monotonic()
        self._polled_at = self._next_poll = 0.0
        self._silent_since: float | None = None
        self._unwritten: dict[type[HeadFile], Any] = {}
        self._submit: Callable[[], str] | None = None
        self._submitting = threading.Lock()
        self._retry_at = 0.0
        self._while_queued: Callable[[Seen], dict[str, Any]] | None = None
        self._queued: dict[str, Any] = {}

    @property
    def record(self) -> Record:
        record = Record.read(self.folder)
        if record is None:
            raise ClusterNotFound(f"the record in {self.folder} has been removed")
        return record

    def _write(self, file: HeadFile) -> None:
        """Write a file, or else keep it in memory: a stop must work on a full disk too."""
        try:
            file.write(self.folder, replace=False)
        except OSError:
            self._unwritten.setdefault(type(file), file)

    def _read(self, kind: type[File]) -> File | None:
        return kind.read(self.folder) or self._unwritten.get(kind)

    def submit(self, submit: Callable[[], str]) -> Reason | None:
        """Submit the head's job, and return why it was refused, if it was.

        After passing trouble this process tries again, whenever it looks and finds no job.
        """
        record, self._submit = self.record, None
        try:
            record.job_id = submit()
        except (BackendError, OSError) as error:
            taken_later = isinstance(error, OverQuota)
            if isinstance(error, Refused | OSError) and not taken_later:
                reason = Reason("head_failed", message=f"the head's job was refused: {error}")
                self.fail(reason)
                return reason
            # With no clear answer, the job may yet turn up, and is then found by its tag.
            waited = time.monotonic() - self._first_look
            self._retry_at = time.monotonic() + min(max(waited, 2 if taken_later else 10), 60)
            record.trouble, record.tried_at, self._submit = str(error), time.time(), submit
        record.write(self.folder)
        return None

    def address(self) -> Address:
        address = Address.read(self.folder)
        if address is None:
            cluster = self._from_files(None)
            raise ClusterFailed(
                f"cluster {cluster['name']} is {cluster['status']}: {cluster['reason']}"
            )
        if address.url.startswith("http:") and address.host != socket.gethostname():
            raise GatewayError(
                f"it runs on {address.host}, on loopback alone; go there, or create it with "
                "scheduler.interface set"
            )
        return address

    def ask(self, method: str, rest: str, body: object = None) -> Any:
        address = self.address()
        http = Http(address.url, address.ca, direct=True, timeout=15)
        path = f"{API}/clusters/{self.folder.name}{rest}"
        try:
            return http.call(method, path, address.token, body)
        except AuthError:
            raise GatewayError(f"another program has the head's port at {address.url}") from None

    def connection(self) -> Any:
        # Without TLS, only a live job shows that the answer is the head's, and not a stranger's.
        if not self.address().ca and self._poll(soon=True).state is State.ENDED:
            raise ClusterFailed(f"the cluster has ended: {self._from_files(None)['reason']}")
        return self.ask("GET", "/connection") | {"id": self.folder.name}

    def describe(self, method: str = "GET", rest: str = "") -> Any:
        """Ask the head for something that a description answers, or else read its files."""
        trouble = None
        if Address.read(self.folder) and not self._read(Ending):
            try:
                cluster = self.ask(method, rest)
            except (GatewayError, ClusterFailed) as error:
                trouble = error
            else:
                self._silent_since = None
                if cluster["status"] not in ENDED:
                    return cluster
                return cluster | {"status": "STOPPING"}  # The head's own job has yet to end.
        if "wait=" in rest:
            time.sleep(0.05)
        return self._from_files(trouble)

    def renew(self) -> Any:
        if Orders.read(self.folder):  # The head has yet to take them.
            Lease(until=time.time() + self.record.description["lease"]).write(self.folder)
        return self.describe("PUT", "/lease")

    def stop(self) -> Any:
        if not self._read(Ending):
            with suppress(GatewayError, ClusterFailed):
                cluster = self.ask("DELETE", "")
                # Its reason, in case the head cannot write its ending.
                why = {key: cluster[key] for key in ("reason", "cause") if cluster.get(key)}
                self._unwritten[StopAsked] = StopAsked(**why)
                return cluster | {"status": "STOPPING"}
            self._cancel(StopAsked())
        return self._from_files(None)

    def _cancel(self, asked: StopAsked) -> None:
        """Cancel the head's job. If that fails from here, the head finds `asked` and ends."""
        self._write(asked)
        seen = self._poll(soon=True)
        if seen.id and seen.state is not State.ENDED:
            with suppress(BackendError):
                blocking(make_backend(self.record.runs_on).cancel(self.account, [seen.id]))
            self.cancel_early_jobs()

    def cancel_early_jobs(self) -> None:
        """Cancel the workers that queued beside a head which will not take them over."""
        if early := EarlyJobs.read(self.folder):
            backend = make_backend(self.record.runs_on)
            jobs = [JobRef(self.account, it["tag"], it["index"], it["id"]) for it in early.jobs]
            with suppress(BackendError, OSError):  # Each then ends as soon as it starts.
                seen = blocking(backend.poll(self.account, jobs)).values() if jobs else ()
                if ids := [it.id for it in seen if it.id and it.state is not State.ENDED]:
                    blocking(backend.cancel(self.account, ids))

    def logs(self) -> dict[str, str]:
        logs = blocking(read_logs(self.account, self.folder / "head"))
        logs |= blocking(read_logs(self.account, self.folder))
        ending = self._read(Ending)
        if not ending and self._transports():  # Only the head can fetch them.
            with suppress(GatewayError, ClusterFailed):
                logs |= self.ask("GET", "/logs")
        return logs | ({"kluster": ending.description["reason"] + "\n"} if ending else {})

    def fail(self, reason: Reason, status: str = "FAILED", **more: object) -> None:
        """Record an end that the head could not, and remove the secrets that it left."""
        first, stopped = self.record.description, described(Reason("stopped"))
        groups = {name: it | stopped for name, it in first["groups"].items()}
        ended = {"status": status, **described(reason), "stop_time": time.time(), "groups": groups}
        self._write(Ending(description=first | ended | more))
        self.remove_secrets()
        self.cancel_early_jobs()
        for transport in self._transports():
            with suppress(BackendError):
                blocking(transport.release(self.account, self.folder))

    def remove_secrets(self) -> None:
        blocking(self.account.remove(self.folder, SECRET_FILES))
        blocking(self.account.remove(self.folder / "head", [Orders.file, Address.file, "*.env"]))

    def _transports(self) -> list[FileTransport]:
        cluster = self.record.description
        names = {it.get("backend") for it in (cluster, *cluster["groups"].values())}
        return [it for name in names if name and (it := make_backend(name).transport)]

    def _from_files(self, trouble: Exception | None) -> Any:
        record, ending = self.record, self._read(Ending)
        lease = None if ending or not Orders.read(self.folder) else Lease.read(self.folder)
        if lease and time.time() > lease.until and not self._read(StopAsked):
            self._cancel(StopAsked(**described(Reason("abandoned"))))
        stopping = bool(ending or self._read(StopAsked))
        if ending and time.time() > ending.description["stop_time"] + _EXIT_SECONDS:
            return ending.description | {"version": 0}
        seen = self._poll(soon=stopping or trouble is not None)
        if seen.hopeless and not stopping:
            why = Reason("scheduler_never_starts", message=seen.reason)
            self._cancel(StopAsked(**described(why), failed=True))
            self._next_poll = 0
            return self._from_files(trouble)
        if seen.state is State.ENDED:
            if not self._read(Ending):
                self._record_loss(record, seen)
            return cast(Ending, self._read(Ending)).description | {"version": 0}
        shown = (ending.description if ending else record.description) | {"version": 0}
        if stopping:
            asked = None if ending else self._read(StopAsked)
            return (
                shown | {"status": "STOPPING"} | (described(Reason(**asked.cause)) if asked else {})
            )
        if trouble:
            self._silent_since = self._silent_since or time.monotonic()
            shown |= described(Reason("head_unreachable", message=str(trouble)))
            return shown | {"unreachable_for": time.monotonic() - self._silent_since}
        shown |= self._beside_head(seen)
        if seen.reason and seen.state is not State.RUNNING:
            return shown | described(Reason("waiting", why=[seen.reason]))
        return shown | described(Reason("starting"))

    def while_queued(self, call: Callable[[Seen], dict[str, Any]]) -> None:
        """Call this now, and at each look while the head's job waits. It adds to descriptions."""
        self._while_queued = call
        self._beside_head(Seen(State.PENDING, id=self.record.job_id))

    def _beside_head(self, seen: Seen) -> dict[str, Any]:
        is_queued = seen.state is State.PENDING and seen.id
        if self._while_queued and is_queued and self._submitting.acquire(blocking=False):
            try:
                self._queued = self._while_queued(seen)
            finally:
                self._submitting.release()
        return self._queued

    def _record_loss(self, record: Record, seen: Seen) -> None:
        if asked := self._read(StopAsked):
            self.fail(Reason(**asked.cause), "FAILED" if asked.failed else "STOPPED")
            return
        shared = make_backend(record.runs_on).shares_files
        words = blocking(last_words(self.account, self.folder / "head", "head.0", shared=shared))
        how = f": {seen.reason}" if seen.reason else ""
        log = f". The end of its log:\n{words}" if words else ""
        message = f"the head's job {record.job_id or record.tag} ended{how}{log}"
        crashed = record.job_id and not seen.interrupted
        scheduler = {"last_crash": message if crashed else None}
        self.fail(Reason("head_failed", message=message), scheduler=scheduler)

    def _poll(self, *, soon: bool) -> Seen:
        """The state of the head's job. Polls thin out as the wait goes on, unless `soon` is set."""
        record, now = self.record, time.monotonic()
        if now >= self._next_poll or (soon and now >= self._polled_at + 0.2):
            try:
                self._seen = self._look(record)
            except (BackendError, OSError) as error:
                # A batch system can end for good, as a user's own Flux does.
                self._seen = self._unless_silent(record, str(error))
            if self._seen.state is State.ENDED and not (record.job_id or self._seen.id):
                self._seen = self._without_a_job(record)
            self._polled_at = now
            self._next_poll = now + min(max((now - self._first_look) / 4, 0.5), 10)
        return self._seen

    def _without_a_job(self, record: Record) -> Seen:
        """No job has been submitted, or none has turned up. Its creator may still be trying."""
        given_up = self._read(Ending) or (record.trouble and self._read(StopAsked))
        tried_at = record.tried_at or record.description["start_time"]
        if given_up or (not self._submit and time.time() > tried_at + _SUBMIT_SECONDS):
            return Seen(State.ENDED, record.trouble)
        if time.monotonic() > self._retry_at and self._submitting.acquire(blocking=False):
            try:
                if self._submit and self.submit(self._submit):
                    return Seen(State.ENDED)
            finally:
                self._submitting.release()
        return Seen(State.PENDING, record.trouble)

    def _look(self, record: Record) -> Seen:
        backend = make_backend(record.runs_on)
        job = record.job(self.account)
        seen = blocking(backend.poll(self.account, [job])).get(job, Seen(State.UNKNOWN))
        is_missing = seen.state is State.ENDED and not seen.id
        if is_missing and blocking(backend.place(self.account)) != record.place:
            return self._unless_silent(record, f"its head is on {record.place}")
        return seen

    def _unless_silent(self, record: Record, doubt: str) -> Seen:
        pulse = Pulse.read(self.folder)
        if pulse and time.time() > pulse.until:
            return Seen(State.ENDED, f"it has long been silent, on {record.place}", record.job_id)
        return Seen(State.UNKNOWN, doubt)
