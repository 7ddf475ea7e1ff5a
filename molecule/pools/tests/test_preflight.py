import pytest

ALONE = "molecule/pools/alone.yml"


def test_each_role_works_alone_and_in_check_mode(playbook):
    output = playbook(ALONE, "--check")
    assert output.count("changed=0") == 2
    assert "/opt/lsf/etc has no eauth" in output


@pytest.mark.parametrize(
    ("role", "name", "value", "words"),
    [
        ("htcondor", "conf", "/srv/nothing", "its config as kluster_htcondor_conf"),
        ("htcondor", "requirements", "Cpus >", "HTCondor cannot read Cpus >."),
        ("htcondor", "account", 83, "kluster_htcondor_account in quotes"),
        ("gridengine", "cell", "other", "what the cell's settings.sh gives"),
        ("gridengine", "queue", "all.q,nope", "to one of all.q"),
        ("gridengine", "parallel_environment", "dask", "parallel environment dask."),
        ("lsf", "bin_dir", "/srv", "controller has no bqueues, bsub, bjobs, bkill, lsid."),
        ("lsf", "env_dir", "/srv", "lsf.conf as kluster_lsf_env_dir"),
        ("lsf", "queue", "nope", "to one of normal, gpu"),
    ],
)
def test_a_wrong_variable_is_refused_with_the_remedy(playbook, role, name, value, words):
    wrong = {f"kluster_{role}_{name}": value}
    assert words in playbook(ALONE, f"--tags={role}", fails=True, **wrong)


def test_a_host_that_may_not_submit_to_grid_engine_is_told_so(playbook, master):
    master.check_output("qconf -ds controller")
    try:
        assert "add it with qconf -as" in playbook(ALONE, "--tags=gridengine", fails=True)
    finally:
        master.check_output("qconf -as controller")


def test_on_an_admin_host_projects_and_resources_are_checked_too(playbook, master):
    wrong = {"account": "to one of physics", "gpu_resource": "no resource nope."}
    master.check_output("qconf -ah controller")
    try:
        playbook(ALONE, "--tags=gridengine")
        for name, words in wrong.items():
            variables = {f"kluster_gridengine_{name}": "nope"}
            assert words in playbook(ALONE, "--tags=gridengine", fails=True, **variables)
    finally:
        master.check_output("qconf -dh controller")
