"""A user who computes and publishes without pause, and carries on after any error."""

import itertools
import time
from contextlib import suppress
from threading import Event, Thread

from distributed import CancelledError
from distributed.core import Status

from kluster_runtime import KlusterError, NoWorkerGroup


def _square(n):
    time.sleep(0.05)
    return n * n


class Tenant(Thread):
    def __init__(self, new_cluster):
        super().__init__(daemon=True)
        self.new_cluster = new_cluster
        self.cluster = self.client = None
        self.done = Event()
        self.published = {}
        self.doomed = set()
        """The ids of clusters that were deleted, or whose scheduler or head was killed."""
        self.wrongs = []
        self.results = 0
        self._starts = itertools.count(step=6)

    def run(self):
        while not self.done.wait(0.3):
            self.attempt(self.compute)

    def attempt(self, work):
        """Whether the attempt succeeded. If not, the next one has a new client."""
        try:
            self._connect()
            work()
        except Exception as error:
            if isinstance(error, NoWorkerGroup):
                self.wrongs.append(f"{self.cluster.id} refused a task: {error}")
            is_lost = isinstance(error, CancelledError | OSError) and self.client
            # A wait may time out during a fault. Nothing else may cost a client its work.
            if (
                is_lost
                and not isinstance(error, TimeoutError)
                and self.cluster.id not in self.doomed
            ):
                self.wrongs.append(f"{self.cluster.id} lost a client's work: {error!r:.200}")
            print(f"{time.strftime('%T')} {self.name} was interrupted: {error!r:.200}")
            if self.client:
                with suppress(Exception):
                    self.client.close(timeout=2)
            self.client = None
            return False
        return True

    def _connect(self):
        if self.client and self.cluster.status is Status.running:
            return
        if self.cluster and (state := self.cluster.describe())["status"] != "RUNNING":
            if "unreachable_for" in state:  # Its head's proxy is starting again.
                raise TimeoutError(state["reason"])
            if self.cluster.id not in self.doomed:
                self.wrongs.append(f"{self.cluster.id} ended for no cause: {state['reason']}")
            with suppress(KlusterError):
                self.cluster.close()
            self.cluster = self.client = None
        if not self.cluster:
            self.published = {}
            self.cluster = self.new_cluster()
        self.client = self.cluster.get_client(set_as_default=False)

    def compute(self):
        if missing := self.published.keys() - set(self.client.list_datasets()):
            self.wrongs.append(f"{self.cluster.id} lost {sorted(missing)}")
        numbers = range(start := next(self._starts), start + 6)
        total = self.client.submit(sum, self.client.map(_square, numbers))
        self._compare(total, expected := sum(n * n for n in numbers))
        if len(self.published) < 20:
            self.client.publish_dataset(total, name=f"from-{start}")
            self.published[f"from-{start}"] = expected
        self.check_published()

    def check_published(self):
        names = list(self.published)
        for name, future in zip(names, map(self.client.get_dataset, names), strict=True):
            self._compare(future, self.published[name])

    def _compare(self, future, expected):
        if (result := future.result(20)) != expected:
            self.wrongs.append(f"{self.cluster.id} gave {result} for {expected}")
        self.results += 1
