"""`sync` from a laptop that shares no file with its cluster, through a real sshd."""

import shutil

import dask
import pytest

from ..harness import link_packages, run
from ..packages import only_from, wheel
from .bed import ON_CLUSTER, new_bed


@pytest.mark.slow
def test_the_login_node_builds_the_laptops_packages_once_and_the_laptop_is_told():
    with new_bed() as bed:
        linked = link_packages(bed.home / "linked", "distributed")
        for name in ("dask", "distributed"):
            wheel(bed.home / "index", name, dask.__version__, {f"{name}.pth": str(linked)})
        for name, version in [("mine", "1.0"), ("mine", "2.0"), ("later", "1.0")]:
            wheel(bed.home / "index", name, version)
        env = {"UV_CONFIG_FILE": only_from(bed.home / "index")}
        run("chown", "-hR", f"{ON_CLUSTER}:", bed.home)

        def install(name, version):
            archive = wheel(bed.folder / "downloads", name, version)
            shutil.unpack_archive(archive, bed.laptop / "site-packages", "zip")

        for name, version in [("mine", "1.0"), ("pywin32", "306")]:
            install(name, version)
        with bed.python() as python:
            python(f"""
                from kluster_runtime.spec import installed
                from types import SimpleNamespace
                installed.sys = SimpleNamespace(**vars(sys) | dict(path=["site-packages"]))
                keys = dict(gateway=GATEWAY, environment=dict(sync=True), env={env})
                has = lambda name: __import__(name).VERSION
                None
            """)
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
