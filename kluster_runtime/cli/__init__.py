"""The `kluster` command."""

from typing import Any

import click

from ..errors import KlusterError
from . import clusters, completion, gateway, login, personal, usage


class _Kluster(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click ends quietly.
        except (KlusterError, OSError) as error:
            raise click.ClickException(str(error)) from None


@click.group("kluster", cls=_Kluster, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="kluster-runtime", message="%(version)s")
def main() -> None:
    """A Dask cluster for every user and app of a site."""


for _command in (*clusters.COMMANDS, *login.COMMANDS, *personal.COMMANDS, gateway.gateway):
    main.add_command(_command)
main.add_command(usage.usage)
completion.attach(main)
