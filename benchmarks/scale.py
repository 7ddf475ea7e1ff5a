"""The real gateway, proxy and store under many simulated clusters.

docs/reference/measurements.md has the method.
"""

import argparse
import asyncio
import json
import math
import os
import random
import re
import resource
import socket
import ssl
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import aiohttp
import psutil
from simulated import WORKERS, Agent, Site

from kluster_runtime.gateway.auth.tokens import TokenRequest, issue
from kluster_runtime.gateway.process.state import StateDir
from kluster_runtime.gateway.tls import ensure_certificate
from kluster_runtime.protocol import API, USER_SCOPE

CLIENTS, LISTS_A_SECOND = 50, 5
CLUSTERS_A_USER = 5
ACTIVE = 50
LONGEST_PAUSE = 10
SCRAPE_EVERY = 15
SPEC = {"maximum": WORKERS, "walltime": "24h", "idle_timeout": "24h"}


class Gateway:
    def __init__(self, folder: Path, session: aiohttp.ClientSession) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            listen = f"127.0.0.1:{probe.getsockname()[1]}"
        self.url, self.session = f"https://{listen}", session
        self.state, self.config = StateDir(folder / "state"), folder / "site.yml"
        self.certificate = folder / "tls.crt"
        site = {"listen": listen, "state_dir": "state", "backend": "slurm", "run_as": "self"}
        site |= {
            "tls": {"cert_file": "tls.crt", "key_file": "tls.key"},
            "command_env": {"PATH": f"{folder / 'bin'}:{os.defpath}"},
            "auth": {"admins": ["admin"]},
            "defaults": {"group": {"idle_timeout": "1s"}},
            "limits": {"per_user": {"cores": 1000}},
        }
        self.config.write_text(json.dumps(site))

    async def command(self, *words: str) -> None:
        argv = ["-m", "kluster_runtime", "gateway", *words, "--config", self.config]
        process = await asyncio.create_subprocess_exec(sys.executable, *argv, stdout=sys.stderr)
        if await process.wait():
            sys.exit(f"kluster gateway {words[0]} failed")

    @property
    def process(self) -> psutil.Process:
        return psutil.Process(self.state.holder())

    @property
    def proxy(self) -> psutil.Process:
        return next(it for it in self.process.children() if it.name().endswith("proxy"))

    def headers(self, user: str) -> dict[str, str]:
        asked = TokenRequest.parse({"user": user, "scope": [USER_SCOPE], "expires": "1d"})
        return {"Authorization": f"Bearer {issue(self.state, asked)}"}

    async def create(self, user: str) -> None:
        url, body = f"{self.url}{API}/clusters", {"spec": SPEC}
        async with self.session.post(url, json=body, headers=self.headers(user)) as answer:
            answer.raise_for_status()

    async def metrics(self) -> dict[str, float]:
        async with self.session.get(f"{self.url}/metrics", headers=self.headers("admin")) as answer:
            lines = re.findall(r"^kluster_(\S+) (\S+)$", await answer.text(), re.M)
        return {name: float(value) for name, value in lines}

    async def controls(self, clusters: int) -> bool:
        """Whether it hears every scheduler, and counts every worker."""
        seen = await self.metrics()
        running = seen.get('workers{kind="cpu",state="running"}')
        return running == WORKERS * clusters and seen["silent_clusters"] == 0


def peak_mib(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def trusting(certificate: Path) -> aiohttp.TCPConnector:
    return aiohttp.TCPConnector(limit=0, ssl=ssl.create_default_context(cafile=certificate))


async def until(condition: Callable[[], Awaitable[bool]], pause: float) -> None:
    async with asyncio.timeout(600):
        while not await condition():
            await asyncio.sleep(pause)


def time_lists(
    url: str, certificate: Path, users: list[dict[str, str]], seconds: float
) -> list[float]:
    """Each is timed from when it was due, so that a stall counts for every list that it delays."""

    async def client(headers: dict[str, str]) -> None:
        async with aiohttp.ClientSession(
            connector=trusting(certificate), headers=headers, raise_for_status=True
        ) as session:
            due = time.monotonic() + random.random()
            for _ in range(int(seconds * LISTS_A_SECOND)):
                await asyncio.sleep(due - time.monotonic())
                async with session.get(f"{url}{API}/clusters") as answer:
                    assert await answer.json()
                times.append(time.monotonic() - due)
                due += 1 / LISTS_A_SECOND

    async def everyone() -> None:
        await asyncio.gather(*(client(users[n % len(users)]) for n in range(CLIENTS)))

    times: list[float] = []
    asyncio.run(everyone())
    return times


async def watch(gateway: Gateway, site: Site, seconds: float, active: int) -> dict[str, Any]:
    chance, process, ends_at = random.Random(1), gateway.process, time.monotonic() + seconds
    polls, reports, reactions, delays = site.calls["squeue"], site.reports, [], []

    async def work(agent: Agent) -> None:
        agent.stirring = True
        agent.changed.set()
        await asyncio.sleep(chance.uniform(0, min(LONGEST_PAUSE, seconds / 2)))
        while time.monotonic() < ends_at:
            reactions.append(await agent.shrink_and_grow(chance.uniform(0, LONGEST_PAUSE)))
            await asyncio.sleep(chance.uniform(0, LONGEST_PAUSE))
        agent.stirring = False

    process.cpu_percent()
    agents = list(site.agents.values())
    working = asyncio.gather(*map(work, chance.sample(agents, min(active, len(agents)))))
    while (left := ends_at - time.monotonic()) > 0:
        delays.append((await gateway.metrics())["loop_delay_seconds"])
        await asyncio.sleep(min(SCRAPE_EVERY, left))
    found = {
        "loop_delay_s": max(delays),
        "polls": site.calls["squeue"] - polls,
        "reports_a_second": (site.reports - reports) / seconds,
        "cpu_percent": process.cpu_percent(),
    }
    await asyncio.wait_for(working, 600)  # A demand that is still unanswered counts too.
    if reactions:
        median, p99 = percentiles(reactions)
        found |= {"demands": len(reactions), "reaction_median_s": median, "reaction_p99_s": p99}
    return found


def percentiles(times: list[float]) -> tuple[float, float]:
    """The median, and the least time that 99 in 100 do not pass."""
    return statistics.median(times), sorted(times)[math.ceil(0.99 * len(times)) - 1]


async def measure(
    gateway: Gateway, site: Site, clusters: int, seconds: float, active: int
) -> dict[str, Any]:
    users = [f"user{n // CLUSTERS_A_USER}" for n in range(clusters)]
    for start in range(0, clusters, CLUSTERS_A_USER):
        await asyncio.gather(*map(gateway.create, users[start : start + CLUSTERS_A_USER]))
    print(f"made {clusters} clusters", time.strftime("%T"), file=sys.stderr)
    await until(lambda: gateway.controls(clusters), 3)
    print("their workers run", time.strftime("%T"), file=sys.stderr)
    await asyncio.sleep(15)  # For the polls that the last submits have set off.
    found = {"quiet": await watch(gateway, site, seconds, 0)}

    # Alone, 50 clients would pass one user's limit on requests.
    if clusters >= CLIENTS:
        tokens = list(map(gateway.headers, dict.fromkeys(users)))
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            listing = asyncio.wrap_future(
                pool.submit(time_lists, gateway.url, gateway.certificate, tokens, seconds)
            )
            found["busy"] = await watch(gateway, site, seconds, active)
            median, p99 = percentiles(await listing)
        found["busy"] |= {"list_median_ms": 1000 * median, "list_p99_ms": 1000 * p99}
    else:
        found["busy"] = await watch(gateway, site, seconds, active)
    await until(lambda: gateway.controls(clusters), 3)

    proxy = gateway.proxy  # It outlives the gateway.
    found |= {"peak_mib": peak_mib(gateway.process), "proxy_peak_mib": peak_mib(proxy)}
    submits, killed = site.calls["sbatch"], time.monotonic()
    played, relayed = time.process_time(), cpu_seconds(proxy)
    gateway.process.kill()
    await until(lambda: asyncio.to_thread(lambda: not gateway.state.holder()), 0.01)
    await gateway.command("serve", "--detach")
    await until(lambda: gateway.controls(clusters), max(0.25, clusters / 2000))
    return found | {
        "restart_s": time.monotonic() - killed,
        "restart_cpu_s": {
            "gateway": cpu_seconds(gateway.process),
            "proxy": cpu_seconds(proxy) - relayed,
            "agents": time.process_time() - played,
        },
        "submits_after_restart": site.calls["sbatch"] - submits,
    }


async def main(sizes: list[int], seconds: float, active: int) -> None:
    for clusters in sizes:
        with tempfile.TemporaryDirectory() as folder:
            certificate = Path(folder, "tls.crt")
            ensure_certificate(certificate, Path(folder, "tls.key"), "127.0.0.1")
            async with aiohttp.ClientSession(connector=trusting(certificate)) as session:
                gateway, site = Gateway(Path(folder), session), Site(session)
                await site.open(Path(folder, "bin"))
                await gateway.command("serve", "--detach")
                try:
                    found = await measure(gateway, site, clusters, seconds, active)
                finally:
                    await gateway.command("stop")
                    await site.close()
        print(json.dumps({"clusters": clusters, **found}), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[1, 100, 1000, 5000])
    parser.add_argument("--active", type=int, default=ACTIVE, help="clusters, in the busy phase")
    parser.add_argument("--seconds", type=float, default=60, help="of each phase")
    asked = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    asyncio.run(main(asked.sizes, asked.seconds, asked.active))
