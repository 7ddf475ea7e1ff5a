"""The Dask client that `get_client()` gives, in the user's process and inside tasks."""

import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from distributed import Client, WorkerPlugin

from .routing import route


class RoutingClient(Client):
    """A `distributed.Client` that sends marked functions to their groups."""

    def _graph_to_futures(self, expr: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
        routed = route(expr, keys, kwargs.get("resources"))
        if routed is not expr:
            kwargs["internal_priority"] = _covering(kwargs.get("internal_priority"), routed)
        return super()._graph_to_futures(routed, keys, *args, **kwargs)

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


def _covering(priorities: dict[Any, int] | None, expr: Any) -> dict[Any, int] | None:
    """The caller's order, unless tasks have been added that it does not know."""
    return priorities if priorities and len(priorities) == len(expr.hlg) else None
