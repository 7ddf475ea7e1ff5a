"""A laptop's own modules reach a cluster that shares no file with it, through a real sshd."""

import json
import sys

import pytest

from ..harness import run
from ..index import index_with_dask
from ..packages import only_from
from .bed import GATEWAY, ON_CLUSTER, new_bed


@pytest.mark.slow
def test_the_laptops_code_is_sent_and_reloaded():
    with new_bed() as bed:
        env = {"UV_CONFIG_FILE": only_from(index_with_dask(bed.home / "index"))}
        run("chown", "-hR", f"{ON_CLUSTER}:", bed.home)
        folder = bed.write("notebooks/model.py", "def answer(): return 1").parent
        with bed.python(folder=folder) as python:
            python(f"""
                from kluster_runtime.spec import installed
                installed.distributions = lambda path: []
                import model
                c = Cluster(gateway=GATEWAY, environment=dict(sync=True), env={env})
                client = c.get_client()
                first = client.submit(model.answer)
                None
            """)
            assert python("first.result(90)") == 1
            assert str(bed.laptop) not in str(python("client.submit(lambda: sys.path).result()"))

            bed.write("notebooks/model.py", "def answer(): return 22")
            assert python("client.submit(model.answer).result()") == 1
            assert "model.py; call cluster.reload()" in python.said()
            assert python("c.reload()\n[client.submit(model.answer).result(), first.result()]") == [
                22,
                1,
            ]
            python("c.close()")


STEP = """
import os, distributed, helper
with distributed.Client() as client:
    print(client.submit(helper.answer).result(), client.submit(os.getcwd).result())
"""
# This Python's packages are in no index of the tests'.
WITHOUT_PACKAGES = """
from kluster_runtime.spec import installed
installed.distributions = lambda path: []
from kluster_runtime.cli import main
main()
"""


@pytest.mark.slow
def test_a_run_sends_the_modules_beside_its_script():
    with new_bed() as bed:
        env = {"UV_CONFIG_FILE": only_from(index_with_dask(bed.home / "index"))}
        run("chown", "-hR", f"{ON_CLUSTER}:", bed.home)
        bed.write("steps/helper.py", "def answer(): return 7")
        bed.write("steps/step.py", STEP)
        bed.write("spec.yml", json.dumps({"environment": {"sync": True}, "env": env}))
        options = "-f", "spec.yml", "--gateway", GATEWAY, "--", sys.executable, "steps/step.py"
        done = bed.run(sys.executable, "-c", WITHOUT_PACKAGES, "run", *options)
        assert done.stdout == f"7 {bed.home}\n"
        assert "cannot enter" not in done.stderr
