"""Lets a client build environments ahead of the jobs, whose nodes may reach no package index."""

import secrets
from contextlib import suppress
from typing import Any

from ..spec.cluster import SCHEDULER, ClusterSpec, Installed
from ..spec.model import Model
from ..spec.update import Update
from ..spec.values import Name
from .model.cluster import Cluster
from .model.identity import Caller
from .model.records import unsaved_record
from .reconcile.builds import Build, builds_of, write_scripts
from .service import Service, active_record
from .updates import CheckedUpdate


class NewBuilds(Model):
    """What jobs are about to build: with these keys over their requests, or after an update."""

    revision: Name | None = None
    installed: Installed | None = None
    spec: dict[str, Any] | None = None


async def before_create(
    service: Service, caller: Caller, asked: ClusterSpec, folder: str | None
) -> dict[str, Any]:
    """Name a new folder. If the caller has made it, with the file `shared`, write scripts."""
    spec = await service.validate(caller, asked)
    uid, jobs_dir = await service.home_of(caller)
    record = unsaved_record(spec, uid, jobs_dir / (folder or f"build-{secrets.token_hex(16)}"))
    if not (builds := builds_of(record, spec.shapes(), service.backends)):
        return {"folder": None, "scripts": []}
    account, is_shared = builds[0].backend.account(record), False
    with suppress(OSError):
        is_shared = bool(folder and await account.tails(record.folder, ["shared"], 1, 1))
    scripts = await _write(service, caller, builds) if is_shared else []
    return {"folder": str(record.folder), "scripts": scripts}


async def before_change(
    service: Service, caller: Caller, cluster: Cluster, asked: NewBuilds
) -> dict[str, Any]:
    """Start the gateway's builds, and say if one goes on. The others' scripts are written."""
    record = active_record(cluster)
    groups, building = [SCHEDULER, *record.live_groups], []
    changes = {key: it for key, it in asked.model_dump(exclude={"spec"}).items() if it}
    if asked.spec:  # The gateway's own builds start with the new jobs.
        in_effect = await service.in_effect(caller)
        new = CheckedUpdate(record, Update.parse(asked.spec), service.backends, in_effect)
        record, groups = new.record, list(new.given)
    else:
        building = [service.controller.builds.holds_up(cluster, it, changes) for it in groups]
        await cluster.until(lambda: not cluster.building, 2)
    scripts = await _write(service, caller, builds_of(record, groups, service.backends, changes))
    return {"id": record.id, "building": any(building), "scripts": scripts}


async def _write(service: Service, caller: Caller, builds: list[Build]) -> list[str]:
    """Without its scripts, a build is left to the jobs."""
    with suppress(OSError):
        async with service.file_turns.of(caller.user):
            return await write_scripts(builds)
    return []
