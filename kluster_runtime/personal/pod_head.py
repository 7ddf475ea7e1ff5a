"""A client's view of a head in a pod, which sees none of its files: the backend carries them."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..backends import make_backend
from ..backends.account import blocking
from ..backends.base import BackendError, Seen
from ..errors import GatewayError, SpecError
from ..reasons import Reason
from .files import Address, Ending, LastLogs, LastReport, Lease, Orders, Record, StopAsked
from .head_client import Head


def head_in(folder: Path) -> Head:
    record = Record.read(folder)
    with suppress(SpecError):  # Its backend's package may have been removed since.
        if record and make_backend(record.runs_on).transport:
            return PodHead(folder)
    return Head(folder)


class PodHead(Head):
    """It fetches the head's files before it reads them."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._backend = make_backend(self.record.runs_on)
        assert self._backend.transport
        self._transport = self._backend.transport
        self._files = folder / "head"
        self._has_copy = True
        self._next_look = 0.0

    def address(self) -> Address:
        if not Address.read(self.folder):
            self._receive()
        address, job_id = super().address(), self.record.job_id or self._poll(soon=True).id
        try:
            if not (job_id and self._is_near()):
                raise GatewayError(f"its head is on {self.record.place}")
            url = blocking(self._transport.reach(self.account, job_id, address.url))
        except BackendError as error:
            raise GatewayError(str(error)) from None
        return address.model_copy(update={"url": url})

    def renew(self) -> Any:
        cluster = super().renew()
        if Orders.read(self.folder):
            with suppress(BackendError):
                blocking(self._transport.send(self.account, self._files, [Lease.file]))
        return cluster

    def stop(self) -> Any:
        """Note the reason here first, since this process may not stay for the head's ending."""
        self._receive()
        if not Ending.read(self.folder):
            self._write(StopAsked())
        return super().stop()

    def logs(self) -> dict[str, str]:
        self._receive()
        if not Ending.read(self.folder):
            with suppress(BackendError):
                blocking(self._transport.fetch_logs(self.account, self._files))
        last = LastLogs.read(self.folder)
        return super().logs() | (last.logs if last else {})

    def fail(self, reason: Reason, status: str = "FAILED", **more: object) -> None:
        if "No module named kluster_runtime" in reason.get("message", ""):  # From the pod's log.
            fix = "The scheduler's image needs Kluster; choose another, or add `head: here`"
            reason["message"] += f"\n{fix}"
        super().fail(reason, status, **more)
        self._release()

    def _from_files(self, trouble: Exception | None) -> Any:
        if time.monotonic() >= self._next_look:
            self._receive()
        return super()._from_files(trouble)

    def _record_loss(self, record: Record, seen: Seen) -> None:
        self._receive()
        if Ending.read(self.folder):
            return
        if self._has_copy or not record.job_id or StopAsked.read(self.folder):
            super()._record_loss(record, seen)
        else:
            self.fail(Reason("head_gone"), "STOPPED")

    def _receive(self) -> None:
        if Ending.read(self.folder):
            return
        now = time.monotonic()
        self._next_look = now + min(max((now - self._first_look) / 20, 0.25), 2)
        with suppress(BackendError):
            if self._is_near():
                names = [Address.file, LastLogs.file, LastReport.file, Ending.file]
                self._has_copy = blocking(self._transport.receive(self.account, self._files, names))
        if Address.read(self.folder):
            Orders.remove(self.folder)
        if ending := Ending.read(self.folder):
            # A head whose job we had to cancel takes that for a failure.
            if asked := StopAsked.read(self.folder):
                ending.description.update(status="STOPPED", reason=asked.reason, cause=asked.cause)
                ending.write(self.folder)
            self.remove_secrets()
            self._release()

    def _release(self) -> None:
        with suppress(BackendError):
            blocking(self._transport.fetch_logs(self.account, self._files))
            blocking(self._transport.release(self.account, self._files))

    def _is_near(self) -> bool:
        """Whether our settings still lead to where the head was started."""
        return blocking(self._backend.place(self.account)) == self.record.place
