"""`kluster gateway ...`: what an admin runs on the gateway's host."""

import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import click

from ...backends.account import own_name
from ...backends.account.sudo import launcher_program
from ...control.reconcile.backends import Backends
from ...control.storage.audit import audit
from ...errors import GatewayError, SpecError
from ...spec.site import SiteConfig, load_site
from .. import tls
from ..auth.tokens import TokenRequest, issue
from ..process import daemon, split_deployment
from ..process.proxy import KlusterProxy, ProxyProcess
from ..process.state import InUse, StateDir
from .backup import finish_restore, stage_restore, write_backup
from .check import check_backends, check_config, verify_as
from .in_use import pythons_and_images
from .unknown_names import unknown_gpu_types, unknown_groups

gateway = click.Group()


def _with_config(name: str | None = None) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command that takes `--config`."""
    given: dict[str, Any] = {"envvar": "KLUSTER_CONFIG", "type": click.Path(path_type=Path)}
    option = click.option("--config", required=True, help="The site config.", **given)
    return lambda function: gateway.command(name)(option(function))


def _site(config: Path, *, converted: bool = False, as_owner: bool = True) -> SiteConfig:
    site = load_site(config, converted=converted)
    if as_owner:
        daemon.become_owner(site)
    return site


def _audit(site: SiteConfig, action: str, **details: object) -> None:
    audit(site.state_dir, action, os.environ.get("SUDO_USER") or own_name(), **details)


@_with_config()
@click.option("--detach", is_flag=True, help="Run in the background; return once it answers.")
def serve(config: Path, detach: bool) -> None:
    """Run the gateway. Its proxy and its clusters outlive it."""
    site = _site(config, as_owner=False)
    if not detach:
        daemon.serve(site)
    elif daemon.serve_detached(site, config):
        click.echo(f"Started the gateway at {site.url}")
    else:
        click.echo(f"The gateway is running already at {site.url}")


@_with_config()
@click.option("--keep-proxy", is_flag=True, help="For a restart that cuts no client.")
@click.option("--clusters", is_flag=True, help="Also stop every cluster.")
def stop(config: Path, keep_proxy: bool, clusters: bool) -> None:
    """End the gateway and its proxy."""
    stopped = daemon.stop(_site(config), keep_proxy=keep_proxy, clusters=clusters)
    click.echo(f"Stopped {', '.join(stopped)}" if stopped else "Nothing was running")


@_with_config()
@click.option("--backend", is_flag=True, help="Also ask each backend.")
@click.option("--port", is_flag=True, help="Also see that the port is free, or ours.")
@click.option("--converted", is_flag=True, help="Ansible wrote the file: refuse numbers as text.")
def check(config: Path, backend: bool, port: bool, converted: bool) -> None:
    """Check a config, and change nothing."""
    site = _site(config, converted=converted)
    check_config(site)
    if port:
        ProxyProcess(site).check_port()
    backends = list(check_backends(site) if backend else site.backend_kinds())
    for warning in (*unknown_groups(site), *(unknown_gpu_types(site) if backend else ())):
        click.echo(f"Warning: {warning}", err=True)
    click.echo(f"The config is valid: {'; '.join(backends)}, at {site.url}")


@_with_config()
@click.option("--user", required=True, help="A user of the site.")
@click.option("--app", default="default", show_default=True)
@click.option("--scope", multiple=True, help="kluster:user covers all of the user's clusters.")
@click.option("--expires", default="30d", show_default=True, help="How long it lasts.")
def token(config: Path, user: str, app: str, scope: tuple[str, ...], expires: str) -> None:
    """Print a token from the built-in issuer."""
    site = _site(config)
    request = TokenRequest.parse({"user": user, "app": app, "scope": scope, "expires": expires})
    written = issue(StateDir(site.state_dir), request)
    _audit(site, "token", token=request.shown())
    click.echo(written)


@_with_config("rotate-key")
def rotate_key(config: Path) -> None:
    """Replace the built-in issuer's key. Its tokens end at once; clusters go on."""
    site = _site(config)
    StateDir(site.state_dir).rotate("issuer")
    _audit(site, "rotate-key")
    click.echo("The built-in issuer has a new key")


@_with_config("metrics-key")
def metrics_key(config: Path) -> None:
    """Print the bearer token that opens /metrics, and nothing else."""
    click.echo(StateDir(_site(config).state_dir).secret("metrics"))


@_with_config()
@click.argument("file", type=click.Path(path_type=Path, dir_okay=False))
def backup(config: Path, file: Path) -> None:
    """Write the store, the keys and the audit log to a new FILE. The gateway may be running."""
    site = _site(config, as_owner=False)
    # Root opens it, since the gateway's account may not write there.
    try:
        handle = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise click.ClickException(f"{file} exists; choose another name") from None
    whole = file.absolute()
    try:
        with os.fdopen(handle, "wb") as archive, daemon.as_owner(site):
            write_backup(StateDir(site.state_dir), archive)
            with suppress(GatewayError):  # A full state disk is when a backup is wanted most.
                _audit(site, "backup")
            archive.flush()
            os.fsync(handle)
    except BaseException:
        whole.unlink()
        raise
    click.echo(f"Wrote {file}. It holds the gateway's keys: keep it private")


@_with_config()
@click.argument("file", type=click.File("rb"))
def restore(config: Path, file: BinaryIO) -> None:
    """Bring back a backup's keys, and whatever of it the store lacks."""
    site = _site(config)
    state = StateDir(site.state_dir)
    made = stage_restore(state, file)
    outcome = f"Accepted the backup of {made}\nIt takes effect when the gateway is restarted"
    with suppress(InUse), state.locked():
        finish_restore(state)
        outcome = f"Restored the backup of {made}"
    _audit(site, "restore", backup=made)
    click.echo(outcome)


@_with_config()
@click.option("--wait", is_flag=True, help="Give it a minute to come up.")
@click.option("--steady", is_flag=True, help="Also see that it is still up five seconds later.")
def status(config: Path, wait: bool, steady: bool) -> None:
    """Exit with 0 if the gateway answers through its proxy."""
    site = _site(config)
    if not daemon.is_up(site, wait=wait):
        raise click.ClickException(f"the gateway does not answer at {site.url}")
    if steady and not daemon.stays_up(site):
        raise click.ClickException("the gateway came up, and ended within seconds")
    click.echo(f"The gateway answers at {site.url}")


@_with_config()
@click.option("--user", required=True, help="A user of the site.")
@click.option("-f", "--file", "spec", type=click.File(), help="A YAML spec.")
@click.option("--timeout", default="10m", show_default=True)
def verify(config: Path, user: str, spec: TextIO | None, timeout: str) -> None:
    """Compute on a real cluster, as one of the site's users. Exits with 3 if a job crashed."""
    site, text = _site(config, as_owner=False), spec.read() if spec else ""
    sys.exit(verify_as(site, user, text, timeout))


@_with_config("in-use")
def in_use(config: Path) -> None:
    """Print each Python and image that the config offers, or that a cluster still uses."""
    for line in pythons_and_images(_site(config)):
        click.echo(line)


@_with_config()
def launcher(config: Path) -> None:
    """Print the program that the sudo rule names, with this site's rules in it."""
    site = _site(config, as_owner=False)
    if not site.sudo:
        raise SpecError("run_as: a launcher is only for run_as: sudo")
    click.echo(launcher_program(site.sudo, Backends(site).launcher_rules()))


@_with_config()
@click.option("--inner-port", required=True, type=click.IntRange(1, 65535))
def proxy(config: Path, inner_port: int) -> None:
    """Run the proxy in the foreground, for a service manager."""
    site = _site(config)
    ProxyProcess(site).become(KlusterProxy.of_site(site, inner_port))


@gateway.command("files-apart")
def files_apart() -> None:
    """Make the files of a gateway and a proxy on different hosts. It reads and prints JSON."""
    try:
        request = json.load(sys.stdin)
    except ValueError as error:
        raise click.ClickException(f"standard input is not JSON: {error}") from None
    click.echo(json.dumps(split_deployment.make_files(split_deployment.Request.parse(request))))


@gateway.command("proxy-apart")
@click.argument("url")
@click.option("--listen", required=True, metavar="HOST:PORT")
@click.option("--files", required=True, type=click.Path(path_type=Path), help="See files-apart.")
def proxy_apart(url: str, listen: str, files: Path) -> None:
    """Run the proxy of the gateway at URL, which is on another host."""
    split_deployment.become_proxy(url, listen, files)


@gateway.command()
@click.option("--cert", required=True, type=click.Path(path_type=Path))
@click.option("--key", required=True, type=click.Path(path_type=Path))
@click.option("--host", required=True, help="The name or address that clients use.")
def certificate(cert: Path, key: Path, host: str) -> None:
    """Make a self-signed certificate, unless a good one is there."""
    click.echo(f"{'Made' if tls.ensure_certificate(cert, key, host) else 'Kept'} {cert}")


@gateway.command("check-pair")
def check_pair() -> None:
    """Check that the PEM certificate and key on standard input belong together."""
    tls.check_pair(sys.stdin.read())
