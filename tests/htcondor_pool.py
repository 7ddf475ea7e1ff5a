"""The test bed's HTCondor, and an ordinary user of it: HTCondor takes no jobs from root."""

import os
import pwd
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from .conftest import need
from .harness import ROOT, free_port, run

BED = ROOT / "tests/testbed/htcondor.sh"
USER = "games"
"""Every Debian has this account, and nothing runs in it."""


class Pool:
    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        self.env = {
            "CONDOR_CONFIG": str(folder / "condor_config"),
            "PATH": f"{folder}/bin:{os.environ['PATH']}",
        }

    def run(self, *argv, **options):
        """What a command prints, run by whoever the test is at present."""
        return run(*argv, env=os.environ | self.env, cwd="/", **options).stdout

    @contextmanager
    def as_user(self):
        """This process is the user, and its children have no way back to root."""
        user, groups, before = pwd.getpwnam(USER), os.getgroups(), Path.cwd()
        homes = ("HOME", "DASK_CONFIG", "XDG_CONFIG_HOME", "XDG_STATE_HOME")
        variables = self.env | dict.fromkeys(homes, str(self.home))
        with pytest.MonkeyPatch.context() as patch:
            for name, value in (variables | {"USER": USER, "LOGNAME": USER}).items():
                patch.setenv(name, value)
            os.setgroups([])
            os.setresgid(user.pw_gid, user.pw_gid, 0)
            os.setresuid(user.pw_uid, user.pw_uid, 0)
            try:
                os.chdir(self.home)
                yield self
            finally:
                os.setresuid(0, 0, 0)
                os.setresgid(0, 0, 0)
                os.setgroups(groups)
                os.chdir(before)


@contextmanager
def new_pool(*settings, apart=False):
    """With `apart`, jobs run as another user, who cannot read the home."""
    tools = shutil.which("condor_master") or all(map(shutil.which, ("mmdebstrap", "patchelf")))
    need(os.geteuid() == 0 and tools, "root, mmdebstrap and patchelf, for HTCondor")
    readable = run("test", "-r", __file__, "-a", "-r", pytest.__file__, user=USER, check=False)
    need(readable.returncode == 0, "a checkout and a Python that other users can read")
    pool = Pool(Path(tempfile.mkdtemp(prefix="kluster-htcondor-")))
    try:
        pool.home.mkdir(0o700)
        shutil.chown(pool.home, USER, USER)
        (pool.folder / "more.conf").write_text("".join(f"{line}\n" for line in settings))
        port = {"KLUSTER_TEST_HTCONDOR_PORT": str(free_port())}
        run(BED, "start-apart" if apart else "start", pool.folder, env=os.environ | port)
        yield pool
    finally:
        run(BED, "stop", pool.folder)
        shutil.rmtree(pool.folder, ignore_errors=True)
