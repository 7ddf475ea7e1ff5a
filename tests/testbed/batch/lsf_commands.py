"""LSF's commands, after IBM's reference for 10.1, and output that its users have published.

The job file and the quoting of commands follow the open forks of LSF's source.
Settings: `unit` (LSF_UNIT_FOR_LIMITS), `per_task` (RESOURCE_RESERVE_PER_TASK), `hms`
(LSB_HMS_TIME_FORMAT), `private` (SECURE_JOB_INFO_LEVEL), `max_array`, `max_pending`, `user_slots`,
`clean_period`, `no_submits_from_jobs`, `down`, `esub` (its `banner`, and a `needs` pattern for the
options), and `minute` for the seconds that a minute takes.
"""

import fnmatch
import json
import math
import os
import pwd
import re
import signal
import time

from node import Chunk, Job, Launch, Nodes, mask_of, shell_status

QUEUES = {"normal": None, "gpu": None, "short": 60, "inactive": None}
"""Each queue's RUNLIMIT, in minutes."""
HOST_MEMORY, MODEL, RESOURCES = 64 * 2**30, "a100", {"avx2", "mem", "type", "hname", "any"}
FLAGS = {"bsub": "B H hl N r rn x", "bjobs": "a json", "blaunch": "n no-shell"}
WITH_VALUE = {"bsub": "env G gpu J M n o P q R sla u W", "bjobs": "J o u", "blaunch": "z"}
REASONS = {
    "cancel": "TERM_OWNER: job killed by owner",
    "walltime": "TERM_RUNLIMIT: job killed after reaching LSF run time limit",
    "memory": "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit",
}
JOB_FILE = """\
#! /bin/sh
$LSB_TRAPSIGS
# LSBATCH: User input
{}
ExitStat=$?
wait
exit $ExitStat
"""


class Rejected(Exception):
    pass


class Hosts(Nodes):
    def __init__(self, lsf):
        super().__init__()
        self.lsf = lsf

    def begin(self, job):
        job.env["LSB_MCPU_HOSTS"] = "".join(f"{it.host} {it.cores} " for it in job.chunks)
        job.env["LSB_HOSTS"] = " ".join(it.host for it in job.chunks for _ in range(it.cores))
        return super().begin(job)

    def variables(self, job, host):
        shared = ",".join(map(str, range(job.shared_gpus)))
        return {"CUDA_VISIBLE_DEVICES": shared} if shared else mask_of(job, host)

    def signals_for(self, cause):
        if cause == "walltime":
            return [(0, signal.SIGUSR2), (10 * self.lsf.settings.get("minute", 60), signal.SIGKILL)]
        return [(0, signal.SIGCONT), (0, signal.SIGINT), (10, signal.SIGTERM), (20, signal.SIGKILL)]

    def may_start(self, job):
        return not self.obstacle(job)

    def obstacle(self, job):
        """Why a job cannot start, other than for hosts that are busy."""
        running = [it for it in self.jobs if it.state == "running" and it.uid == job.uid]
        slots = sum(chunk.cores for it in (job, *running) for chunk in it.chunks)
        if job.held:
            return "Job was suspended by the user while pending;"
        if job.shown["queue"] == "inactive":
            return "The queue is inactivated by the administrator;"
        if not (job.suitable and self.fits(job)):
            return "There are no suitable hosts for the job;"
        if slots > (most := self.lsf.settings.get("user_slots", math.inf)):
            limit = f"(Queue: {job.shown['queue']}, Limit Name: N/A, Limit Value: {most})"
            return f"User has reached the per-user job slot limit of the queue {limit};"
        return ""

    def watch(self, job, memory):
        super().watch(job, memory)
        # As with LSB_JOB_MEMLIMIT=y, the limit is on the sum over all hosts.
        if 0 < job.memory_limit < sum(memory.get(it.pid, 0) for it in job.tasks):
            self.end(job, "memory")

    def limits_memory(self, job):
        return job.memory_limit


class Lsf:
    commands = ("bsub", "bjobs", "bkill", "bstop", "bresume", "bqueues", "lsid", "blaunch")

    def __init__(self, folder):
        self.folder = folder
        self.settings = {}
        self.nodes = Hosts(self)
        self.last_id = 4710

    def run(self, request):
        name, *arguments = request.argv
        if self.settings.get("down") and name != "blaunch":
            return None
        try:
            return getattr(self, name)(request, *_options(name, arguments))
        except Rejected as error:
            return 255, "", f"{error}{'. Job not submitted.' * (name == 'bsub')}\n"

    def bsub(self, request, options, command):
        one, user = dict(options), pwd.getpwuid(request.uid)
        esub = self.settings.get("esub", {})
        banner = esub.get("banner", "")
        if not re.search(esub.get("needs", ""), " ".join(request.argv)):
            raise Rejected(f"{banner}Request aborted by esub")
        if request.in_job and self.settings.get("no_submits_from_jobs"):
            raise Rejected("Request from non-LSF host rejected")
        if not command:  # It would read a script from its input.
            raise Rejected("No command is specified")
        hours, _, minutes = one.get("W", "0").rpartition(":")
        limit = 60 * int(hours or 0) + int(minutes)
        queue = _queue(one.get("q") or request.env.get("LSB_DEFAULTQUEUE", "normal"), limit)
        name, _, span = one.get("J", command[0]).removesuffix("]").partition("[")
        indices = [0]
        if span:
            first, last = map(int, span.split("-"))
            if first < 1:
                raise Rejected("Job array index error")
            if last > self.settings.get("max_array", 1000):
                raise Rejected("Job array index too large")
            indices = range(first, last + 1)
        waiting = sum(it.uid == request.uid and it.state == "queued" for it in self.nodes.jobs)
        if waiting + len(indices) > self.settings.get("max_pending", math.inf):
            threshold = f"User <{user.pw_name}>: Pending job threshold reached"
            if request.env.get("LSB_NTRIES") != "1":
                return None, "", f"{threshold}. Retrying in 60 seconds...\n"
            raise Rejected(threshold)

        script = self.folder / f"{self.last_id + 1}.job"
        jobs = [self._job(request, options, ["/bin/sh", str(script)]) for _ in indices]
        self.last_id += 1
        script.write_text(JOB_FILE.format(_command_line(command)))
        os.chown(script, request.uid, -1)
        for index, job in zip(indices, jobs, strict=True):
            job.walltime = (limit or QUEUES[queue] or 0) * self.settings.get("minute", 60)
            job.env |= {"LSB_JOBID": str(self.last_id), "LSB_JOBINDEX": str(index)}
            job.env |= {"LSB_QUEUE": queue}
            job.shown = {
                "jobid": str(self.last_id),
                "jobindex": str(index),
                "job_name": f"{name}[{index}]" if index else name,
                "user": user.pw_name,
                "queue": queue,
                "proj_name": one.get("P", "default"),
            }
        self.nodes.jobs += jobs
        where = f"{'' if 'q' in one else 'default '}queue <{queue}>"
        return 0, f"Job <{self.last_id}> is submitted to {where}.\n", banner

    def bjobs(self, request, options, ids):
        one = dict(options)
        if "json" not in one or "o" not in one:
            raise Rejected("bjobs: the stand-in has only -json with -o")
        kept, records = self._kept(request), []
        for job_id in ids:
            missing = [{"JOBID": job_id, "ERROR": f"Job <{job_id}> is not found"}]
            records += [self._record(it, one["o"]) for it in _named(kept, job_id)] or missing
        if not ids:
            owner = one.get("u", pwd.getpwuid(request.uid).pw_name)
            records = [
                self._record(job, one["o"])
                for job in kept
                if owner in ("all", job.shown["user"])
                and ("a" in one or job.state != "done")
                and fnmatch.fnmatchcase(job.shown["job_name"].partition("[")[0], one.get("J", "*"))
            ]
        if not records and "J" in one:
            records = [{"JOB_NAME": one["J"], "ERROR": f"Job <{one['J']}> is not found"}]
        document = {"COMMAND": "bjobs", "JOBS": len(records), "RECORDS": records}
        text = json.dumps(document, indent=2, separators=(",", ":")).replace("/", r"\/")
        return 255 * any("ERROR" in it for it in records), f"{text}\n", ""

    def bkill(self, request, _, ids):
        return self._control(request, ids, "terminated", lambda job: self.nodes.end(job, "cancel"))

    def bstop(self, request, _, ids):
        return self._control(request, ids, "stopped", lambda job: self._hold(job, True))

    def bresume(self, request, _, ids):
        return self._control(request, ids, "resumed", lambda job: self._hold(job, False))

    def bqueues(self, request, _, arguments):
        text = ""
        for name, limit in QUEUES.items():
            default = "  This is the default queue." * (name == "normal")
            text += f"\nQUEUE: {name}\n  -- No description provided.{default}\n\n"
            text += "PARAMETERS/STATISTICS\nPRIO NICE STATUS\n 30    0  Open:Active\n"
            if limit:
                text += "\nDEFAULT LIMITS:\n RUNLIMIT\n 10.0 min of node1\n"
                text += f"\nMAXIMUM LIMITS:\n RUNLIMIT\n {limit}.0 min of node1\n"
            text += f"\nUSERS: all\nHOSTS:  all\n{'-' * 79}\n"
        return 0, text, ""

    def lsid(self, request, _, arguments):
        version = "IBM Spectrum LSF Standard 10.1.0.14, Apr 20 2023"
        return 0, f"{version}\n\nMy cluster name is cluster1\nMy master name is node1\n", ""

    def blaunch(self, request, options, command):
        one, env = dict(options), request.env
        jobs = _named(self.nodes.jobs, f"{env.get('LSB_JOBID')}[{env.get('LSB_JOBINDEX')}]")
        if not (jobs and jobs[0].state == "running" and jobs[0].uid == request.uid):
            raise Rejected("blaunch: it works only under LSF")
        hosts = one.get("z", jobs[0].env["LSB_HOSTS"]).split()
        if not set(hosts) <= set(jobs[0].hosts):
            raise Rejected("blaunch: a host is not part of the job's allocation")
        argv = command if "no-shell" in one else ["/bin/sh", "-c", " ".join(command)]
        ids = ({"LSF_PM_TASKID": str(at + 1)} for at in range(len(hosts)))
        return Launch(
            [
                self.nodes.start(jobs[0], host, argv, env | next(ids), request.cwd, request.streams)
                for host in hosts
            ]
        )

    def _job(self, request, options, argv):
        one, user = dict(options), pwd.getpwuid(request.uid)
        asked = " ".join(value for name, value in options if name == "R")
        sections = re.findall(r"(\w+)\[([^\]]*)\]", asked)
        spans = [value for name, value in sections if name == "span"]
        selected = " ".join(value for name, value in sections if name == "select")
        named = set(re.findall(r"\b[a-z]\w*", re.sub("'[^']*'", "", selected)))
        if len(spans) > 1 or named - RESOURCES:
            raise Rejected("Bad resource requirement syntax")
        # With no span, a job gets its slots wherever they are free.
        slots, (kind, _, size) = int(one.get("n", 1)), [*spans, "ptile=2"][0].partition("=")
        each = slots if kind == "hosts" else int(size)
        tiles = [min(each, slots - at) for at in range(0, slots, each)]

        def on_a_host(amount, per):
            is_per_task = per == "task" or (self.settings.get("per_task") and not per)
            return amount * (tiles[0] if is_per_task else 1)

        usage = re.search(r"rusage\[[^\]]*\bmem=(\w+)(?:/(host|task))?[\]:,]", asked)
        reserved = on_a_host(self._bytes(usage[1]), usage[2]) if usage else 0
        gpu = dict(it.partition("=")[::2] for it in one.get("gpu", "num=0").split(":"))
        count, _, per = gpu.get("num", "1").partition("/")
        gpus = on_a_host(int(count), per)
        own = gpu.get("j_exclusive") == "yes" or gpu.get("mode") == "exclusive_process"

        # Its own user gets the server's HOME, so that a test can give it a profile.
        home = os.environ["HOME"] if request.uid == os.getuid() else user.pw_dir
        env = {"PATH": "/bin:/usr/bin"} | ({} if one.get("env") == "none" else request.env)
        env |= {"HOME": home, "USER": user.pw_name, "LSF_ENVDIR": str(self.folder)}
        env |= {"LSB_TRAPSIGS": "trap # 15 10 12 2 1", "LS_SUBCWD": request.cwd}
        chunks = [Chunk(cores, gpus if own else 0) for cores in tiles]
        job = Job(request.uid, argv, env, request.cwd, chunks, held="H" in one)
        job.output, job.submitted_at = one.get("o", os.devnull), time.time()
        job.suitable = reserved <= HOST_MEMORY and gpu.get("gmodel", MODEL) == MODEL
        job.shared_gpus = 0 if own else gpus
        job.memory_limit = self._bytes(one.get("M", "0").removesuffix("!"))
        return job

    def _bytes(self, size):
        if not (parts := re.fullmatch(r"(\d+)(?:([KMGT])B?)?", size)):
            raise Rejected(f"{size}: MEMLIMIT value should be a positive integer")
        unit = parts[2] or self.settings.get("unit", "KB")[0]
        return int(parts[1]) * 1024 ** (1 + "KMGT".index(unit))

    def _kept(self, request):
        oldest = time.time() - self.settings.get("clean_period", 3600)
        return [
            job
            for job in self.nodes.jobs
            if (job.state != "done" or job.ended_at > oldest)
            and (not self.settings.get("private") or request.uid in (0, job.uid))
        ]

    def _hold(self, job, held):
        job.held = held
        self.nodes.signal(job, signal.SIGSTOP if held else signal.SIGCONT)

    def _control(self, request, ids, word, act):
        out = err = ""
        for job_id in ids:
            jobs = _named(self._kept(request), job_id)
            if not jobs:
                err += f"Job <{job_id}>: No matching job found\n"
            elif request.uid not in (0, jobs[0].uid):
                err += f"Job <{job_id}>: User permission denied\n"
            elif not (alive := [job for job in jobs if job.state != "done"]):
                err += f"Job <{job_id}>: Job has already finished\n"
            else:
                out += f"Job <{job_id}> is being {word}\n"
                for job in alive:
                    act(job)
        return 255 * bool(err), out, err

    def _record(self, job, fields):
        now, minute = job.ended_at or time.time(), self.settings.get("minute", 60)
        ran, hms = int(now - (job.started_at or now)), self.settings.get("hms")
        code = shell_status(job.status or 0)
        failed = job.state == "done" and (code or job.cause)
        states = {"queued": ("PEND", "PSUSP"), "running": ("RUN", "USUSP")}
        busy = "Not enough job slot(s): 4 hosts;"
        limit = _clock(job.walltime) if hms else f"{job.walltime / 60:.1f}/node1"
        values = job.shown | {
            "stat": states[job.state][job.held] if job.state in states else "DONE",
            "pend_reason": (self.nodes.obstacle(job) or busy) if job.state == "queued" else "",
            "pend_time": str(int(((job.started_at or now) - job.submitted_at) * 60 / minute)),
            "exit_reason": REASONS.get(job.cause, "") if failed else "",
            "exit_code": str(code or ""),
            "run_time": _clock(ran) if hms else f"{ran} second(s)",
            "runtimelimit": limit if job.walltime else "",
            "nalloc_slot": str(sum(it.cores for it in job.chunks) if job.started_at else 0),
        }
        values |= {"stat": "EXIT"} if failed else {}
        if unknown := set(fields.split()) - values.keys():
            raise Rejected(f"<{min(unknown)}> in the format string is not a valid field name.")
        return {field.upper(): values[field] for field in fields.split()}


def _options(command, arguments):
    """Options end at the first word that is none."""
    found, rest = [], list(arguments)
    while command in FLAGS and rest and rest[0].startswith("-"):
        name = rest.pop(0)[1:]
        if name not in f"{FLAGS[command]} {WITH_VALUE[command]}".split():
            raise Rejected(f"{command}: illegal option -- {name}")
        found.append((name, rest.pop(0) if name in WITH_VALUE[command].split() else ""))
    return found, rest


def _command_line(command):
    """The first word is copied. Of the others, only some kinds are quoted."""

    def quoted(word):
        if " " not in word:
            return re.sub(r"""(["'\\()])""", r"\\\1", word)
        return f"'{word}'" if '"' in word or "$" in word else f'"{word}"'

    return " ".join([command[0], *map(quoted, command[1:])])


def _queue(names, limit):
    for name in names.split():
        if name not in QUEUES:
            raise Rejected(f"{name}: No such queue")
    for name in names.split():
        if limit <= (QUEUES[name] or limit):
            return name
    raise Rejected("RUNLIMIT: Cannot exceed queue's hard limit(s)")


def _named(jobs, job_id):
    number, _, index = job_id.removesuffix("]").partition("[")
    return [
        it for it in jobs if it.shown["jobid"] == number and index in ("", it.shown["jobindex"])
    ]


def _clock(seconds):
    return f"{int(seconds) // 3600:02}:{int(seconds) // 60 % 60:02}:{int(seconds) % 60:02}"
