"""What the commands print."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from ..client.api import Description
from ..spec.units import format_memory, format_time

if TYPE_CHECKING:
    from rich.table import Table


def print_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2))


def harmless(text: str) -> str:
    """Logs and reasons may hold anything, and must not drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def say(text: str) -> None:
    """For a person, beside the command's result."""
    # Not click.echo, which would write past a progress bar's hold on the stream.
    print(harmless(text), file=sys.stderr, flush=True)


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(harmless(str(cell))) for cell in row))
    return table


def _print(table: "Table") -> None:
    from rich.console import Console

    console = Console()
    if not console.is_terminal:
        console.width = 10_000  # A pipe gets whole lines.
    console.print(table)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    _print(_table(headings, rows))


def print_clusters(clusters: list[Description]) -> None:
    def workers(cluster: Description, state: str) -> int:
        return sum(group[state] for group in cluster["groups"].values())

    print_table(
        ("NAME", "STATUS", "RUNNING", "PENDING", "USER", "APP", "ID", "REASON"),
        [
            (
                it["name"],
                it["status"],
                workers(it, "running"),
                workers(it, "pending"),
                it["user"],
                it["app"],
                it["id"],
                it["reason"].partition("\n")[0],
            )
            for it in clusters
        ],
    )


def print_cluster(cluster: Description) -> None:
    click.echo(headline(cluster))
    _print(groups_table(cluster))


def headline(cluster: Description) -> str:
    reason = f": {cluster['reason']}" if cluster["reason"] else ""
    return harmless(f"{cluster['name']} ({cluster['id']}) is {cluster['status']}{reason}")


def groups_table(cluster: Description, *, usage: bool = True) -> "Table":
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
        per_job, gpus, walltime = shape.get("processes", 1), shape["gpus"], shape["walltime"]

        def size(cores: int, memory: int, gpus: int) -> str:
            text = f"{cores} core{'s' * (cores > 1)}, {format_memory(memory)}"
            return f"{text}, {gpus} {shape['gpu_type'] or 'GPU'}" if gpus else text

        return (
            name,
            f"{shape['minimum']} to {shape['maximum']}" if "minimum" in shape else "",
            size(shape["cores"], shape["memory"], gpus),
            size(shape["job_cpu"], shape["job_mem"], gpus * per_job),
            walltime if walltime == "never" else format_time(walltime),
            shape["queue"] or "",
        )

    click.echo(f"The spec is valid for the {spec['backend']} backend.")
    shapes = {"scheduler": spec["scheduler"], **spec["groups"]}
    print_table(
        ("GROUP", "WORKERS", "EACH WORKER", "EACH JOB", "WALLTIME", "QUEUE"),
        [row(name, shape) for name, shape in shapes.items()],
    )
