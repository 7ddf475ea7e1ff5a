"""The smallest use of Kluster. `make up` ends with it."""

import time

from kluster_runtime import Cluster

started = time.monotonic()
with Cluster() as cluster:
    total = cluster.get_client().submit(sum, range(101)).result()
    seconds = time.monotonic() - started
    print(f"A worker added 1 to 100 and got {total}, {seconds:.1f} s after Cluster().")
