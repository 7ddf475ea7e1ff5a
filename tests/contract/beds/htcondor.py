from contextlib import contextmanager

from kluster_runtime.backends import make_backend

from ...htcondor_pool import new_pool
from ..bed import Bed


@contextmanager
def opened(_):
    with new_pool() as pool:
        with pool.as_user():
            bed = Bed(
                "htcondor",
                make_backend("htcondor"),
                pool.home / "50% of $(it), $ENV(HOME)",
                pool.env,
                waiting={"directives": ["hold = true"]},
                impossible={"directives": ["transfer_input_files = /no/such/file"]},
                gpu={"gpu_type": "a100"},
                head="here",
                acting=pool.as_user,
                scratch=pool.home,
            )
        yield bed
