from contextlib import contextmanager

from kluster_runtime.backends import make_backend

from ...batch_systems import stand_in
from ..bed import Bed

SHOWN = "lsf-stand-in"


@contextmanager
def opened(folder):
    # A site whose units and amounts are not the default ones, and whose esub talks.
    esub = {"banner": "Job <1> was your first here.\nThe idle timeout is 1 hour.\n"}
    with stand_in("lsf", unit="GB", per_task=True, esub=esub) as system:
        yield Bed(
            "lsf",
            make_backend("lsf"),
            folder / "50%J of it",
            system.env,
            waiting={"queue": "inactive"},
            impossible={"queue": "nope"},
            gpu={"queue": "gpu", "gpu_type": "a100"},
            short_walltime=False,
        )
