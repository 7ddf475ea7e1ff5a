from contextlib import contextmanager

from kluster_runtime.backends import make_backend

from ...conftest import need
from ...harness import run
from ..bed import Bed


@contextmanager
def opened(folder):
    config = run("sh", "-c", '[ "$SLURM_CONF" ] && scontrol show config', check=False).stdout
    need("= kluster-test\n" in config, "the test Slurm (tests/testbed/slurm.sh)")
    yield Bed(
        "slurm",
        make_backend("slurm"),
        folder / "50% of it",
        waiting={"queue": "closed"},
        impossible={"queue": "nope"},
        gpu={"queue": "gpu", "gpu_type": "a100"},
        short_walltime=False,
    )
