"""What the commands print, once or with `--watch`."""

import json
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import click

from ..client.api import ENDED, Api, Description
from ..spec.units import format_memory, format_time

if TYPE_CHECKING:
    from rich.table import Table


def print_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2))


def printable(text: str) -> str:
    """Remove control characters: logs and reasons may hold any, and must not drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def say(text: str) -> None:
    """Tell the user something on stderr, apart from the command's result."""
    # Not click.echo, which would write past a progress bar's hold on the stream.
    print(printable(text), file=sys.stderr, flush=True)


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(Text(printable(heading)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    return table


def _print(table: "Table", *, fold: bool = True) -> None:
    from rich.console import Console

    console = Console()
    if not (fold and console.is_terminal):
        console.width = 10_000  # A pipe gets whole lines.
    console.print(table)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    _print(_table(headings, rows))


def print_clusters(clusters: list[Description]) -> None:
    def row(it: Description) -> tuple[object, ...]:
        groups, reason = it["groups"].values(), it["reason"].partition("\n")[0]
        workers = (sum(group[state] for group in groups) for state in ("running", "pending"))
        held = it.get("held")
        size = (held["cores"], format_memory(held["memory"]), held["gpus"]) if held else ()
        return it["name"], it["status"], *workers, *size, it["user"], it["app"], it["id"], reason

    sizes = ("CORES", "MEMORY", "GPUS") if any("held" in it for it in clusters) else ()
    headings = "NAME", "STATUS", "RUNNING", "PENDING", *sizes, "USER", "APP", "ID", "REASON"
    # With so many columns, folding would cut up every name and id.
    _print(_table(headings, map(row, clusters)), fold=not sizes)


def print_cluster(cluster: Description) -> None:
    click.echo(_headline(cluster))
    _print(_groups_table(cluster))


def _headline(cluster: Description) -> str:
    reason = f": {cluster['reason']}" if cluster["reason"] else ""
    return printable(f"{cluster['name']} ({cluster['id']}) is {cluster['status']}{reason}")


def _groups_table(cluster: Description, *, usage: bool = True) -> "Table":
    counts = ("running", "pending", "minimum", "maximum")
    spent = ("CORE-HOURS BUSY", "GPU-HOURS BUSY") if usage else ()

    def row(name: str, group: dict[str, Any]) -> tuple[object, ...]:
        hours = [f"{it['busy']:.3f} of {it['held']:.3f}" for it in group["usage"].values()]
        return (name, *(group[key] for key in counts), *hours[: len(spent)], group["reason"])

    return _table(
        ("GROUP", *map(str.upper, counts), *spent, "REASON"),
        [row(name, group) for name, group in cluster["groups"].items()],
    )


def print_spec(spec: dict[str, Any]) -> None:
    def row(name: str, shape: dict[str, Any]) -> tuple[object, ...]:
        per_node, gpus, walltime = shape.get("processes", 1), shape["gpus"], shape["walltime"]

        def size(cores: int, memory: int, gpus: int) -> str:
            text = f"{cores} core{'s' * (cores > 1)}, {format_memory(memory)}"
            return f"{text}, {gpus} {shape['gpu_type'] or 'GPU'}" if gpus else text

        backend = shape.get("backend") or spec["backend"]
        nodes = f"{shape['nodes']} nodes of " if shape.get("nodes", 1) > 1 else ""
        return (
            name if backend == spec["backend"] else f"{name} (on {backend})",
            f"{shape['minimum']} to {shape['maximum']}" if "minimum" in shape else "",
            size(shape["cores"], shape["memory"], gpus),
            nodes + size(shape["job_cpu"], shape["job_mem"], gpus * per_node),
            walltime if walltime == "never" else format_time(walltime),
            shape["queue"] or "",
        )

    click.echo(f"The spec is valid for the {spec['backend']} backend.")
    shapes = {"scheduler": spec["scheduler"], **spec["groups"]}
    print_table(
        ("GROUP", "WORKERS", "EACH WORKER", "EACH JOB", "WALLTIME", "QUEUE"),
        [row(name, shape) for name, shape in shapes.items()],
    )


_Show = Callable[[Description], None]
_LATEST_EVENTS = 5


def follow(api: Api, name: str, as_json: bool) -> None:
    # By id, so that a new cluster of the same name is not taken for it.
    cluster_id = api.describe(name)["id"]
    display = _in_place() if sys.stdout.isatty() and not as_json else _each_change(as_json)
    with suppress(KeyboardInterrupt), display as show:

        def ended(cluster: Description) -> bool:
            show(cluster)
            return cluster["status"] in ENDED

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
        parts = Text(_headline(cluster)), _groups_table(cluster, usage=False)
        live.update(Group(*parts, *(Text(printable(it)) for it in events)), refresh=True)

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
            print_cluster(cluster)

    yield show


def print_scripts(scripts: dict[str, str]) -> None:
    for group, script in scripts.items():
        click.echo(f"# ==== group {group}\n{script}" if len(scripts) > 1 else script.rstrip("\n"))
