"""`kluster gateway ...`. The gateway's modules load only when one of these is called."""

from pathlib import Path
from typing import TYPE_CHECKING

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


def _site(config: Path, *, converted: bool = False) -> "SiteConfig":
    from ..spec.site import load_site

    return load_site(config, converted=converted)


@click.group()
def gateway() -> None:
    """Run a site's gateway."""


@gateway.command()
@config_option
@click.option("--detach", is_flag=True, help="Run in the background; return once it answers.")
def serve(config: Path, detach: bool) -> None:
    """Run the gateway. Its proxy and its clusters outlive it."""
    from ..gateway import daemon

    site = _site(config)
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
    from ..gateway.state import StateDir
    from ..gateway.tokens import TokenRequest, issue

    request = TokenRequest.parse({"user": user, "app": app, "scope": scope, "expires": expires})
    click.echo(issue(StateDir(_site(config).state_dir), request))
