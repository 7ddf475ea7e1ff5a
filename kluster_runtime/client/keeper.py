"""The thread behind a `Cluster` object: it renews the lease, and passes on notices."""

import os
import threading
from contextlib import suppress

from ..errors import AuthError, ClusterNotFound, Forbidden, KlusterError
from .api import ACTIVE, Api, Description
from .notices import Notices, log

_LOOK_EVERY = 2.0
# An app that borrows a cluster for each call, and leaves the client open, must not use up its
# user's requests. So one of a cluster's borrowers asks for all.
_asking: dict[str, "Keeper"] = {}
os.register_at_fork(after_in_child=_asking.clear)


class Keeper:
    """A thread, because the user's event loop may be blocked for longer than the lease."""

    def __init__(self, api: Api, cluster: Description, *, owns: bool) -> None:
        self.api = api
        self.latest = cluster
        self.owns = owns
        self._pid = os.getpid()
        self._notices = Notices()
        self._released = threading.Event()
        self._notices(cluster)
        threading.Thread(target=self._run, name="kluster-keeper", daemon=True).start()

    @property
    def released(self) -> bool:
        return self._released.is_set()

    def release(self) -> None:
        self._released.set()

    def abandon(self) -> None:
        """The object is gone, or the process is ending."""
        self.release()
        # A forked child has a copy of the object, and does not own the cluster.
        if self.owns and os.getpid() == self._pid:
            self.owns = False
            with suppress(KlusterError):  # The lease runs out by itself.
                self.api.stop(self.latest["id"], wait=False)

    def _run(self) -> None:
        try:
            self._follow()
        finally:
            if _asking.get(self.latest["id"]) is self:
                del _asking[self.latest["id"]]

    def _follow(self) -> None:
        pause = min(_LOOK_EVERY, self.latest["lease"] / 4)
        while not self._released.wait(pause):
            if not self.owns and (other := _asking.setdefault(self.latest["id"], self)) is not self:
                self.latest = other.latest
                continue
            was_running = self.latest["status"] == "RUNNING"
            look = self.api.renew if self.owns else self.api.describe
            try:
                self.latest = cluster = look(self.latest["id"])
            except (AuthError, ClusterNotFound, Forbidden) as error:
                log.warning("Cluster %s is out of reach: %s", self.latest["name"], error)
                return
            except KlusterError:
                continue
            if self.released:
                return
            self._notices(cluster)
            if cluster["status"] not in ACTIVE:
                if was_running:
                    log.warning("Cluster %s has ended: %s", cluster["name"], cluster["reason"])
                return
