"""A Slurm and its jobs' agents, played by one process for a real gateway.

The gateway runs its own Slurm backend. The commands on its PATH only pass their arguments here.
"""

import asyncio
import json
import os
import random
import re
import ssl
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import aiohttp

WORKERS = 20
_COMMAND = """\
#!/bin/bash
exec 3<>/dev/tcp/127.0.0.1/{port}
echo "${{0##*/}} $*" >&3
exec cat <&3
"""
# The real agent's, unless the gateway asks for a slower pace.
_BETWEEN_REPORTS = 0.25
_BETWEEN_PINGS = 20


@dataclass
class Agent:
    folder: Path
    stirring: bool = False
    """Whether tasks come and go, so that every report differs. Its workers are always busy."""
    slack: bool = False
    """Whether it has tasks for only some of its workers."""
    jobs: dict[str, str] = field(default_factory=dict)
    """The ids of its running workers' jobs, by name."""
    drained: list[str] = field(default_factory=list)
    pace: float = 0
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    submitted: asyncio.Event = field(default_factory=asyncio.Event)

    async def shrink_and_grow(self, pause: float) -> float:
        """Lose tasks, and get them back after a pause. Returns the time from then to a submit."""
        self.slack = True
        while len(self.jobs) == WORKERS:
            await asyncio.sleep(0.05)
        await asyncio.sleep(pause)
        self.submitted.clear()
        self.slack, demanded_at = False, time.monotonic()
        await self.submitted.wait()
        return time.monotonic() - demanded_at

    def report(self) -> str:
        worker = {"busy": True, "needed": False, "started": None, "actors": False}
        worker |= {
            "shuffling": False,
            "results": 0,
            "bytes": self.stirring * random.randrange(2**30),
        }
        tasks = WORKERS - 5 if self.slack else WORKERS + self.stirring * random.randrange(10_000)
        return json.dumps(
            {
                "op": "report",
                "demand": [{"needs": {}, "tasks": tasks}],
                "workers": {f"{name}.0": worker for name in self.jobs},
                "drains": {name: {"state": "done", "reason": ""} for name in self.drained},
            }
        )


class Site:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self.session = session
        self.agents: dict[Path, Agent] = {}
        self.calls: Counter[str] = Counter()
        self.reports = 0
        self._rows: dict[str, str] = {}
        self._ended: dict[str, str] = {}
        self._tasks: list[asyncio.Task[None]] = []

    async def open(self, commands: Path) -> None:
        self._server = await asyncio.start_server(self._answer, "127.0.0.1", backlog=1024)
        commands.mkdir()
        for name in ("sbatch", "squeue", "scancel", "scontrol"):
            (commands / name).write_text(_COMMAND.format(port=_port(self._server)))
            (commands / name).chmod(0o755)

    async def close(self) -> None:
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        name, *arguments = (await reader.readline()).decode().split()
        name = "other" if arguments == ["--version"] else name
        self.calls[name] += 1
        if name == "sbatch":
            writer.write(f"Submitted batch job {self._submit(Path(arguments[0]))}\n".encode())
        elif name == "squeue":
            writer.write("".join([*self._rows.values(), *self._ended.values()]).encode())
        elif name == "scancel":
            for job_id in arguments:
                self._end(job_id)
        else:
            writer.write(b"PartitionName=cpu\n")
        writer.close()

    def _submit(self, script: Path) -> int:
        options = dict(re.findall(r"^#SBATCH --([\w-]+)=(.*)", script.read_text(), re.M))
        number, last = self.calls["sbatch"], options.get("array", "").partition("-")[2]
        ids = [f"{number}_{index}" for index in range(int(last) + 1)] if last else [str(number)]
        for job_id in ids:
            self._rows[job_id] = f"{job_id}|{os.getuid()}|RUNNING|None|{options['job-name']}\n"
        if script.stem == "scheduler":
            agent = self.agents[script.parent] = Agent(script.parent)
            self._tasks.append(asyncio.create_task(self._run(agent)))
        else:
            agent = self.agents[script.parent]
            agent.jobs |= {f"{script.stem}.{n}": it for n, it in enumerate(ids)}
            agent.submitted.set()
            agent.changed.set()
        return number

    def _end(self, job_id: str) -> None:
        if row := self._rows.pop(job_id, None):
            self._ended[job_id] = row.replace("RUNNING", "COMPLETED")

    async def _run(self, agent: Agent) -> None:
        told = json.loads((agent.folder / "scheduler.json").read_text())
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(agent.folder / "cluster.crt", agent.folder / "cluster.key")
        async with await asyncio.start_server(_hang_up, "127.0.0.1", ssl=context) as scheduler:
            port, delay = _port(scheduler), 0.1
            where = {"host": "127.0.0.1", "port": port, "dashboard_port": port}
            hello = {"op": "hello", "protocol": 1, "started": time.time(), "endpoint": where}
            while True:
                delay = min(2 * delay, 2)
                with suppress(aiohttp.ClientError, OSError):
                    async with self.session.ws_connect(
                        told["gateway"] + told["route"],
                        headers={"Authorization": f"Bearer {told['token']}"},
                        heartbeat=_BETWEEN_PINGS,
                    ) as socket:
                        delay = 0.1
                        await socket.send_json(hello)
                        await self._talk(agent, socket)
                await asyncio.sleep(delay)

    async def _talk(self, agent: Agent, socket: Any) -> None:
        async def report() -> None:
            last = None
            with suppress(OSError):
                while True:
                    agent.changed.clear()
                    if (text := agent.report()) != last:
                        await socket.send_str(last := text)
                        self.reports += 1
                    await asyncio.sleep(max(_BETWEEN_REPORTS, agent.pace * random.uniform(1, 1.25)))
                    if not agent.stirring:
                        await agent.changed.wait()

        reporting = asyncio.create_task(report())
        try:
            async for frame in socket:
                orders = frame.json() if frame.type is aiohttp.WSMsgType.TEXT else {}
                agent.pace, agent.drained = orders.get("pace", 0), list(orders.get("drain", ()))
                for name in agent.drained:
                    self._end(agent.jobs.pop(name, ""))
                agent.changed.set()
        finally:
            reporting.cancel()


def _hang_up(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    writer.close()


def _port(server: asyncio.Server) -> int:
    return server.sockets[0].getsockname()[1]
