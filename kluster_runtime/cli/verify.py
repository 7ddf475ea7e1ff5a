"""`kluster verify`: computes on a real cluster, and tells a crash from a wait or a refusal."""

import signal
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from ..client.api import Api, Description, require_active
from ..client.progress import showing_progress
from ..client.progress.notices import EnoughWorkers
from ..errors import ClusterFailed, KlusterError, NoWorkerGroup, WaitTimeout
from ..spec.units import NEVER, format_time, parse_time
from . import output
from .options import gateway_option, spec_option

if TYPE_CHECKING:
    from ..client.cluster import Cluster

# How long the gateway gets to learn that a job has died, once the client has lost touch with it.
_TIME_FOR_A_POLL = 35


class Crashed(click.ClickException):
    """A job started and then failed. A roll-out puts the previous release back on this status."""

    exit_code = 3


class _OutOfTime(KeyboardInterrupt):
    """Ends any wait as Ctrl-C does. A `TimeoutError` would pass for a request's, and be retried."""


@click.command()
@spec_option
@click.option("--timeout", default="10m", type=parse_time, metavar="TIME", show_default=True)
@gateway_option
def verify(spec_file: str | None, timeout: float, gateway: str | None) -> None:
    """Start a cluster, compute on one of its workers, and stop it.

    Exits with 3 if a job started and then failed, and with 1 after a refusal or a long wait.
    """
    from ..client.cluster import Cluster

    def give_up(*signalled: object) -> None:
        raise _OutOfTime

    started = time.monotonic()
    if has_alarm := hasattr(signal, "alarm"):
        signal.signal(signal.SIGALRM, give_up)
        signal.alarm(0 if timeout == NEVER else int(timeout) + 1)
    else:
        output.say("This system has no alarm signal, so --timeout has no effect; use Ctrl-C")
    try:
        with Cluster(spec_file, gateway=gateway) as cluster:
            try:
                total = _add_up(cluster, Api(gateway))
            finally:
                if has_alarm:
                    signal.alarm(0)
    except _OutOfTime:
        text = f"no result within {format_time(timeout)}; any wait is named above"
        raise WaitTimeout(text) from None
    except ClusterFailed as error:
        if error.cluster:
            _require_no_crash(error.cluster)
        raise
    if total != 5050:
        raise Crashed(f"a worker added 1 to 100 and got {total!r}")
    click.echo(f"A worker added 1 to 100 and got {total}, in {time.monotonic() - started:.1f} s")


def _add_up(cluster: "Cluster", api: Api) -> Any:
    cluster.scale(1, group=next(iter(cluster.describe()["groups"])))
    enough = EnoughWorkers(1, has_timeout=False)
    with showing_progress(lambda it: enough(_require_no_crash(it)), 1) as until:
        api.wait(cluster.id, until)
    try:
        future = cluster.get_client().submit(sum, range(101))
        while not future.done():
            require_active(_require_no_crash(cluster.describe()))
            time.sleep(0.2)
        if future.status != "error":
            return future.result()
        failure = future.exception()
    except (Crashed, KlusterError):
        _require_no_crash(cluster.describe())
        raise
    except Exception as error:  # Dask's own error says only that the scheduler has gone.
        with suppress(WaitTimeout):
            api.wait(cluster.id, lambda it: not require_active(it), _TIME_FOR_A_POLL)
        raise click.ClickException(f"the client has lost its scheduler: {error!r}") from None
    require_active(_require_no_crash(cluster.describe()))
    if isinstance(failure, ClusterFailed | NoWorkerGroup):  # No worker got the task.
        raise failure
    raise Crashed(output.printable(f"the test task failed: {failure!r}"))


def _require_no_crash(cluster: Description) -> Description:
    groups = {f"group {name}": it for name, it in cluster["groups"].items()}
    # A gateway of an earlier release tells of no crash.
    for name, part in {"the scheduler": cluster.get("scheduler", {}), **groups}.items():
        if crash := part.get("last_crash"):
            raise Crashed(output.printable(f"{name}: {crash}"))
    return cluster
