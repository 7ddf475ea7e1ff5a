"""Whatever LSF prints gives an answer or a BackendError, and any directive stays an option."""

import json
import re
import time
from contextlib import suppress
from pathlib import Path

from hypothesis import strategies as st

from kluster_runtime import SpecError
from kluster_runtime.backends.account import Reply
from kluster_runtime.backends.base import JobBatch
from kluster_runtime.backends.lsf import directives
from kluster_runtime.spec.cluster import ClusterSpec

from ..batch.test_lsf_text import QUEUES, listing, record
from . import test_replies
from .test_specs import in_effect
from .values import for_any, junk, specs, spliced

RUNNING = record(JOBINDEX="2", JOB_NAME="t[2]", RUNTIMELIMIT="9.0/a", RUN_TIME="1 second(s)")
RECORDS = [
    RUNNING,
    RUNNING | {"STAT": "PEND", "PEND_REASON": "The user has reached his/her job slot limit;"},
    RUNNING | {"STAT": "PEND", "PEND_REASON": "There are no suitable hosts;", "PEND_TIME": "9"},
    RUNNING | {"STAT": "EXIT", "EXIT_REASON": "TERM_OWNER: job killed", "EXIT_CODE": "130"},
    {"JOBID": "7", "ERROR": "Job <7> is not found"},
]
PRINTED = (
    spliced(*map(listing, RECORDS), QUEUES, "Job <7> is submitted to", "My cluster name is a")
    | st.builds(
        lambda whole, changes: listing(whole | changes),
        st.sampled_from(RECORDS),
        st.dictionaries(st.sampled_from([*RUNNING, "ERROR"]), junk, max_size=2),
    )
    | junk.map(lambda it: json.dumps({"COMMAND": "bjobs", "RECORDS": it}))
)
COMPLAINTS = spliced("", "", "Job <7> is not found", f"User <{RUNNING['USER']}>: Pending job")
DIRECTIVES = spliced(
    *("-R 'select[mem>{memory}] rusage[mem=4GB/task]'", "-R rusage[ngpus_physical=2] -x", "-n 4"),
    *("-gpu num=2:gmodel=a100", "#BSUB -M 8G! -W 1:30", "-q 'a b' -P lab", "-R avx2"),
)


def use_every_verb(monkeypatch, replies):
    monkeypatch.setitem(test_replies.IDS, "lsf", "7[2]")
    monkeypatch.setattr(test_replies.Printing, "env", {"PATH": "/bin"})
    test_replies._use_every_verb("lsf", replies)


@for_any(
    st.lists(
        st.builds(Reply, st.sampled_from([0, 0, 0, 255, -9, None]), PRINTED, COMPLAINTS),
        min_size=1,
        max_size=2,
    ),
    examples=200,
)
def test_any_reply_gives_an_answer_or_a_backend_error(monkeypatch, replies):
    use_every_verb(monkeypatch, replies)


def test_long_and_repetitive_text_is_read_in_linear_time(monkeypatch):
    began = time.process_time()
    for piece in ("\n", " ", "1", "[", "{\n", "Job <", "No ", "QUEUE: a\n", "RUNLIMIT\n", "mem="):
        long = piece * (100_000 // len(piece))
        for start in ("", "QUEUE: q\n RUNLIMIT\n", '{"COMMAND":'):
            use_every_verb(monkeypatch, [Reply(0, start + long, long)])
        use_every_verb(monkeypatch, [Reply(0, listing(RECORDS[1] | {"PEND_REASON": long}), "")])
        for form in ("-R '{}'", "-R 'rusage[{}]'", "-R '{}select['", "-gpu '{}'"):
            with suppress(SpecError):
                in_effect({"directives": [form.format(long)]}, "lsf")
        # Far above what a linear pass needs, and far below a quadratic one.
        assert time.process_time() - began < 30, piece


@for_any(
    specs | st.fixed_dictionaries({"directives": st.lists(DIRECTIVES, min_size=1, max_size=2)}),
    examples=300,
)
def test_a_spec_that_is_taken_can_be_stored_and_gives_bsub_only_options(keys):
    try:
        spec = in_effect(keys, "lsf")
    except SpecError as error:
        assert str(error)
        return
    stored = spec.model_dump_json()
    assert ClusterSpec.model_validate_json(stored).model_dump_json() == stored
    for shape in (spec.scheduler, *spec.groups.values()):
        words = directives.options(JobBatch(None, Path("/f"), "a", "t", 2, shape, [], "", "", True))
        assert all(it.isprintable() and not set(it) & set('$`;"\\{') for it in words)
        # A value with no option before it would be taken for the job's command.
        assert re.fullmatch("(-v?)+", "".join("-" if it[0] == "-" else "v" for it in words))
        assert [words.count(it) for it in ("-J", "-o")] == [1, 1]
        assert words.count("-gpu") <= bool(shape.gpus)
