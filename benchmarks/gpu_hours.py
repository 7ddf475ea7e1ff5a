"""GPU time held by a pipeline of a CPU stage, a GPU stage and a CPU stage, beside dask-jobqueue.

    SLURM_CONF=... python benchmarks/gpu_hours.py

It needs the test Slurm (tests/testbed/slurm.sh), with nothing else of this user's in its queue,
and dask-jobqueue. The GPUs are declared and the tasks sleep, so only scaling is measured. Slurm is
asked four times a second how many GPU jobs are running.
"""

import argparse
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dask_jobqueue import SLURMCluster
from distributed import Client, wait

from kluster_runtime import Cluster, on

WORKERS = 4
TASK_SECONDS = 2


@dataclass
class Run:
    seconds: float = 0
    gpu_seconds: float = 0


def step(index: int, stage: str) -> int:
    time.sleep(TASK_SECONDS)
    return index


def output_of(*argv: object) -> str:
    return subprocess.run(list(map(str, argv)), capture_output=True, text=True, check=True).stdout


@contextmanager
def metered(run: Run) -> Iterator[None]:
    done = threading.Event()

    def sample() -> None:
        last = time.monotonic()
        while not done.wait(0.25):
            jobs = output_of("squeue", "--me", "-h", "-r", "-p", "gpu", "-t", "R,CG", "-o", "%i")
            run.gpu_seconds += len(jobs.split()) * (time.monotonic() - last)
            last = time.monotonic()

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield
    finally:
        done.set()
        sampler.join()


def pipeline(client: Client, gpu_step: Callable[..., int], rounds: int) -> float:
    """Each stage reads the one before it, and starts when that has finished."""
    started, inputs = time.monotonic(), list(range(WORKERS * rounds))
    for stage, function, times in (("read", step, 2), ("infer", gpu_step, 1), ("reduce", step, 2)):
        outputs = client.map(function, inputs * times, stage=stage, pure=False)
        wait(outputs)
        inputs = outputs[: len(inputs)]
    if client.gather(inputs) != list(range(WORKERS * rounds)):
        raise AssertionError("the pipeline gave a wrong result")
    return time.monotonic() - started


def with_kluster(folder: Path, rounds: int, gpu_idle_timeout: str | None) -> Run:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        listen = f"127.0.0.1:{probe.getsockname()[1]}"
    config = folder / "site.yml"
    config.write_text(f"listen: {listen}\nstate_dir: state\nbackend: slurm\nrun_as: self\n")

    def gateway(*args: str) -> str:
        return output_of(
            sys.executable, "-m", "kluster_runtime", "gateway", *args, "--config", config
        )

    gpu = {"gpus": 1, "queue": "gpu", "gpu_check": False, "maximum": WORKERS}
    if gpu_idle_timeout:
        gpu["idle_timeout"] = gpu_idle_timeout
    groups, run = {"cpu": {"maximum": WORKERS}, "gpu": gpu}, Run()
    gateway("serve", "--detach")
    try:
        where = {"gateway": f"http://{listen}", "token": gateway("token", "--user", "benchmark")}
        with metered(run), Cluster(groups=groups, **where) as cluster:
            run.seconds = pipeline(cluster.get_client(), on("gpu")(step), rounds)
    finally:
        gateway("stop", "--clusters")
    return run


def with_jobqueue(folder: Path, rounds: int) -> Run:
    shape = {"cores": 1, "memory": "2GiB", "queue": "gpu", "job_extra_directives": ["--gres=gpu:1"]}
    local = {
        "log_directory": str(folder),
        "scheduler_options": {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
    }
    run = Run()
    with metered(run), SLURMCluster(**shape, **local) as cluster, Client(cluster) as client:
        cluster.adapt(minimum=0, maximum=WORKERS)
        run.seconds = pipeline(client, step, rounds)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gpu-stage", type=int, default=40, help="its length in seconds")
    parser.add_argument("--idle-timeout", default="2s", help="of the GPU group")
    args = parser.parse_args()
    rounds = args.gpu_stage // TASK_SECONDS
    used = WORKERS * rounds * TASK_SECONDS
    with tempfile.TemporaryDirectory() as name:
        peer = with_jobqueue(Path(name), rounds)
        runs = {"dask-jobqueue": peer}
        for timeout in (args.idle_timeout, None):
            label = f"Kluster, idle timeout {timeout or 'default'}"
            runs[label] = with_kluster(Path(name), rounds, timeout)
    print("| | Seconds | GPU-seconds held | Held / jobqueue's | Held / used | Time / jobqueue's |")
    print("|---|---|---|---|---|---|")
    for label, run in runs.items():
        ratios = (
            run.gpu_seconds / peer.gpu_seconds,
            run.gpu_seconds / used,
            run.seconds / peer.seconds,
        )
        cells = (
            label,
            f"{run.seconds:.0f}",
            f"{run.gpu_seconds:.0f}",
            *(f"{it:.2f}" for it in ratios),
        )
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
