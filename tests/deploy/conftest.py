import os
import shutil
import sys
from pathlib import Path

import pytest

from ..conftest import need
from ..harness import ROOT, run


@pytest.fixture
def env(tmp_path):
    """A user with an empty home, and none of the tests' own settings."""
    home = tmp_path / "home"
    home.mkdir()
    dropped = ("ANSIBLE_", "DASK_", "KLUSTER_", "MAKE", "PYTEST_", "XDG_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    cache = run(sys.executable, "-m", "pip", "cache", "dir", check=False).stdout.strip()
    shared = {"PIP_CACHE_DIR": cache} if cache else {}
    return kept | shared | {"HOME": str(home), "PATH": path, "LC_ALL": "C.UTF-8"}


@pytest.fixture
def clone(tmp_path):
    """A repository with the files of this tree that git does not ignore, committed or not."""
    need(shutil.which("git") and (ROOT / ".git").exists(), "a git checkout")
    folder = tmp_path / "clone"
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.stdout.split("\0"):
        if (ROOT / name).is_file() or (ROOT / name).is_symlink():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Copy"]):
        run("git", *command, cwd=folder)
    return folder
