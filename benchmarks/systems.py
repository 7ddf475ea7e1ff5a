"""Kluster and its peers on a test bed, each behind a function that makes a cluster."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import dask
import yaml
from dask_gateway import BasicAuth, Gateway
from dask_jobqueue import SLURMCluster

from kluster_runtime import Cluster
from kluster_runtime.agent.startup.node import interfaces
from kluster_runtime.gateway.tls import ensure_certificate
from kluster_runtime.protocol import is_loopback

HERE = Path(__file__).absolute().parent
USER = "games"
"""Jobs run as this account where sudo is used, and on HTCondor. Every Debian has it."""
_GATEWAYS_USER = "news"
"""A gateway that uses sudo does not run as root. Every Debian has this account too."""

Maker = Callable[..., Any]
"""Gives a new cluster with no workers. Each worker will have one core and 2 GiB."""

Samples = list[tuple[float, int]]
"""Counts, each after its `time.monotonic()`."""

# One call may submit an array, so Slurm is asked how many jobs it made.
_SLOW_SBATCH = """#!/bin/bash
answer=$({sbatch} --begin=now+{delay} "$@") || exit
jobs=0
[[ ! $answer =~ [0-9]+ ]] || jobs=$(squeue -h -r -t all -j "$BASH_REMATCH" | wc -l)
echo "$jobs $(date +%T) $*" >>{log}
[ -z "$answer" ] || echo "$answer"
"""


def output_of(*argv: object, user: str | None = None) -> str:
    words = list(map(str, argv))
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True, user=user).stdout


def kluster(*arguments: object, user: str | None = None) -> str:
    return output_of(sys.executable, "-m", "kluster_runtime", *arguments, user=user)


def queue(*options: str, field: str = "%i") -> list[str]:
    """All jobs, until Slurm has freed their nodes."""
    return output_of("squeue", "-h", "-r", "-o", field, *options).split()


def until(condition: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting after {seconds} s")
        time.sleep(0.025)


@contextmanager
def sampled(count: Callable[[], int]) -> Iterator[Samples]:
    """Counts four times a second, into a list that grows until the block ends."""
    samples, done = [(time.monotonic(), count())], threading.Event()

    def sample() -> None:
        while not done.wait(0.25):
            samples.append((time.monotonic(), count()))

    with ThreadPoolExecutor(1) as pool:
        sampler = pool.submit(sample)
        try:
            yield samples
        finally:
            done.set()
        sampler.result()  # Had it failed unseen, the figures would be too low.


def area(samples: Samples) -> float:
    """The count, summed over the seconds."""
    return sum(count * (now - before) for (before, _), (now, count) in pairwise(samples))


def gpus_held() -> int:
    return len(queue("-p", "gpu", "-t", "R,CG"))


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def slurm(folder: Path, running: Path | None) -> Iterator[None]:
    """A test Slurm of its own in `folder`, unless the config of a running one is given."""
    os.environ["SLURM_CONF"] = str(running.absolute() if running else folder / "slurm.conf")
    if running:
        if "= kluster-test\n" not in output_of("scontrol", "show", "config") or queue():
            sys.exit(f"{running} must be a test Slurm's, with no job in its queue")
        yield
        return
    if os.getuid():
        sys.exit("only root can start the test Slurm; name a running one with --slurm-conf")
    script = HERE.parent / "tests" / "testbed" / "slurm.sh"
    subprocess.run([script, "start", folder], check=True)
    try:
        yield
    finally:
        subprocess.run([script, "stop", folder], check=True)


@contextmanager
def slow_sbatch(folder: Path, delay: int) -> Iterator[Callable[[], int]]:
    """Makes each job wait `delay` seconds, and gives a count of the jobs submitted so far.

    A gateway passes on the PATH that it was started with, so start it inside this block.
    """
    folder.mkdir()
    wrapper, log, path = folder / "sbatch", folder / "calls.log", os.environ["PATH"]
    sbatch = shlex.quote(shutil.which("sbatch") or sys.exit("there is no sbatch on the PATH"))
    wrapper.write_text(_SLOW_SBATCH.format(sbatch=sbatch, delay=delay, log=shlex.quote(str(log))))
    wrapper.chmod(0o755)
    log.touch()
    log.chmod(0o666)
    os.environ["PATH"] = f"{folder}{os.pathsep}{path}"
    try:
        yield lambda: sum(int(call.split()[0]) for call in log.read_text().splitlines())
    finally:
        os.environ["PATH"] = path


def require_user() -> None:
    """End the benchmark unless it can act as `USER`, and that user can run this checkout."""
    can_run = ["test", "-r", __file__, "-a", "-x", sys.executable]
    if os.getuid() or subprocess.run(can_run, user=USER).returncode:
        sys.exit(f"run this as root, in a checkout that {USER} can read, with its Python")


def _folder_for_user(folder: Path) -> Path:
    require_user()
    for path in (folder, *folder.parents):
        if path.is_relative_to(tempfile.gettempdir()) and not path.stat().st_mode & 0o001:
            path.chmod(0o755)
    (folder / USER).mkdir()
    shutil.chown(folder / USER, USER, USER)
    return folder / USER


@contextmanager
def kluster_site(folder: Path, sudo: bool = False, **more: object) -> Iterator[Maker]:
    """A gateway with TLS. `Cluster` and the `kluster` command find the latest by themselves."""
    folder.mkdir(exist_ok=True)
    listen, config = f"127.0.0.1:{_free_port()}", folder / "site.yml"
    ensure_certificate(folder / "tls.crt", folder / "tls.key", "127.0.0.1")
    with (trusted := folder.parent / "trusted.crt").open("a") as file:  # One for all gateways.
        file.write((folder / "tls.crt").read_text())
    site = {"listen": listen, "state_dir": "state", "backend": "slurm", "run_as": "self"}
    site |= {"tls": {"cert_file": "tls.crt", "key_file": "tls.key"}, **more}
    config.write_text(yaml.dump(site))
    with _through_sudo(config, site) if sudo else nullcontext() as account:
        gateway = partial(kluster, "gateway", user=account)
        gateway("serve", "--detach", "--config", config)
        try:
            token = gateway("token", "--user", USER, "--config", config).strip()
            os.environ["KLUSTER_TOKEN"] = token
            os.environ["DASK_KLUSTER__GATEWAY"] = f"https://{listen}"
            os.environ["DASK_KLUSTER__CA_FILE"] = str(trusted)
            dask.config.refresh()
            yield partial(Cluster, gateway=f"https://{listen}", token=token)
        finally:
            gateway("stop", "--clusters", "--config", config)


@contextmanager
def _through_sudo(config: Path, site: dict[str, object]) -> Iterator[str]:
    """Set up the launcher and its sudo rule as the role does, and give the gateway's account."""
    folder, jobs = config.parent, _folder_for_user(config.parent).with_name("{user}")
    # The gateway takes a launcher only from a folder that is root's alone.
    with (
        tempfile.TemporaryDirectory(prefix="kluster-bench-", dir="/usr/local/lib") as name,
        tempfile.NamedTemporaryFile("w", prefix="kluster-bench-", dir="/etc/sudoers.d") as rule,
    ):
        launcher = Path(name, "launcher")
        sudo = {"group": USER, "min_uid": 1, "launcher": str(launcher), "jobs_dir": str(jobs)}
        env = {it: os.environ[it] for it in ("PATH", "SLURM_CONF")}
        config.write_text(yaml.dump(site | {"run_as": "sudo", "sudo": sudo, "command_env": env}))
        launcher.write_text(kluster("gateway", "launcher", "--config", config))
        for path in (launcher, launcher.parent):
            path.chmod(0o755)
        rule.write(f'{_GATEWAYS_USER} ALL = (%{USER}, !root) NOPASSWD: {launcher} ""\n')
        rule.flush()
        for path in (folder, folder / "tls.crt", folder / "tls.key"):
            shutil.chown(path, _GATEWAYS_USER)
        yield _GATEWAYS_USER


@contextmanager
def kluster_personal(folder: Path, tls: bool = True, backend: str = "slurm") -> Iterator[Maker]:
    os.environ["XDG_STATE_HOME"] = str(folder)
    if backend != "slurm":
        yield lambda: Cluster(gateway="personal", backend=backend)
        return
    # A head on loopback would make no certificate. The traffic still stays on this host.
    fitting = [name for name, address in interfaces().items() if is_loopback(address) != tls]
    if not fitting:
        sys.exit("a personal head has TLS only off loopback, and this host has no other address")
    yield lambda: Cluster(gateway="personal", backend="slurm", scheduler={"interface": fitting[0]})


class _Gateway(Gateway):
    def __del__(self) -> None:
        """Its own fails once the loop has stopped."""


@contextmanager
def dask_gateway(folder: Path) -> Iterator[Maker]:
    folder.mkdir()
    port = _free_port()
    command = [
        *(sys.executable, "-m", "dask_gateway_server", "-f", HERE / "dask_gateway_config.py"),
        f"--Proxy.address=127.0.0.1:{port}",
        f"--JobQueueClusterConfig.staging_directory={_folder_for_user(folder)}",
    ]

    def listens() -> bool:
        if server.poll() is not None:
            sys.exit(f"Dask Gateway did not start:\n{(folder / 'log').read_text()}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with (folder / "log").open("w") as log, subprocess.Popen(command, stderr=log) as server:
        try:
            until(listens, 30)
            with _Gateway(f"http://127.0.0.1:{port}", auth=BasicAuth(USER)) as gateway:
                yield gateway.new_cluster
        finally:
            server.terminate()


@contextmanager
def jobqueue(folder: Path, kind: Maker = SLURMCluster) -> Iterator[Maker]:
    def make(processes: int = 1, **more: object) -> Any:
        return kind(
            cores=processes,
            processes=processes,
            memory=f"{2 * processes}GiB",
            log_directory=str(folder),
            scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
            **more,
        )

    yield make
