from contextlib import contextmanager

from kluster_runtime.backends import make_backend

from ...batch_systems import REAL_FLUX, any_flux
from ..bed import Bed

SHOWN = "flux-real" if REAL_FLUX else "flux-stand-in"


@contextmanager
def opened(folder):
    with any_flux() as system:
        yield Bed(
            "flux",
            make_backend("flux"),
            folder / "50% of it",
            system.env,
            waiting={"directives": ["--urgency=hold"]},
            impossible={"gpus": 9},
            gpu={"queue": "gpu", "gpu_type": "a100"},
        )
