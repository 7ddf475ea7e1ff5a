"""`Client("kluster://NAME")`, which the panel puts in notebooks. Dask finds it by an entry point.

The address holds no secret. The keys are fetched with the user's own login, and the client then
goes on as if it had been made from `Cluster.from_name(NAME)`.
"""

import asyncio
import sys
from typing import Any
from urllib.parse import parse_qsl, urlencode

from distributed import Client
from distributed.comm.core import FatalCommClosedError
from distributed.comm.registry import get_backend

from ...agent import compat
from ...client.api import Api, in_a_thread
from ...client.cluster import Cluster
from ...client.settings import chosen_gateway
from ...errors import KlusterError, VersionMismatch


def address_of(cluster: Cluster, **options: str) -> str:
    if cluster._api.gateway != chosen_gateway(None):
        options["gateway"] = cluster._api.gateway
    return f"kluster://{cluster.name}?{urlencode(options, safe='/')}".removesuffix("?")


class BorrowedCluster(Cluster):
    """The cluster of one client."""

    client: Any = None
    page: str | None = None

    @property
    def asynchronous(self) -> bool:
        return bool(self.client and self.client.asynchronous)

    @asynchronous.setter
    def asynchronous(self, value: bool) -> None:
        """Keep to what the client is."""

    @property
    def dashboard_link(self) -> str | None:
        """The panel's page if there is one: a client shows its link, and notebooks are saved."""
        return self.page or super().dashboard_link


def _borrow(location: str) -> BorrowedCluster:
    name, _, query = location.partition("?")
    options = dict(parse_qsl(query))
    gateway = options.get("gateway")
    if (found := Api(gateway).describe(name))["status"] == "PENDING":
        raise KlusterError(
            f"cluster {name} has not started ({found['reason']}); Cluster.from_name() waits for it"
        )
    cluster = BorrowedCluster.from_name(found["id"], gateway=gateway)
    if cluster._mismatch:
        raise VersionMismatch(cluster._mismatch)
    cluster.page = options.get("dashboard")
    return cluster


class _Connector:
    """Makes one connection. Dask calls `connect` again each time that an attempt times out."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._finding: asyncio.Future[BorrowedCluster] | None = None

    async def connect(self, location: str, deserialize: bool = True, **unused: Any) -> Any:
        self._finding = self._finding or asyncio.ensure_future(self._find(location))
        cluster = await asyncio.shield(self._finding)
        scheme, _, location = cluster.scheduler_address.partition("://")
        # A client's own arguments make the connection one that outlasts cuts.
        arguments = getattr(self._client, "connection_args", None)
        arguments = arguments or cluster.security.get_connection_args("client")
        return await get_backend(scheme).get_connector().connect(location, deserialize, **arguments)

    async def _find(self, location: str) -> BorrowedCluster:
        try:
            cluster = await asyncio.wrap_future(in_a_thread(lambda: _borrow(location)))
        except KlusterError as error:
            # After this kind, Dask neither tries again nor keeps the client as its default.
            raise FatalCommClosedError(str(error)) from error
        if self._client:
            await _attach(self._client, cluster)
        return cluster


async def _attach(client: Any, cluster: BorrowedCluster) -> None:
    client.cluster, client.security, cluster.client = cluster, cluster.security, client
    client.connection_args = cluster.security.get_connection_args("client")
    client.rpc.connection_args = client.connection_args
    client.scheduler = client.rpc(cluster.scheduler_address)
    attachment, start_preloads = cluster._attach(client), client.preloads.start

    async def finish_start() -> None:
        await attachment.connected()  # It came too late to see this connection being made.
        await start_preloads()

    if compat.FOLLOWING.is_on:
        client.preloads.start = finish_start


class Backend:
    """As much of Dask's `comm.registry.Backend` as a client uses."""

    def get_connector(self) -> _Connector:
        # Dask does not say whom a connection is for. A client is two calls up, above `connect`.
        caller = sys._getframe(2).f_locals.get("self")
        return _Connector(caller if isinstance(caller, Client) else None)
