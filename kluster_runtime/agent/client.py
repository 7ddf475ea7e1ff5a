"""The Dask client that `get_client()` gives, in the user's process and inside tasks."""

import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from distributed import WorkerPlugin
from distributed.protocol.pickle import dumps

from . import compat
from .marks import Mark, is_in_a_block
from .routing import route
from .sealing import plain, seal


class RoutingClient(compat.HookedClient):
    """A `distributed.Client` that sends marked functions to their groups, and seals tasks."""

    seals = False
    _can_seal = compat.SEALING.is_on

    def is_rewriting(self) -> bool:
        routes = (Mark.in_use or is_in_a_block()) and compat.ROUTING.is_on
        return (self.seals and self._can_seal) or routes

    def rewrite(self, graph: compat.Graph, resources: Any) -> compat.Graph:
        routed = route(graph, resources) if compat.ROUTING.is_on else graph
        return seal(routed) if self.seals and self._can_seal else routed

    def before_send(self, msg: dict[str, Any]) -> None:
        sealed = self.seals and self._can_seal and msg["op"] == "update-graph"
        # A message that waited for a reconnection comes by here again.
        if sealed and not isinstance(msg["annotations"], bytes):
            # Dask would load them as it reads the message, and drop this client if it could not.
            msg["annotations"] = dumps(plain(msg["annotations"].data))

    async def after_start(self) -> None:
        """Let jobs import from this process's folders, and hear whether the scheduler unseals."""
        if not getattr(self.cluster, "adopted", False):
            script = getattr(sys.modules["__main__"], "__file__", None)
            folders = [Path.cwd(), *([Path(script).absolute().parent] if script else [])]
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
