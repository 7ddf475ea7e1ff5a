"""The commands that users run on their clusters."""

from contextlib import suppress
from typing import Any

import click

from .. import plugins
from ..client import settings
from ..client.api import Api, Description
from ..client.progress.notices import Notices
from ..errors import ClusterNotFound, Forbidden, KlusterError
from . import output
from .on_host import open_api
from .options import gateway_option, group_option, json_option, prints, set_option, spec_option


@click.command()
@spec_option
@set_option
@click.option("--name", help="Replaces the spec's name.")
@click.option("--wait/--no-wait", default=True, help="Until the scheduler runs (the default).")
@prints(output.print_cluster)
def create(
    api: Api, spec_file: str | None, keys: dict[str, Any], name: str | None, wait: bool
) -> Any:
    """Start a cluster. It runs until it is deleted, idle, or out of time."""
    from ..spec.cluster import load_spec

    spec = load_spec(spec_file, **keys | ({} if name is None else {"name": name}))
    cluster = api.create(spec.given(), leased=False)
    return api.await_start(cluster, Notices(output.say)) if wait else cluster


@click.command("list")
@click.option("-a", "--all", "ended", is_flag=True, help="Add clusters that have ended.")
@click.option("--everyone", is_flag=True, help="For admins: every user's clusters.")
@prints(output.print_clusters)
def list_(api: Api, ended: bool, everyone: bool) -> list[Description]:
    """List your clusters."""
    return api.clusters(ended=ended, everyone=everyone)


@click.command()
@click.argument("name")
@gateway_option
@json_option
@click.option("-w", "--watch", is_flag=True, help="Follow it until it ends, or until Ctrl-C.")
def show(name: str, gateway: str | None, as_json: bool, watch: bool) -> None:
    """Show a cluster, and why each group has its size."""
    api = open_api(gateway)
    if watch:
        return output.follow(api, name, as_json)
    cluster = api.describe(name)
    (output.print_json if as_json else output.print_cluster)(cluster)
    if cluster["status"] != "RUNNING" or as_json:
        return None
    if api.ssh_url:  # A link would end with this command's connection.
        click.echo(f"Dashboard: run kluster console {cluster['name']} --gateway {api.ssh_url}")
    else:
        with suppress(Forbidden):  # An admin sees others' clusters, and not their dashboards.
            keys = api.connection(cluster["id"])
            if not keys["adopted"]:
                click.echo(f"Dashboard: {api.dashboard_link(cluster['id'], keys['tls_key'])}")


@click.command()
@click.argument("name")
@click.argument("n", type=int)
@group_option
@prints(output.print_cluster)
def scale(api: Api, name: str, n: int, group: str | None) -> Description:
    """Keep N workers."""
    return api.resize(name, group, n, n)


@click.command()
@click.argument("name")
@click.option("--minimum", "--min", type=int, help="The default is the spec's.")
@click.option("--maximum", "--max", type=int, help="The default is the spec's.")
@group_option
@prints(output.print_cluster)
def adapt(api: Api, name: str, **bounds: Any) -> Description:
    """Let the number of workers follow the tasks."""
    return api.resize(name, **bounds)


@click.command()
@click.argument("name")
@spec_option
@set_option
@click.option("--remove", multiple=True, metavar="GROUP", help="Repeat it for more.")
@prints(output.print_cluster)
def update(
    api: Api, name: str, spec_file: str | None, keys: dict[str, Any], remove: tuple[str, ...]
) -> Description:
    """Add the spec's groups to a cluster, or change their keys. Its other groups stay."""
    from ..spec.update import Update

    given = Update.load(spec_file, **keys).given()
    given.pop("name", None)  # NAME replaces it, as `create --name` does.
    given["groups"] |= dict.fromkeys(remove)
    return api.update(name, given)


def _pause(
    api: Api, name: str | None, group: str | None, profile: str | None, duration: str | None
) -> Description | None:
    if name and not profile:
        return api.pause(name, group, duration)
    if name or not profile:
        raise click.UsageError("name a cluster, or give --profile")
    api.pause_profile(profile, duration)
    return None


profile_option = click.option("--profile", help="For admins: every group of this profile.")


@click.command()
@click.argument("name", required=False)
@group_option
@profile_option
@click.option("--for", "duration", metavar="TIME", help="The default is until resume.")
@prints(output.print_cluster)
def pause(api: Api, **options: Any) -> Description | None:
    """Block a group, and drain it."""
    return _pause(api, **options)


@click.command()
@click.argument("name", required=False)
@group_option
@profile_option
@prints(output.print_cluster)
def resume(api: Api, **options: Any) -> Description | None:
    """End a pause."""
    return _pause(api, **options, duration="0s")


@click.command()
@click.argument("name")
@click.argument("job", required=False)
@gateway_option
@json_option
def logs(name: str, job: str | None, gateway: str | None, as_json: bool) -> None:
    """Print the end of each job's log, or of JOB's. Logs outlive the cluster.

    JOB is a job's name or, while the cluster runs, its id in the queue.
    """
    api = open_api(gateway)
    found = api.logs(name)
    if job and job not in found:
        with suppress(KlusterError):  # A personal cluster that has ended lists no jobs.
            job = next((it["name"] for it in api.jobs(name) if it["id"] == job), job)
    if job and job not in found:
        raise ClusterNotFound(f"{name} has no log {job!r}; it has {', '.join(found)}")
    found = {job: found[job]} if job else found
    if as_json:
        output.print_json(found)
        return
    for title, text in found.items():
        click.echo(output.printable(text.rstrip() if job else f"==> {title} <==\n{text}"))


@click.command()
@click.argument("name")
@click.option("--wait/--no-wait", default=True, help="Until its jobs are gone (the default).")
@prints(lambda cluster: click.echo(f"{cluster['name']} is {cluster['status']}"))
def delete(api: Api, name: str, wait: bool) -> Description:
    """Stop a cluster. Its scripts and logs are kept."""
    return api.stop(name, wait=wait)


@click.command()
@click.argument("spec_file", metavar="SPEC")
@set_option
@click.option("--offline", is_flag=True, help="Do not ask the gateway for the site's rules.")
@click.option("--script", is_flag=True, help="Show each group's job script instead.")
@gateway_option
@json_option
def validate(
    spec_file: str,
    keys: dict[str, Any],
    offline: bool,
    script: bool,
    gateway: str | None,
    as_json: bool,
) -> None:
    """Check a spec, and show what would be in effect. Submits nothing."""
    from ..spec.cluster import load_spec

    spec = load_spec(spec_file, **keys)
    gateway = settings.gateway_for(spec.backend, gateway)
    if offline or settings.chosen_gateway(gateway) == settings.PERSONAL:
        shown = plugins.require("offline validation")(spec).shown()
        spec, gateway = spec.changed(backend=shown["backend"]), settings.PERSONAL
    elif not script:
        shown = open_api(gateway).validate(spec.given())
    if script:
        scripts = open_api(gateway).scripts(spec.given())
        (output.print_json if as_json else output.print_scripts)(scripts)
    else:
        (output.print_json if as_json else output.print_spec)(shown)


COMMANDS = (create, list_, show, scale, adapt, update, pause, resume, logs, delete, validate)
