import socket
import subprocess
import sys

import pytest

from ..harness import free_port, processes_in, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

COMPUTE = """
from kluster_runtime import Cluster
cluster = Cluster()
print(cluster.get_client().submit(pow, 2, 10).result())
cluster.detach()
"""


def test_make_up_computes_and_make_down_leaves_nothing(clone, tmp_path, env):
    def make(*args, check=True):
        options = {"cwd": clone, "env": env, "stdin": subprocess.DEVNULL}
        return run("make", f"PYTHON={sys.executable}", *args, check=check, **options)

    try:
        with socket.create_server(("127.0.0.1", 0)) as other:
            taken = other.getsockname()[1]
            refused = make("up", f"PORT={taken}", check=False)
        assert refused.returncode
        assert f"port {taken} is taken" in " ".join(refused.stdout.split())
        assert "make up PORT=" in refused.stdout

        port = f"PORT={free_port()}"
        assert "got 5050" in make("up", port).stdout
        assert "changed=0 " in make("up", port).stdout
        python = clone / ".venv/bin/python"
        assert run(python, "-c", COMPUTE, cwd=tmp_path, env=env).stdout == "1024\n"
        assert processes_in(tmp_path)
    finally:
        make("down")
    assert processes_in(tmp_path) == []
