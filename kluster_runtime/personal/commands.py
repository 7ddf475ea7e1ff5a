"""The commands for working without an admin: join, adopt and doctor."""

import json
import os
import re
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from ..cli import output
from ..cli.options import gateway_option, group_option, json_option
from ..client import settings
from ..client.api import Api
from ..client.progress.notices import Notices
from ..errors import SpecError
from ..spec.units import parse_time

_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True)


@click.command()
@click.argument("name", required=False)
@group_option
@click.option("--interface", help="The one by which the cluster reaches this host.")
@click.option(
    "--for", "seconds", default="never", type=parse_time, metavar="TIME", help="Leave after it."
)
@click.option(
    "--ticket", "make_ticket", is_flag=True, help="Only print a ticket, for KLUSTER_TICKET."
)
@click.option(
    "--expires", default="15m", type=parse_time, metavar="TIME", help="The ticket's life."
)
@gateway_option
def join(
    name: str | None,
    group: str | None,
    interface: str | None,
    seconds: float,
    make_ticket: bool,
    expires: float,
    gateway: str | None,
) -> None:
    """Add one job's worth of workers from this allocation or machine.

    It must reach the gateway and the scheduler, and the scheduler and other workers must reach it.
    Where your home is not shared, put a ticket in KLUSTER_TICKET.
    """
    from .join import Ticket, join

    if (given := os.environ.pop("KLUSTER_TICKET", "")) and not make_ticket:
        ticket = Ticket.from_text(given)
    elif name:
        ticket = Ticket.for_cluster(Api(gateway), name, min(expires, 7 * 86400))
    else:
        raise click.UsageError("name a cluster, or set KLUSTER_TICKET")
    if make_ticket:
        click.echo(ticket.as_text())
    else:
        sys.exit(join(ticket, group, interface, seconds, output.say))


@click.command()
@click.argument("address", required=False)
@click.option("--scheduler-file", type=_FILE, help="In place of the address.")
@click.option("-f", "--file", "spec_file", metavar="SPEC", help="The backend and the groups.")
@click.option("--name", help="Replaces the spec's name.")
@click.option("--tls-ca-file", "ca_file", type=_FILE)
@click.option("--tls-cert", "cert_file", type=_FILE)
@click.option("--tls-key", "key_file", type=_FILE)
@click.option("--insecure", is_flag=True, help="Accept a scheduler without TLS.")
@json_option
def adopt(
    address: str | None,
    scheduler_file: str | None,
    spec_file: str | None,
    name: str | None,
    insecure: bool,
    as_json: bool,
    **tls: str | None,
) -> None:
    """Give worker groups to a running scheduler. `kluster delete` leaves it running."""
    from ..spec.cluster import Adopted, load_spec

    if bool(address) == bool(scheduler_file):
        raise click.UsageError("give the scheduler's address, or --scheduler-file")
    adopted = Adopted(address=_scheduler_address(address, scheduler_file), **tls)
    has_tls = adopted.address.startswith("tls://")
    if any(bool(file) != has_tls for file in tls.values()):
        raise SpecError("a tls:// address goes with all of --tls-ca-file, --tls-cert and --tls-key")
    if not (adopted.cert_file or insecure):
        raise SpecError(
            f"{adopted.address} has no TLS, so whoever can reach it or your workers could run "
            "code as you; accept that with --insecure"
        )
    spec = load_spec(spec_file, **({} if name is None else {"name": name})).given()
    scheduler = {"walltime": "never", **spec.get("scheduler", {})}
    spec = {"idle_timeout": "never", **spec, "scheduler": scheduler}
    api = Api("personal")
    cluster = api.create_with(partial(api.mode.create, leased=False, adopted=adopted), spec)
    cluster = api.await_start(cluster, Notices(output.say))
    (output.print_json if as_json else output.print_cluster)(cluster)


def _scheduler_address(address: str | None, scheduler_file: str | None) -> str:
    if scheduler_file:
        try:
            address = json.loads(Path(scheduler_file).read_bytes())["address"]
        except (ValueError, LookupError, TypeError):
            raise SpecError(f"{scheduler_file} is not a Dask scheduler file") from None
    found = re.fullmatch(r"(?:(tcp|tls)://)?([\w.-]+:\d+)/?", str(address))
    if not found:
        raise SpecError(f"{address!r} is not a scheduler's address; write it as in tls://host:8786")
    return f"{found[1] or 'tcp'}://{found[2]}"


@click.command()
@click.option(
    "-f", "--file", "spec_file", metavar="SPEC", help="For a queue or an account that jobs need."
)
@click.option("--backend", help="The default is the one whose commands are on your PATH.")
@click.option("--probe", hidden=True, type=click.Path(path_type=Path))
@click.argument("job", required=False, metavar="")
@click.option("--gateway", metavar="URL", help="ssh://HOST tests the site from that login node.")
def doctor(
    spec_file: str | None,
    backend: str | None,
    probe: Path | None,
    job: str | None,
    gateway: str | None,
) -> None:
    """Test this site with one small job, and print a spec that works here."""
    import yaml

    from ..spec.cluster import load_spec

    if probe:
        from .doctor import probe as answer

        return answer(probe)
    if gateway and settings.configured_gateway(gateway):
        raise click.UsageError("doctor tests personal mode; for a site's gateway, `kluster verify`")
    spec = load_spec(spec_file, **({"backend": backend} if backend else {}))
    if settings.ssh_gateway(gateway):
        found = Api(gateway).mode.ask("doctor", spec.given())
    else:
        from .doctor import examine

        found = examine(spec, output.say)
    for shape in (found, found.get("scheduler", {}), *found.get("groups", {}).values()):
        _drop_what_sync_read(shape.get("environment"))
    click.echo(yaml.safe_dump(found, sort_keys=False), nl=False)


def _drop_what_sync_read(environment: Any) -> None:
    """A spec that is saved must not pin today's packages."""
    installed = isinstance(environment, dict) and environment.pop("installed", None)
    if installed and environment["dask"] == installed["versions"].get("distributed"):
        del environment["dask"]


@click.command(hidden=True)
@click.argument("folder", type=click.Path(path_type=Path))
@click.argument("job")
@click.option("--orders", type=click.Path(path_type=Path), help="As a transport has brought them.")
def head(folder: Path, job: str, orders: Path | None) -> None:
    """What a personal cluster's first job runs."""
    from .head_start import start_head

    start_head(folder, orders)


@click.command(hidden=True)
def ssh() -> None:
    """What a client with an ssh:// gateway runs on the login node."""
    from .ssh.server import serve

    serve()


def attach(main: Any) -> None:
    for command in (join, adopt, doctor):
        main.add_command(command)
    for command in (head, ssh):
        main.commands["gateway"].add_command(command)
