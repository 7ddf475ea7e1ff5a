"""The nodes of a stand-in. They run jobs as their owners, and enforce their time and memory.

All of them are this machine. A process finds the name of its own in $STAND_IN_NODE.
"""

import os
import pwd
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

CORES, GPUS = 8, 4
HOSTS = {"node1": GPUS, "node2": GPUS, "node3": 0, "node4": 0}
"""Each node's GPUs."""


@dataclass(eq=False)
class Chunk:
    """A part of a job that is on one node."""

    cores: int = 1
    gpus: int = 0
    memory: int = 0
    processes: int = 1
    """Its lines in a list of the job's nodes."""
    host: str = ""
    devices: list = field(default_factory=list)


@dataclass(eq=False)
class Job:
    uid: int
    argv: list
    env: dict
    cwd: str
    chunks: list
    walltime: float = 0
    scatter: bool = True
    """Whether each chunk needs a node of its own."""
    held: bool = False
    program: str | None = None
    stdin: str = ""
    output: str = os.devnull
    notices: list = field(default_factory=list)
    """Pairs of the seconds before the walltime's end, and the signal that the job then gets."""
    shown: dict = field(default_factory=dict)
    """Details that only the stand-in's commands read."""

    state: str = "queued"
    cause: str = ""
    """Why the job was ended, such as cancel, walltime, memory or impossible."""
    status: int | None = None
    main: list = field(default_factory=list)
    """The processes that the job ends with."""
    tasks: list = field(default_factory=list)
    """Those, and the ones that a launcher has started since."""
    started_at: float = 0
    ended_at: float = 0
    signals: list = field(default_factory=list)
    """Pairs of a time and the signal that is due then."""

    @property
    def hosts(self):
        return list(dict.fromkeys(it.host for it in self.chunks))

    def on(self, host):
        return [it for it in self.chunks if it.host == host]

    def devices(self, host):
        return [device for chunk in self.on(host) for device in chunk.devices]


def mask_of(job, host):
    devices = job.devices(host)
    return {"CUDA_VISIBLE_DEVICES": ",".join(map(str, devices))} if devices else {}


class Nodes:
    """Runs jobs in the order of their submits. Each system has a subclass with its own ways."""

    def __init__(self):
        self.jobs = []

    def begin(self, job):
        """Start the processes that the job ends with."""
        return [self.start(job, job.hosts[0])]

    def variables(self, job, host):
        """What a job's processes on that node get besides `job.env`."""
        return mask_of(job, host)

    def signals_for(self, cause):
        """How a job is ended: pairs of a delay and a signal."""
        return [(0, signal.SIGTERM), (10, signal.SIGKILL)]

    def gets_signals(self, job, task):
        return True

    def hosts_for(self, job):
        return HOSTS

    def may_start(self, job):
        return not job.held

    def limits_memory(self, job):
        return job.chunks[0].memory

    def tick(self):
        running = [job for job in self.jobs if job.state == "running"]
        watched = any(self.limits_memory(job) or job.cause for job in running)
        memory = _memory_by_session() if watched else {}
        for job in running:
            self.watch(job, memory)
        for job in self.jobs:
            if job.state == "queued" and self.may_start(job) and not self._place(job):
                break

    def end(self, job, cause):
        if job.state == "queued":
            job.state, job.cause, job.ended_at = "done", cause, time.time()
        elif job.state == "running" and job.cause in ("", "walltime") and job.cause != cause:
            job.cause = job.cause or cause
            job.signals += [(time.time() + delay, sign) for delay, sign in self.signals_for(cause)]
            self._send_what_is_due(job)

    def signal(self, job, sign):
        for task in job.tasks:
            if sign == signal.SIGKILL or self.gets_signals(job, task):
                send(task, sign)

    def close(self):
        for job in self.jobs:
            if job.state == "running":
                self.signal(job, signal.SIGKILL)

    def start(self, job, host, argv=None, env=(), cwd=None, streams=None):
        """Start a process of the job on one of its nodes: its own command, or else `argv`."""
        command = [job.program or job.argv[0], *job.argv[1:]] if argv is None else argv
        opener = 'exec >>"$0" 2>&1; ' if streams is None else ""
        line = f'{opener}exec -a "$1" "${{@:2}}"'
        task = spawn(
            job.uid,
            host,
            ["/bin/bash", "-c", line, job.output, (argv or job.argv)[0], *command],
            job.env | dict(env) | self.variables(job, host),
            cwd or job.cwd,
            streams or (subprocess.PIPE, None, None),
        )
        if task.stdin:
            with suppress(BrokenPipeError), task.stdin as stdin:
                stdin.write(job.stdin.encode() if argv is None else b"")
        job.tasks.append(task)
        return task

    def fits(self, job, others=()):
        """A node and devices for each chunk of the job beside those of `others`, or None."""
        taken, places = [chunk for other in others for chunk in other.chunks], []
        hosts = self.hosts_for(job)
        cores = {host: CORES - sum(it.cores for it in taken if it.host == host) for host in hosts}
        free = {
            host: sorted(set(range(gpus)).difference(*(c.devices for c in taken if c.host == host)))
            for host, gpus in HOSTS.items()
        }
        for chunk in job.chunks:
            roomy = (it for it in cores if chunk.cores <= cores[it] and chunk.gpus <= len(free[it]))
            if not (host := next(roomy, None)):
                return None
            places.append((host, free[host][: chunk.gpus]))
            cores[host], free[host] = cores[host] - chunk.cores, free[host][chunk.gpus :]
            if job.scatter:
                del cores[host]
        return places

    def watch(self, job, memory):
        now, codes = time.time(), [it.poll() for it in job.main]
        ends_at = job.started_at + (job.walltime or float("inf"))
        in_grace = job.signals and any(it.pid in memory for it in job.main)
        if None not in codes and not in_grace:
            self.signal(job, signal.SIGKILL)
            job.state, job.status, job.ended_at = "done", max(codes, key=shell_status), now
            return
        self._send_what_is_due(job)
        if now > ends_at and not job.cause:
            self.end(job, "walltime")
        for notice in [it for it in job.notices if now > ends_at - it[0]]:
            job.notices.remove(notice)
            self.signal(job, notice[1])
        for host in job.hosts:
            used = sum(memory.get(it.pid, 0) for it in job.tasks if it.host == host)
            if 0 < sum(it.memory for it in job.on(host)) < used:
                self.end(job, "memory")

    def _send_what_is_due(self, job):
        for due in [it for it in job.signals if it[0] <= time.time()]:
            job.signals.remove(due)
            self.signal(job, due[1])

    def _place(self, job):
        """Start a job, or return False if it has to wait."""
        if not self.fits(job):
            self.end(job, "impossible")
            return True
        if not (places := self.fits(job, [it for it in self.jobs if it.state == "running"])):
            return False
        for chunk, place in zip(job.chunks, places, strict=True):
            chunk.host, chunk.devices = place
        job.state, job.started_at = "running", time.time()
        job.main = self.begin(job)
        return True


class Launch:
    """The answer of a command that has started tasks, and stays until it has a result."""

    def __init__(self, tasks):
        self.tasks = tasks

    def result(self):
        """The command's status, output and errors, or None while it waits."""
        codes = [it.poll() for it in self.tasks]
        return None if None in codes else (max(map(shell_status, codes)), "", "")

    def signalled(self, sign):
        for task in self.tasks:
            send(task, sign)

    def abandoned(self):
        """The command has been killed, or the server stops."""
        for task in self.tasks:
            if task.poll() is None:
                send(task, signal.SIGKILL)


def spawn(uid, host, argv, env, cwd, streams):
    user = pwd.getpwuid(uid)
    groups = os.getgrouplist(user.pw_name, user.pw_gid)
    owner = {"user": uid, "group": user.pw_gid, "extra_groups": groups}
    task = subprocess.Popen(
        argv,
        env=env | {"STAND_IN_NODE": host},
        cwd=cwd if Path(cwd).is_dir() else "/",
        start_new_session=True,
        **dict(zip(("stdin", "stdout", "stderr"), streams, strict=True)),
        **(owner if uid != os.getuid() else {}),
    )
    task.host = host
    return task


def send(task, sign):
    with suppress(ProcessLookupError):
        os.killpg(task.pid, sign)


def shell_status(code):
    return code if code >= 0 else 128 - code


def stat(pid):
    """The fields of /proc/PID/stat after the name: state, parent, group, session and so on."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def _memory_by_session():
    found = {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            if (fields := stat(path.name))[0] != "Z":
                resident = int(fields[21]) * os.sysconf("SC_PAGE_SIZE")
                found[int(fields[3])] = found.get(int(fields[3]), 0) + resident
    return found
