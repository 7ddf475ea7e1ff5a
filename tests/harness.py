"""A real gateway for tests, started with the `kluster` command."""

import json
import os
import secrets
import socket
import sqlite3
import subprocess
import sys
import sysconfig
import threading
import time
import urllib.error
import urllib.request
import venv
from contextlib import closing, suppress
from http.client import HTTPException
from pathlib import Path

import psutil
import yaml

from kluster_runtime import Cluster
from kluster_runtime.client.api import Api
from kluster_runtime.gateway.auth.tokens import TokenRequest, issue
from kluster_runtime.gateway.process.proxy import ProxyProcess, end_process
from kluster_runtime.gateway.process.state import StateDir
from kluster_runtime.spec.gpus import ALL_MASKS
from kluster_runtime.spec.site import load_site

from .testbed.distributions import installed_paths

ROOT = Path(__file__).parent.parent
LAST_RELEASE = "07a8cb5"
QUICK = {"poll_soonest": "0.2s", "submit_gap": "0.2s", "first_retry": "0.5s", "lost_submit": "2s"}
# By default Dask's profiler and clocks keep each idle cluster at 6% of a core.
CALM_DASK = {
    "admin": {"tick": {"interval": "500ms"}},
    "worker": {"profile": {"enabled": False}},
}


_claimed_ports = []


def free_port():
    """A port that stays free until its caller listens on it, however many tests run at once.

    It is below those that Linux hands out, and a named socket claims it among the tests.
    """
    while True:
        port, claim = 20000 + secrets.randbelow(12000), socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0kluster-test-port-{port}")
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            claim.close()
        else:
            _claimed_ports.append(claim)
            return port


def eventually(probe, timeout=45):
    """The first true result of `probe`."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        time.sleep(0.1)
    return result


def run(*argv, check=True, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stdout[-6000:] + done.stderr[-6000:]
    return done


def kluster(*args, python=sys.executable, **options):
    return run(python, "-m", "kluster_runtime", *args, **options)


def group_of(cluster, name="default"):
    return cluster.describe()["groups"][name]


def masks(client):
    """The device masks of the scheduler, and of each worker by its name."""

    def here():
        return {name: os.environ[name] for name in ALL_MASKS if name in os.environ}

    workers = client.scheduler_info(n_workers=-1)["workers"]
    found = {workers[at]["name"]: it for at, it in client.run(here).items()}
    return {"scheduler": client.run_on_scheduler(here), **found}


def bare_python(folder):
    """A Python that has this Dask with what it depends on, and nothing else."""
    venv.create(folder, symlinks=True)
    link_packages(Path(sysconfig.get_path("purelib", vars={"base": folder})), "distributed")
    return str(folder / "bin" / "python")


def link_packages(packages, *names):
    packages.mkdir(exist_ok=True)
    for path in installed_paths(*names):
        if not (packages / path.name).exists():
            (packages / path.name).symlink_to(path)
    return packages


def processes_in(folder):
    """The live processes whose command line names something in `folder`."""
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if any(str(folder) in word for word in process.info["cmdline"] or ())
    ]


def heads_in(folder):
    """The live heads of the personal clusters whose records are in `folder`."""
    module = "kluster_runtime.personal.head_start"
    return [process for process in processes_in(folder) if module in process.info["cmdline"]]


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *args):
        return None


def fetch(url, method="GET", body=None, headers=None):
    """The status, text and headers of one answer."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), _NoRedirects)
    try:
        response = opener.open(urllib.request.Request(url, data, headers or {}, method=method))
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode(), response.headers


class Site:
    def __init__(self, folder, backend="local", env=None, python=sys.executable, **config):
        self.folder, self.python = folder, python
        self.state = folder / "state"
        self.jobs = folder / config.get("jobs_dir", "state/clusters")
        self.config = folder / "site.yml"
        # A job with `setup` reads the login profile, and the developer's may do anything.
        self.env = os.environ | {"HOME": str(folder)} | (env or {})
        (dask_config := folder / ".config/dask").mkdir(parents=True, exist_ok=True)
        (dask_config / "calm.yaml").write_text(yaml.dump({"distributed": CALM_DASK}))
        self.port = port = free_port()
        self.url = f"{'https' if 'tls' in config else 'http'}://127.0.0.1:{port}"
        first = {"listen": f"127.0.0.1:{port}", "state_dir": "state", "backend": backend}
        builds = {name: os.environ[name] for name in ("KLUSTER_BUILDS", "UV_CACHE_DIR")}
        config["command_env"] = builds | config.get("command_env", {})
        timers = QUICK | config.pop("timers", {})
        self.config.write_text(yaml.dump({**first, "run_as": "self", "timers": timers, **config}))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        print((self.state / "gateway.log").read_text())
        assert "Traceback" not in (self.state / "gateway.log").read_text()

    def start(self):
        """Like `serve --detach`, whose own process would load the gateway's libraries once more."""
        if self.url.startswith("https:") or StateDir(self.state).holder():
            self.gateway("serve", "--detach")
            return
        self.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        serve = ["-m", "kluster_runtime", "gateway", "serve", "--config", self.config]
        with (log := self.state / "gateway.log").open("a") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = subprocess.Popen(
                [self.python, *serve], env=self.env, cwd="/", start_new_session=True, **streams
            )
        threading.Thread(target=process.wait, daemon=True).start()

        def answers():
            assert process.returncode is None, log.read_text()
            with suppress(OSError, HTTPException):
                return fetch(f"http://127.0.0.1:{self.port}/api/health")[0] == 200

        eventually(answers, 60)

    def stop(self):
        """Like `stop --clusters`, which runs only if a cluster is left."""
        if not (gateway := StateDir(self.state).holder()) or self._has_clusters():
            self.gateway("stop", "--clusters")
            return
        end_process(psutil.Process(gateway))
        ProxyProcess(load_site(self.config)).stop()

    def _has_clusters(self):
        with closing(sqlite3.connect(self.state / "store.sqlite")) as store:
            return store.execute("SELECT 1 FROM clusters WHERE NOT ended").fetchone()

    def kill(self):
        process = psutil.Process(StateDir(self.state).holder())
        process.kill()
        eventually(lambda: StateDir(self.state).holder() is None)

    def gateway(self, command, *args, **options):
        options |= {"python": self.python, "env": self.env, "cwd": self.folder}
        return kluster("gateway", command, "--config", self.config, *args, **options)

    def token(self, user="alice", app="default", scope=(), expires="1h"):
        request = TokenRequest(user=user, app=app, scope=scope, expires=expires)
        return issue(StateDir(self.state), request)

    def cluster(self, spec=None, token=None, **keys):
        return Cluster(spec, gateway=self.url, token=token or self.token(), **keys)

    def api(self, **who):
        return Api(self.url, self.token(**who))

    def user_env(self, **who):
        return os.environ | {"DASK_KLUSTER__GATEWAY": self.url, "KLUSTER_TOKEN": self.token(**who)}

    def cli(self, *args, **options):
        return kluster(*args, env=self.user_env(), **options)

    def request(self, method, path, token=None, body=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return fetch(self.url + path, method, body, headers)[:2]

    def folder_of(self, cluster):
        """The folder of a cluster, which is given as an object or as its id."""
        return self.jobs / getattr(cluster, "id", cluster)
