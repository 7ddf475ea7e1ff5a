"""`kluster run`, through a site's gateway and in personal mode."""

import json
import os
import pty
import re
import signal
import socket
import ssl
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from kluster_runtime.client.api import Api

from ..harness import ROOT, Site, bare_python, eventually, kluster, processes_in

STEP = """\
import os, sys, distributed, beside
address = os.environ["DASK_SCHEDULER_URI"]
client = distributed.Client(address)
large = os.urandom(5_000_000)
assert client.submit(bytes, client.scatter(large)).result() == large
print(address[:6], client.submit(beside.read, "input.txt").result(), input(), *sys.argv[1:])
sys.exit(3)
"""
WAITER = """\
import json, os, signal, subprocess, sys, time
for number in map(int, sys.argv[1:]):
    signal.signal(number, lambda *_: print("caught", flush=True))
child = subprocess.Popen(["sleep", "300"])
orphan = int(subprocess.check_output("sleep 300 >/dev/null & echo $!", shell=True))
print(json.dumps(dict(os.environ, pids=[os.getpid(), child.pid, orphan])), flush=True)
time.sleep(300)
"""


class Mode:
    def __init__(self, env, api):
        self.env, self.api = env, api

    @contextmanager
    def waiting(self, *caught, before=(), **options):
        """A run whose command has started, and that command's variables."""
        argv = [*before, sys.executable, "-m", "kluster_runtime", "run", "--grace=1s"]
        argv += [sys.executable, "-c", WAITER, *(str(int(it)) for it in caught)]
        with subprocess.Popen(argv, env=self.env, stdout=subprocess.PIPE, **options) as process:
            try:
                seen = json.loads(process.stdout.readline())
                family = list(map(psutil.Process, seen["pids"]))
                yield process, seen
            finally:
                process.kill()
        # Well within the lease of two minutes.
        eventually(lambda: self.api.describe(seen["KLUSTER_CLUSTER"])["status"] == "STOPPED")
        eventually(lambda: not any(map(alive, family)))
        eventually(lambda: not processes_in(seen["KLUSTER_CLUSTER"]))
        assert not Path(seen["DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY"]).parent.exists()


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def on_site(site):
    return Mode(site.user_env(), site.api())


@pytest.fixture(params=["site", "personal"])
def mode(request, on_site):
    return on_site if request.param == "site" else Mode(dict(os.environ), Api())


def test_an_unchanged_script_has_the_cluster_its_files_and_its_status(mode, tmp_path):
    folder = tmp_path / "it's $HOME"
    (folder / "code").mkdir(parents=True)
    (folder / "code/step.py").write_text(STEP)
    (folder / "code/beside.py").write_text("def read(path): return open(path).read()")
    (folder / "input.txt").write_text("data")
    (folder / "reana.yaml").write_text("dask: true")
    command = "--", sys.executable, "code/step.py", "-f", "a; b"
    options = {"cwd": folder, "env": mode.env, "input": "typed", "check": False}
    done = kluster("run", "-f", "reana.yaml", "--set", "name=step", *command, **options)
    assert (done.returncode, done.stdout) == (3, "tls:// data typed -f a; b\n"), done.stderr
    assert "preload" not in done.stderr
    assert mode.api.describe("step")["status"] == "STOPPED"


@pytest.mark.parametrize(
    ("mode", "number", "status"),
    [
        ("site", signal.SIGINT, 130),
        ("site", signal.SIGTERM, 143),
        ("site", signal.SIGKILL, -9),
        pytest.param("personal", signal.SIGINT, 130, marks=pytest.mark.slow),
        pytest.param("personal", signal.SIGTERM, 143, marks=pytest.mark.slow),
        ("personal", signal.SIGKILL, -9),
    ],
    indirect=["mode"],
)
def test_a_signal_ends_the_command_and_the_cluster(mode, number, status):
    with mode.waiting(start_new_session=True) as (process, _):
        process.send_signal(number)
        assert process.wait() == status


@pytest.mark.slow
def test_killing_the_whole_process_group_ends_the_cluster(on_site):
    with on_site.waiting(start_new_session=True) as (process, _):
        os.killpg(process.pid, signal.SIGKILL)
        assert process.wait() == -9


def test_ctrl_c_reaches_the_command_once_and_it_is_killed_after_its_grace(on_site):
    keyboard, terminal = pty.openpty()
    with on_site.waiting(signal.SIGINT, before=["setsid", "--ctty"], stdin=terminal) as (run, _):
        os.write(keyboard, b"\x03")
        assert (run.stdout.read(), run.wait()) == (b"caught\n", 137)
    os.close(keyboard), os.close(terminal)


def test_a_signal_that_comes_twice_at_once_as_from_timeout_leaves_the_command_its_grace(on_site):
    script = "trap 'echo caught; sleep 2; exit 7' TERM; echo up; sleep 300 & wait"
    argv = [sys.executable, "-m", "kluster_runtime", "run", "sh", "-c", script]
    with subprocess.Popen(argv, env=on_site.env, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"up\n"
        for _ in range(2):
            process.terminate()
            time.sleep(0.02)
        assert (process.stdout.read(), process.wait()) == (b"caught\n", 7)


def test_the_forwarder_answers_only_who_has_the_clusters_key(on_site):
    def greeting(*key_pair):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.load_verify_locations(cert)
        if key_pair:
            context.load_cert_chain(*key_pair)
        try:
            with context.wrap_socket(socket.create_connection(address, 30)) as connection:
                return connection.recv(8)
        except (ssl.SSLError, ConnectionError):
            return b""

    with on_site.waiting() as (process, seen):
        cert, key = (seen[f"DASK_DISTRIBUTED__COMM__TLS__CLIENT__{it}"] for it in ("CERT", "KEY"))
        address = "127.0.0.1", urlsplit(seen["DASK_SCHEDULER_URI"]).port
        assert (bool(greeting(cert, key)), bool(greeting())) == (True, False)
        assert Path(key).stat().st_mode & 0o077 == 0
        secrets = Path(key).read_text().splitlines()[1], on_site.env["KLUSTER_TOKEN"]
        lines = [it.cmdline() for it in psutil.Process(process.pid).children()]
        assert len(lines) == 2 and not any(secret in str(lines) for secret in secrets)
        assert secrets[0] not in str(seen)


def test_a_signal_during_the_wait_ends_the_cluster_and_runs_nothing(on_site, tmp_path):
    (tmp_path / "spec.yml").write_text("name: slow\nscheduler: {setup: sleep 100}")
    argv = [sys.executable, "-m", "kluster_runtime", "run", "-f", "spec.yml", "touch", "ran"]
    with subprocess.Popen(argv, cwd=tmp_path, env=on_site.env) as process:
        eventually(on_site.api.clusters)
        process.terminate()
    assert (process.returncode, on_site.api.describe("slow")["status"]) == (143, "STOPPED")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "mode", ["site", pytest.param("personal", marks=pytest.mark.slow)], indirect=True
)
def test_two_runs_of_a_named_spec_have_a_cluster_each(mode, tmp_path):
    (tmp_path / "spec.yml").write_text(f"name: {(name := 'n' * 63)}")
    argv = [sys.executable, "-m", "kluster_runtime", "run", "-f", "spec.yml", "--"]
    argv += ["sh", "-c", "echo $KLUSTER_CLUSTER; read line; exit $line"]
    options = {"cwd": tmp_path, "env": mode.env, "text": True}
    options |= {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, **options) as one, subprocess.Popen(argv, **options) as two:
        ids = [it.stdout.readline().strip() for it in (one, two)]
        names = {mode.api.describe(it)["name"] for it in ids}
        one.communicate("3\n")
        assert [mode.api.describe(it)["status"] for it in ids] == ["STOPPED", "RUNNING"]
        two.communicate("4\n")
    assert (one.returncode, two.returncode, name in names, len(names)) == (3, 4, True, 2)


def test_an_image_that_cannot_run_is_named_with_the_way_past_it(site, tmp_path):
    (file := tmp_path / "reana.yaml").write_text(f"dask: {{image: {tmp_path}/absent.sif}}")
    failed = site.cli("run", "-f", file, "echo", "ran", check=False)
    assert (failed.returncode, failed.stdout) == (1, "")
    advice = re.search(r"Its image was \S+absent.sif. .* add (.*)", failed.stderr)[1].split()
    assert site.cli("run", "-f", file, *advice, "echo", "ran").stdout == "ran\n"


def test_a_python_with_another_dask_than_the_clusters_is_refused(site, tmp_path):
    (tmp_path / "distributed-2024.1.0.dist-info").mkdir()
    (tmp_path / "distributed-2024.1.0.dist-info/METADATA").write_text("Version: 2024.1.0\n")

    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH={tmp_path} exec {sys.executable} "$@"')
    python.chmod(0o755)
    done = site.cli("run", "--set", "name=other", python, "-c", "print(1)", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert "this client has Dask 2024.1.0" in done.stderr
    assert site.api().describe("other")["status"] == "STOPPED"


@pytest.mark.slow
def test_a_sites_light_scheduler_gives_way_since_the_tasks_are_not_sealed(tmp_path):
    offered = {
        "light": {"python": bare_python(tmp_path / "bare")},
        "full": {"python": sys.executable},
    }
    defaults = {"environment": "full", "scheduler": {"environment": "light"}}
    step = "import distributed, dask.array\ndistributed.Client()\n"
    step += "print(dask.array.ones(9).sum().compute())"
    with Site(tmp_path, environments=offered, defaults=defaults) as site:
        assert site.cli("run", "--set", "nanny=false", sys.executable, "-c", step).stdout == "9.0\n"
        assert site.api().clusters() == []


def test_the_gateway_validates_a_reana_yaml_with_keys_laid_over_it(site):
    example = ROOT / "examples/reana_array/reana.yaml"
    shown = json.loads(site.cli("validate", example, "--set", "minimum=1", "--json").stdout)
    group = shown["groups"]["default"]
    assert (group["minimum"], group["maximum"], group["environment"]["dask"]) == (1, 2, "2023.1.0")


def test_a_key_laid_over_the_file_may_be_a_mapping_or_empty(tmp_path):
    (file := tmp_path / "reana.yaml").write_text("dask: {image: a/b}")
    keys = "--set=environment=", "--set=scheduler={memory: 1GiB}", "--set=env={A: 3.10, B: a=b}"
    shown = json.loads(kluster("validate", file, *keys, "--json").stdout)
    assert (shown["environment"], shown["scheduler"]["memory"]) == (None, 2**30)
    assert shown["groups"]["default"]["env"] == {"A": "3.10", "B": "a=b"}


def test_what_cannot_run_starts_no_cluster(site, tmp_path):
    (tmp_path / "plain").touch()
    before = site.api().clusters(ended=True)
    for args, status, message in [
        (["no-such-program"], 127, "no such command"),
        ([tmp_path / "plain"], 126, "not executable"),
        (["--set", "walltime=90", "true"], 1, "has no unit"),
        (["--set", "backend", "true"], 2, "KEY=VALUE"),
        (["--set", "env={A: 1", "true"], 2, "not a YAML mapping"),
    ]:
        done = site.cli("run", *args, check=False)
        assert (done.returncode, message in done.stderr) == (status, True)
    assert site.api().clusters(ended=True) == before
