"""Kluster and its peers on a test bed, each behind a function that makes a cluster."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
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


def output_of(*argv: object) -> str:
    return subprocess.run(
        list(map(str, argv)), stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def kluster(*arguments: object) -> str:
    return output_of(sys.executable, "-m", "kluster_runtime", *arguments)


def queue(*options: str, field: str = "%i") -> list[str]:
    """This user's jobs, until Slurm has freed their nodes."""
    return output_of("squeue", "--me", "-h", "-r", "-o", field, *options).split()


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
            sys.exit(f"{running} must be a test Slurm's, with no job of yours in its queue")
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
    os.environ["PATH"] = f"{folder}{os.pathsep}{path}"
    try:
        yield lambda: sum(int(call.split()[0]) for call in log.read_text().splitlines())
    finally:
        os.environ["PATH"] = path


@contextmanager
def kluster_site(folder: Path, **more: object) -> Iterator[Maker]:
    """A gateway with TLS, which `Cluster` and the `kluster` command then find by themselves."""
    folder.mkdir(exist_ok=True)
    listen, config, cert = f"127.0.0.1:{_free_port()}", folder / "site.yml", folder / "tls.crt"
    ensure_certificate(cert, folder / "tls.key", "127.0.0.1")
    site = {"listen": listen, "state_dir": "state", "backend": "slurm", "run_as": "self"}
    tls = {"cert_file": "tls.crt", "key_file": "tls.key"}
    config.write_text(yaml.dump({**site, "tls": tls, **more}))
    kluster("gateway", "serve", "--detach", "--config", config)
    try:
        token = kluster("gateway", "token", "--user", "benchmark", "--config", config)
        os.environ["KLUSTER_TOKEN"] = token.strip()
        os.environ["DASK_KLUSTER__GATEWAY"] = f"https://{listen}"
        os.environ["DASK_KLUSTER__CA_FILE"] = str(cert)
        dask.config.refresh()
        yield Cluster
    finally:
        kluster("gateway", "stop", "--clusters", "--config", config)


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
        f"--JobQueueClusterConfig.staging_directory={folder}",
    ]

    def listens() -> bool:
        if server.poll() is not None:
            sys.exit(f"Dask Gateway did not start:\n{(folder / 'log').read_text()}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with (folder / "log").open("w") as log, subprocess.Popen(command, stderr=log) as server:
        try:
            until(listens, 30)
            with _Gateway(f"http://127.0.0.1:{port}", auth=BasicAuth()) as gateway:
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
