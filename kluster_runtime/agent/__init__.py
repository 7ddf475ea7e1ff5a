"""Runs in the user's environment, beside Dask's scheduler and workers.

The gateway delivers this package with each cluster under the name `kluster_agent`, so it imports
only itself, the standard library, and Dask with what Dask depends on. It holds no policy.
"""

PROTOCOL = 1
