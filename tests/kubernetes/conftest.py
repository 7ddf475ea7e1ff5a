import dask.config
import pytest

from ..conftest import need
from .node import new_namespace, started


def node_folder():
    folder, lacking = started()
    need(folder, lacking)
    return folder


@pytest.fixture
def space(monkeypatch, tmp_path):
    """A namespace of its own, and a user whose kubeconfig leads there."""
    with new_namespace(node_folder()) as made:
        state = str(tmp_path / "state")
        for name, value in (made.env | {"DASK_KLUSTER__STATE_DIR": state}).items():
            monkeypatch.setenv(name, value)
        with dask.config.set({"kluster.state-dir": state}):
            yield made
