"""Completion in bash, zsh and fish, with the names that the gateway knows."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import click
from click.shell_completion import CompletionItem, get_completion_class

from ..client.api import Api, in_a_thread
from ..errors import KlusterError
from .on_host import open_api

_TIMEOUT = 4
_Find = Callable[[Api, str], Iterable[str]]


class _Names(click.types.StringParamType):
    """A text parameter that `find` completes. `find` is given the cluster named on the line."""

    def __init__(self, find: _Find) -> None:
        self._find = find

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        # While an option lacks its value, click leaves the arguments unassigned.
        cluster = ctx.params.get("name") or next(iter(ctx.args), "")

        def find() -> list[str]:
            api = open_api(ctx.params.get("gateway"))
            return [] if api.ssh_url else list(self._find(api, cluster))  # ssh might prompt.

        try:
            found = in_a_thread(find).result(_TIMEOUT)
        except (KlusterError, OSError):  # A Tab is no place for an error, nor for a timeout's.
            return []
        # The shell expands what it is given, so it gets nothing but plain names.
        plain = {name for name in found if re.fullmatch(r"\w[\w.-]*", name)}
        return [CompletionItem(name) for name in sorted(plain) if name.startswith(incomplete)]


def _clusters(ended: bool) -> _Find:
    return lambda api, cluster: (it["name"] for it in api.clusters(ended=ended))


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands and names.

    \b
    bash, in ~/.bashrc:  eval "$(kluster completion bash)"
    zsh, in ~/.zshrc:    eval "$(kluster completion zsh)"
    fish:                kluster completion fish > ~/.config/fish/completions/kluster.fish
    """
    script = get_completion_class(shell)
    assert script, "click has all three"
    click.echo(script(ctx.find_root().command, {}, "kluster", "_KLUSTER_COMPLETE").source())


def attach(main: click.Group) -> None:
    """Add `kluster completion`, and complete every command's parameters by their names."""
    main.add_command(completion)
    for title, command in main.commands.items():
        types: dict[tuple[str, str | None], click.ParamType[Any]] = {
            ("argument", "name"): _Names(_clusters(ended=title in ("show", "logs", "report"))),
            ("argument", "job"): _Names(lambda api, cluster: api.logs(cluster)),
            ("option", "group"): _Names(lambda api, cluster: api.describe(cluster)["groups"]),
            ("option", "profile"): _Names(lambda api, cluster: api.whoami()["profiles"]),
            ("argument", "spec_file"): click.Path(readable=False),
            ("option", "spec_file"): click.Path(readable=False),
        }
        for param in command.params:
            if param.type is click.STRING:
                param.type = types.get((param.param_type_name, param.name), param.type)
