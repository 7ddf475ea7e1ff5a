"""Options that several commands share. None takes a token: others can read a command line."""

import click

gateway_option = click.option(
    "--gateway", metavar="URL", help="The default is Dask's config key kluster.gateway."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print plain data.")
group_option = click.option("--group", help="Needed where the cluster has several.")
