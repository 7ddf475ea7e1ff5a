"""A cluster's folder, which its jobs read: keys, the agent, settings, scripts and logs."""

import io
import json
import sys
import zipfile
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any

from ..backends import script
from ..backends.account import Account
from ..backends.base import Step
from ..errors import SpecError
from ..protocol import API
from ..spec.cluster import SCHEDULER, ClusterSpec, JobShape
from ..spec.policy import SiteEnvironment
from ..spec.site import SiteConfig
from ..spec.units import NEVER
from .cluster import Cluster

_SECRETS = ["cluster.key", "*.env", "*.json"]
_MAIN = 'from kluster_agent.main import main\n\nif __name__ == "__main__":\n    main()\n'


def check_runnable(spec: ClusterSpec, site: SiteConfig) -> None:
    for shape in (spec.scheduler, *spec.groups.values()):
        _environment(shape, site)


async def prepare(
    cluster: Cluster,
    group: str,
    name: str,
    tag: str,
    count: int,
    account: Account,
    site: SiteConfig,
) -> Step:
    """Write what a step's jobs will read."""
    record, shape = cluster.record, cluster.shape(group)
    environment = _environment(shape, site)
    shape = shape.model_copy(update={"setup": environment.setup + shape.setup})
    contents = {
        f"{group}.json": json.dumps(settings(cluster, group, site)).encode(),
        f"{group}.env": script.env_file(environment.env | shape.env),
        f"{group}.setup": script.setup_file(shape.setup),
    }
    if group == SCHEDULER:
        contents |= _trust(site)
        contents["agent.zip"] = agent_archive()
        contents["cluster.crt"] = record.tls_cert.encode()
        contents["cluster.key"] = record.tls_key.encode()
    await account.write(record.folder, contents)
    inputs = [str(record.folder / "agent.zip"), str(record.folder / f"{group}.json")]
    return Step(
        account,
        record.folder,
        name,
        tag,
        count,
        shape,
        command=[environment.python, *inputs],
        env_file=f"{group}.env",
        setup_file=f"{group}.setup",
        restartable=group != SCHEDULER,
        image=environment.image,
    )


async def renew_trust(cluster: Cluster, account: Account, site: SiteConfig) -> None:
    """The gateway's certificate may have changed since the scheduler started."""
    if site.tls:
        with suppress(OSError):  # With an unchanged certificate, nothing is lost.
            await account.write(cluster.record.folder, _trust(site))


def _trust(site: SiteConfig) -> dict[str, bytes]:
    tls = site.tls
    return {"gateway.crt": (tls.ca_file or tls.cert_file).read_bytes()} if tls else {}


async def remove_secrets(cluster: Cluster, account: Account) -> None:
    await account.remove(cluster.record.folder, _SECRETS)


@cache
def agent_archive() -> bytes:
    """The agent under a name of its own, so that it shadows no Kluster that the user installed."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__main__.py", _MAIN)
        for source in (files("kluster_runtime") / "agent").iterdir():
            if source.name.endswith(".py"):
                archive.writestr(f"kluster_agent/{source.name}", source.read_bytes())
    return buffer.getvalue()


def _environment(shape: JobShape, site: SiteConfig) -> SiteEnvironment:
    choice = shape.environment
    if choice is None:
        return SiteEnvironment(python=sys.executable)
    if choice.name in site.environments:
        return site.environments[choice.name]
    if choice.python and not (choice.name or choice.dask or choice.packages or choice.image):
        return SiteEnvironment(python=choice.python)
    if choice.image and not (choice.name or choice.dask or choice.packages):
        return SiteEnvironment(python=choice.python or "python", image=choice.image)
    raise SpecError(
        f"environment: this gateway cannot provide {choice.model_dump()}; "
        "name one that the site offers, or give {python: PATH}"
    )


def settings(cluster: Cluster, group: str, site: SiteConfig) -> dict[str, Any]:
    record, shape = cluster.record, cluster.shape(group)
    common = {
        "interface": shape.interface,
        "local_directory": shape.local_directory,
        "seal": record.spec.seal,
        "adopted": record.adopted and record.adopted.model_dump(),
    }
    if group == SCHEDULER:
        return common | {
            "role": "adopter" if record.adopted else "scheduler",
            "gateway": site.job_url or site.url,
            "route": f"{API}/agent/{record.id}",
            "token": record.token,
            "groups": {
                name: {"offers": it.offers(name), "walltime": _seconds(it.walltime)}
                for name, it in record.spec.groups.items()
            },
            "no_worker_group": site.timers.no_worker_group,
            "drain": site.timers.drain,
            "reach_gateway": site.timers.reach_gateway,
            "without_gateway": site.timers.without_gateway,
            "gateway_returns": not site.personal,
        }
    workers = record.spec.groups[group]
    return common | {
        "role": "worker",
        "scheduler": record.scheduler_address,
        "processes": workers.processes,
        "threads": workers.threads,
        "memory": workers.memory,
        "resources": workers.offers(group),
        "group": group,
        "walltime": _seconds(workers.walltime),
        "nanny": workers.nanny,
        "death_timeout": workers.death_timeout,
    }


def _seconds(walltime: float) -> float | None:
    return None if walltime == NEVER else walltime
