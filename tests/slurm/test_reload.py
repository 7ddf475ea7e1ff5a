"""A reload on real Slurm needs no new job."""

import importlib
import os
from pathlib import Path

import pytest

from kluster_runtime.spec import installed

from ..harness import eventually, run
from ..index import index_with_dask
from ..packages import only_from
from .conftest import own_site, queue

# The stand-in for an index has none of Dask's optional packages.
pytestmark = pytest.mark.filterwarnings("ignore:Mismatched versions")


def answer():
    return os.environ["SLURM_JOB_ID"], importlib.import_module("edited").ANSWER


def edit(value):
    Path("edited.py").write_text(f"ANSWER = {value}\n")


@pytest.fixture
def site(slurm, tmp_path, monkeypatch):
    """Its client works in a folder of its own, and for `sync` has no packages."""
    monkeypatch.setattr(installed, "distributions", lambda path: [])
    index = only_from(index_with_dask(tmp_path / "wheels"))
    with own_site(tmp_path, command_env={"UV_CONFIG_FILE": index}) as running:
        (tmp_path / "project").mkdir()
        monkeypatch.chdir(tmp_path / "project")
        yield running


@pytest.mark.parametrize("sync", [False, True], ids=["shared folder", "sync"])
def test_jobs_stay_through_a_reload_and_a_queued_one_starts_with_the_new_code(site, sync, caplog):
    edit(1)
    keys = {"environment": {"sync": True}} if sync else {}
    groups = {"now": {"minimum": 1, "maximum": 1}, "later": {"minimum": 1, "directives": ["-H"]}}
    with site.cluster(groups=groups, **keys) as cluster:
        client = cluster.get_client()
        client.wait_for_workers(1)
        running, _ = (held := client.submit(answer)).result()
        (queued,) = eventually(lambda: queue("%A", "-t", "PENDING"))
        jobs = sorted(queue("%A"))

        edit(22)
        assert client.submit(answer, pure=False).result() == (running, 1)
        assert "edited.py; call cluster.reload()" in caplog.text
        cluster.reload()
        assert (client.submit(answer).result(), held.result()) == ((running, 22), (running, 1))
        assert queue("%A", "-t", "PENDING") == [queued]

        if sync:  # The queued job must get the code of the reload, and not what the disk has.
            edit(333)
        run("scontrol", "release", queued)
        client.wait_for_workers(2)
        assert sorted(client.run(answer).values()) == sorted([(running, 22), (queued, 22)])
        assert sorted(queue("%A")) == jobs
