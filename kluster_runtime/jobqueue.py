"""dask-jobqueue's cluster classes, run by Kluster. A script changes only its import."""

from .extras.jobqueue.clusters import (
    HTCondorCluster,
    JobQueueCluster,
    LSFCluster,
    PBSCluster,
    SGECluster,
    SLURMCluster,
)

__all__ = [
    "HTCondorCluster",
    "JobQueueCluster",
    "LSFCluster",
    "PBSCluster",
    "SGECluster",
    "SLURMCluster",
]
