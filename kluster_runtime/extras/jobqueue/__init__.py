"""dask-jobqueue's classes on top of Kluster, and its `jobqueue.yaml` as a cluster's defaults."""
