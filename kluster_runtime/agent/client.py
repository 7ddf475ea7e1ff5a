"""The Dask client that `get_client()` gives, in the user's process and inside tasks."""

import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from distributed import WorkerPlugin
from distributed.protocol.pickle import dumps

from .graphs import Graph, GraphClient
from .marks import Mark
from .routing import route
from .sealing import plain, seal


class RoutingClient(GraphClient):
    """A `distributed.Client` that sends marked functions to their groups, and seals tasks."""

    seals = False

    def _is_rewriting(self) -> bool:
        return self.seals or Mark.in_use

    def _rewritten(self, graph: Graph, resources: Any) -> Graph:
        routed = route(graph, resources)
        return seal(routed) if self.seals else routed

    def _send_to_scheduler(self, msg: dict[str, Any]) -> None:
        # One that waited for a reconnection comes by here again.
        if self.seals and msg["op"] == "update-graph" and not isinstance(msg["annotations"], bytes):
            # Dask would load them as it reads the message, and drop this client if it could not.
            msg["annotations"] = dumps(plain(msg["annotations"].data))
        super()._send_to_scheduler(msg)

    async def _start(self, *args: Any, **kwargs: Any) -> Any:
        await super()._start(*args, **kwargs)
        if not getattr(self.cluster, "adopted", False):
            await self._share_import_path()
        return self

    async def _share_import_path(self) -> None:
        script = getattr(sys.modules["__main__"], "__file__", None)
        folders = [Path.cwd(), *([Path(script).absolute().parent] if script else [])]
        await self.scheduler.kluster_import_from(folders=list(map(str, folders)))

    def hand_over(
        self,
        env: Mapping[str, str] | None = None,
        files: Mapping[str, str | os.PathLike[str]] | None = None,
    ) -> Any:
        """Give secrets to every worker, present and future, over the cluster's own TLS.

        `files` maps a variable to a local file; on a worker, the variable names a private copy.
        Call it again to renew them.
        """
        contents = {
            name: Path(path).expanduser().read_bytes() for name, path in (files or {}).items()
        }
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
