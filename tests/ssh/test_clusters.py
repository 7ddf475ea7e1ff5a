"""Clusters from a laptop that shares nothing with the cluster but one SSH login."""

import json
import os
import pwd
import signal
import sys

import psutil
import pytest
import yaml

from ..harness import ROOT, eventually, heads_in, run
from .bed import BANNER, GATEWAY, ON_CLUSTER, ON_LAPTOP, STRANGER

# Other libraries choose their ways by sys.platform, so they are imported first.
WITHOUT_UNIX = """
import os, signal, socket, sys
import click, dask_gateway, distributed, psutil, pydantic, rich.progress, yaml
sys.modules.update(dict.fromkeys("fcntl grp pty pwd resource syslog termios tty".split()))
sys.modules["dask_gateway_server"] = None
for module, names in {
    os: "fork register_at_fork getuid geteuid getgid getsid killpg mkfifo setsid uname O_NOFOLLOW",
    signal: "SIGALRM SIGHUP SIGKILL SIGQUIT SIGUSR1 SIGUSR2 alarm",
    socket: "TCP_USER_TIMEOUT",
}.items():
    for name in names.split():
        delattr(module, name)
"""


def test_slurm_computes_for_a_laptop_after_one_second_factor(bed, slurm):
    before = bed.logins()
    with bed.python() as python:
        assert python("import shutil\nshutil.which('sbatch')") is None
        where = python("""
            cluster = Cluster(gateway=GATEWAY, backend="slurm", name="far")
            client = cluster.get_client()
            ask = lambda: [os.getcwd(), *map(os.getenv, ["FROM_PROFILE", "SLURM_JOB_USER"])]
            client.submit(ask).result()
        """)
        assert where == [str(bed.home), "yes", ON_CLUSTER]
        assert python("[it['name'] for it in list_clusters(gateway=GATEWAY)]") == ["far"]
        assert python("""
            import pickle
            borrowed = pickle.loads(pickle.dumps(Cluster.from_name("far", gateway=GATEWAY)))
            [borrowed.get_client().submit(sum, [1, 2]).result(), borrowed.describe()["lease"]]
        """) == [3, 3600]
        assert python("big = os.urandom(40 * 2**20)\nclient.scatter(big).result() == big")
        with pytest.raises(RuntimeError, match="KlusterError: name: you have a cluster 'far'"):
            python("Cluster(gateway=GATEWAY, name='far')")
        said = python.said()
    assert bed.logins() == before + 1
    assert (said.count(BANNER), "Welcome" in said, "folder" in said) == (1, False, False)
    eventually(lambda: not run("squeue", "--noheader").stdout)  # The script's end stops it.


def test_the_commands_take_the_gateway(bed):
    bed.write("spec.yml", "groups: {default: {minimum: 1}}")
    shown = json.loads(bed.kluster("validate", "spec.yml", "--json").stdout)
    assert shown["lease"] == 3600
    assert "agent.zip" in bed.kluster("validate", "spec.yml", "--script").stdout
    assert "RUNNING" in bed.kluster("create", "-f", "spec.yml", "--name", "kept").stdout
    try:
        assert "kept" in bed.kluster("list").stdout
        assert f"kluster console kept --gateway {GATEWAY}" in bed.kluster("show", "kept").stdout
        assert "==> head <==" in bed.kluster("logs", "kept").stdout
        assert bed.kluster("join", "kept", "--ticket").stdout.strip()
    finally:
        assert bed.kluster("delete", "kept").stdout == "kept is STOPPED\n"
    assert json.loads(bed.kluster("usage", "--json").stdout)[0]["user"] == ON_CLUSTER
    assert "you have no cluster 'nope'" in bed.kluster("report", "nope", check=False).stderr


def test_the_doctor_examines_the_site_from_its_login_node(bed, slurm):
    done = bed.kluster("doctor")
    assert "Jobs can submit: yes" in done.stderr
    assert done.stdout == "backend: slurm\nhead: job\n"


def test_the_doctor_prints_sync_as_it_was_typed(bed):
    bed.write("sync.yml", "{backend: local, environment: {sync: true}}")
    found = yaml.safe_load(bed.kluster("doctor", "-f", "sync.yml").stdout)
    assert found["environment"] == {"sync": True}


def test_the_client_needs_nothing_that_only_unix_has(bed):
    use = f"""
from kluster_runtime import Cluster
from kluster_runtime.cli import main
main(["list", "--gateway", "{GATEWAY}"], standalone_mode=False)
main(["verify", "--gateway", "{GATEWAY}"], standalone_mode=False)
main(["doctor", "--gateway", "{GATEWAY}", "--backend", "local"], standalone_mode=False)
"""
    said = bed.run(sys.executable, "-c", WITHOUT_UNIX + use).stdout
    assert "got 5050" in said
    assert "backend: local" in said


def test_a_cut_loses_no_result_and_an_interrupt_is_no_cut(bed):
    with bed.python() as python:
        python("""
            cluster = Cluster(gateway=GATEWAY, minimum=1, maximum=1, nanny=False)
            client = cluster.get_client()
            def step(n):
                with open("runs", "a") as runs:
                    print(n, file=runs)
                time.sleep(0.3)
                return n * n
            held = client.submit(os.urandom, 8)
            first = held.result()
            None
        """)
        before = bed.logins()
        python.begin("time.sleep(60)")
        eventually(lambda: psutil.Process(python.process.pid).status() == psutil.STATUS_SLEEPING)
        os.killpg(python.process.pid, signal.SIGINT)
        with pytest.raises(RuntimeError, match="KeyboardInterrupt"):
            python.finish()
        python.begin("sum(client.gather(client.map(step, range(12))))")
        eventually((bed.home / "runs").exists)
        assert bed.logins() == before
        bed.hang_up()
        assert python.finish() == 506
        assert python("held.result() == first")
        assert bed.logins() == before + 1
    assert sorted(map(int, (bed.home / "runs").read_text().split())) == list(range(12))


def test_a_cut_that_swallows_the_answer_to_a_create_gives_one_cluster(bed):
    with bed.python() as python:
        assert python("""
            from kluster_runtime.personal.ssh.connection import Connection, Cut
            real, lost = Connection.call, []
            def call(self, verb, *arguments):
                answer = real(self, verb, *arguments)
                if verb == "create" and not lost:
                    lost.append(answer["id"])
                    raise Cut
                return answer
            Connection.call = call
            cluster = Cluster(gateway=GATEWAY)
            [it["id"] for it in list_clusters(gateway=GATEWAY)] == [cluster.id] == lost
        """)
        python("cluster.close()")


@pytest.mark.slow
@pytest.mark.parametrize("lid_closed", [False, True])
def test_results_outlast_a_change_of_network(bed, lid_closed):
    with bed.python() as python:
        python("""
            cluster = Cluster(gateway=GATEWAY, minimum=1, maximum=1, nanny=False)
            client = cluster.get_client()
            held = client.submit(os.urandom, 2**28)
            running = client.submit(lambda it: time.sleep(10) or it[:8], held)
            held.exception()
        """)
        python.begin("whole = held.result()\n[len(whole), whole[:8] == running.result()]")
        link = psutil.net_io_counters(pernic=True)[bed.link].bytes_sent
        eventually(lambda: psutil.net_io_counters(pernic=True)[bed.link].bytes_sent > link + 2**23)
        before = bed.logins()
        with bed.network_away():
            os.killpg(python.process.pid, signal.SIGSTOP if lid_closed else signal.SIGCONT)
            run("sleep", 70)
        os.killpg(python.process.pid, signal.SIGCONT)
        assert python.finish() == [2**28, True]
        assert bed.logins() == before + 1
        assert "Traceback" not in python.said()


def test_the_cluster_of_a_laptop_that_never_returns_ends_with_its_lease(bed):
    script = f"""
import os, kluster_runtime
kluster_runtime.Cluster(gateway="{GATEWAY}", name="left", lease="3s"), os._exit(0)
"""
    bed.run(sys.executable, "-c", script)
    eventually(lambda: not heads_in(bed.home))
    assert json.loads(bed.kluster("show", "left", "--json").stdout)["cause"]["code"] == "lease_over"


def listeners_of(user, *inside):
    lines = run(*inside, "ss", "--no-header", "--listening", "--tcp", "--extended", "-n").stdout
    uid = f"uid:{pwd.getpwnam(user).pw_uid}"
    return {it[3] for it in map(str.split, lines.splitlines()) if uid in it}


def test_pages_come_through_and_open_to_nobody_else(bed):
    on_laptop = "ip", "netns", "exec", bed.net
    with bed.python() as python:
        # Off loopback, a head speaks TLS with a certificate that no browser knows.
        cluster_id, dashboard = python(f"""
            cluster = Cluster(gateway=GATEWAY, name="seen", scheduler={{"interface": "{bed.link}"}})
            cluster.id, cluster.dashboard_link
        """)
        console = python("cluster._api.console_link('seen')")
        assert dashboard.startswith("http://127.0.0.1:")
        visit = "from tests.ssh.pages import visit; import sys; visit(*sys.argv[1:])"
        run(*on_laptop, sys.executable, "-c", visit, dashboard, console, cwd=ROOT)

        ports = listeners_of(ON_LAPTOP, *on_laptop)
        assert [it.partition(":")[0] for it in ports] == ["127.0.0.1"] * 2
        knock = "from tests.ssh.pages import knock; import sys; knock(*sys.argv[1:])"
        stranger = "setpriv", f"--reuid={STRANGER}", sys.executable, "-c", knock
        run(*on_laptop, *stranger, cluster_id, *ports, cwd=ROOT, env=os.environ | {"HOME": "/"})
        (server,) = (it for it in bed.login_node.children(True) if it.cmdline()[-1:] == ["ssh"])
        assert not [it for it in server.net_connections("all") if it.status == "LISTEN"]
        python("cluster.close()")
        assert not listeners_of(ON_LAPTOP, *on_laptop)
