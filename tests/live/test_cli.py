import json

from ..harness import eventually, kluster


def test_a_clusters_whole_life(site, tmp_path):
    spec = tmp_path / "spec.yml"
    spec.write_text("name: job\ngroups:\n  io: {memory: 1G, nanny: false}\n")

    def group():
        return json.loads(site.cli("show", "job", "--json").stdout)["groups"]["io"]

    assert (
        json.loads(site.cli("validate", spec, "--json").stdout)["groups"]["io"]["memory"] == 2**30
    )
    assert site.cli("list", "--json").stdout == "[]\n"
    created = json.loads(site.cli("create", "-f", spec, "--json").stdout)
    assert (created["name"], created["status"]) == ("job", "RUNNING")
    assert created["id"] in site.cli("list").stdout

    site.cli("scale", "job", 1)
    eventually(lambda: group()["running"] == 1)
    assert "fixed at 1" in site.cli("show", "job").stdout
    worker = next(it for it in site.api().jobs("job") if it["name"] == "io.1.0")
    assert "Start worker at" in site.cli("logs", "job", worker["id"]).stdout
    site.cli("adapt", "job", "--maximum", 3)
    assert (group()["minimum"], group()["maximum"]) == (0, 3)

    assert (
        site.cli("delete", "job").stdout == site.cli("delete", "job").stdout == "job is STOPPED\n"
    )
    assert "Start worker at" in site.cli("logs", "job", "io.1.0").stdout
    assert "job" in site.cli("list", "--all").stdout


def test_errors_have_no_traceback_and_submit_nothing(site, tmp_path):
    (tmp_path / "spec.yml").write_text("groups: {a: {walltime: 90}}")
    before = site.api().clusters(ended=True)
    for args, message in [
        (["create", "-f", tmp_path / "spec.yml"], "groups.a.walltime: '90' has no unit"),
        (["create", "-f", tmp_path / "none.yml"], "No such file"),
        (["show", "nobody"], "you have no cluster 'nobody'"),
        (["show", "../x"], "not a cluster's name"),
    ]:
        done = site.cli(*args, check=False)
        assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (
            1,
            True,
            False,
        )
    assert site.api().clusters(ended=True) == before


def test_validate_works_with_no_gateway(tmp_path):
    (tmp_path / "spec.yml").write_text("backend: slurm\ncores: 2\nprocesses: 4\n")
    row = kluster("validate", tmp_path / "spec.yml").stdout.splitlines()[-1]
    assert " ".join(row.split()) == "default 0 to 10 2 cores, 2GiB 8 cores, 8GiB 1h"


def test_a_saved_login_is_private_and_for_one_gateway(site, tmp_path):
    env = {"PATH": "", "XDG_CONFIG_HOME": str(tmp_path), "HOME": str(tmp_path)}
    token = site.gateway("token", "--user", "a.b@example.org").stdout
    done = kluster("login", "--gateway", site.url, "--with-token", input=token, env=env)
    assert done.stdout.endswith("as a.b@example.org\n")
    (saved,) = (tmp_path / "kluster" / "logins").iterdir()
    assert saved.stat().st_mode & 0o777 == 0o600

    env["http_proxy"] = "http://127.0.0.1:1"
    assert kluster("list", "--json", "--gateway", site.url, env=env).stdout == "[]\n"
    other = kluster("list", "--gateway", "http://127.0.0.1:1", env=env, check=False)
    assert "there is no token" in other.stderr
    kluster("logout", "--gateway", site.url, env=env)
    assert not saved.exists()
