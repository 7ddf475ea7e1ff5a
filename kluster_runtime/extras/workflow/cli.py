"""`kluster run`."""

import signal
import sys
from typing import Any

import click

from ...cli import output
from ...cli.options import gateway_option, set_option, spec_option
from ...spec.units import parse_time


@click.command(context_settings={"allow_interspersed_args": False})
@spec_option
@set_option
@click.option(
    "--grace",
    default="10s",
    type=parse_time,
    metavar="TIME",
    show_default=True,
    help="How long COMMAND may take to end after a signal.",
)
@gateway_option
@click.argument("command", nargs=-1, required=True)
def run(
    spec_file: str | None,
    keys: dict[str, Any],
    grace: float,
    gateway: str | None,
    command: tuple[str, ...],
) -> None:
    """Run COMMAND with a cluster of its own, at DASK_SCHEDULER_URI, and exit with its status."""
    if not hasattr(signal, "SIGHUP"):
        raise click.ClickException("run needs Unix's signals; in your script, use Cluster()")
    from ...spec.cluster import load_spec
    from .command import NotRunnable
    from .run import run_with_cluster

    spec = load_spec(spec_file, **keys)
    try:
        sys.exit(run_with_cluster(spec, command, gateway, grace, output.say))
    except NotRunnable as error:
        output.say(f"Error: {error}")
        sys.exit(error.status)


def attach(main: click.Group) -> None:
    main.add_command(run)
