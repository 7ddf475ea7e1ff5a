"""Seeded programs behind slow queues. Each run checks its limits at every step."""

import statistics

import pytest

from .graph_simulation import TODAY, Run, compare, is_worse_on_both, last_release, liar


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return last_release(tmp_path_factory.mktemp("release")) or pytest.skip("needs git's history")


@pytest.mark.parametrize(
    "seeds", [range(12), pytest.param(range(12, 300), marks=pytest.mark.slow)], ids=str
)
@pytest.mark.timeout(1200)
def test_no_history_is_worse_than_under_the_last_release(old, seeds):
    outcomes = compare(seeds, old)
    assert [seed for seed, it in outcomes.items() if is_worse_on_both(*it[:2])] == []
    assert statistics.median(new.seconds / was.seconds for new, was, _ in outcomes.values()) < 1


@pytest.mark.parametrize(
    "seeds", [range(6), pytest.param(range(6, 100), marks=pytest.mark.slow)], ids=str
)
@pytest.mark.timeout(1200)
def test_wrong_estimates_and_lying_schedulers_break_no_limit(seeds):
    for seed in seeds:
        run = Run(seed, TODAY, lie=liar(seed), cores=6, queued_jobs=3)
        run.outcome()
        # The site's cap, and the time until the next plan.
        assert run.longest_idle <= 300 + 2 * run.tick, f"seed {seed}"
