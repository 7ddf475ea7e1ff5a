"""HTCondor's replies and directives, whatever they hold."""

import json
import re
import time
from contextlib import suppress
from pathlib import Path

from hypothesis import strategies as st

from kluster_runtime import SpecError
from kluster_runtime.backends import make_backend
from kluster_runtime.backends.account import Reply, blocking
from kluster_runtime.backends.base import BackendError, JobBatch, JobRef, Refused, State
from kluster_runtime.backends.htcondor import description, replies
from kluster_runtime.spec.policy import Policy

from .test_replies import ME, SHAPE, Printing
from .test_specs import in_effect
from .values import for_any, junk, specs, spliced, text

AD = {"ClusterId": 7, "ProcId": 1, "JobStatus": 1, "Owner": ME, "KlusterTag": "t"}
AD |= {"ServerTime": 900, "EnteredCurrentStatus": 1, "RequireGPUs": "/Expr(true)/"}
CHANGED = st.dictionaries(
    st.sampled_from(list(replies.ATTRIBUTES)), junk | st.integers(0, 50), max_size=4
)
PRINTED = spliced(
    json.dumps([AD], indent=0), "7.0 - 7.1\n", "-- Schedd: a : <b>\n", ""
) | st.builds(
    lambda status, changes: json.dumps([AD | {"JobStatus": status} | changes]),
    st.integers(0, 8),
    CHANGED,
)
COMPLAINTS = spliced(
    "", "Job 7.1 not found", "would exceed MAX_JOBS_PER_OWNER", "the line 'a = b' was unused"
)
DIRECTIVES = spliced(
    'requirements = (OpSys == "LINUX") && Memory > 9',
    'MY.JobFlavour = "workday"',
    "request_memory = 1.5GB",
    "request_cpus = 2",
    "+MaxRuntime = 600",
    "transfer_input_files = a, ~/b/",
)


def _use_every_verb(printed):
    backend, account = make_backend("htcondor"), Printing(printed)

    def answer(work):
        with suppress(BackendError):
            return blocking(work)

    jobs = [JobRef(account, "t", 1, "7.1"), JobRef(account, "t", 2, None)]
    for seen in (answer(backend.poll(account, jobs)) or {}).values():
        assert isinstance(seen.state, State) and isinstance(seen.reason, str)
        assert (seen.ran or 0) >= 0
    batch = JobBatch(account, Path("/f"), "a", "t", 2, SHAPE, ["p"], "", "", True)
    ids = answer(backend.submit(batch))
    assert ids is None or len(set(ids)) == 2
    answer(backend.check(account, Policy(backend="htcondor")))
    answer(backend.cancel(account, ["7.1"]))
    answer(backend.place(account))


REPLY = st.builds(Reply, st.sampled_from([0, 0, 0, 1, -9, None]), PRINTED, COMPLAINTS)


@for_any(st.lists(REPLY, min_size=1, max_size=3), examples=200)
def test_any_reply_gives_an_answer_or_a_backend_error(printed):
    _use_every_verb(printed)


def test_long_and_repetitive_replies_are_read_in_linear_time():
    began = time.process_time()
    for start in ("", "[", "7.0 - ", "the line '"):
        for piece in ("\n", " ", "1", "[", "[\n", "{", "1.0 - ", "the line 'a = "):
            printed = start + piece * (100_000 // len(piece))
            _use_every_verb([Reply(0, printed, printed)])
            assert time.process_time() - began < 30, (start, piece)


def _with_text(directives, folder, image):
    env = {"KLUSTER_WORKDIR": json.dumps([f"/{folder}"])}
    return {"directives": directives, "env": env, "environment": {"image": f"/{image}"}}


@for_any(specs | st.builds(_with_text, st.lists(DIRECTIVES, max_size=2), text, text), examples=200)
def test_a_spec_that_is_taken_adds_no_macro_and_no_statement_to_a_description(keys):
    try:
        spec = in_effect(keys, "htcondor")
    except SpecError:
        return
    account = Printing([])
    for shape in spec.shapes().values():
        image = shape.environment and shape.environment.image
        batch = JobBatch(account, Path("/f"), "a.1", "t", 2, shape, [], "", "", True, image)
        with suppress(Refused):
            *lines, _, _, queue, _ = description.describe(batch, ["in"], 0).split("\n")
            assert queue == "queue 2"
            for line in lines:
                assert re.fullmatch(r"\+?\w+ = [^\0\r]*[^\\\0\r]", line) and line[:6] != "queue "
                assert "$" not in line.replace("$(DOLLAR)", "")
                assert "$$(" not in line.replace("$(DOLLAR)", "$")
