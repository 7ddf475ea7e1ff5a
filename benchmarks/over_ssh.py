"""What SSH costs: a start beside the same start on the login node, and a gather beside `ssh cat`.

Run it as root in the checkout, with the test Slurm's SLURM_CONF: python -m benchmarks.over_ssh
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable

from tests.harness import eventually, run
from tests.ssh.bed import ON_CLUSTER, Bed, new_bed

SIZE = 10**9
# The jump host is a second way into the same account, with one hop and a key alone.
HOSTS = {"one hop": "jump", "a jump host and a second factor": "login"}
START = """
import time
started = time.monotonic()
from kluster_runtime import Cluster
with Cluster(gateway={gateway!r}, backend="slurm") as cluster:
    assert cluster.get_client().submit(abs, -1).result() == 1
    print(time.monotonic() - started)
"""
GATHER = """
import numpy, distributed
cluster = Cluster(gateway={gateway!r}, backend="slurm", memory="4GiB")
client = cluster.get_client()
make = lambda seed, size: numpy.random.default_rng(seed).integers(256, size=size, dtype="u1")
parts = {{n: client.map(make, range(n), size={size} // n) for n in (1, 10)}}
distributed.wait(list(parts.values())) and None
"""


def timed(work: Callable[[], object]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started


def starts(bed: Bed, host: str, runs: int) -> dict[str, list[float]]:
    def over_ssh() -> str:
        return str(bed.run(sys.executable, "-c", START.format(gateway=f"ssh://{host}")).stdout)

    def on_the_login_node() -> str:
        env = {"HOME": str(bed.home), "PATH": os.defpath, "SLURM_CONF": os.environ["SLURM_CONF"]}
        script = START.format(gateway="personal")
        return str(run(sys.executable, "-c", script, env=env, cwd=bed.home, user=ON_CLUSTER).stdout)

    seconds: dict[str, list[float]] = {"over_ssh": [], "on_the_login_node": []}
    for turn in range(runs + 1):
        for start in (over_ssh, on_the_login_node)[:: -1 if turn % 2 else 1]:
            eventually(lambda: not run("squeue", "--noheader").stdout)
            time.sleep(turn / runs)  # Slurm starts jobs once a second, so try every phase of that.
            seconds[start.__name__].append(float(start()))
    return {name: found[1:] for name, found in seconds.items()}  # The first is not a second start.


def gathers(bed: Bed, host: str, runs: int) -> dict[str, list[float]]:
    (file := bed.folder / "data").write_bytes(os.urandom(SIZE))
    ssh = f"ssh -q -T -oRemoteCommand=none -oClearAllForwardings=yes {host} cat {file} >/dev/null"
    seconds: dict[str, list[float]] = {"ssh cat": [], "1 array": [], "10 arrays": []}
    with bed.python() as python:
        python(GATHER.format(gateway=f"ssh://{host}", size=SIZE))
        for _ in range(runs):
            seconds["ssh cat"].append(timed(lambda: bed.run("/bin/sh", "-c", ssh)))
            for name, n in (("1 array", 1), ("10 arrays", 10)):
                gather = f"sum(it.nbytes for it in client.gather(parts[{n}]))"
                started = time.monotonic()
                assert python(gather) == SIZE
                seconds[name].append(time.monotonic() - started)
        python("cluster.close()")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    with new_bed() as bed:
        for way, host in HOSTS.items():
            for name, seconds in (starts(bed, host, 2 * runs) | gathers(bed, host, runs)).items():
                figures = [round(of(seconds), 2) for of in (statistics.median, min, max)]
                print(json.dumps({"way": way, "measure": name, "median, least, most": figures}))


if __name__ == "__main__":
    main()
