"""The parts of `flux` that Kluster uses. A test holds their replies to those of a real Flux.

Settings: `private` (access.private-mode), and for an instance in an allocation, its `jobid` and
its `expiration`.
"""

import argparse
import fnmatch
import json
import pwd
import re
import signal
import subprocess
import time

from node import CORES, GPUS, HOSTS, Chunk, Job, Launch, Nodes, mask_of, shell_status, spawn

QUEUES = {"batch": {}, "gpu": {}, "short": {"policy": {"limits": {"duration": "1h"}}}}
CONFIG = {"queues": QUEUES, "policy": {"jobspec": {"defaults": {"system": {"queue": "batch"}}}}}
BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
NODELIST = f"node[1-{len(HOSTS)}]"
R_LITE = [
    {"rank": "0-1", "children": {"core": f"0-{CORES - 1}", "gpu": f"0-{GPUS - 1}"}},
    {"rank": "2-3", "children": {"core": f"0-{CORES - 1}"}},
]


class Rejected(Exception):
    pass


class _Parser(argparse.ArgumentParser):
    def error(self, message):
        raise Rejected(f"flux {self.prog}: error: {message}")


class Shells(Nodes):
    """Runs a job's command once on each of its nodes."""

    def begin(self, job):
        return [self.start(job, host) for host in job.hosts]

    def hosts_for(self, job):
        # Jobs of one node then wait for each other as in the transcript, which had only one.
        return HOSTS if len(job.chunks) > 1 else ["node1"]

    def variables(self, job, host):
        size = str(len(job.hosts))
        ranks = {"FLUX_TASK_RANK": str(job.hosts.index(host)), "FLUX_TASK_LOCAL_ID": "0"}
        return ranks | {"FLUX_JOB_SIZE": size, "FLUX_JOB_NNODES": size} | mask_of(job, host)

    def signals_for(self, cause):
        first = {"walltime": signal.SIGALRM, "exit": signal.SIGKILL}.get(cause, signal.SIGTERM)
        return [(0, first), (10, signal.SIGKILL)]

    def watch(self, job, memory):
        codes = [it.poll() for it in job.main]
        if None in codes and (ended := [it for it in codes if it is not None]):
            job.first_exit = job.first_exit or time.time()
            timed_out = time.time() > job.first_exit + job.exit_timeout
            if timed_out or (job.exit_on_error and any(ended)):
                self.end(job, "exit")
        super().watch(job, memory)


class Exec(Launch):
    def __init__(self, tasks, flux):
        super().__init__(tasks)
        self.flux, self.said = flux, ""

    def signalled(self, sign):
        self.said += f"sending signal {sign} to {len(self.tasks)} running processes\n"
        super().signalled(sign)

    def result(self):
        if time.time() > (self.flux.settings.get("expiration") or float("inf")):
            self.abandoned()
        return (done := super().result()) and (done[0], "", self.said)


class Flux:
    commands = ("flux",)

    def __init__(self, folder):
        self.uri = f"local://{folder}/flux.socket"
        self.settings = {}
        self.nodes = Shells()
        self.submitted = {}

    def run(self, request):
        attributes = {"hostlist": NODELIST, "local-uri": self.uri, "rank": "0"}
        attributes |= {"size": str(len(HOSTS)), "instance-level": "0"}
        if jobid := self.settings.get("jobid"):
            attributes |= {"jobid": jobid, "instance-level": "1"}
        try:
            match request.argv[1:]:
                case ["submit" | "jobs" | "cancel" | "exec" as name, *arguments]:
                    return getattr(self, name)(request, arguments)
                case ["config", "get"]:
                    return 0, json.dumps(CONFIG) + "\n", ""
                case ["getattr", name]:
                    if name not in attributes:
                        raise Rejected(f"flux-getattr: {name}: No such file or directory")
                    return 0, attributes[name] + "\n", ""
                case ["resource", "R"]:
                    execution = {"R_lite": R_LITE, "nodelist": [NODELIST], "starttime": 0.0}
                    execution["expiration"] = self.settings.get("expiration", 0.0)
                    return 0, json.dumps({"version": 1, "execution": execution}) + "\n", ""
            raise Rejected(f"flux: the stand-in lacks {request.argv[1:]}")
        except Rejected as error:
            return 1, "", f"{error}\n"

    def submit(self, request, arguments):
        parser = _Parser("submit")
        for names in (
            "--job-name", "--cwd", "--output", "--cc", "--queue", "--bank", "--urgency", "--signal",
            "--time-limit -t", "--nodes -N", "--ntasks -n", "--cores-per-task -c",
            "--gpus-per-task -g",
        ):  # fmt: skip
            parser.add_argument(*names.split())
        for names in ("--env", "--setopt -o", "--requires"):
            parser.add_argument(*names.split(), action="append", default=[])
        parser.add_argument("command", nargs=argparse.REMAINDER)
        asked = parser.parse_args(arguments)
        walltime, queue = _duration(asked.time_limit or "0"), asked.queue or "batch"
        if queue not in QUEUES:
            raise Rejected(f"[Errno 22] '{queue}' is not a valid queue")
        if queue == "short" and walltime > 3600:
            raise Rejected("[Errno 22] requested duration exceeds policy limit of 1h")
        if time.time() + walltime > self.settings.get("expiration", float("inf")):
            raise Rejected("[Errno 22] duration exceeds instance lifetime")
        nodes = int(asked.nodes or 1)
        if int(asked.ntasks or nodes) < nodes:
            raise Rejected("flux-submit: ERROR: node count must not be greater than task count")
        if int(asked.ntasks or nodes) > nodes:
            raise Rejected("flux: the stand-in runs one task on each node")
        shell = dict(it.partition("=")[::2] for it in asked.setopt)
        patience = shell.get("exit-timeout", "30s")

        first, _, last = (asked.cc or "0").partition("-")
        printed = ""
        for index in range(int(first), int(last or first) + 1):
            name, output, *command = (
                it.replace("{cc}", str(index))
                for it in (
                    asked.job_name or asked.command[0],
                    asked.output or "/dev/null",
                    *asked.command,
                )
            )
            job_id = "f" + _base58(10**10 + 7919 * len(self.submitted))
            env = _environment(request.env, asked.env)
            env |= {"FLUX_URI": self.uri, "FLUX_JOB_ID": job_id, "CUDA_VISIBLE_DEVICES": "-1"}
            size = int(asked.cores_per_task or 1), int(asked.gpus_per_task or 0)
            chunks = [Chunk(*size) for _ in range(nodes)]
            job = Job(request.uid, command, env, asked.cwd or request.cwd, chunks, walltime)
            job.first_exit, job.exit_on_error = 0, "exit-on-error" in shell
            job.exit_timeout = float("inf") if patience == "none" else _duration(patience, "s")
            job.output, job.held = output, asked.urgency in ("hold", "0")
            if asked.signal:
                job.notices = [(_duration(asked.signal.partition("@")[2]), signal.SIGTERM)]
            job.shown = {
                "jobid": job_id,
                "name": name,
                "queue": queue,
                "duration": walltime,
                "userid": request.uid,
                "username": pwd.getpwuid(request.uid).pw_name,
                "urgency": 0 if job.held else 16,
                "dependencies": [],
                "nnodes": nodes,
                "ntasks": nodes,
                "ncores": nodes * size[0],
            }
            self.submitted[job_id] = job
            self.nodes.jobs.append(job)
            printed += f"{job_id}\n"
        return 0, printed, ""

    def exec(self, request, arguments):
        parser = _Parser("exec")
        parser.add_argument("-r", "--rank", default="all")
        parser.add_argument("-d", "--dir", default=request.cwd)
        parser.add_argument("-n", "--noinput", action="store_true")
        parser.add_argument("-q", "--quiet", action="store_true")
        parser.add_argument("command", nargs=argparse.REMAINDER)
        asked, hosts = parser.parse_args(arguments), list(HOSTS)
        command = asked.command[asked.command[0] == "--" :]
        spans = asked.rank.replace("all", f"0-{len(hosts) - 1}").split(",")
        ends = [list(map(int, it.split("-"))) for it in spans]
        ranks = [rank for it in ends for rank in range(it[0], it[-1] + 1)]
        if max(ranks) >= len(hosts):
            return 68, "", f"flux-exec: Invalid rank(s) specified: {asked.rank}\n"
        streams = [subprocess.DEVNULL, *request.streams[1:]] if asked.noinput else request.streams
        given = ["env", "--", *command], request.env | {"FLUX_URI": self.uri}, asked.dir, streams
        return Exec([spawn(request.uid, hosts[rank], *given) for rank in ranks], self)

    def jobs(self, request, arguments):
        parser = _Parser("jobs")
        parser.add_argument("--json", action="store_true", required=True)
        parser.add_argument("-a", action="store_true")
        parser.add_argument("--count", type=int, default=1000)
        parser.add_argument("--user", type=int, default=request.uid)
        parser.add_argument("--name")
        parser.add_argument("ids", nargs="*")
        asked = parser.parse_args(arguments)
        visible = {
            key: job
            for key, job in self.submitted.items()
            if not self.settings.get("private") or request.uid in (0, job.uid)
        }
        unknown = "".join(f"JobID {it} unknown\n" for it in asked.ids if it not in visible)
        found = [visible[it] for it in asked.ids if it in visible]
        if asked.ids and not found:
            return 1, "", unknown
        if not asked.ids:
            mine = (job for job in visible.values() if job.uid == asked.user)
            named = (job for job in mine if asked.name in (None, job.shown["name"]))
            found = [job for job in named if asked.a or job.state != "done"][: asked.count or None]
        records = list(map(_record, found))
        return (
            0,
            json.dumps(records[0] if len(asked.ids) == 1 else {"jobs": records}) + "\n",
            unknown,
        )

    def cancel(self, request, ids):
        complaints = ""
        for job_id in ids:
            job = self.submitted.get(job_id)
            if not job:
                complaint = "unknown job id"
            elif job.state == "done":
                complaint = "job is inactive"
            elif request.uid not in (0, job.uid):
                complaint = "guests can only raise exceptions on their own jobs"
            else:
                self.nodes.end(job, "cancel")
                continue
            complaints += f"flux-cancel: ERROR: {job_id}: {complaint}\n"
        return int(bool(complaints)), "", complaints


def _duration(text, bare_unit="m"):
    if not (parts := re.fullmatch(r"([\d.]+)([smhd]?)", text)):
        raise Rejected("flux-submit: ERROR: invalid Flux standard duration")
    return float(parts[1]) * UNITS[parts[2] or bare_unit]


def _base58(number):
    return (_base58(number // 58) if number >= 58 else "") + BASE58[number % 58]


def _environment(submitters, rules):
    env = dict(submitters)
    for rule in rules:
        if rule.startswith("-"):
            env = {key: it for key, it in env.items() if not fnmatch.fnmatch(key, rule[1:])}
        else:
            env |= {key: submitters[key] for key in fnmatch.filter(submitters, rule)}
    return env


def _record(job):
    exception = {"occurred": bool(job.cause)}
    if job.state != "done":
        state = "SCHED" if job.state == "queued" else "CLEANUP" if job.cause else "RUN"
        return job.shown | {"state": state, "exception": exception}
    code = job.status and shell_status(job.status)
    gpus = job.chunks[0].gpus
    need = f"need 1 slot(s) with {gpus} GPU(s) each, only 0 available (total GPUs: {GPUS})"
    result, kind, note, unstarted = {
        "": ("FAILED" if code else "COMPLETED", None, None, None),
        "cancel": ("CANCELED", "cancel", "", -128),
        "walltime": ("TIMEOUT", "timeout", "resource allocation expired", None),
        "exit": ("FAILED", "exec", "a task exited, and exit-timeout has expired", None),
        "impossible": ("FAILED", "alloc", f"unsatisfiable request: {need}", 1),
    }[job.cause]
    exception |= {"severity": 0, "type": kind, "note": note} if kind else {}
    ended = {"result": result, "returncode": unstarted if code is None else code}
    return job.shown | {"state": "INACTIVE", "exception": exception, **ended}
