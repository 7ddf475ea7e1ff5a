import shutil
import sys

from ..harness import ROOT, run


def test_the_version_tells_two_releases_apart_wherever_they_lie(tmp_path):
    def version(folder):
        return run(sys.executable, "-m", "kluster_runtime", "--version", cwd=folder).stdout

    copy = shutil.copytree(ROOT / "kluster_runtime", tmp_path / "kluster_runtime")
    ours = version(ROOT)
    assert ours.startswith("0.1.0+")
    assert version(tmp_path) == ours
    with (copy / "errors.py").open("a") as file:
        file.write("# Another release.\n")
    assert version(tmp_path) != ours
