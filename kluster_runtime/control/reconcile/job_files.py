"""A cluster's folder, which its jobs read: keys, the agent, settings, scripts and logs."""

import asyncio
import io
import json
import marshal
import re
import zipfile
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from typing import Any

from ...backends import script
from ...backends.account import Account
from ...backends.base import BackendError, JobBatch
from ...protocol import API, SECRET_FILES
from ...spec.cluster import SCHEDULER, Group
from ...spec.gpus import ALL_MASKS, NO_DEVICES, VENDORS
from ...spec.site import SiteConfig
from ...spec.units import NEVER
from ..model.records import ClusterRecord, Job
from .backends import BackendInstance, Backends
from .environments import environment_of

_AGENT = Path(__file__).parents[2] / "agent"
_RELEASE_PAUSES = (1, 4, 15, 40)
_COMMON = ("agent.zip", "cluster.crt", "cluster.key")
_COPIES = {"ca_file": "adopted-ca.crt", "cert_file": "adopted.crt", "key_file": "adopted.key"}
_INDEX = re.compile(r"UV_(\w*INDEX|FIND_LINKS|CONFIG_FILE)")
_ACTIVATE = "activate-conda"
_ACTIVATE_TEXT = (_AGENT / "startup" / f"{_ACTIVATE}.sh").read_bytes()
_MAIN = b"""\
if __name__ == "__main__":
    from kluster_agent.startup.prespawn import start_with_guess

    start_with_guess()
    from kluster_agent.startup.main import main

    main()
"""


async def prepare(
    record: ClusterRecord, batch: list[Job], backends: Backends, account: Account | None = None
) -> JobBatch:
    """Write the files that these jobs will read, and describe the jobs for their backend."""
    group, adopted = batch[0].group, record.adopted
    backend, shape = backends.of(record, group), record.spec.shapes()[group]
    account, folder = account or backend.account(record), backend.folder(record)
    environment = environment_of(record, group, backend.site)
    # A request in the batch system's own words may bring GPUs.
    hidden = {} if shape.gpus or shape.directives or shape.skip_directives else NO_DEVICES
    env = hidden | environment.env | shape.env
    shape = shape.changed(setup=environment.setup + shape.setup, env=env)
    told, keys = settings(record, group, backend), {}
    if group == SCHEDULER:
        keys = _trust(backend.site)
    elif adopted and adopted.cert_file and not backend.kind.shares_files:
        # These workers cannot see the adopted scheduler's TLS files, so they get copies.
        keys = {copy: Path(getattr(adopted, key)).read_bytes() for key, copy in _COPIES.items()}
        told["adopted"] |= _COPIES
    if group != SCHEDULER:
        with suppress(BackendError):  # SIGTERM still warns the workers, though later.
            told["warning_command"] = await backend.kind.warning_command(account)
    python = [environment.python]
    # Not a line of `setup`, which a scheduler beside its personal head does not run.
    if conda := shape.environment and shape.environment.conda:
        python, keys[_ACTIVATE] = ["bash", str(folder / _ACTIVATE), conda], _ACTIVATE_TEXT
    contents = keys | {
        f"{group}.json": json.dumps(told).encode(),
        f"{group}.env": script.env_file(shape.env),
        f"{group}.setup": script.setup_file(shape.setup),
    }
    if group == SCHEDULER:  # Written once, so that all jobs have one agent even after an upgrade.
        common = common_files(record)
        if any(job.early for job in record.jobs.values()):  # They may be running it already.
            del common["agent.zip"]
        contents |= common
        for other, writer in backends.folders(record).items():
            if other != folder:
                await writer.write(other, common)
    await account.write(folder, contents)
    return JobBatch(
        account,
        folder,
        batch[0].name.rpartition(".")[0],
        batch[0].tag,
        len(batch),
        shape,
        command=[*python, str(folder / "agent.zip"), str(folder / f"{group}.json")],
        env_file=f"{group}.env",
        setup_file=f"{group}.setup",
        restartable=group != SCHEDULER,
        image=environment.image,
        files=[f"{group}.json", *_COMMON, *keys],
    )


def common_files(record: ClusterRecord) -> dict[str, bytes]:
    """The files that all of a cluster's jobs read. Each of its folders has them."""
    texts = agent_archive(), record.tls_cert.encode(), record.tls_key.encode()
    return dict(zip(_COMMON, texts, strict=True))


async def renew_trust(record: ClusterRecord, backend: BackendInstance) -> None:
    """Give the scheduler the gateway's certificate, which may have changed since it started."""
    account, folder = backend.account(record), backend.folder(record)
    if backend.site.tls:
        with suppress(OSError, BackendError):  # With an unchanged certificate, nothing is lost.
            async with backend.turns.of(record.user):
                await account.write(folder, trust := _trust(backend.site))
                if backend.transport:
                    await backend.transport.send(account, folder, list(trust))


def _trust(site: SiteConfig) -> dict[str, bytes]:
    tls = site.tls
    return {"gateway.crt": (tls.ca_file or tls.cert_file).read_bytes()} if tls else {}


async def remove_secrets(record: ClusterRecord, backend: BackendInstance) -> None:
    account, folder = backend.account(record), backend.folder(record)
    async with backend.turns.of(record.user):
        await account.remove(folder, SECRET_FILES)
        if transport := backend.transport:
            for pause in _RELEASE_PAUSES:
                with suppress(BackendError):
                    return await transport.release(account, folder)
                await asyncio.sleep(pause)
            await transport.release(account, folder)


@cache
def agent_archive() -> bytes:
    """agent.zip. Its package is `kluster_agent`, so that it shadows no Kluster of the user's."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("__main__.py", _MAIN)
        for source in sorted(_AGENT.rglob("*.py")):
            name, text = f"kluster_agent/{source.relative_to(_AGENT)}", source.read_bytes()
            archive.writestr(name, text)
            archive.writestr(f"{name}c", _bytecode(name, text))
    return buffer.getvalue()


def _bytecode(name: str, source: bytes) -> bytes:
    """A .pyc, since Python caches none for a zip. Another Python reads the source instead."""
    unchecked = (1).to_bytes(4, "little") + bytes(8)  # PEP 552
    return MAGIC_NUMBER + unchecked + marshal.dumps(compile(source, name, "exec", optimize=0))


def build_of(record: ClusterRecord, group: str, site: SiteConfig) -> dict[str, Any] | None:
    """The request for `agent/startup/builder.py`, if the group's environment is built."""
    shape = record.spec.shapes()[group]
    if not ((choice := shape.environment) and choice.dask):
        return None
    installed = choice.installed
    return choice.model_dump(mode="json") | {
        "python": choice.python or record.spec.client.python or (installed and installed.python),
        "image": environment_of(record, group, site).image,
        "indexes": {name: it for name, it in sorted(shape.env.items()) if _INDEX.match(name)},
        "revision": record.id,
    }


def _gpus(group: Group, record: ClusterRecord, backend: BackendInstance) -> dict[str, Any] | None:
    if not group.gpus:
        return None
    return asdict(VENDORS[group.gpu_vendor]) | {
        "each": group.gpus,
        "check": group.gpu_check,
        "all_masks": ALL_MASKS,
        "ungranted": not backend.kind.assigns_gpus,
        "claims": f"kluster-{record.id[:16]}-{group.gpu_vendor}-",
        "dask_cuda": group.dask_cuda and group.dask_cuda.model_dump(exclude_none=True),
    }


def offered_versions(site: SiteConfig) -> dict[str, dict[str, Any]]:
    known = {name: it for name, it in site.environments.items() if it.dask and it.python_version}
    return {name: it.versions.model_dump() for name, it in known.items()}


def required_versions(record: ClusterRecord) -> dict[str, Any] | None:
    """The scheduler's Dask and Python, if workers and clients must have the same."""
    return record.versions.model_dump() if record.versions and record.spec.match_versions else None


def settings(record: ClusterRecord, group: str, backend: BackendInstance) -> dict[str, Any]:
    """What the agent in a group's jobs is told. An earlier release's agent may read it."""
    site, shape = backend.site, record.spec.shapes()[group]
    common = {
        "interface": shape.interface,
        "ports": shape.ports,
        "local_directory": shape.local_directory,
        "working_directory": shape.working_directory,
        "build": build_of(record, group, site),
        "sync": bool(shape.environment and shape.environment.sync),
        "sites_python": bool(shape.environment.name) if shape.environment else not site.personal,
        "seal": record.seals,
        "adopted": record.adopted and record.adopted.model_dump(),
    }
    if group == SCHEDULER:
        return common | {
            "role": "adopter" if record.adopted else "scheduler",
            "gateway": site.job_url or site.url,
            "route": f"{API}/agent/{record.id}",
            "token": record.token,
            "several_backends": len(record.spec.backends()) > 1,
            "groups": record.groups_for_agent(),
            "follows_client": not all(it.working_directory for it in record.spec.groups.values()),
            "match_versions": record.spec.match_versions,
            "any_sync": any(
                it.environment and it.environment.sync for it in record.spec.shapes().values()
            ),
            "offered": offered_versions(site),
            "no_worker_group": site.timers.no_worker_group,
            "drain": site.timers.drain,
            "reach_gateway": site.timers.reach_gateway,
            "without_gateway": site.timers.without_gateway,
            "gateway_returns": not site.personal,
        }
    workers = record.spec.groups[group]
    return common | {
        "role": "worker",
        "scheduler": record.scheduler_address if record.scheduler or record.adopted else None,
        "scheduler_patience": _seconds(max(site.limits.auto_idle_timeout, workers.death_timeout)),
        "processes": workers.processes,
        "threads": workers.threads,
        "memory": workers.memory,
        "resources": workers.offers(group),
        "group": group,
        "walltime": _seconds(workers.walltime),
        "gpus": _gpus(workers, record, backend),
        "versions": required_versions(record),
        "nanny": workers.nanny,
        "death_timeout": workers.death_timeout,
        "worker_port": workers.worker_port,
        "nanny_port": workers.nanny_port,
    }


def _seconds(walltime: float) -> float | None:
    return None if walltime == NEVER else walltime
