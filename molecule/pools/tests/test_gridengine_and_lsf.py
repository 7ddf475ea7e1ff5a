import json
import time

ALICE = 2001


def test_a_user_computes_on_grid_engine_as_herself(controller, master, compute_on):
    found = compute_on(controller, groups={"two": {"cores": 2}})
    jobs = {name: (it["uid"], it["env"]["NSLOTS"]) for name, it in found.items()}
    assert jobs == {"scheduler": (ALICE, "1"), "worker": (ALICE, "2")}

    # The master writes its accounting file every 15 s.
    deadline, job = time.monotonic() + 90, found["worker"]["env"]["JOB_ID"]
    while (shown := master.run("qacct -j %s", job)).failed:
        assert time.monotonic() < deadline, shown.stderr
        time.sleep(1)
    record = " ".join(shown.stdout.split())
    for words in ("owner alice", "qname all.q", "project physics", "granted_pe dask.1"):
        assert words in record
    assert "h_rss=" in record
    assert "hostname=controller" in record


def test_lsf_beside_it_gets_her_jobs_with_the_roles_variables(controller, compute_on):
    found = compute_on(controller, groups={"other": {"backend": "lsf"}})
    worker = found["worker"]
    assert (worker["uid"], worker["env"]["LSB_QUEUE"]) == (ALICE, "gpu")
    assert "JOB_ID" in found["scheduler"]["env"]

    calls = list(map(json.loads, controller.file("/opt/lsf/calls").content_string.splitlines()))
    submits = [it for it in calls if it[1] == "bsub" and "-V" not in it]
    assert {uid for uid, *_ in submits} == {ALICE}
    for words in ("-P 0123", "-R select[avx2]"):
        assert words in " ".join(submits[-1][1:])


def test_the_service_lets_a_setuid_program_read_roots_file(controller):
    """As eauth does with lsf.sudoers. The program runs under the unit's own restrictions."""
    unit = controller.file("/etc/systemd/system/kluster-gateway.service").content_string
    kept = ("User", "Capab", "NoNew", "Protect", "Private", "Device", "Restrict")
    properties = [f"--property={line}" for line in unit.splitlines() if line.startswith(kept)]
    controller.check_output("install -m 4755 /usr/bin/cat /opt/eauth")
    try:
        controller.check_output("echo key | install -m 600 /dev/stdin /opt/lsf.sudoers")
        run = f"systemd-run --quiet --pipe {'%s ' * len(properties)} /opt/eauth /opt/lsf.sudoers"
        assert controller.check_output(run, *properties) == "key"
    finally:
        controller.check_output("rm -f /opt/eauth /opt/lsf.sudoers")
