"""`kluster show --watch`."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import click

from ..client.api import Api, Description
from . import output

_Show = Callable[[Description], None]
_LATEST_EVENTS = 5


def follow(api: Api, name: str, as_json: bool) -> None:
    # By id, so that a new cluster of the same name is not taken for it.
    cluster_id = api.describe(name)["id"]
    display = _in_place() if sys.stdout.isatty() and not as_json else _each_change(as_json)
    with suppress(KeyboardInterrupt), display as show:

        def ended(cluster: Description) -> bool:
            show(cluster)
            return cluster["status"] in ("STOPPED", "FAILED")

        api.wait(cluster_id, ended)


@contextmanager
def _in_place() -> Iterator[_Show]:
    from rich.console import Group
    from rich.live import Live
    from rich.text import Text

    def show(cluster: Description) -> None:
        events = [
            time.strftime("%T ", time.localtime(event["time"])) + event["text"].partition("\n")[0]
            for event in cluster["events"][-_LATEST_EVENTS:]
        ]
        parts = Text(output.headline(cluster)), output.groups_table(cluster, usage=False)
        live.update(Group(*parts, *(Text(output.harmless(it)) for it in events)), refresh=True)

    with Live(auto_refresh=False) as live:
        yield show


@contextmanager
def _each_change(as_json: bool) -> Iterator[_Show]:
    last: Description = {}

    def show(cluster: Description) -> None:
        nonlocal last
        # Usage grows with every look, and that is no change.
        groups = {name: group | {"usage": None} for name, group in cluster["groups"].items()}
        if cluster | {"groups": groups} == last:
            return
        last = cluster | {"groups": groups}
        if as_json:
            click.echo(json.dumps(cluster))
        else:
            click.echo(time.strftime("%T "), nl=False)
            output.print_cluster(cluster)

    yield show
