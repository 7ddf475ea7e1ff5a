"""What Kluster adds to Dask's clients, in the user's process and inside tasks.

Once this module is imported, every client of a Kluster cluster follows marks, whoever made it.
Clients of other schedulers stay as they are. Only the client of `get_client()` seals.
"""

import os
import sys
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from distributed import WorkerPlugin
from distributed.protocol.pickle import dumps

from . import compat, joblib_backend
from .marks import Mark, is_in_a_block
from .patches import after_import
from .routing import route
from .sealing import plain, seal

SECURITY_AT: WeakValueDictionary[str, Any] = WeakValueDictionary()
"""The security of each `Cluster` in this process, by its scheduler's address."""


class RoutingClient(compat.HookedClient):
    """Kluster's own `distributed.Client`, which also seals tasks and hands over secrets."""

    seals = False
    _can_seal = compat.SEALING.is_on

    def before_send(self, msg: dict[str, Any]) -> None:
        sealed = _is_sealing(self) and msg["op"] == "update-graph"
        # A message that waited for a reconnection comes by here again.
        if sealed and not isinstance(msg["annotations"], bytes):
            # Dask would load them as it reads the message, and drop this client if it could not.
            msg["annotations"] = dumps(plain(msg["annotations"].data))

    async def after_start(self) -> None:
        """Let jobs import from this process's folders, and hear whether the scheduler unseals."""
        if not getattr(self.cluster, "adopted", False):
            script = getattr(sys.modules["__main__"], "__file__", None)
            folders = [Path.cwd(), *([Path(script).absolute().parent] if script else [])]
            if not getattr(self.cluster, "shares_files", True):
                folders = []
            answer = await self.scheduler.kluster_import_from(folders=list(map(str, folders)))
            # A scheduler of an earlier release answers None, and unseals.
            self._can_seal &= answer is None or answer["sealing"]

    def hand_over(
        self,
        env: Mapping[str, str] | None = None,
        files: Mapping[str, str | os.PathLike[str]] | None = None,
    ) -> Any:
        """Give secrets to every worker, present and future, over the cluster's own TLS.

        `files` maps a variable to a local file; on a worker, the variable names a private copy.
        Call it again to renew them.
        """
        if not compat.HAND_OVER.is_on:
            raise RuntimeError(compat.notice([compat.HAND_OVER]))
        paths = {name: Path(path).expanduser() for name, path in (files or {}).items()}
        contents = {name: path.read_bytes() for name, path in paths.items()}
        name = "kluster-secrets-" + "-".join(sorted([*(env or {}), *contents]))
        return self.register_plugin(_Secrets(dict(env or {}), contents), name=name)


class _Secrets(WorkerPlugin):
    def __init__(self, env: dict[str, str], files: dict[str, bytes]) -> None:
        self.env = env
        self.files = files

    def setup(self, worker: Any) -> None:
        os.environ.update(self.env)
        for name, content in self.files.items():
            with tempfile.NamedTemporaryFile(dir=worker.local_directory, delete=False) as copy:
                copy.write(content)
            os.environ[name] = copy.name


def _uses_kluster(client: Any) -> bool:
    # A scheduler of an earlier release does not say so, nor one that has yet to be asked.
    is_ours = isinstance(client, RoutingClient) or hasattr(client.cluster, "adopted")
    return is_ours or compat.has_klusters_scheduler(client) or _has_a_clusters_keys(client)


def _has_a_clusters_keys(client: Any) -> bool:
    found = SECURITY_AT.get(getattr(client.scheduler, "address", ""))
    return found is not None and found is client.security


def _is_sealing(client: Any) -> bool:
    return isinstance(client, RoutingClient) and client.seals and client._can_seal


def _is_rewriting(client: Any) -> bool:
    routes = (Mark.in_use or is_in_a_block()) and compat.ROUTING.is_on
    return _is_sealing(client) or (routes and _uses_kluster(client))


def _rewrite(client: Any, graph: compat.Graph, resources: Any) -> compat.Graph:
    routed = route(graph, resources) if compat.ROUTING.is_on else graph
    return seal(routed) if _is_sealing(client) else routed


def _security_for(address: str) -> Any:
    """Libraries such as Prefect make a client from another's address, and leave out its keys."""
    known = (it.security for it, addresses in compat.klusters_clients() if address in addresses)
    return SECURITY_AT.get(address) or next(known, None)


compat.rewrite_graphs(_rewrite, where=_is_rewriting)
compat.supply_security(_security_for)
after_import("joblib._dask", partial(joblib_backend.adapt, where=_uses_kluster))
