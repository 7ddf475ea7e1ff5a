"""The steps of a run, and what undoes each."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from ...errors import KlusterError
from ...private_files import write_private
from ...spec.cluster import ClusterSpec
from ..api import Api
from ..keeper import Keeper
from ..route import address_of
from .asking import for_command, for_plain_client
from .command import Signals, supervise
from .forwarder import forwarding
from .guard import Guard
from .launch import Launch


def run_with_cluster(
    spec: ClusterSpec,
    command: Sequence[str],
    gateway: str | None,
    grace: float,
    say: Callable[[str], None],
) -> int:
    """The command's exit status, as a shell gives it."""
    api, asked = Api(gateway), for_command(spec, command)
    api.validate(asked)  # A refusal need not wait for a build.
    with ExitStack() as stack:
        signals = stack.enter_context(Signals())
        guard = stack.enter_context(Guard(gateway, grace))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kluster-run-")))
        guard.watch(folder=str(folder))
        launch = Launch.prepare(spec, command, folder)
        if launch.client:
            asked.setdefault("client", launch.client)
        asked = for_plain_client(asked, api.validate(asked))
        with signals.held():
            cluster = api.create(asked, leased=True)
            guard.watch(cluster=cluster["id"])
            keeper = Keeper(api, cluster, owns=True)
            stack.callback(_stop, keeper, signals, say)
        keeper.latest = api.wait_for_start(cluster["id"], lambda seen: None)

        keys = api.connection(cluster["id"])
        launch.check_versions(keys)
        cert, key = folder / "cluster.crt", folder / "cluster.key"
        write_private(cert, keys["tls_cert"])
        write_private(key, keys["tls_key"])
        address = stack.enter_context(forwarding(address_of(api, cluster["id"], keys), cert, key))
        say(f"Cluster {cluster['name']} ({cluster['id']}) runs until the command ends")
        environ = launch.environ | _dask_settings(address, cert, key)
        environ["KLUSTER_CLUSTER"] = cluster["id"]
        if gateway:
            environ["DASK_KLUSTER__GATEWAY"] = gateway
        return supervise(launch.command, environ, signals, guard, grace)


def _dask_settings(address: str, cert: Path, key: Path) -> dict[str, str]:
    return {
        "DASK_SCHEDULER_URI": address,
        "DASK_SCHEDULER_ADDRESS": address,  # For a `Client()` with no argument.
        "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True",
        "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": str(cert),
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT": str(cert),
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY": str(key),
    }


def _stop(keeper: Keeper, signals: Signals, say: Callable[[str], None]) -> None:
    """A failure here must not hide the command's status."""
    signals.hold()
    keeper.release()
    try:
        keeper.api.stop(keeper.latest["id"])
    except KlusterError as error:
        say(f"Cluster {keeper.latest['name']} is left to end with its lease: {error}")
