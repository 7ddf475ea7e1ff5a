"""Whether the store takes writes and the resource manager answers."""

import asyncio
import logging
import time

from ..backends.base import BackendError
from ..errors import KlusterError
from .loop import Controller

log = logging.getLogger("kluster")

_ANSWER_SECONDS = 2
_STORE_EVERY = 1


class Readiness:
    """Anyone may ask, so how often either is tried does not depend on how often it is asked."""

    def __init__(self, controller: Controller) -> None:
        self.controller = controller
        self._trouble = {"store": "", "backend": "it has not answered yet"}
        self._store_due = self._backend_due = 0.0
        self._asking: asyncio.Task[None] | None = None

    async def parts(self) -> dict[str, bool]:
        vitals, timers = self.controller.vitals, self.controller.site.timers
        if time.monotonic() >= self._store_due:
            self._note("store", self._try_store())
            self._store_due = time.monotonic() + _STORE_EVERY
        # A failed poll stands while the next one hangs, though other commands may answer.
        if vitals.backend_trouble or time.time() < vitals.polled_at + timers.poll_quiet:
            self._note("backend", vitals.backend_trouble)
        elif not self._asking and time.monotonic() >= self._backend_due:
            self._asking = asyncio.create_task(self._ask_backend())
            await asyncio.wait([self._asking], timeout=_ANSWER_SECONDS)
        return {part: not trouble for part, trouble in self._trouble.items()}

    def close(self) -> None:
        if self._asking:
            self._asking.cancel()

    def _try_store(self) -> str:
        vitals = self.controller.vitals
        try:
            self.controller.store.try_write()
        except KlusterError as error:
            return str(error)
        # So small a write may fit where a record did not. While that lasts, the loop says so again.
        trouble, vitals.store_trouble = vitals.store_trouble, ""
        return trouble

    async def _ask_backend(self) -> None:
        controller = self.controller
        try:
            await controller.backend.check(controller.accounts.own, controller.site)
            self._note("backend", "")
        except (BackendError, KlusterError, OSError) as error:
            self._note("backend", str(error) or repr(error))
        finally:
            self._asking = None
            self._backend_due = time.monotonic() + controller.site.timers.poll_waiting

    def _note(self, part: str, trouble: str) -> None:
        if trouble and trouble != self._trouble[part]:
            log.warning("not ready, for the %s: %s", part, trouble)
        self._trouble[part] = trouble
