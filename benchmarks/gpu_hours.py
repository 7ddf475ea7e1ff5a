"""GPU time held by a pipeline of a CPU stage, a GPU stage and a CPU stage, beside dask-jobqueue.

    SLURM_CONF=... python benchmarks/gpu_hours.py

It needs the test Slurm (tests/testbed/slurm.sh), with nothing else of this user's in its queue,
and the `bench` extra. The GPUs are declared and the tasks sleep, so only scaling is measured.
Slurm is asked four times a second how many GPU jobs are running.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from distributed import Client, wait
from systems import area, gpus_held, jobqueue, kluster_site, sampled

from kluster_runtime import on

WORKERS = 4
TASK_SECONDS = 2


@dataclass
class Run:
    seconds: float = 0
    gpu_seconds: float = 0


def step(index: int, stage: str) -> int:
    time.sleep(TASK_SECONDS)
    return index


@contextmanager
def metered(run: Run) -> Iterator[None]:
    with sampled(gpus_held) as held:
        yield
    run.gpu_seconds = area(held)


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


def with_kluster(folder: Path, rounds: int, gpu_idle_timeout: str) -> Run:
    gpu = {"gpus": 1, "queue": "gpu", "gpu_check": False, "maximum": WORKERS}
    gpu["idle_timeout"] = gpu_idle_timeout
    groups, run = {"cpu": {"maximum": WORKERS}, "gpu": gpu}, Run()
    with kluster_site(folder / "site") as make, metered(run), make(groups=groups) as cluster:
        run.seconds = pipeline(cluster.get_client(), on("gpu")(step), rounds)
    return run


def with_jobqueue(folder: Path, rounds: int) -> Run:
    shape, run = {"queue": "gpu", "job_extra_directives": ["--gres=gpu:1"]}, Run()
    with (
        jobqueue(folder) as make,
        metered(run),
        make(**shape) as cluster,
        Client(cluster) as client,
    ):
        cluster.adapt(minimum=0, maximum=WORKERS)
        run.seconds = pipeline(client, step, rounds)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gpu-stage", type=int, default=40, help="its length in seconds")
    parser.add_argument("--idle-timeout", default="auto", help="of the GPU group")
    args = parser.parse_args()
    rounds = args.gpu_stage // TASK_SECONDS
    used = WORKERS * rounds * TASK_SECONDS
    with tempfile.TemporaryDirectory() as name:
        peer = with_jobqueue(Path(name), rounds)
        ours = with_kluster(Path(name), rounds, args.idle_timeout)
    runs = {"dask-jobqueue": peer, "Kluster": ours}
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
