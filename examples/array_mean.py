"""The demonstration that REANA uses for Dask: a mean over part of a large symmetric array."""

import dask.array as da

from kluster_runtime import Cluster

x = da.random.default_rng().random((10_000, 10_000), chunks=(1_000, 1_000))
row_means = (x + x.T)[::2, 5_000:].mean(axis=1)

with Cluster() as cluster, cluster.get_client():
    result = row_means.compute()

print(f"{len(result)} row means, which average {result.mean():.4f}")
