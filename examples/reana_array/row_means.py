"""REANA's array demonstration, as a step of a workflow. It knows nothing of Kluster."""

import os

import dask.array as da
from distributed import Client

values = da.random.random((10_000, 10_000), chunks=1_000)
row_means = (values + values.T)[::2, 5_000:].mean(axis=1)

with Client(os.environ["DASK_SCHEDULER_URI"]) as client:
    result = row_means.compute()
    found = client.get_versions()

parts = [found["client"], found["scheduler"], *found["workers"].values()]
print(f"{len(result)} row means, which average {result.mean():.4f}")
print("Dask of the client, scheduler and workers:", *(it["packages"]["dask"] for it in parts))
