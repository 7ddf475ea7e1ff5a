"""When the client looks for edits of the modules that its cluster has imported."""

from types import SimpleNamespace

import pytest

from kluster_runtime.agent.reloading.modules import digest, signature
from kluster_runtime.client.sync import edits

from ..harness import eventually


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """A watched file, on a disk where each look takes `seconds` of a made-up clock."""
    disk = SimpleNamespace(file=tmp_path / "own.py", seconds=0, now=1000.0, looks=0, warnings=[])

    def look(path):
        disk.now, disk.looks = disk.now + disk.seconds, disk.looks + 1
        return signature(path)

    monkeypatch.setattr(edits, "signature", look)
    monkeypatch.setattr(edits, "time", SimpleNamespace(monotonic=lambda: disk.now))
    disk.file.write_text("A = 1")
    disk.watcher = edits.EditWatcher(disk.warnings.append, shares_files=True)
    disk.watcher.note([("own", str(disk.file), digest(b"A = 1"))], is_all=True)
    return disk


def test_a_few_slow_checks_do_not_put_off_a_warning(disk):
    disk.seconds = 0.1
    for _ in range(3):
        disk.watcher.check()
    disk.file.write_text("A = 22")
    disk.watcher.check()
    assert "own.py; call cluster.reload()" in disk.warnings[0]


def test_a_loop_of_submits_is_spared_most_checks_and_still_warned(disk):
    disk.seconds = 0.01
    for _ in range(1000):
        disk.watcher.check()
    assert disk.looks < 100
    disk.file.write_text("A = 22")
    disk.watcher.check()
    eventually(lambda: disk.warnings)
