"""The steps of a run, and what undoes each."""

import json
import os
import shutil
import tempfile
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from ...agent.startup import workdir
from ...backends import own_job
from ...backends.account import variables
from ...backends.base import BackendError
from ...client import settings
from ...client.api import Api, Description
from ...client.monitor import ClusterMonitor
from ...client.progress.notices import Say
from ...client.surroundings import with_env
from ...client.sync.code import Code, code_for
from ...errors import ClusterFailed, SpecError
from ...private_files import write_private
from ...spec.cluster import ClusterSpec
from .command import Launch, Signals, supervise
from .forwarder import forwarding
from .guard import Guard

Keys = dict[str, Any]
# A stock script imports nothing of Kluster's, and its joblib would then compute on this host.
_ADAPT_CLIENT = """\
import contextlib
with contextlib.suppress(ImportError):
    import kluster_runtime.agent.client
"""
# Dask would print that code among the command's own output.
_QUIET_PRELOAD = dict.fromkeys(["distributed.preloading", "distributed.utils"], "warning")


def run_with_cluster(
    spec: ClusterSpec, command: Sequence[str], gateway: str | None, grace: float, say: Say
) -> int:
    """Run the command with a cluster of its own. Return its exit status, as a shell gives it."""
    spec = in_own_job(spec, gateway, say)
    gateway = settings.gateway_for(spec.backend, gateway)
    api = Api(gateway)
    asked = for_command(spec, command, shares_files=api.shares_files)
    code = code_for(asked, _folders(command)[-1:])
    kinds = api.backend_kinds(api.validate(asked))  # A refusal need not wait for a build.
    asked = without_needless_image(asked, kinds, say)
    with ExitStack() as stack:
        signals = stack.enter_context(Signals())
        guard = stack.enter_context(closing(Guard(gateway, grace)))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kluster-run-")))
        guard.watch(folder=str(folder))
        launch = Launch.prepare(spec, command, folder)
        if launch.client:
            asked.setdefault("client", launch.client)
        asked = for_plain_client(asked, api.validate(asked))
        with signals.held():
            cluster = api.create_under_free_name(asked)  # Runs of one file may overlap.
            guard.watch(cluster=cluster["id"])
            monitor = ClusterMonitor(api, cluster, owns=True)
            stack.callback(monitor.abandon, wait=True)
            stack.callback(signals.hold)
        monitor.latest = _started(api, cluster["id"], asked)

        keys = api.connection(cluster["id"])
        launch.check_versions(keys)
        cert, key = folder / "cluster.crt", folder / "cluster.key"
        write_private(cert, keys["tls_cert"])
        write_private(key, keys["tls_key"])
        remote = api.scheduler_address(cluster["id"], keys)
        address = stack.enter_context(forwarding(remote, keys["tls_cert"], keys["tls_key"]))
        if code:
            _send_code(code, monitor, remote, keys)
        say(f"Cluster {cluster['name']} ({cluster['id']}) runs until the command ends")
        environ = launch.environ | _dask_settings(address, cert, key)
        environ["KLUSTER_CLUSTER"] = cluster["id"]
        if gateway:
            environ["DASK_KLUSTER__GATEWAY"] = gateway
        return supervise(launch.command, environ, signals, guard, grace)


def in_own_job(spec: ClusterSpec, gateway: str | None, say: Say) -> ClusterSpec:
    """In a job of several nodes, use those. The backend `local` would leave all but one idle."""
    job, is_open = None, not spec.backend and spec.backends() == ["local"]
    with suppress(BackendError, OSError):
        job = own_job() if is_open and not variables.is_one_of_many(os.environ) else None
    if not job or len(job.nodes) == 1:
        return spec
    if settings.chosen_gateway(gateway) != settings.PERSONAL:
        say(f"The site runs this cluster. For the nodes of {job.name}, --set backend=allocation")
        return spec
    spread = spec.changed(backend=settings.ALLOCATION)
    try:
        Api(gateway).validate(spread.given())
    except SpecError as error:
        say(f"Workers run on this node alone, and not on all of {job.name}: {error}")
        return spec
    say(f"Workers run on the nodes of {job.name}. For this node alone, --set backend=local")
    return spread


def _started(api: Api, cluster_id: str, asked: Keys) -> Description:
    try:
        return api.wait_for_start(cluster_id, lambda seen: None)
    except ClusterFailed as error:
        environment = asked.get("environment")
        if not (isinstance(environment, dict) and "image" in environment):
            raise
        raise ClusterFailed(
            f"{error}\nIts image was {environment['image']}. To run in the default environment, "
            "add --set environment="
        ) from None


def _send_code(code: Code, monitor: ClusterMonitor, address: str, keys: Keys) -> None:
    """The command's own client may be Dask's, which knows nothing of `sync`."""
    from dask_gateway.client import GatewaySecurity  # Other runs do without Dask's imports.

    from ...client.sync.reloading import ClusterCode

    security = GatewaySecurity(keys["tls_key"], keys["tls_cert"])
    sender = ClusterCode(address, monitor.latest["name"], security, shares_files=False)
    sender.send_first(monitor, code)


def _dask_settings(address: str, cert: Path, key: Path) -> dict[str, str]:
    import dask.config

    preload = dask.config.get("distributed.client.preload", None) or []
    preload = [preload] if isinstance(preload, str) else preload
    has_logging = any(dask.config.get(it, None) for it in ("logging", "distributed.logging"))
    return {
        **({} if has_logging else {"DASK_DISTRIBUTED__LOGGING": repr(_QUIET_PRELOAD)}),
        "DASK_DISTRIBUTED__CLIENT__PRELOAD": repr([*preload, _ADAPT_CLIENT]),
        "DASK_SCHEDULER_URI": address,
        "DASK_SCHEDULER_ADDRESS": address,  # For a `Client()` with no argument.
        "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True",
        "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": str(cert),
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT": str(cert),
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY": str(key),
    }


def _folders(command: Sequence[str]) -> list[Path]:
    """The current folder, and then the script's if there is one."""
    # Unlike Path's, this check takes a word of any length.
    scripts = [Path(word) for word in command if word.endswith(".py") and os.path.isfile(word)]  # noqa: PTH113
    return [Path.cwd(), *(script.resolve().parent for script in scripts[:1])]


def for_command(spec: ClusterSpec, command: Sequence[str], *, shares_files: bool) -> Keys:
    """The spec's keys, with jobs that start in this folder and import from beside the script."""
    folders = json.dumps(list(map(str, _folders(command))))
    variable = {workdir.VARIABLE: folders} if shares_files else {}
    # The command may work alone for hours between tasks, and the lease ends what is abandoned.
    return with_env({"idle_timeout": "never"} | spec.given(), variable)


def without_needless_image(asked: Keys, kinds: Collection[str], say: Say) -> Keys:
    """Drop an image that cannot run here if Dask is built anyway. REANA's schema demands one."""
    environment = asked.get("environment")
    has_both = isinstance(environment, dict) and environment.keys() >= {"dask", "image"}
    if not has_both or "kubernetes" in kinds or shutil.which("apptainer"):
        return asked
    built = dict(asked["environment"])
    say(f"There is no Apptainer here, so Dask {built['dask']} runs without {built.pop('image')}")
    return asked | {"environment": built}


def _image(shape: Keys) -> object:
    return isinstance(shape["environment"], dict) and shape["environment"].get("image")


def for_plain_client(asked: Keys, in_effect: Keys) -> Keys:
    """Give the scheduler the workers' libraries, since a plain client seals no tasks."""
    scheduler, groups = in_effect["scheduler"], in_effect["groups"]
    # Another backend's environment, such as a pod's image, may not run where the scheduler does.
    usable = [
        name
        for name, it in groups.items()
        if it.get("backend") == scheduler.get("backend") or not _image(it)
    ]
    name = min(usable, key=lambda it: groups[it]["gpus"], default=None)
    environment = name and groups[name]["environment"]
    if environment in (None, scheduler["environment"]):
        return asked
    # What is in effect is shown without the passwords in its requirements' URLs.
    given = asked["groups"].get(name, {}).get("environment") or asked.get("environment")
    if isinstance(given, dict) and "requirements" in given:
        environment = given
    return asked | {"scheduler": {"environment": environment} | asked["scheduler"]}
