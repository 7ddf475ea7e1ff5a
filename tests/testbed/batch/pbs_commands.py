"""qsub, qstat, qselect, qdel and pbsdsh, with the replies that OpenPBS's source gives.

Settings: `history`, `private` (query_other_jobs off), `max_queued`, `no_submits_from_jobs`,
`cgroups` (that hook is on), `torque` for the differences that Torque's source shows, and with it
`no_mask` ($cuda_visible_devices false).
"""

import getopt
import json
import os
import pwd
import re
import shlex
import signal
import time
from dataclasses import replace

from node import Chunk, Job, Launch, Nodes, mask_of, send

QUEUES = {"workq": None, "gpu": None, "short": "01:00:00", "closed": None}
IN_A_CHUNK = ("ncpus", "mem", "ngpus", "gpu_type", "mpiprocs")
SERVER = "server.example.org"


class Rejected(Exception):
    """A refusal, with PBS's error number and a message."""


class Moms(Nodes):
    def __init__(self, pbs):
        super().__init__()
        self.pbs = pbs

    def begin(self, job):
        path = self.pbs.folder / job.env["PBS_JOBID"]
        path.write_text("".join(f"{it.host}\n" for it in _slots(job)))
        gpus = "".join(f"{it.host}-gpu{n}\n" for it in job.chunks for n in it.devices)
        files = {"PBS_NODEFILE": str(path)}
        if self.pbs.torque:
            files["PBS_GPUFILE"] = f"{path}gpu"
            if gpus:
                path.with_name(f"{path.name}gpu").write_text(gpus)
        # Torque's tasks on the first node are told of the files too.
        job.files = files if self.pbs.torque else {}
        return [self.start(job, job.hosts[0], env=files)]

    def variables(self, job, host):
        env = {"PBS_NODENUM": str(job.hosts.index(host)), "PBS_TASKNUM": str(len(job.tasks) + 1)}
        if self.pbs.torque:
            env |= {"HOSTNAME": host, "PBS_NUM_NODES": str(len(job.hosts))}
            env |= {"PBS_NUM_PPN": str(job.chunks[0].cores), "PBS_NP": str(len(_slots(job)))}
            return env | ({} if self.pbs.settings.get("no_mask") else mask_of(job, host))
        env |= dict.fromkeys(("NCPUS", "OMP_NUM_THREADS"), str(job.on(host)[0].cores))
        if self.pbs.settings.get("cgroups"):
            first = 16 * (int(host[-1]) - 1)
            env["CUDA_VISIBLE_DEVICES"] = ",".join(
                f"GPU-{first + n:08x}" for n in job.devices(host)
            )
        return env

    def gets_signals(self, job, task):
        # The other nodes hear only of the job's end, and kill what is left.
        return task.host == job.hosts[0]

    def signal(self, job, sign):
        if self.pbs.torque:  # It tells them of the end before it signals the first node.
            for task in job.tasks:
                if not self.gets_signals(job, task):
                    send(task, signal.SIGKILL)
        super().signal(job, sign)


class Pbsdsh(Launch):
    def __init__(self, tasks, torque):
        super().__init__(tasks)
        self.torque, self.killed = torque, None

    def signalled(self, sign):
        """It hands the signal on, and does not wait for what comes of it."""
        for task in self.tasks:
            send(task, sign)
        self.killed = f"pbsdsh: killing task signal {sign}\n"

    def abandoned(self):
        """Its tasks are the job's, and go on."""

    def result(self):
        codes = [it.poll() for it in self.tasks]
        if self.killed:
            status, said = 1, self.killed
        elif None in codes:
            return None
        else:
            codes = [it if it >= 0 else 256 - it for it in codes]
            status = 0  # Whatever became of its tasks.
            failed = (f"task 0x{at:08X} exit status {it}" for at, it in enumerate(codes) if it)
            said = "".join(f"pbsdsh: {it}\n" for it in failed)
        return (status, "", said) if self.torque else (status, said, "")


class Pbs:
    commands = ("qsub", "qstat", "qselect", "qdel", "pbsdsh")

    def __init__(self, folder):
        self.folder = folder
        self.settings = {}
        self.nodes = Moms(self)
        self.submitted = {}

    @property
    def torque(self):
        return self.settings.get("torque")

    def run(self, request):
        name, *arguments = request.argv
        if arguments == ["--version"]:
            return (0, "", "Version: 6.1.3\n") if self.torque else (0, "pbs_version = 23.06\n", "")
        try:
            return getattr(self, name)(request, arguments)
        except getopt.GetoptError as error:
            return 2, "", f"{name}: invalid option -- '{error.opt}'\n"
        except Rejected as error:
            return error.args[0] % 256, "", f"{name}: {error.args[1]}\n"

    def qsub(self, request, arguments):
        options, resources = {}, {}
        letters = "a:A:e:fhj:l:m:M:N:o:q:r:S:W:" + ("t:" if self.torque else "J:")
        for words in (*_directives(request.script), arguments[:-1]):
            for letter, value in getopt.getopt(words, letters)[0]:
                options[letter] = value
                if letter == "-l":
                    resources.update(it.split("=", 1) for it in value.split(","))
        indices = self._check(request, options)
        chunks = self._request(resources)
        scatter = self.torque or "scatter" in resources.get("place", "")
        queue = options.get("-q", "workq")
        walltime = _seconds(resources.get("walltime", "0"))
        if QUEUES[queue] and walltime > _seconds(QUEUES[queue]):
            raise Rejected(15036, "Job violates queue and/or server resource limits")

        number, user = 4711 + len(self.submitted), pwd.getpwuid(request.uid)
        script = self.folder / f"{number}.SC"
        script.write_text(request.script)
        os.chown(script, request.uid, -1)
        script.chmod(0o700)
        whole = f"{number}{'[]' if indices else ''}.{SERVER}"
        self.submitted[whole], sums = {}, self._sums(chunks)
        for index in indices or [None]:
            job_id = whole.replace("[]", f"[{index}]")
            # Its own user gets the server's HOME, so that a test can give it a profile.
            home = os.environ["HOME"] if request.uid == os.getuid() else user.pw_dir
            env = {"HOME": home, "USER": user.pw_name, "LOGNAME": user.pw_name}
            env |= {"PATH": "/bin:/usr/bin", "PBS_ENVIRONMENT": "PBS_BATCH", "PBS_QUEUE": queue}
            env |= {"PBS_JOBID": job_id, "PBS_JOBNAME": options["-N"], "PBS_O_WORKDIR": request.cwd}
            if indices:
                env["PBS_ARRAYID" if self.torque else "PBS_ARRAY_INDEX"] = str(index)
            shown = {
                "Job_Name": options["-N"] + (f"-{index}" if indices and self.torque else ""),
                "Job_Owner": f"{user.pw_name}@login1.example.org",
                "queue": queue,
                "Hold_Types": "u" if "-h" in options else "n",
                **({"fault_tolerant": "-f" in options} if self.torque else {}),
                **{f"Resource_List.{key}": it for key, it in (sums | resources).items()},
                "Variable_List": f"PBS_O_HOME={home},PBS_O_PATH={request.env['PATH']}",
            }
            # A login shell reads the script's name from its input.
            own = list(map(replace, chunks))
            job = Job(request.uid, ["-bash"], env, home, own, walltime, scatter, shown=shown)
            job.program, job.stdin = (
                options.get("-S", user.pw_shell),
                f"{shlex.quote(str(script))}\n",
            )
            job.held = "-h" in options or queue == "closed"
            self.submitted[whole][job_id] = job
            self.nodes.jobs.append(job)
        stays = not (self.torque or "-f" in options or "PBS_JOBID" in request.env)
        return 0, f"{whole}\n", "", stays

    def qstat(self, request, arguments):
        options, ids = getopt.getopt(arguments, "BfF:Qtx")
        options = dict(options)
        if "-B" in options:
            return 0, _full("Server", {SERVER: {"default_queue": "workq"}}), ""
        if "-Q" in options:
            queues = {
                name: {"queue_type": "Execution"}
                | ({"resources_max.walltime": most} if most else {})
                for name, most in QUEUES.items()
            }
            return 0, _full("Queue", queues), ""
        if "-x" in options and not self.settings.get("history"):
            return 0, "", "qstat: PBS is not configured to maintain job history\n"
        code, shown, complaints = 0, {}, ""
        for job_id in ids or self._live(request):
            try:
                shown |= self._records(request, job_id, "-t" in options, "-x" in options)
            except Rejected as error:
                code, complaints = error.args[0] % 256, f"{complaints}qstat: {error.args[1]}\n"
                if error.args[0] == 15007:
                    break
        text = (
            _json(shown)
            if "-F" in options
            else _full("Job Id", shown)
            if "-f" in options
            else _table(shown)
        )
        return code, text, complaints

    def qselect(self, request, arguments):
        options = dict(getopt.getopt(arguments, "N:u:")[0])
        found = []
        for whole in self._live(request):
            jobs = self.submitted[whole]
            for job_id, job in (
                jobs.items() if self.torque else [(whole, next(iter(jobs.values())))]
            ):
                has = {"-N": job.shown["Job_Name"], "-u": job.shown["Job_Owner"].partition("@")[0]}
                if options.items() <= has.items():
                    found.append(f"{job_id}\n")
        return 0, "".join(found), ""

    def qdel(self, request, ids):
        code, complaints = 0, ""
        for job_id in ids:
            jobs = self.submitted.get(_whole(job_id), {})
            named = [job for key, job in jobs.items() if job_id in (key, _whole(key))]
            if not named or _are_done(jobs.values()):
                kept = named and self.settings.get("history")
                error = (15139, "Job has finished") if kept else (15001, "Unknown Job Id")
            elif request.uid not in (0, named[0].uid):
                error = 15007, "Unauthorized Request "
            elif _are_done(named):
                error = 15159, "Request invalid for finished array subjob"
            else:
                for job in named:
                    self.nodes.end(job, "cancel")
                continue
            code, complaints = error[0] % 256, f"{complaints}qdel: {error[1]} {job_id}\n"
        return code, "", complaints

    def pbsdsh(self, request, arguments):
        # Only Torque's stops looking for options at the program's name.
        read = getopt.getopt if self.torque else getopt.gnu_getopt
        options, argv = read(arguments, "n:uh:" if self.torque else "n:h:")
        options, job_id = dict(options), request.env.get("PBS_JOBID", "")
        if "PBS_ENVIRONMENT" not in request.env:
            raise Rejected(1, "not executing under PBS")
        job = self.submitted.get(_whole(job_id), {}).get(job_id)
        if not job or job.state != "running" or job.uid != request.uid:
            raise Rejected(1, "tm_init failed, rc = TM_EBADENVIRONMENT (17005)")
        hosts = job.hosts if "-u" in options else [it.host for it in _slots(job)]
        places = range(len(hosts))
        if "-h" in options:
            if options["-h"] not in hosts:
                raise Rejected(1, f"{options['-h']} not found")
            places = [hosts.index(options["-h"])]
        elif "-n" in options:
            if self.torque and int(options["-n"]) >= len(hosts):
                raise Rejected(1, f"only {len(hosts)} nodes available")
            places = [int(options["-n"]) % len(hosts)]
        tasks = []
        for place in places:
            env = job.files if hosts[place] == job.hosts[0] else {}
            env = env | ({"PBS_VNODENUM": str(place)} if self.torque else {})
            tasks.append(self.nodes.start(job, hosts[place], argv, env))
        return Pbsdsh(tasks, self.torque)

    def _check(self, request, options):
        """Returns an array's indices."""
        if not re.fullmatch(r"[A-Za-z0-9_+.-]{1,230}", options.setdefault("-N", "script")):
            raise Rejected(2, "illegal -N value")
        indices = None
        if span := options.get("-J") or options.get("-t"):
            first, last = map(int, span.split("-"))
            if "-J" in options and first >= last:
                raise Rejected(2, "illegal -J value")
            if "-J" in options and options.get("-r") == "n":
                raise Rejected(2, "cannot submit non-rerunable Array Job")
            indices = range(first, last + 1)
        if request.in_job and self.settings.get("no_submits_from_jobs"):
            raise Rejected(15023, "Bad UID for job execution")
        if options.get("-q", "workq") not in QUEUES:
            raise Rejected(15018, "Unknown queue")
        held = sum(job.uid == request.uid and job.state != "done" for job in self.nodes.jobs)
        if held + len(indices or [0]) > self.settings.get("max_queued", 10000):
            raise Rejected(15142, "would exceed complex's per-user limit")
        return indices

    def _request(self, resources):
        """The job's chunks."""
        if not self.torque and "select" in resources and (beside := resources.keys() & IN_A_CHUNK):
            mixed = '"-lresource=" cannot be used with "select" or "place", resource is'
            raise Rejected(15109, f"{mixed}: {min(beside)}")
        known = ("nodes", "mem", "qos") if self.torque else ("select", "place")
        unknown, chunks = resources.keys() - {"walltime", *known}, []
        for kind in resources.get(known[0], "1").split("+"):
            count = int(re.match(r"\d*", kind)[0] or 1)
            asked = dict(re.findall(r"(\w+)=([^:]+)", kind))
            if self.torque:  # Its mem is for the whole job.
                cores, memory = int(asked.get("ppn", 1)), _bytes(resources.get("mem")) // count
                size = cores, int(asked.get("gpus", 0)), memory, cores
            else:
                unknown |= asked.keys() - set(IN_A_CHUNK)
                cores, gpus = int(asked.get("ncpus", 1)), int(asked.get("ngpus", 0))
                size = cores, gpus, _bytes(asked.get("mem")), int(asked.get("mpiprocs", 1))
            chunks += [Chunk(*size)] * count
        if unknown:
            raise Rejected(15035, f"Unknown resource: {min(unknown)}")
        return chunks

    def _sums(self, chunks):
        sums = {
            "ncpus": sum(it.cores for it in chunks),
            "ngpus": sum(it.gpus for it in chunks),
            "mem": (memory := sum(it.memory for it in chunks)) and f"{memory // 1024}kb",
        }
        return {"nodect": len(chunks)} | {
            key: it for key, it in sums.items() if it and not self.torque
        }

    def _placement(self, job):
        if self.torque:
            gpus = "+".join(f"{it.host}-gpu/{n}" for it in job.chunks for n in it.devices)
            cores = (f"{it.host}/0" + f"-{it.cores - 1}" * (it.cores > 1) for it in job.chunks)
            return {"exec_host": "+".join(cores)} | ({"exec_gpus": gpus} if gpus else {})
        hosts, vnodes = [], []
        for it in job.chunks:
            hosts.append(f"{it.host}/{job.on(it.host).index(it)}" + f"*{it.cores}" * (it.cores > 1))
            memory = f":mem={it.memory // 1024}kb" * bool(it.memory)
            vnodes.append(
                f"({it.host}:ncpus={it.cores}{memory}{f':ngpus={it.gpus}' * bool(it.gpus)})"
            )
        return {"exec_host": "+".join(hosts), "exec_vnode": "+".join(vnodes)}

    def _live(self, request):
        return [
            whole
            for whole, jobs in self.submitted.items()
            if not _are_done(jobs.values()) and not self._is_hidden(request, jobs)
        ]

    def _is_hidden(self, request, jobs):
        owner = next(iter(jobs.values())).uid
        return self.settings.get("private") and request.uid not in (0, owner)

    def _records(self, request, job_id, members, history):
        jobs, kept = self.submitted.get(_whole(job_id), {}), self.settings.get("history")
        finished = _are_done(jobs.values())
        if (
            job_id not in (*jobs, _whole(job_id))
            or not jobs
            or (finished and not (kept or self.torque))
        ):
            raise Rejected(15001, f"Unknown Job Id {'Error ' if self.torque else ''}{job_id}")
        if finished and not (history or self.torque):
            hint = "use -x or -H to obtain historical job information"
            raise Rejected(15139, f"{job_id} Job has finished, {hint}")
        if self._is_hidden(request, jobs):
            raise Rejected(15007, f"Unauthorized Request  {job_id}")
        records = {key: self._record(job, "[" in key, finished) for key, job in jobs.items()}
        if job_id in records:
            return {job_id: records[job_id]}
        begun = any(job.state != "queued" for job in jobs.values())
        state = "F" if finished else "B" if begun else "Q"
        array = {job_id: next(iter(jobs.values())).shown | {"job_state": state, "array": "True"}}
        return (records if self.torque else array | records) if members else array

    def _record(self, job, in_array, finished):
        if job.state == "running":
            more = {"job_state": "E" if job.cause else "R", "comment": "Job run at Sat Dec 26"}
            more |= self._placement(job)
            more["resources_used.walltime"] = _clock(time.time() - job.started_at)
        elif job.state == "queued":
            more = {"job_state": "H" if job.shown["Hold_Types"] == "u" and not in_array else "Q"}
            if job.shown["queue"] == "closed":
                more["comment"] = "Not Running: Queue not started."
        elif self.torque:
            status = {"memory": -10, "walltime": -11}.get(job.cause, _status(job))
            more = {"job_state": "C", "exit_status": status}
        elif self.settings.get("history") and job.main:
            status = {"memory": -27, "walltime": -29}.get(job.cause, _status(job))
            more = {"job_state": "F" if finished else "X", "Exit_status": status}
        else:
            # For a job of an array that it has dropped, PBS shows the array's own status.
            dropped = {"comment": "Subjob finished", "Exit_status": 1} if in_array else {}
            more = {"job_state": "F" if finished else "X", **dropped}
        return job.shown | more


def _directives(script):
    """A script's directives, which end at the first line that is a command."""
    for line in script.split("\n"):
        if line.lstrip().startswith("#PBS"):
            yield shlex.split(line.lstrip().removeprefix("#PBS"))
        elif line.strip() and not line.lstrip().startswith("#"):
            return


def _slots(job):
    """The chunk of each line of $PBS_NODEFILE, which are the nodes that pbsdsh counts."""
    return [chunk for chunk in job.chunks for _ in range(chunk.processes)]


def _bytes(size):
    amount, unit = re.fullmatch(r"(\d+)([kmgt])b", (size or "0kb").lower()).groups()
    return int(amount) * 1024 ** (1 + "kmgt".index(unit))


def _clock(seconds):
    return time.strftime("%H:%M:%S", time.gmtime(seconds))


def _seconds(clock):
    return sum(int(part) * 60**place for place, part in enumerate(reversed(clock.split(":"))))


def _whole(job_id):
    return re.sub(r"\[\d+\]", "[]", job_id)


def _are_done(jobs):
    return all(job.state == "done" for job in jobs)


def _status(job):
    return 271 if job.status is None else job.status if job.status >= 0 else 256 - job.status


def _full(kind, records):
    """A job as qstat prints it, where long lines go on after a tab."""
    text = ""
    for name, record in records.items():
        lines = (re.findall(".{1,78}", f"    {key} = {value}") for key, value in record.items())
        text += f"{kind}: {name}\n" + "".join("\n\t".join(it) + "\n" for it in lines) + "\n"
    return text


def _json(records):
    """JSON as released versions print it: whatever looks like a number loses its quotes."""
    text = json.dumps({"pbs_server": SERVER} | ({"Jobs": records} if records else {}), indent=4)
    return re.sub(r': "([\d.]+)"', r": \1", text).replace("'", "\\'") + "\n"


def _table(records):
    def cut(text):
        return text if len(text) <= 17 else f"{text[:16]}*"

    rows = (
        f"{cut(key):17} {cut(it['Job_Name']):17} {it['job_state']}\n" for key, it in records.items()
    )
    return "".join(rows)
