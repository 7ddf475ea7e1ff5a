"""What the contract needs to know about one backend, and about the place that it runs in."""

import asyncio
import copy
import secrets
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from kluster_runtime.backends import script
from kluster_runtime.backends.account import Account, OwnAccount
from kluster_runtime.backends.account.logs import read_logs
from kluster_runtime.backends.base import Backend, BackendError, JobBatch, JobRef, Seen, State
from kluster_runtime.spec.cluster import ClusterSpec, Group
from kluster_runtime.spec.effective import effective_spec
from kluster_runtime.spec.policy import EVERYTHING, Policy

from ..harness import eventually


@dataclass
class Bed:
    """The tests reach jobs only through these methods. A backend with no Unix account or shared
    folder gives its own `account`, `folder` and `python`, and overrides what else differs."""

    name: str
    backend: Backend
    folder: Path
    env: dict = field(default_factory=dict)
    """The variables that lead the backend's commands to this resource manager."""
    account: Account | None = None
    python: str = sys.executable
    keys: dict = field(default_factory=dict)
    """Group keys for every job, such as a queue or an image."""
    waiting: dict | None = None
    """Group keys that keep a job pending. Where this or the next two are None, tests skip."""
    impossible: dict | None = None
    """Group keys with which no job can ever run."""
    gpu: dict | None = None
    """Group keys that a job with GPUs needs, apart from `gpus`."""
    wide: dict | None = field(default_factory=dict)
    """Group keys that a job of two nodes needs, apart from `nodes`. None skips that test."""
    short_walltime: bool = True
    """Whether a walltime of seconds is enforced within seconds."""
    runs_clusters: bool = True
    """Whether a gateway on this host, given `env`, can run whole clusters here."""
    on_this_host: bool = True
    """Whether its jobs reach a gateway on loopback."""
    head: str = "job"
    """Where a personal head runs by default."""
    patience: float = 60
    acting: Callable = nullcontext
    """Entered around each test, for a system that takes no jobs from root."""
    scratch: Path | None = None
    """Where `tmp_path` is made, for a user who cannot enter pytest's."""

    def __post_init__(self):
        if self.on_this_host:  # Jobs with a setup would run the developer's own profile.
            self.env = {"HOME": str(self.folder.parent)} | self.env
        self.account = self.account or OwnAccount(self.env, 60)
        self.policy = Policy(backend=self.name, allow=EVERYTHING)
        self._submitted = []
        # One loop that keeps running, as in a gateway: a backend may hold a watch open.
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def do(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def batch(self, program, *arguments, count=1, **keys):
        """Jobs that run Python source. Their last argument is their name."""
        group = Group.parse({"memory": "256MiB", "walltime": "5m"} | self.keys | keys)
        spec = effective_spec(
            ClusterSpec(groups={"g": group}), self.policy, {self.policy.backend: self.backend}
        )
        shape, unique = spec.groups["g"], secrets.token_hex(6)
        name, tag = f"g.{unique}", f"kluster-g-{unique}"
        files = {
            f"{name}.env": script.env_file(shape.env),
            f"{name}.setup": script.setup_file(shape.setup),
        }
        self.do(self.account.write(self.folder, files))
        command = [self.python, "-u", "-c", program, *arguments]
        image = shape.environment and shape.environment.image
        return JobBatch(
            self.account, self.folder, name, tag, count, shape, command, *files, True, image
        )

    def submit(self, batch):
        ids = self.do(self.backend.submit(batch))
        jobs = [JobRef(batch.account, batch.tag, index, it) for index, it in enumerate(ids)]
        self._submitted += jobs
        return jobs

    def poll(self, jobs):
        seen = self.do(self.backend.poll(self.account, jobs))
        return [seen.get(job, Seen(State.UNKNOWN)) for job in jobs]

    def until(self, state, jobs):
        """Poll until all `jobs` are in `state`, and return what that poll saw."""

        def reached():
            seen = self.poll(jobs)
            return all(it.state is state for it in seen) and seen

        return eventually(reached, self.patience)

    def cancel(self, jobs):
        self.do(self.backend.cancel(self.account, [job.id for job in jobs]))

    def log(self, batch, index=0):
        if transport := self.backend.transport:
            self.do(transport.fetch_logs(self.account, batch.folder, f"{batch.name}.{index}"))
        return self.do(read_logs(self.account, batch.folder)).get(f"{batch.name}.{index}", "")

    def said(self, batch, word, index=0):
        """The log of a job, once it holds `word`."""
        return eventually(lambda: word in (log := self.log(batch, index)) and log, self.patience)

    def stranger(self):
        """Another owner, whose jobs this account may be able to see."""
        other = copy.copy(self.account)
        other.uid = 1 if self.account.uid != 1 else 2
        return other

    def clear(self):
        """Cancel the jobs that a test has left."""
        jobs, self._submitted = self._submitted, []
        if jobs:
            states = zip(jobs, self.poll(jobs), strict=True)
            if alive := [job for job, seen in states if seen.state is not State.ENDED]:
                with suppress(BackendError):
                    self.cancel(alive)
                self.until(State.ENDED, alive)
