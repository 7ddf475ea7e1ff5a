"""Follows stopping clusters until their jobs have gone, and then removes their keys."""

import logging
from contextlib import suppress
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from ...backends.base import BackendError
from ...errors import KlusterError
from ..model import failures
from ..model.cluster import Cluster
from . import job_files
from .queue import RETRY

if TYPE_CHECKING:
    from .controller import Controller


class Endings:
    def __init__(self, controller: "Controller") -> None:
        self._controller = controller
        self._stopping_since = WeakKeyDictionary[Cluster, float]()
        self._ending: set[Cluster] = set()

    def wind_down(self, cluster: Cluster, now: float) -> None:
        if cluster not in self._stopping_since:
            self._stopping_since[cluster] = now
            self._controller.expect_news(cluster)
        # Nothing tells a removed user from an outage of the user directory, except that it lasts.
        since = self._stopping_since[cluster]
        patience = self._controller.site.timers.without_account
        cluster.set_timer(now + max(RETRY, (now - since) / 10))
        for backend, left in self._controller.backends.jobs_by_backend(cluster.record).items():
            lockout = backend.account(cluster.record).lockout
            if lockout and lockout.last_at > max(lockout.first_at, since) + patience:
                failures.give_up(cluster, backend.name, left, lockout.message, now)
        under_way = cluster.submitting or cluster.building
        if not (cluster.record.jobs or under_way or cluster in self._ending):
            self._ending.add(cluster)
            self._controller.spawn(self._end(cluster))

    async def _end(self, cluster: Cluster) -> None:
        record = cluster.record
        for backend in self._controller.backends.used_by(record):
            try:
                await job_files.remove_secrets(record, backend)
            except (BackendError, KlusterError, OSError) as error:
                cluster.log(logging.WARNING, "its keys could not be removed: %s", error)
        for hook in self._controller.on_end:
            await hook(cluster)
        self._ending.discard(cluster)
        if not record.jobs:  # One that was given up for lost may have turned up.
            # It has ended, even if the store cannot take that yet. A reconcile then tries again.
            with suppress(KlusterError):
                self._controller.mark_ended(cluster)
