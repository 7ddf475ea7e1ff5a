"""The soak with no batch system, so only the faults of Kluster's own parts and of the network."""

import pytest

from ..faults import Commands, need_root, small_disk
from ..harness import Site, processes_in
from .mischief import SITE, TIME_LIMIT, Mischief, soak


class OnLocal(Mischief):
    SPEC = {"nanny": False}
    ALONE = {"backend": "local"}
    # These need a batch system's commands.
    gateway_killed_before_a_submit = gateway_killed_after_a_submit = None
    ctrl_c_at_a_submit = command_hangs = None

    def _processes(self, cluster_id, role):
        return processes_in(self._site.folder_of(cluster_id) / f"{role}.json")

    def _leftovers(self):
        return []


@pytest.mark.slow
@pytest.mark.timeout(TIME_LIMIT)
def test_a_site_loses_nothing_and_leaks_nothing(tmp_path, monkeypatch):
    need_root()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "personal"))
    with small_disk(tmp_path / "state"), Site(tmp_path, **SITE) as site:
        site.commands = Commands(tmp_path / "bin")
        soak(site, OnLocal(site))
