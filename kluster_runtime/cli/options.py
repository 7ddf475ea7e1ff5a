"""Options that several commands share. None takes a token: others can read a command line."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from .on_host import open_api
from .output import print_json

gateway_option = click.option(
    "--gateway",
    metavar="URL",
    help="A site's, ssh://HOST or personal. The default is Dask's config key kluster.gateway.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print plain data.")
group_option = click.option("--group", help="Needed where the cluster has several.")
spec_option = click.option(
    "-f", "--file", "spec_file", metavar="SPEC", help="A YAML spec, or a reana.yaml."
)


def prints(as_text: Callable[[Any], None]) -> Callable[[Callable[..., Any]], Callable[..., None]]:
    """Add --gateway and --json to a command that takes an `Api`, and returns data to print."""

    def decorate(ask: Callable[..., Any]) -> Callable[..., None]:
        @wraps(ask)
        def command(gateway: str | None, as_json: bool, **parameters: Any) -> None:
            if (data := ask(open_api(gateway), **parameters)) is not None:
                (print_json if as_json else as_text)(data)

        return gateway_option(json_option(command))

    return decorate


def _as_keys(context: object, option: object, pairs: tuple[str, ...]) -> dict[str, Any]:
    keys = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE; write it as in backend=slurm")
        keys[key] = _mapping(key, text) if text.startswith("{") else text or None
    return keys


def _mapping(key: str, text: str) -> Any:
    import yaml

    try:
        return yaml.load(text, yaml.BaseLoader)  # As in a spec's file, every value stays text.
    except (yaml.YAMLError, RecursionError):
        raise click.BadParameter(
            f"{key} is not a YAML mapping; write it as in 'scheduler={{memory: 4GiB}}'"
        ) from None


set_option = click.option(
    "--set",
    "keys",
    multiple=True,
    callback=_as_keys,
    metavar="KEY=VALUE",
    help="Replace a key of the spec with text, a {YAML: mapping} or nothing. Repeat it for more.",
)
