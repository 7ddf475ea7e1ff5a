"""`kluster usage`."""

import csv
import re
import sys
import time
from typing import Any
from urllib.parse import urlencode

import click

from ..spec.units import format_memory
from . import output
from .on_host import open_api
from .options import gateway_option, json_option


@click.command()
@click.option(
    "--since", metavar="WHEN", help="A date in UTC, as 2026-03-15, or a time ago, as 30d."
)
@click.option("--until", metavar="WHEN", help="The first moment that is left out.")
@click.option(
    "--by", multiple=True, metavar="KEYS", help="Some of user,app,group (the default) and cluster."
)
@click.option("--csv", "as_csv", is_flag=True, help="Print it for a spreadsheet.")
@gateway_option
@json_option
def usage(
    by: tuple[str, ...], as_csv: bool, gateway: str | None, as_json: bool, **period: str | None
) -> None:
    """Hours of cores, GPUs and memory, held and busy: yours, or for an admin everyone's."""
    from ..spec.usage import HOURS, MEMORY_HOURS, PEAK, Totals, UsageQuery

    if as_csv and as_json:
        raise click.UsageError("give --csv or --json, not both")
    given = {**period, "by": ",".join(by) or None}
    asked = {key: value for key, value in given.items() if value is not None}
    query, api = UsageQuery.parse(asked), open_api(gateway)
    if api.site_url:
        rows = api.mode.call("GET", f"/usage?{urlencode(asked)}")
    else:
        totals = Totals(query, time.time())
        for cluster in api.clusters(ended=True):
            totals.add(api.report(cluster["id"]))
        rows = totals.rows()

    columns = (*query.keys, "clusters", *HOURS, MEMORY_HOURS, PEAK)
    # The rows of an earlier release's gateway have no memory.
    if as_json:
        output.print_json(rows)
    elif as_csv:
        writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([columns, *([_cell(row.get(key)) for key in columns] for row in rows)])
    else:
        output.print_table(
            [key.replace("_hours", "-hours").replace("_", " ").upper() for key in columns],
            [[_shown(key, row.get(key)) for key in columns] for row in rows],
        )


def _shown(column: str, value: Any) -> object:
    if value is None:
        return "-"
    if "_hours_" in column:
        return f"{value:.3f}"
    return format_memory(value) if column == "memory_peak" else value


def _cell(value: object) -> object:
    """Put a `'` before what a spreadsheet would run (`=...`) or change (`0123`), even in quotes.

    A spreadsheet that is set to split lines at `;` starts a cell there too, inside our quotes.
    """
    return re.sub(r"(?<![^;])(?![^\W\d_])", "'", value) if isinstance(value, str) else value
