"""Whatever a batch command prints, a backend gives an answer or a BackendError."""

import json
import os
import pwd
import time
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import strategies as st

from kluster_runtime.backends import make_backend
from kluster_runtime.backends.account import Reply, blocking
from kluster_runtime.backends.base import BackendError, JobBatch, JobRef, State
from kluster_runtime.spec.policy import Policy

from .test_specs import in_effect
from .values import for_any, junk, spliced

UID = os.getuid()
ME = pwd.getpwuid(UID).pw_name
FLUX_JOB = {"jobid": "fAb", "userid": UID, "name": "t.1", "state": "SCHED", "result": "FAILED"}
FLUX_JOB |= {"dependencies": [], "annotations": {"sched": {}}, "exception": {}, "urgency": 16}
FLUX_CONFIG = {"queues": {"q": {"policy": {"limits": {"duration": "1h"}}}}, "policy": {}}
FLUX_CONFIG |= {
    "execution": {"expiration": 0, "R_lite": [{"rank": "0-1", "children": {"core": "3"}}]}
}


def _with_junk(document):
    return st.dictionaries(st.sampled_from(list(document)), junk, max_size=2).map(
        lambda changes: json.dumps(document | changes)
    )


PRINTED = {
    "slurm": spliced(
        f"7_1|{UID}|RUNNING|None|t\n7_[2-9:2,11%2]|{UID}|PENDING|Priority|t\n",
        f"JobId=8 ArrayJobId=7 ArrayTaskId=1 JobName=t UserId=a({UID}) JobState=FAILED Reason=x",
        "PartitionName=q AllowGroups=ALL Default=YES QoS=N/A MaxTime=1-00:00:00 Nodes=a",
        "Submitted batch job 7 on cluster west\n",
        "ClusterName = west\n",
        "JobId=7 JobState=RUNNING\n  Nodes=a[1-2] CPU_IDs=0-3,7 Mem=10 GRES=gpu:a:2(IDX:0-1)\n",
    ),
    "pbs": spliced(
        f"Job Id: 7[1].s\n    Job_Name = t\n    Job_Owner = {ME}@h\n    job_state = F\n"
        "    Exit_status = -29\n    comment = Job run at\n\t noon\n",
        "Server: s\n    default_queue = q\nQueue: q\n    resources_max.walltime = 24:00:00\n",
        "7[].s\n",
        "Job Id: 7[1].s\n    job_state = R\n    exec_host = a/0*2\n"
        "    exec_vnode = (a:ncpus=2:mem=4kb+b:ngpus=1)\n",
    ),
    "flux": spliced(json.dumps({"jobs": [FLUX_JOB]}), json.dumps(FLUX_CONFIG), "fAb\nfAc\n")
    | _with_junk(FLUX_JOB)
    | _with_junk(FLUX_JOB | {"state": "INACTIVE"})
    | _with_junk(FLUX_CONFIG),
}
IDS = {"slurm": "7_1", "pbs": "7[1].s", "flux": "fAb"}
COMPLAINTS = spliced(
    "",
    "",
    "slurm_load_jobs error: Invalid job id",
    "qstat: Unknown Job Id 7[].s",
    "JobID fAb unknown",
)
SHAPE = in_effect({}).groups["default"]
NODE_FILE = str(Path(__file__).with_name("node_file.txt"))


class Printing:
    """An account whose commands give these replies in turn."""

    uid, env = UID, {"PATH": "/bin", "FLUX_URI": "local:///f"}

    def __init__(self, replies):
        self.replies = list(replies)

    async def run(self, argv, cwd=None):
        self.replies.append(reply := self.replies.pop(0))
        return reply

    async def write(self, folder, files):
        pass


def _use_every_verb(name, replies):
    backend = make_backend(name)

    def answer(verb):
        with suppress(BackendError):
            return blocking(verb(Printing(replies)))

    def poll(account):
        jobs = [JobRef(account, "t", 1, IDS[name]), JobRef(account, "t", 2, None)]
        return backend.poll(account, jobs)

    for seen in (answer(poll) or {}).values():
        assert isinstance(seen.state, State) and isinstance(seen.reason, str)
    ids = answer(
        lambda it: backend.submit(JobBatch(it, Path("/f"), "a", "t", 2, SHAPE, ["p"], "", "", True))
    )
    assert ids is None or len(set(ids)) == 2
    assert (answer(lambda it: backend.longest_walltime(it, "q")) or 0) >= 0
    answer(lambda it: backend.check(it, Policy(backend=name)))
    answer(lambda it: backend.cancel(it, [IDS[name]]))
    answer(backend.place)
    inside = {"SLURM_JOB_ID": "7", "PBS_JOBID": "7[1].s", "PBS_NODEFILE": NODE_FILE}
    job = answer(lambda it: backend.own_job(it, inside))
    assert job is None or all(node.cores > 0 and node.memory > 0 for node in job.nodes)


def _replies(name):
    one = st.builds(Reply, st.sampled_from([0, 0, 0, 1, -9, None]), PRINTED[name], COMPLAINTS)
    return st.tuples(st.just(name), st.lists(one, min_size=1, max_size=2))


@for_any(st.one_of(*map(_replies, PRINTED)), examples=300)
def test_any_reply_gives_an_answer_or_a_backend_error(drawn):
    _use_every_verb(*drawn)


@pytest.mark.parametrize("name", PRINTED)
def test_long_and_repetitive_replies_are_read_in_linear_time(name):
    pieces = ["\n", " ", "1", "|", "[", "{", "a.", "JobName=", "\n\t", "qstat: ", " Default=Y"]
    pieces += [" UserId=", "Job Id: 1\n", "1-"]
    began = time.process_time()
    for start in ("", f"7_[1|{UID}|PENDING|", "7_[", "JobId=1 ", "PartitionName=q "):
        for piece in pieces:
            printed = start + piece * (100_000 // len(piece))
            _use_every_verb(name, [Reply(0, printed, printed)])
            # Far above what a linear pass needs, and far below a quadratic one.
            assert time.process_time() - began < 30, (start, piece)


@for_any(st.lists(st.integers(0, 40), min_size=1, unique=True), st.booleans())
def test_each_job_of_a_slurm_array_is_found_however_it_is_listed(waiting, folded):
    lines = [f"7_[{','.join(map(str, waiting))}%2]"] if folded else [f"7_{n}" for n in waiting]
    listed = "".join(f"{line}|{UID}|PENDING|Priority|t\n" for line in lines)
    account = Printing([Reply(0, listed, "")])
    jobs = [JobRef(account, "t", index, None) for index in range(41)]
    seen = blocking(make_backend("slurm").poll(account, jobs))
    assert {job.index: it.id for job, it in seen.items() if it.id} == {n: f"7_{n}" for n in waiting}
