def test_an_uninstall_that_cannot_stop_the_clusters_removes_nothing(
    playbook, gateway, login_node, alice, clusters
):
    login_node.check_output("systemctl stop slurmctld")
    try:
        output = playbook("playbooks/uninstall.yml", fails=True)
    finally:
        login_node.check_output("systemctl start slurmctld")
    assert "Nothing was removed" in output
    assert "kluster_gateway_force=true" in output
    gateway.check_output("kluster gateway status --wait")
    assert alice.worker() == (2001, "compute")


def test_uninstall_leaves_no_unit_rule_or_job(playbook, gateway, compute, bob):
    bob.worker(bob.kluster("create", "--minimum=1")["id"])
    assert gateway.check_output("squeue --noheader") != ""
    playbook("playbooks/uninstall.yml")
    assert gateway.check_output("squeue --noheader") == ""
    assert compute.run("pgrep --uid alice,bob").rc == 1
    assert gateway.run("pgrep --uid kluster").rc == 1
    assert gateway.check_output("systemctl list-units --all --no-legend 'kluster*'") == ""
    assert "not allowed to run sudo" in gateway.run("sudo --list --other-user=kluster").stdout
    left = gateway.check_output("find /etc/systemd /etc/dask /etc/lmod /usr/local -name 'kluster*'")
    assert left == ""
    assert gateway.check_output("find /opt/kluster /shared/kluster -mindepth 1") == ""
    assert gateway.file("/var/lib/kluster/store.sqlite").exists


def test_an_uninstall_can_be_forced_while_slurm_is_down(playbook, gateway, login_node, alice):
    playbook("playbooks/site.yml", "--skip-tags=verify", "--limit=gateway")
    alice.kluster("create")
    job = gateway.check_output("squeue --noheader --format=%F")
    login_node.check_output("systemctl stop slurmctld")
    try:
        output = playbook("playbooks/uninstall.yml", kluster_gateway_force=True)
    finally:
        login_node.check_output("systemctl start slurmctld")
    assert job in output.partition("Name the jobs that are left")[2]
    assert not gateway.file("/etc/sudoers.d/kluster").exists


def test_a_purge_takes_the_state_and_the_account(playbook, gateway):
    playbook("playbooks/uninstall.yml", kluster_gateway_purge=True)
    assert not gateway.file("/var/lib/kluster").exists
    assert not gateway.file("/etc/kluster/gateway.key").exists
    assert not gateway.user("kluster").exists
