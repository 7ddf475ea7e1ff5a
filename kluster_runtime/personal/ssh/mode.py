"""Reaches the personal clusters on another host. It has the methods of `Personal`."""

from collections.abc import Mapping
from typing import Any

from ...client.api import ENDED
from ...errors import GatewayError
from .connection import Cut, connection_to

_DEFAULTS = {"lease": "1h"}


class OverSsh:
    def __init__(self, url: str) -> None:
        self._url = url
        connection_to(url).allow_a_login()

    def ask(self, verb: str, *arguments: Any) -> Any:
        """Make a call, and repeat it after a cut, which often shows only at the next call."""
        try:
            return connection_to(self._url).call(verb, *arguments)
        except Cut:
            return connection_to(self._url).call(verb, *arguments)

    def gather_from_workers(self, client: Any) -> None:
        from .gathering import DirectGather  # Commands do without Dask's imports.

        DirectGather(client, connection_to(self._url).channel_to)

    def locate(self, cluster_id: str) -> tuple[str, str | None]:
        return f"http://127.0.0.1:{connection_to(self._url).port(cluster_id, for_http=True)}", None

    def validate(self, spec: Mapping[str, Any]) -> Any:
        return self.ask("validate", {**_DEFAULTS, **spec})

    def scripts(self, spec: Mapping[str, Any]) -> Any:
        return self.ask("scripts", {**_DEFAULTS, **spec})

    def prepare(self, spec: Mapping[str, Any]) -> Any:
        return self.ask("prepare", spec)

    def create(self, spec: Mapping[str, Any], leased: bool, cluster_id: str) -> Any:
        try:
            return self.ask("create", {**_DEFAULTS, **spec}, leased, cluster_id)
        except GatewayError as error:
            raise GatewayError(
                f"{error}\n`kluster list --gateway {self._url}` shows if the cluster was created"
            ) from None

    def clusters(self, ended: bool) -> Any:
        return self.ask("clusters", ended)

    def renew(self, cluster_id: str) -> Any:
        return self._noted(self.ask("renew", cluster_id))

    def on_cluster(self, name: str, method: str, rest: str = "", body: object = None) -> Any:
        answer = self.ask("on_cluster", name, method, rest, body)
        if rest == "/connection":
            port = connection_to(self._url).port(answer["id"], for_http=False)
            return answer | {"proxy_address": f"127.0.0.1:{port}"}
        return answer if rest.startswith("/") else self._noted(answer)

    def call(self, method: str, path: str, body: object = None) -> Any:
        raise GatewayError(f"this needs a site's gateway, and {self._url} is personal mode")

    def _noted(self, cluster: dict[str, Any]) -> dict[str, Any]:
        if cluster["status"] in ENDED:
            connection_to(self._url).close_ports(cluster["id"])
        return cluster
