from contextlib import contextmanager

from kluster_runtime.backends import make_backend

from ..bed import Bed


@contextmanager
def opened(folder):
    yield Bed("local", make_backend("local"), folder / "50% of it")
