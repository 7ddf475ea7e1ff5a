"""Signing in and out."""

import sys
from contextlib import suppress

import click

from ..client import settings
from ..client.api import ENDED, Api, Description
from ..client.http import Http
from ..client.oidc import Grant, OidcProvider
from ..client.sign_in import SavedLogin, choose_issuer
from ..errors import AuthError
from . import output
from .on_host import open_api
from .options import gateway_option, prints


@click.command()
@gateway_option
@click.option("--issuer", envvar="KLUSTER_ISSUER", help="Needed where the gateway has several.")
@click.option("--with-token", is_flag=True, help="Read a token from standard input instead.")
@click.option("--status", is_flag=True, help="Only try the saved login.")
def login(gateway: str | None, issuer: str | None, with_token: bool, status: bool) -> None:
    """Sign in through the site's provider, or with a token, and save the login."""
    url = settings.gateway_url(gateway)
    saved = SavedLogin(url)
    grant = saved.grant() if status else _sign_in(url, issuer, with_token)
    if not grant["access_token"]:
        raise AuthError("no token was given")
    who = Api(url, grant["access_token"]).whoami()
    if not status:
        saved.save(grant)
    click.echo(f"Signed in to {url} as {who['user']}")


def _sign_in(url: str, issuer: str | None, with_token: bool) -> Grant:
    if with_token:
        return {"access_token": sys.stdin.read().strip()}
    entry = choose_issuer(Http(url), issuer, for_login=True)
    if entry is None:
        return {"access_token": click.prompt("A token from the admin", hide_input=True).strip()}
    grant = OidcProvider(entry["issuer"]).device_flow(entry["login"], output.say)
    return grant | {"issuer": entry["issuer"], "client_id": entry["login"]["client_id"]}


@click.command()
@gateway_option
def logout(gateway: str | None) -> None:
    """Forget the saved login for this gateway."""
    path = SavedLogin(url := settings.gateway_url(gateway)).path
    click.echo(f"Signed out of {url}" if path.exists() else f"There is no saved login for {url}")
    path.unlink(missing_ok=True)


def _print_identity(who: Description) -> None:
    click.echo(f"{who['user']}{', an admin,' * who['admin']} with the app {who['app']}")
    if len(who.get("backends", ())) > 1:
        click.echo(f"Backends: {', '.join(who['backends'])}")
    for offered in ("profiles", "environments"):
        if who[offered]:
            click.echo(f"{offered.title()}: {', '.join(who[offered])}")


@click.command()
@prints(_print_identity)
def whoami(api: Api) -> Description:
    """Say who the gateway takes you for, and what it offers you."""
    return api.whoami()


@click.command()
@click.argument("name", required=False)
@gateway_option
def console(name: str | None, gateway: str | None) -> None:
    """Print a link that signs a browser in to the console.

    It opens once, within five minutes: at the cluster NAME, or else at the list of them.
    Over SSH, the pages come through this command, so it stays until Ctrl-C or the cluster's end.
    """
    if name is None and settings.configured_gateway(gateway) is None:
        raise click.UsageError("with no site gateway, each cluster has its own console; name one")
    api = open_api(gateway)
    click.echo(api.console_link(name))
    if name and api.ssh_url:
        output.say("The link works while this command runs. Ctrl-C ends it, and not the cluster.")
        with suppress(KeyboardInterrupt):
            api.wait(name, lambda cluster: cluster["status"] in ENDED)


COMMANDS = (login, logout, whoami, console)
