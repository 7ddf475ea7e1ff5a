"""The thread behind a `Cluster` object: it renews the lease, and passes on notices."""

import os
import threading
import time
from collections.abc import Iterator
from concurrent import futures
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from weakref import WeakSet

from ..errors import AuthError, ClusterNotFound, Forbidden, GatewayError, KlusterError
from .api import ACTIVE, Api, Description, in_a_thread
from .progress.notices import Notices, log

_POLL_EVERY = 2.0
_POLL_SOON = 0.5
# A request that a cut has swallowed takes a minute to fail, which may be longer than the lease.
_POLL_PATIENCE = 5
_STOP_PATIENCE = 10
_DROP_PATIENCE = 2
# An app that borrows a cluster for each call, and leaves the client open, must not use up its
# user's requests. So one of a cluster's borrowers asks for all.
_pollers: dict[str, "ClusterMonitor"] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pollers.clear)


class ClusterMonitor:
    """Polls in a thread, because the user's event loop may be blocked for longer than the lease."""

    def __init__(self, api: Api, cluster: Description, *, owns: bool) -> None:
        self.api = api
        self.latest = cluster
        self.owns = owns
        self._pid = os.getpid()
        self.notices = Notices(from_start=owns)
        self.listeners: WeakSet[Any] = WeakSet()
        """When the cluster ends, each listener's `cluster_ended` is called with the reason."""
        self._hurries = 0
        self._polls: list[futures.Future[Description]] = []
        self.released = threading.Event()
        try:
            self.notices(cluster)
            threading.Thread(target=self._run, name="kluster-monitor", daemon=True).start()
        except BaseException:  # Ctrl-C. The caller has no monitor yet to stop the cluster with.
            self.abandon()
            raise

    def release(self) -> None:
        self.released.set()

    @contextmanager
    def hurried(self) -> Iterator[None]:
        """Poll more often inside this block, since the cluster may have ended."""
        self._hurries += 1
        try:
            yield
        finally:
            self._hurries -= 1

    def dropped(self) -> None:
        """Abandon the cluster, since its object has been freed or Python exits.

        The garbage collector may call this in any thread, even in the event loop of another
        cluster's client. So a slow stop goes on in a thread, which the exit waits for.
        """
        if not self.owns or self.latest["status"] not in ACTIVE:
            self.release()
        elif threading.main_thread().is_alive():
            stopping = threading.Thread(target=self.abandon, name="kluster-stop", daemon=False)
            stopping.start()
            stopping.join(_DROP_PATIENCE)
        else:
            self.abandon()

    def abandon(self, *, wait: bool = False) -> None:
        """Stop polling, and stop an owned cluster: its owner is gone. A failure only warns."""
        self.release()
        # A forked child has a copy of the object, and does not own the cluster.
        if self.owns and os.getpid() == self._pid:
            self.owns = False
            try:
                self.notices(self.stop(wait=wait))
            except KlusterError as error:
                if self.latest["status"] in ACTIVE:
                    name = self.latest["name"]
                    log.warning("Cluster %s is left to end with its lease: %s", name, error)

    def stop(self, *, wait: bool = True) -> Description:
        """Stop the cluster. If a site's gateway is cut off, say so soon."""
        if self.api.site_url:
            with suppress(RuntimeError):  # Python 3.12 starts no thread as it exits.
                asked = in_a_thread(partial(self.api.describe, self.latest["id"]))
                if not futures.wait([asked], _STOP_PATIENCE).done:
                    self.owns = False
                    raise GatewayError(
                        f"cannot stop cluster {self.latest['name']}, since the gateway at "
                        f"{self.api.site_url} does not answer; try again later, or leave it to "
                        "end by its lease or idle timeout"
                    )
        return self.api.stop(self.latest["id"], wait=wait)

    def _run(self) -> None:
        try:
            self._poll_loop()
        finally:
            if _pollers.get(self.latest["id"]) is self:
                del _pollers[self.latest["id"]]

    def _poll_loop(self) -> None:
        pause, polled_at = min(_POLL_EVERY, self.latest["lease"] / 4), time.monotonic()
        while not self.released.wait(min(pause, _POLL_SOON)):
            if time.monotonic() < polled_at + pause and not self._hurries:
                continue
            polled_at, was_running = time.monotonic(), self.latest["status"] == "RUNNING"
            poller = self if self.owns else _pollers.setdefault(self.latest["id"], self)
            if poller is not self and not self._hurries:
                self._update(poller.latest)
                continue
            try:
                cluster = self._poll()
            except (AuthError, ClusterNotFound, Forbidden) as error:
                log.warning("Cluster %s is out of reach: %s", self.latest["name"], error)
                return
            except KlusterError:
                continue
            if self.released.is_set():
                return
            self.notices(cluster)
            if was_running and cluster["status"] not in ACTIVE:
                log.warning("Cluster %s has ended: %s", cluster["name"], cluster["reason"])
            self._update(cluster)
            if cluster["status"] not in ACTIVE:
                return

    def _poll(self) -> Description:
        """The first answer to this request or, if those are slow, to one before it."""
        poll = self.api.renew if self.owns else self.api.describe
        try:
            self._polls.append(in_a_thread(partial(poll, self.latest["id"])))
        except RuntimeError as error:  # Python is exiting.
            raise GatewayError(str(error)) from None
        done = futures.wait(self._polls, _POLL_PATIENCE, futures.FIRST_COMPLETED).done
        if not done:
            raise GatewayError("the gateway does not answer")
        latest = max(done, key=self._polls.index)
        del self._polls[: self._polls.index(latest) + 1]
        return latest.result()

    def _update(self, cluster: Description) -> None:
        """Store a description. Listeners hear first, or a client would close with no reason."""
        if cluster["status"] not in ACTIVE:
            for listener in self.listeners.copy():
                listener.cluster_ended(f"cluster {cluster['name']} has ended: {cluster['reason']}")
        self.latest = cluster
