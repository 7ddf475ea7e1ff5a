"""`kluster report`."""

from pathlib import Path

import click

from ..client.report import page, text
from . import output
from .on_host import open_api
from .options import gateway_option, json_option


@click.command()
@click.argument("name")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="Also write it as one page, with the timeline.",
)
@gateway_option
@json_option
def report(name: str, html: Path | None, gateway: str | None, as_json: bool) -> None:
    """Show what each group asked for and used, with advice. The cluster may have ended."""
    found = open_api(gateway).report(name)
    if html:
        html.write_text(page.as_page(found), encoding="utf-8")
    if as_json:
        output.print_json(found)
        return
    groups = found["groups"]
    columns = {text.title(key, group): text.facts(group) for key, group in groups.items()}
    labels = next(iter(columns.values()))
    click.echo(output.printable(text.headline(found)))
    rows = [[label, *(it[label] for it in columns.values())] for label in labels]
    output.print_table(["GROUP", *columns], rows)
    lines = ["", *(text.reasons(groups) or ["There is no advice."]), text.advice(groups)]
    click.echo(output.printable("\n".join(lines).rstrip()))
