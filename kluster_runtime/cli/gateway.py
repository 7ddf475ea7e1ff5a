"""`kluster gateway ...`. The gateway's modules load only when one of these is called."""

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TextIO

import click

if TYPE_CHECKING:
    from ..spec.site import SiteConfig

config_option = click.option(
    "--config",
    required=True,
    envvar="KLUSTER_CONFIG",
    type=click.Path(path_type=Path),
    help="The site config.",
)


def _site(config: Path, *, converted: bool = False, as_owner: bool = True) -> "SiteConfig":
    from ..gateway.daemon import become_owner
    from ..spec.site import load_site

    site = load_site(config, converted=converted)
    if as_owner:
        become_owner(site)
    return site


@click.group()
def gateway() -> None:
    """Run a site's gateway."""


@gateway.command()
@config_option
@click.option("--detach", is_flag=True, help="Run in the background; return once it answers.")
def serve(config: Path, detach: bool) -> None:
    """Run the gateway. Its proxy and its clusters outlive it."""
    from ..gateway import daemon

    site = _site(config, as_owner=False)
    if not detach:
        daemon.serve(site)
    elif daemon.serve_detached(site, config):
        click.echo(f"Started the gateway at {site.url}")
    else:
        click.echo(f"The gateway is running already at {site.url}")


@gateway.command()
@config_option
@click.option("--keep-proxy", is_flag=True, help="For a restart that cuts no client.")
@click.option("--clusters", is_flag=True, help="Also stop every cluster.")
def stop(config: Path, keep_proxy: bool, clusters: bool) -> None:
    """End the gateway and its proxy."""
    from ..gateway import daemon

    stopped = daemon.stop(_site(config), keep_proxy=keep_proxy, clusters=clusters)
    click.echo(f"Stopped {', '.join(stopped)}" if stopped else "Nothing was running")


@gateway.command()
@config_option
@click.option("--backend", is_flag=True, help="Also ask the resource manager.")
@click.option("--port", is_flag=True, help="Also see that the port is free, or ours.")
@click.option("--converted", is_flag=True, help="Ansible wrote the file: refuse numbers as text.")
def check(config: Path, backend: bool, port: bool, converted: bool) -> None:
    """Check a config, and change nothing."""
    from ..gateway.check import check_backend, check_config
    from ..gateway.proxy import ProxyProcess

    site = _site(config, converted=converted)
    check_config(site)
    if port:
        ProxyProcess(site).check_port()
    click.echo(
        f"The config is valid: {check_backend(site) if backend else site.backend}, at {site.url}"
    )


@gateway.command()
@config_option
@click.option("--user", required=True, help="A user of the site.")
@click.option("--app", default="default", show_default=True)
@click.option("--scope", multiple=True, help="kluster:user covers all of the user's clusters.")
@click.option("--expires", default="30d", show_default=True, help="How long it lasts.")
def token(config: Path, user: str, app: str, scope: tuple[str, ...], expires: str) -> None:
    """Print a token from the built-in issuer."""
    from ..gateway import admin

    asked = {"user": user, "app": app, "scope": scope, "expires": expires}
    click.echo(admin.write_token(_site(config), asked))


@gateway.command("rotate-key")
@config_option
def rotate_key(config: Path) -> None:
    """Replace the built-in issuer's key. Its tokens end at once; clusters go on."""
    from ..gateway import admin

    admin.rotate_key(_site(config))
    click.echo("The built-in issuer has a new key")


@gateway.command("metrics-key")
@config_option
def metrics_key(config: Path) -> None:
    """Print the bearer token that opens /metrics, and nothing else."""
    from ..gateway import admin

    click.echo(admin.metrics_key(_site(config)))


@gateway.command()
@config_option
@click.argument("file", type=click.Path(path_type=Path, dir_okay=False))
def backup(config: Path, file: Path) -> None:
    """Write the store, the keys and the audit log to a new FILE. The gateway may be running."""
    from ..gateway import admin, daemon

    site = _site(config, as_owner=False)
    # Root opens it, since the gateway's account may not write there.
    try:
        handle = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise click.ClickException(f"{file} exists; choose another name") from None
    whole = file.absolute()
    try:
        with os.fdopen(handle, "wb") as archive, daemon.as_owner(site):
            admin.back_up(site, archive)
            archive.flush()
            os.fsync(handle)
    except BaseException:
        whole.unlink()
        raise
    click.echo(f"Wrote {file}. It holds the gateway's keys: keep it private")


@gateway.command()
@config_option
@click.argument("file", type=click.File("rb"))
def restore(config: Path, file: BinaryIO) -> None:
    """Bring back a backup's keys, and whatever of it the store lacks."""
    from ..gateway import admin

    made, done = admin.restore(_site(config), file)
    click.echo(f"{'Restored' if done else 'Accepted'} the backup of {made}")
    if not done:
        click.echo("It takes effect when the gateway is restarted")


@gateway.command()
@config_option
@click.option("--wait", is_flag=True, help="Give it a minute to come up.")
@click.option("--steady", is_flag=True, help="Also see that it is still up five seconds later.")
def status(config: Path, wait: bool, steady: bool) -> None:
    """Exit with 0 if the gateway answers through its proxy."""
    from ..gateway.daemon import is_up, stays_up

    site = _site(config)
    if not is_up(site, wait=wait):
        raise click.ClickException(f"the gateway does not answer at {site.url}")
    if steady and not stays_up(site):
        raise click.ClickException("the gateway came up, and ended within seconds")
    click.echo(f"The gateway answers at {site.url}")


@gateway.command()
@config_option
@click.option("--user", required=True, help="A user of the site.")
@click.option("-f", "--file", "spec", type=click.File(), help="A YAML spec.")
@click.option("--timeout", default="10m", show_default=True)
def verify(config: Path, user: str, spec: TextIO | None, timeout: str) -> None:
    """Compute on a real cluster, as one of the site's users."""
    from ..gateway import admin

    site, text = _site(config, as_owner=False), spec.read() if spec else ""
    sys.exit(admin.verify(site, user, text, timeout))


@gateway.command()
@config_option
def launcher(config: Path) -> None:
    """Print the program that the sudo rule names, with this site's rules in it."""
    from ..gateway import admin

    click.echo(admin.launcher(_site(config, as_owner=False)))


@gateway.command()
@config_option
@click.option("--inner-port", required=True, type=click.IntRange(1, 65535))
def proxy(config: Path, inner_port: int) -> None:
    """Run the proxy in the foreground, for a service manager."""
    from ..gateway.proxy import KlusterProxy, ProxyProcess

    site = _site(config)
    ProxyProcess(site).become(KlusterProxy.of_site(site, inner_port))


@gateway.command("files-apart")
def files_apart() -> None:
    """Make the files of a gateway and a proxy on different hosts. It reads and prints JSON."""
    from ..gateway import apart

    try:
        request = json.load(sys.stdin)
    except ValueError as error:
        raise click.ClickException(f"standard input is not JSON: {error}") from None
    click.echo(json.dumps(apart.make_files(apart.Request.parse(request))))


@gateway.command("proxy-apart")
@click.argument("url")
@click.option("--listen", required=True, metavar="HOST:PORT")
@click.option("--files", required=True, type=click.Path(path_type=Path), help="See files-apart.")
def proxy_apart(url: str, listen: str, files: Path) -> None:
    """Run the proxy of the gateway at URL, which is on another host."""
    from ..gateway import apart

    apart.become_proxy(url, listen, files)


@gateway.command()
@click.option("--cert", required=True, type=click.Path(path_type=Path))
@click.option("--key", required=True, type=click.Path(path_type=Path))
@click.option("--host", required=True, help="The name or address that clients use.")
def certificate(cert: Path, key: Path, host: str) -> None:
    """Make a self-signed certificate, unless a good one is there."""
    from ..gateway.certificate import ensure_certificate

    click.echo(f"{'Made' if ensure_certificate(cert, key, host) else 'Kept'} {cert}")


@gateway.command("check-pair")
def check_pair() -> None:
    """Check that the PEM certificate and key on standard input belong together."""
    from ..gateway import certificate

    certificate.check_pair(sys.stdin.read())


@gateway.command(hidden=True)
@click.argument("folder", type=click.Path(path_type=Path))
@click.argument("job")
@click.option("--orders", type=click.Path(path_type=Path), help="As a courier has brought them.")
def head(folder: Path, job: str, orders: Path | None) -> None:
    """What a personal cluster's first job runs."""
    from ..gateway.head_start import start_head

    start_head(folder, orders)
