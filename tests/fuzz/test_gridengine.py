"""Whatever Grid Engine prints gives an answer or a BackendError, and directives stay options."""

import time
from contextlib import suppress

import pytest
from hypothesis import strategies as st

from kluster_runtime import SpecError
from kluster_runtime.backends.account import Reply, blocking
from kluster_runtime.backends.base import BackendError, Refused, State
from kluster_runtime.backends.gridengine import directives, probes, replies, request

from ..batch.test_gridengine_text import RECORD, cell_with
from . import test_replies
from .test_replies import ME
from .test_specs import in_effect
from .values import for_any, specs, spliced


def listed(state):
    return (
        f"<job_info><job_list><JB_job_number>7</JB_job_number><JB_name>t</JB_name><JB_owner>{ME}"
        f"</JB_owner><state>{state}</state><slots>2</slots><tasks>1,2-9:1</tasks>"
        '<hard_request name="h_rt">60</hard_request></job_list>'
        '<Queue-List><resource name="h_rt" type="hl">1:00:00</resource></Queue-List></job_info>'
    )


DETAILS = (
    f"<detailed_job_info><djob_info><e><JB_job_number>7</JB_job_number><JB_owner>{ME}</JB_owner>"
    "<JB_job_name>t</JB_job_name><QIM_message>[0:1]: no</QIM_message></e></djob_info>"
    "<SME_message_list><e><ULNG_value>7</ULNG_value><MES_message>job dropped because of user "
    "limitations</MES_message></e></SME_message_list></detailed_job_info>"
)
ENDED = RECORD.format(failed=37, status=137, ran=5, task="NONE")
PRINTED = spliced(
    *map(listed, ("r", "qw", "Eqw", "s")),
    *(DETAILS, "7.1-2:1\n", "h_vmem h_vmem MEMORY <= YES YES 1G 0\n", "smp\n"),
    "pe_name smp\nallocation_rule 4\ncontrol_slaves TRUE\n",
)
COMPLAINTS = spliced("", "", "error: no suitable queues", "only 1 jobs are allowed per user")
DIRECTIVES = spliced(
    *("-pe smp 4", "-pe by* {cores}", "-l h_vmem=4G,gpu={gpus}", "#$ -l h_rt=1:30:00 -P lab"),
    *("-soft -l arch=lx* -q a.q", "-l mf={memory} -cwd", "-M a@b -m e -w n"),
)
CELL = cell_with("h_vmem MEMORY YES", "gpu INT YES", "gpu_type RESTRING NO")


@pytest.fixture
def use_every_verb(monkeypatch):
    async def tails(self, folder, patterns, *limits):
        return {patterns[0]: self.replies[0].out}

    monkeypatch.setitem(test_replies.IDS, "gridengine", "7.2")
    monkeypatch.setattr(test_replies.Printing, "tails", tails, raising=False)
    return lambda *printed: test_replies._use_every_verb("gridengine", printed)


ANSWERS = st.builds(Reply, st.sampled_from([0, 0, 0, 0, 1, -9, None]), PRINTED, COMPLAINTS)


@for_any(st.lists(ANSWERS, min_size=1, max_size=3), examples=100)
def test_qstat_qconf_and_qsub_may_print_anything(use_every_verb, printed):
    use_every_verb(*printed)


@for_any(
    spliced("\thc:gpu=4\n\tqf:h_vmem=1.000G\n"),
    spliced('at host "a" because it offers only hc:gpu=4.000000\nin PE "smp" consumables'),
    examples=100,
)
def test_probes_may_get_any_answer(shown, verdict):
    with suppress(BackendError):
        account = test_replies.Printing([Reply(0, shown, verdict), Reply(1, "", verdict)])
        for it in blocking(probes.describe(account, {"gpu", "h_vmem"})).resources.values():
            assert it.consumable in ("NO", "YES", "JOB", "UNKNOWN")


@for_any(spliced(ENDED), examples=100)
def test_any_accounting_file_gives_only_ended_jobs(text):
    for seen in replies.endings(text, {"7"}).values():
        assert seen.state is State.ENDED and (seen.ran or 0) >= 0


def test_repetitive_text_is_read_in_linear_time(use_every_verb):
    began = time.process_time()
    for piece in ("\n", " ", "1", ":", '"', "<a>", "1-", "1-999999999,", "no ", 'exceeds limit "'):
        text = piece * (100_000 // len(piece))
        for it in (text, listed("qw").replace("1,2-9:1", text), DETAILS.replace("job d", text)):
            use_every_verb(Reply(0, listed("qw"), ""), Reply(0, it, it))
            use_every_verb(Reply(0, it, it))
            use_every_verb(Reply(1, it, it))
            assert time.process_time() - began < 30, piece


@for_any(
    specs | st.fixed_dictionaries({"directives": st.lists(DIRECTIVES, max_size=3)}), examples=100
)
def test_a_spec_that_is_taken_gives_qsub_only_options_that_were_checked(keys):
    with suppress(SpecError, Refused):
        for shape in in_effect(keys, "gridengine").shapes().values():
            chosen = next(iter(request.environments(shape, CELL)), None)
            words = request.arguments(request.options(shape, CELL, chosen))
            while words:  # As qsub reads them. Any other word would be the job's command.
                count = directives._WORDS[words[0]]
                assert len(words) > count and all(it.isprintable() for it in words[: count + 1])
                words = words[count + 1 :]
