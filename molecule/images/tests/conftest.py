import subprocess

import pytest


@pytest.fixture(scope="session")
def site(scratch):
    return scratch / "site"


@pytest.fixture(scope="session")
def output():
    def run(*argv):
        done = subprocess.run(list(map(str, argv)), capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout.strip()

    return run


@pytest.fixture(scope="session")
def in_image(output):
    """Runs a command as OpenShift does: under a uid that the image does not know."""
    podman = ["podman", "run", "--rm", "--pull=never", "--network=none", "--cap-drop=all"]
    limits = ["--ulimit=nofile=4096", "--ulimit=nproc=4096"]
    user = ["--user=1000123456:0", "--passwd=false", "--read-only"]
    return lambda *argv: output(*podman, *limits, *user, *argv)
