"""A dataframe job in which one partition in twenty needs five times the memory. Nothing is marked.

    python examples/skewed.py [BACKEND]

The large partitions run out of memory on the small workers, and Kluster moves them to a large one.
"""

import sys
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd

from kluster_runtime import Cluster

GROUPS = {
    "small": {"memory": "1GiB", "maximum": 8},
    "large": {"memory": "4GiB", "maximum": 2, "reserved": True},
}
ROWS, LAGS = 1_000_000, 64


def read_sensor(sensor: int, seconds: float) -> pd.DataFrame:
    """One sensor's readings. Every twentieth sensor reads five times as often."""
    rows = ROWS * (5 if sensor % 20 == 7 else 1)
    time.sleep(seconds * rows / ROWS)
    return pd.DataFrame({"sensor": sensor, "value": np.random.default_rng(sensor).random(rows)})


def summarise(readings: pd.DataFrame, seconds: float) -> pd.DataFrame:
    """The largest sum of 64 readings in a row. Its table of lags takes 512 bytes for each row."""
    values = readings["value"].to_numpy()
    lags = np.stack([values[lag : lag - LAGS] for lag in range(LAGS)])
    time.sleep(seconds * len(values) / ROWS)
    highest = lags.sum(axis=0).max()
    return readings[["sensor"]][:1].assign(rows=len(values), highest=highest)


def summary(sensors: int = 40, seconds: float = 0) -> dd.DataFrame:
    """The lazy job. `seconds` are added to each small partition, as by slow storage and a model."""
    columns = {"sensor": int, "value": float}
    readings = dd.from_map(read_sensor, range(sensors), seconds=seconds / 2, meta=columns)
    results = {"sensor": int, "rows": int, "highest": float}
    return readings.map_partitions(summarise, seconds / 2, meta=results)


if __name__ == "__main__":
    backend = {"backend": sys.argv[1]} if sys.argv[1:] else {}
    with Cluster(groups=GROUPS, **backend) as cluster, cluster.get_client():
        print(summary().compute().nlargest(3, "rows").to_string(index=False))
