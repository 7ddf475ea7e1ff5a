"""Options that several commands share. None takes a token: others can read a command line."""

import click

gateway_option = click.option(
    "--gateway", metavar="URL", help="The default is Dask's config key kluster.gateway."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print plain data.")
group_option = click.option("--group", help="Needed where the cluster has several.")
spec_option = click.option(
    "-f", "--file", "spec_file", metavar="SPEC", help="A YAML spec, or a reana.yaml."
)


def _as_keys(context: object, option: object, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE; write it as in backend=slurm")
    return dict(pair.split("=", 1) for pair in pairs)


set_option = click.option(
    "--set",
    "keys",
    multiple=True,
    callback=_as_keys,
    metavar="KEY=VALUE",
    help="Lay a key over the spec. Repeat it for more.",
)
