"""`kluster login` and `kluster logout`."""

import sys

import click

from ..client import settings
from ..client.api import Api
from ..errors import AuthError
from .options import gateway_option


@click.command()
@gateway_option
@click.option("--with-token", is_flag=True, help="Read a token from standard input.")
@click.option("--status", is_flag=True, help="Only say who you are signed in as.")
def login(gateway: str | None, with_token: bool, status: bool) -> None:
    """Check a token, and save it for this gateway."""
    url, token = settings.gateway_url(gateway), None
    if not status:
        token = (sys.stdin.read() if with_token else click.prompt("Token", hide_input=True)).strip()
        if not token:
            raise AuthError("standard input held no token")
    who = Api(url, token).whoami()
    if token:
        settings.save_login(url, token)
    click.echo(f"Signed in to {url} as {who['user']}")


@click.command()
@gateway_option
def logout(gateway: str | None) -> None:
    """Forget the saved login for this gateway."""
    path = settings.login_file(url := settings.gateway_url(gateway))
    click.echo(f"Signed out of {url}" if path.exists() else f"There is no saved login for {url}")
    path.unlink(missing_ok=True)
