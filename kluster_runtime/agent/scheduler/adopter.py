"""Stands in for the scheduler's job where the scheduler is someone else's.

It puts the agent into that scheduler's process, and lives for as long as the scheduler does.
"""

import asyncio
from pathlib import Path
from typing import Any

from distributed import Client

from ..compat import remove_without_blame
from ..imports import alias_as_kluster_runtime
from ..startup.node import Fatal, Settings, dask_security, first_of, job_start, terminated
from .demand import ADOPTER, REPLACED_HANDLERS
from .guard import Outbox, logger
from .link import GatewayLink
from .placement import Placement
from .use import GroupUse
from .workers import group_of

_running_links: set[asyncio.Task[None]] = set()


async def run(settings: Settings, job: str) -> None:
    # Nested, so that it travels whole: the scheduler cannot import this package yet.
    def install(archive: bytes, settings: Settings, dask_scheduler: Any) -> None:
        import importlib
        import sys
        import tempfile

        if "kluster-tally" in dask_scheduler.plugins:
            raise RuntimeError("another Kluster cluster has adopted it; delete that one first")
        # An earlier adoption has left its agent, perhaps of another release, and its zip is gone.
        for name in [it for it in sys.modules if it.partition(".")[0] == "kluster_agent"]:
            del sys.modules[name]
        with tempfile.NamedTemporaryFile(suffix=".zip") as copy:
            copy.write(archive)
            copy.flush()
            sys.path.append(copy.name)
            try:
                adopter = importlib.import_module("kluster_agent.scheduler.adopter")
                adopter.attach(dask_scheduler, settings)
            finally:
                sys.path.remove(copy.name)

    address, archive = settings["adopted"]["address"], Path(settings["folder"], "agent.zip")
    # The scheduler's account may be unable to read this cluster's folder.
    certificate = Path(settings["folder"], "gateway.crt")
    trusted = certificate.exists() and certificate.read_text()
    known_here = {"started": job_start(), "trusted": trusted}
    try:
        security = dask_security(settings)
        client = await Client(address, security=security, name=ADOPTER, asynchronous=True)
        await client.run_on_scheduler(install, archive.read_bytes(), settings | known_here)
    except Exception as error:
        raise Fatal(f"cannot adopt the scheduler at {address}: {error}") from None
    await first_of(terminated(), _watch_for_loss(client))


async def _watch_for_loss(client: Any) -> None:
    while client.status == "running":
        await asyncio.sleep(0.5)
    raise Fatal("the adopted scheduler has gone")


def attach(scheduler: Any, settings: Settings) -> None:
    """Start the agent in the scheduler's process. Dask's placing of tasks stays as it is."""
    alias_as_kluster_runtime()
    scheduler.outbox = Outbox()
    scheduler.placement = Placement(scheduler, settings["groups"], holds=False)
    scheduler.use = GroupUse(scheduler)
    handlers = {name: scheduler.handlers[name] for name in REPLACED_HANDLERS}
    link = GatewayLink(settings, scheduler, {"started": settings["started"], "endpoint": None})

    async def serve() -> None:
        try:
            await link.run()
        except Fatal as error:
            logger.warning("Kluster lets go of this scheduler: %s", error)
        finally:
            link.close()
            scheduler.handlers.update(handlers)
            plugins = scheduler.placement, scheduler.use, link.demand, link.stages, link.drains
            for plugin in plugins:
                if plugin and plugin.name in scheduler.plugins:
                    scheduler.remove_plugin(plugin.name)
        ours = [address for address, worker in scheduler.workers.items() if group_of(worker)]
        await scheduler.retire_workers(ours, close_workers=True)
        for address in ours:  # Those whose results had nowhere to go.
            await remove_without_blame(scheduler, address, "kluster-stop")

    _running_links.add(task := asyncio.ensure_future(serve()))
    task.add_done_callback(_running_links.discard)
