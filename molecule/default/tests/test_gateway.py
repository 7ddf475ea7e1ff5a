"""The roles give a gateway that computes, and that later runs do not harm."""

import json
import shlex

import pytest
import testinfra

CONVERGE = "molecule/default/converge.yml"


@pytest.fixture(scope="module")
def host():
    return testinfra.get_host("local://")


@pytest.fixture(scope="module")
def site(scratch):
    return scratch / "site"


@pytest.fixture(scope="module")
def as_user(host, site):
    """Runs a command with nothing but the settings and the login that the client role left."""
    env = ["env", "-i", f"DASK_CONFIG={site}/dask", f"XDG_CONFIG_HOME={site}/user"]
    return lambda *argv: host.check_output(shlex.join([*env, *map(str, argv)]))


@pytest.fixture(scope="module")
def kluster(as_user, site):
    return lambda *args: json.loads(as_user(site / "kluster", *args, "--json"))


def pids(site):
    proxy = json.loads((site / "state/proxy.json").read_text())["pid"]
    return {"gateway": int((site / "state/gateway.lock").read_text()), "proxy": proxy}


def test_it_computes(as_user, site):
    assert "got 5050" in as_user(site / "kluster", "verify")


def test_check_mode_changes_nothing(playbook, site):
    before = pids(site), (site / "config/gateway.yml").read_text()
    assert "changed=0 " in playbook(CONVERGE, "--check")
    wanted = {"limits": {"queued_jobs": 7}}
    assert "queued_jobs: 7" in playbook(
        CONVERGE, "--check", "--diff", kluster_gateway_config=wanted
    )
    assert (pids(site), (site / "config/gateway.yml").read_text()) == before


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"limts": {}}, ["limts", "limits"]),
        # What YAML makes of an unquoted 12:00:00 and 0123.
        ({"defaults": {"group": {"walltime": 43200}}}, ["walltime", "quote"]),
        ({"defaults": {"group": {"account": 83}}}, ["account", "quote"]),
    ],
)
def test_a_bad_config_is_refused_and_the_old_one_serves(playbook, kluster, site, config, words):
    before = pids(site), (site / "config/gateway.yml").read_text()
    output = playbook(CONVERGE, fails=True, kluster_gateway_config=config)
    message = output.partition("Say what is wrong with it")[2].lower()
    assert [word for word in [*words, "the old config is unchanged"] if word not in message] == []
    assert (pids(site), (site / "config/gateway.yml").read_text()) == before
    assert kluster("whoami")["user"] == "alice"


def test_a_config_change_keeps_the_proxy_and_the_clusters(playbook, host, kluster, as_user, site):
    def with_client(code):
        connect = "import kluster_runtime as k; client = k.Cluster.from_name('kept').get_client()"
        return as_user(site / "runtime/venv/bin/python", "-c", f"{connect}; {code}")

    kluster("create", "--name", "kept")
    with_client("client.publish_dataset(total=client.submit(sum, [20, 22]))")
    before = pids(site)

    playbook(CONVERGE, kluster_gateway_config={"profiles": {"big": {"cores": 2}}})
    assert pids(site)["gateway"] != before["gateway"]
    assert pids(site)["proxy"] == before["proxy"]
    assert host.run("kill -0 %s", str(before["proxy"])).succeeded
    assert kluster("whoami")["profiles"] == ["big"]
    assert with_client("print(client.get_dataset('total').result())") == "42"


@pytest.mark.parametrize(
    ("file", "fault", "words"),
    [
        ("cli/__init__.py", "import a_missing_library", "Nothing in use has changed"),
        (
            "gateway/process/serving.py",
            "notify_ready = lambda: signal.alarm(4)",
            "the old release is restored with its config and store, and serves again",
        ),
    ],
    ids=["does not import", "ends within seconds"],
)
def test_a_broken_release_is_undone(playbook, kluster, site, release_with, file, fault, words):
    def standing():
        files = "runtime/venv/release", "config/gateway.yml"
        return pids(site)["proxy"], [(site / it).read_text() for it in files]

    before = standing()
    release_with(file, fault)
    assert words in playbook(CONVERGE, fails=True)
    assert standing() == before
    assert kluster("show", "kept")["status"] == "RUNNING"


def test_a_release_that_has_yet_to_compute_is_undone_by_a_later_crash(
    playbook, as_user, site, release_with, tmp_path
):
    version = as_user(site / "kluster", "--version")
    release_with("agent/worker/main.py", "raise RuntimeError('broken on purpose')")
    playbook(CONVERGE)
    (verified := tmp_path / "verified.yml").write_text(
        "- {hosts: all, gather_facts: false, roles: [kluster_gateway],"
        "   tasks: [import_role: {name: kluster_gateway, tasks_from: verify}]}"
    )
    assert "the old release is restored" in playbook(verified, fails=True)
    assert as_user(site / "kluster", "--version") == version


def test_an_upgrade_and_its_rollback_keep_the_proxy(
    playbook, as_user, site, release_with, tmp_path
):
    def standing():
        return as_user(site / "kluster", "--version"), *pids(site).values()

    first = standing()
    release_with("errors.py", "# Another release.")
    playbook(CONVERGE)
    second = standing()
    (back := tmp_path / "back.yml").write_text(
        "- {hosts: all, gather_facts: false,"
        "   tasks: [import_role: {name: kluster_gateway, tasks_from: rollback}]}"
    )
    playbook(back)
    versions, gateways, proxies = zip(first, second, standing(), strict=True)
    assert versions[0] == versions[2] != versions[1]
    assert (len(set(gateways)), len(set(proxies))) == (3, 1)


def test_a_new_host_starts_from_a_backup(playbook, as_user, kluster, site, tmp_path):
    gateway = "env", f"KLUSTER_CONFIG={site}/config/gateway.yml", site / "kluster", "gateway"
    as_user(*gateway, "backup", tmp_path / "backup")
    as_user(*gateway, "stop")
    for name in ("store.sqlite", "keys/issuer.key", "keys/proxy.key"):
        (site / "state" / name).unlink()
    playbook(CONVERGE, kluster_gateway_restore_file=str(tmp_path / "backup"))
    assert kluster("show", "kept")["status"] == "RUNNING"


def test_the_client_role_needs_only_a_url(playbook, as_user, site, tmp_path):
    url = as_user(site / "kluster", "login", "--status").split()[3]
    alone = tmp_path / "client.yml"
    alone.write_text("- {hosts: all, gather_facts: false, roles: [kluster_client]}")
    own = {"kluster_client_config_dir": f"{tmp_path}/dask", "kluster_client_gateway_host": ""}
    assert "Set kluster_client_gateway_url" in playbook(alone, fails=True, **own)
    playbook(alone, kluster_client_gateway_url=url, **own)
    assert "alice" in as_user(f"DASK_CONFIG={tmp_path}/dask", site / "kluster", "whoami")
