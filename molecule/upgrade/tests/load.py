"""A user's program: one client, that computes until the file `enough` appears."""

import time
from pathlib import Path

from kluster_runtime import Cluster


def square(number):
    time.sleep(0.5)
    return number**2


with Cluster(name="load", minimum=1, maximum=1) as cluster:
    client = cluster.get_client()
    connection, kept = client.scheduler_comm, client.submit(square, 12)
    rounds = 0
    while not Path("enough").exists():
        numbers = range(3 * rounds, 3 * rounds + 3)
        assert client.gather(client.map(square, numbers)) == [it**2 for it in numbers]
        assert client.scheduler_comm is connection, "the client was cut, and has reconnected"
        print(rounds := rounds + 1, flush=True)
    assert kept.result() == 144
print("whole")
