"""The gateway's own TLS connections to a scheduler's host. It never speaks Dask's protocol."""

import asyncio
import ssl
import tempfile
from weakref import WeakKeyDictionary

from ..control.cluster import Cluster

_contexts: WeakKeyDictionary[Cluster, ssl.SSLContext] = WeakKeyDictionary()


def context_for(cluster: Cluster) -> ssl.SSLContext:
    """Shows the cluster's certificate, and accepts no other."""
    if cluster not in _contexts:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.load_verify_locations(cadata=cluster.record.tls_cert)
        with tempfile.NamedTemporaryFile("w") as pair:
            pair.write(cluster.record.tls_key + cluster.record.tls_cert)
            pair.flush()
            context.load_cert_chain(pair.name)
        _contexts[cluster] = context
    return _contexts[cluster]


async def shake_hands(cluster: Cluster, host: str, port: int) -> None:
    """Raises OSError unless whatever listens there holds the cluster's key."""
    async with asyncio.timeout(10):
        _, writer = await asyncio.open_connection(host, port, ssl=context_for(cluster))
    writer.close()
