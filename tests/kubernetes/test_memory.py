"""A task that passes its pod's memory."""

import pytest

from kluster_runtime import Cluster, OutOfMemory

from ..harness import eventually
from ..hungry import BIG, NO_NANNY_KILLS, SMALL, hog, nap, told
from .node import JOB

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


# With cgroup v1 the kernel kills one process, so only a pod with no nanny ends as OOMKilled.
@pytest.mark.parametrize(("nanny", "killer"), [(True, "the kernel"), (False, "the batch system")])
def test_it_moves_to_a_larger_pod_and_then_raises(space, nanny, killer):
    small = JOB | SMALL | NO_NANNY_KILLS | {"threads": 2, "nanny": nanny}
    big = JOB | BIG | NO_NANNY_KILLS | {"memory": "1GiB", "nanny": nanny}
    spec = {"backend": "kubernetes", "scheduler": JOB, "groups": {"small": small, "big": big}}
    with Cluster(spec) as cluster:
        client = cluster.get_client()
        neighbour, hungry = client.submit(nap, 5), client.submit(hog, 500)
        assert (hungry.result(300), neighbour.result(300)) == ("big", "small")
        eventually(lambda: f"({killer} killed" in told(cluster))
        assert ("OOMKilled" in told(cluster)) is not nanny
        with pytest.raises(OutOfMemory, match=r"1GiB .* groups\.big\.memory"):
            client.submit(hog, 1100).result(300)
    assert space.is_left_with()
