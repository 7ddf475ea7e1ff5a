from contextlib import contextmanager

import pytest

from kluster_runtime.backends import make_backend

from ...kubernetes.conftest import node_folder
from ...kubernetes.node import FRUGAL, IMAGE, new_namespace
from ..bed import Bed

MARKS = (pytest.mark.slow, pytest.mark.timeout(600))


def bed_in(space, folder, kubeconfig=None):
    bed = Bed(
        "kubernetes",
        make_backend("kubernetes"),
        folder / "50% of it",
        {"KUBECONFIG": str(kubeconfig or space.kubeconfig)},
        python="python",
        keys={"environment": {"image": IMAGE}, "pod": FRUGAL},
        waiting={"node_selector": {"pool": "none"}},
        impossible={"service_account": "nobody"},
        on_this_host=False,
    )
    bed.backend.listen(lambda: None)  # As in a gateway, polls are answered from the watch.
    return bed


@contextmanager
def opened(folder):
    with new_namespace(node_folder()) as space:
        bed = bed_in(space, folder)
        yield bed
        bed.backend.listen(None)
