"""The `kluster` command."""

from typing import Any

import click

from .. import plugins, release
from ..errors import KlusterError
from . import clusters, completion, login, on_host, report, usage, verify


class _Kluster(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click ends quietly.
        except (KlusterError, OSError) as error:
            raise click.ClickException(str(error)) from None


class _LazyGateway(click.Group):
    """Loads the gateway's libraries only when one of its commands is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _admin_commands().list_commands(ctx)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return self.commands.get(name) or _admin_commands().get_command(ctx, name)


def _admin_commands() -> click.Group:
    from ..gateway.admin.commands import gateway

    return gateway


def _print_version(ctx: click.Context, option: click.Parameter, asked: bool) -> None:
    if asked:
        click.echo(release.version())
        ctx.exit()


@click.group("kluster", cls=_Kluster, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version and exit.",
)
def main() -> None:
    """A Dask cluster for every user and app of a site."""


@main.group(cls=_LazyGateway)
@click.pass_context
def gateway(ctx: click.Context) -> None:
    """Run a site's gateway."""
    ctx.default_map = {str(ctx.invoked_subcommand): {"config": on_host.default_config}}


for _command in (*clusters.COMMANDS, verify.verify, *login.COMMANDS, report.report, usage.usage):
    main.add_command(_command)
for _attach in (*plugins.load("commands"), completion.attach):
    _attach(main)
