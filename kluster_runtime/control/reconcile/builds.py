"""Builds environments ahead of their jobs, on the host that submits: nodes may reach no index.

Each build is a script in the user's folder. A client on a login node runs it
(`client/sync/building.py`), or else a site's gateway does, as the user, if its admin allows that.
"""

import asyncio
import hashlib
import json
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ...backends import make_backend, script
from ...backends.account import variables
from ...backends.account.logs import last_words
from ...backends.base import BackendError, JobBatch, JobRef, State, new_tag
from ...spec.cluster import SCHEDULER, JobShape
from ..accounting.throttles import PerUserSemaphore
from ..model.cluster import Cluster
from ..model.records import ACTIVE, ClusterRecord
from . import job_files
from .backends import BackendInstance, Backends
from .environments import environment_of

if TYPE_CHECKING:
    from .controller import Controller

_LONGEST = 3600
_START = """\
import sys; sys.path[0] = sys.argv[1]; from kluster_agent.startup.builder import main; main()"""


class Build:
    """A group's build, and the script that runs it."""

    def __init__(
        self, record: ClusterRecord, group: str, backend: BackendInstance, request: dict[str, Any]
    ) -> None:
        self.record, self.group, self.backend, self.request = record, group, backend, request
        sudo = backend.site.sudo
        self.by_gateway = bool(sudo and sudo.builds) and backend.account(record) is not backend.own
        self._base = environment_of(record, group, backend.site)
        self._env = self._base.env | record.spec.shapes()[group].env
        folders = [self._env.get(it) for it in ("KLUSTER_BUILDS", "XDG_CACHE_HOME")]
        digest = hashlib.sha256(json.dumps([request, folders]).encode()).hexdigest()
        self.name = f"build-{digest[:12]}"
        """Groups with the same build have the same name."""

    async def write(self) -> JobBatch:
        """Write its files. The user's `setup` is left out: it is meant for a job's node."""
        name, base, backend = self.name, self._base, self.backend
        account, folder = backend.account(self.record), backend.folder(self.record)
        shape = JobShape().changed(env=self._env, setup=base.setup, walltime=_LONGEST)
        command = [base.python, "-c", _START, f"{folder}/builder.zip", f"{folder}/{name}.json"]
        files = f"{name}.env", f"{name}.setup"
        batch = JobBatch(
            account, folder, name, new_tag(name), 1, shape, command, *files, False, image=base.image
        )
        contents = {
            "builder.zip": job_files.agent_archive(),
            f"{name}.json": json.dumps(self.request).encode(),
            files[0]: script.env_file(variables.for_job(account.env) | shape.env),
            files[1]: script.setup_file(shape.setup),
        }
        await account.write(folder, contents)
        await make_backend("local").write_batch(batch)
        return batch


def _build_for(
    record: ClusterRecord, group: str, backends: Backends, changes: Mapping[str, Any] | None
) -> Build | None:
    """None if jobs could use no build. `changes` are laid over the request, as in `reload()`."""
    backend = backends.of(record, group)
    request = job_files.build_of(record, group, backend.site)
    if not (request and backend.kind.shares_files):
        return None
    request |= {key: it for key, it in (changes or {}).items() if key in request}
    return Build(record, group, backend, request)


def builds_of(
    record: ClusterRecord,
    groups: Iterable[str],
    backends: Backends,
    changes: Mapping[str, Any] | None = None,
) -> list[Build]:
    """The builds for a client to run. Jobs on `local` run here anyway, and build for themselves.

    But `sync` takes so long that the user must see its progress, so it is built ahead there too.
    """
    wanted = {}
    for group in groups:
        if (build := _build_for(record, group, backends, changes)) and not build.by_gateway:
            is_local = backends.site.backend_kinds().get(build.backend.name) == "local"
            if build.request.get("sync") or not is_local:
                wanted[build.name] = build
    return list(wanted.values())


async def write_scripts(builds: list[Build]) -> list[str]:
    return [str((await it.write()).script) for it in builds]


class Builds:
    """The builds that a site's gateway runs: one at a time for each user."""

    def __init__(self, controller: "Controller") -> None:
        self._controller = controller
        self._turns = PerUserSemaphore(1)

    def holds_up(
        self, cluster: Cluster, group: str, changes: Mapping[str, Any] | None = None
    ) -> bool:
        """Whether the group's jobs must wait for a build, which this starts."""
        record, sudo = cluster.record, self._controller.site.sudo
        if not (sudo and sudo.builds):
            return False
        build = _build_for(record, group, self._controller.backends, changes)
        if not (build and build.by_gateway) or build.name in cluster.built:
            return False
        if group not in cluster.building:
            cluster.building.add(group)
            self._controller.spawn(self._build(cluster, build))
            self._controller.wake(cluster)
        return True

    async def _build(self, cluster: Cluster, build: Build) -> None:
        trouble = ""
        try:
            async with self._turns.of(cluster.record.user):
                if build.name not in cluster.built and cluster.record.status in ACTIVE:
                    trouble = await _run(build)
        except (BackendError, OSError) as error:
            trouble = str(error)
        finally:
            cluster.built.add(build.name)
            cluster.building.discard(build.group)
            self._controller.wake(cluster)
        if trouble and cluster.record.status in ACTIVE:
            whose = f"{'the' if build.group == SCHEDULER else 'group'} {build.group}"
            text = f"{whose}: its jobs will try to build what the gateway's host could not"
            cluster.tell(f"{text}:\n{trouble}", time.time())


async def _run(build: Build) -> str:
    """Run the build as a local job, until it or its cluster ends. Returns why it has failed."""
    local, batch = make_backend("local"), await build.write()
    account, (pid,) = batch.account, await local.submit(batch)
    job = JobRef(account, batch.tag, 0, pid)
    while (await local.poll(account, [job]))[job].state is not State.ENDED:
        if build.record.status not in ACTIVE:
            with suppress(OSError):
                await local.cancel(account, [pid])
            return ""
        await asyncio.sleep(1)  # Each poll is a call of sudo.
    # The builder removes a request that it has met.
    is_left = await account.tails(batch.folder, [f"{batch.name}.json"], 1, 1)
    return await last_words(account, batch.folder, f"{batch.name}.0") if is_left else ""
