"""The gateway's process and its HTTP face, on dask-gateway-server."""
