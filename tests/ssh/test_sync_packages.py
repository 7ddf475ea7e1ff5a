"""`sync` from a laptop that shares no file with its cluster, through a real sshd."""

import os
import shutil
import signal
import time

import dask
import pytest

from ..harness import eventually, link_packages, run
from ..live.test_sync_packages import slow_project
from ..packages import only_from, wheel
from .bed import ON_CLUSTER

SETUP = """
    from kluster_runtime.spec import installed
    from types import SimpleNamespace
    installed.sys = SimpleNamespace(**vars(sys) | dict(path=["site-packages"]))
    keys = dict(gateway=GATEWAY, environment=dict(sync=True), env={env})
    has = lambda name: __import__(name).VERSION
    None
"""


@pytest.fixture(scope="module")
def env(bed):
    """The variables that give uv on the login node a tiny index."""
    linked = link_packages(bed.home / "linked", "distributed")
    for name in ("dask", "distributed"):
        wheel(bed.home / "index", name, dask.__version__, {f"{name}.pth": str(linked)})
    for name, version in [("mine", "1.0"), ("mine", "2.0"), ("later", "1.0")]:
        wheel(bed.home / "index", name, version)
    config = only_from(bed.home / "index")
    run("chown", "-hR", f"{ON_CLUSTER}:", bed.home)
    return {"UV_CONFIG_FILE": config}


@pytest.mark.slow
def test_the_login_node_builds_the_laptops_packages_once_and_the_laptop_is_told(bed, env):
    def install(name, version):
        archive = wheel(bed.folder / "downloads", name, version)
        shutil.unpack_archive(archive, bed.laptop / "site-packages", "zip")

    for name, version in [("mine", "1.0"), ("pywin32", "306")]:
        install(name, version)
    with bed.python() as python:
        python(SETUP.format(env=env))
        for _ in range(2):
            assert (
                python("c = Cluster(**keys)\nc.get_client().submit(has, 'mine').result(90)")
                == "1.0"
            )
            python("c.close()")
        assert python.said().count("building an environment") == 1
        assert python.said().count("pywin32 306") == 2

        python("c = Cluster(**keys)\nNone")
        install("later", "1.0")
        python("c.update(groups={'default': {'environment': {'sync': True}}})\nNone")
        assert python("c.get_client().submit(has, 'later').result(90)") == "1.0"
        python("c.close()")


@pytest.mark.slow
def test_ctrl_c_during_a_build_leaves_no_cluster_and_a_cut_during_one_is_no_loss(bed, env):
    project = slow_project(bed.home / "slow project", 8)
    run("chown", "-hR", f"{ON_CLUSTER}:", project)
    with bed.python() as python:
        python(SETUP.format(env=env))
        python(f"keys['environment']['packages'] = [{project!r}]\nNone")
        python.begin("Cluster(**keys)")
        eventually(lambda: "building an environment" in python.said())
        os.killpg(python.process.pid, signal.SIGINT)
        with pytest.raises(RuntimeError, match="KeyboardInterrupt"):
            python.finish()
        python.begin("c = Cluster(**keys)\nc.get_client().submit(has, 'own').result(90)")
        time.sleep(1)
        assert list(bed.home.glob(".cache/kluster/environments/*.building"))
        bed.hang_up()
        assert python.finish() == "1.0"
        assert python("[it['id'] for it in list_clusters(gateway=GATEWAY)] == [c.id]")
        python("c.close()")
