def test_uninstall_leaves_no_unit_rule_or_job(playbook, gateway, compute, clusters):
    assert gateway.check_output("squeue --noheader") != ""
    playbook("playbooks/uninstall.yml")
    assert gateway.check_output("squeue --noheader") == ""
    assert compute.run("pgrep --uid alice,bob").rc == 1
    assert gateway.run("pgrep --uid kluster").rc == 1
    assert gateway.check_output("systemctl list-units --all --no-legend 'kluster*'") == ""
    assert "not allowed to run sudo" in gateway.run("sudo --list --other-user=kluster").stdout
    left = gateway.check_output("find /etc/systemd /etc/dask /usr/local -name 'kluster*'")
    assert left == ""
    assert gateway.file("/var/lib/kluster/store.sqlite").exists


def test_a_purge_takes_the_state_and_the_account(playbook, gateway):
    playbook("playbooks/uninstall.yml", kluster_gateway_purge=True)
    assert not gateway.file("/var/lib/kluster").exists
    assert not gateway.file("/etc/kluster/gateway.key").exists
    assert not gateway.user("kluster").exists
