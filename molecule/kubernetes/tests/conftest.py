import os
from pathlib import Path

import dask.config
import pytest
import yaml

from kluster_runtime import Cluster
from tests.kubernetes.node import Namespace


@pytest.fixture(scope="session")
def space(scratch):
    return Namespace(
        Path(os.environ.get("KLUSTER_TEST_KUBERNETES") or scratch / "site/node"), "molecule"
    )


@pytest.fixture(scope="module")
def token(space):
    command = "exec", "deployment/kluster-gateway", "--", "kluster", "gateway", "token"
    return space.admin(*command, "--user=alice").strip()


@pytest.fixture(scope="module")
def create(scratch, token):
    """`Cluster`, for a user with the settings that the client role wrote."""
    with dask.config.set(yaml.safe_load((scratch / "site/dask/kluster.yaml").read_text())):
        yield lambda **keys: Cluster(token=token, **keys)
