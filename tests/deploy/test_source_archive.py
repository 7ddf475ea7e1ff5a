"""The archive from which the roles install Kluster."""

import importlib.util
import tarfile

from ..harness import ROOT


def test_a_script_in_the_package_can_be_run_and_a_module_cannot(tmp_path):
    found = importlib.util.spec_from_file_location(
        "source", ROOT / "plugins/action/kluster_source.py"
    )
    found.loader.exec_module(source := importlib.util.module_from_spec(found))
    source.pack(ROOT, tmp_path / "source.tar")
    with tarfile.open(tmp_path / "source.tar") as tar:
        modes = {it.name.partition("/extras/jobqueue/")[2]: it.mode for it in tar}
    assert (modes["python"], modes["clusters.py"]) == (0o755, 0o644)
