"""What people and broken programs send. `make test-full` draws twenty times as many."""

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from kluster_runtime.spec.cluster import ClusterSpec, Group, JobShape

_QUICK = {"suppress_health_check": list(HealthCheck), "phases": [Phase.generate]}


def for_any(*strategies, examples=100):
    """A seeded property of a test that takes `draw` alone, after its fixtures."""

    def decorate(test):
        @pytest.mark.timeout(900)
        @pytest.mark.parametrize("times", [1, pytest.param(20, marks=pytest.mark.slow)])
        def run(request, times):
            names = test.__code__.co_varnames[: test.__code__.co_argcount - len(strategies)]
            fixtures = list(map(request.getfixturevalue, names))

            @settings(max_examples=examples * times, **_QUICK)
            @given(st.tuples(*strategies))
            def holds(drawn):
                test(*fixtures, *drawn)

            holds()

        return run

    return decorate


ODD = [
    "",
    " ",
    "\n",
    "\r\n#SBATCH -N9",
    "\0",
    "\ud800",
    "$(id)",
    "'",
    '"',
    "{",
    "{cc}",
    "%j",
    "../x",
]
ODD += ["²", "٣", "NaN", "-1", "1e400", "9" * 5000, "x" * 70_000, "never", "<b>"]
text = st.integers(0, len(ODD) - 1).map(lambda n: ODD[n]) | st.text(max_size=12)
scalars = text | st.none() | st.booleans() | st.floats() | st.integers()
junk = st.recursive(
    scalars,
    lambda it: st.lists(it, max_size=3) | st.dictionaries(text, it, max_size=3),
    max_leaves=5,
)


def spliced(*samples):
    """One of the samples, with parts of it cut out, repeated or replaced."""

    @st.composite
    def draw_one(draw):
        whole = draw(st.sampled_from(samples))
        for _ in range(draw(st.integers(0, 3))):
            start = draw(st.integers(0, len(whole)))
            end = start + draw(st.integers(0, 12))
            middle = draw(text | st.just(whole[start:end] * 2) | st.sampled_from("[]|_-=:,0"))
            whole = whole[:start] + middle + whole[end:]
        return whole

    return draw_one()


_counts = st.sampled_from([0, 1, 2, 7, 100_000, "3"])
_sizes = st.sampled_from(["1B", "4GB", "1.5G", "55.88GiB", "1000PiB", 70e9])
_times = st.sampled_from(
    ["0s", "0.0001s", "1ms", "59.9999s", "1h30m", "2-00:00:00", "3650d", "never"]
)
_directives = spliced(
    *("--mem-per-cpu=2G", "--mem=999P", "--nice", "-C 'a&b'", "#SBATCH --comment='a b'"),
    *("-l select=1:ncpus={cores}:mem={memory}", "-l mem=4gb,place=pack", "--requires=a|b"),
)
_LIKELY = dict.fromkeys(("cores", "threads", "processes", "gpus", "job_cpu"), _counts)
_LIKELY |= dict.fromkeys(("minimum", "maximum"), _counts)
_LIKELY |= dict.fromkeys(("memory", "job_mem"), _sizes)
_LIKELY |= dict.fromkeys(("walltime", "idle_timeout", "lease", "death_timeout"), _times)
_LIKELY |= dict.fromkeys(("name", "queue", "account", "qos", "gpu_type"), spliced("a100", "p,q"))
_LIKELY |= {
    "directives": st.lists(_directives, max_size=2),
    "skip_directives": st.lists(spliced("--mem", "-q"), max_size=1),
    "setup": spliced("module load gcc\r\n\n#SBATCH --gres=gpu:4\n"),
    "env": st.dictionaries(spliced("A_B"), text, max_size=2),
    "resources": st.dictionaries(spliced("GPU", "licence"), _counts | st.floats(), max_size=2),
    "environment": st.fixed_dictionaries(
        {}, optional={"dask": spliced("2025.5.1"), "python": spliced("3.12"), "image": text}
    ),
}


def _some_keys(model):
    likely = [key for key in _LIKELY if key in model.model_fields]
    entries = st.one_of(
        *[st.tuples(st.just(key), _LIKELY[key]) for key in likely] * 3,
        st.tuples(st.sampled_from(list(model.model_fields)), junk),
        st.tuples(text, junk),
    )
    return st.lists(entries, max_size=3).map(dict)


specs = st.builds(
    lambda inner, outer: inner | outer,
    st.fixed_dictionaries(
        {"groups": st.fixed_dictionaries({"a": _some_keys(Group)})},
        optional={"scheduler": _some_keys(JobShape)},
    ),
    st.just({}) | _some_keys(ClusterSpec),
)
