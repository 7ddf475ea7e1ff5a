"""Tests a site with one small job, and works out a spec that runs there."""

import json
import secrets
import select
import socket
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..agent.startup.node import interfaces
from ..backends import backend_here, make_backend
from ..backends.account import blocking
from ..backends.account.logs import last_words
from ..backends.base import Backend, BackendError, JobRef, Seen, State, new_tag
from ..client.api import Api, Description, require_active, undone_if_interrupted
from ..client.progress.notices import Notices, Say
from ..errors import KlusterError
from ..private_files import write_private
from ..protocol import is_loopback
from ..reasons import Reason
from ..spec.cluster import SCHEDULER, ClusterSpec, Group
from ..spec.policy import Policy
from .own_jobs import (
    listener,
    own_account,
    reachable_address,
    submit_kluster,
    with_allowed_walltime,
)
from .records import Records
from .spec import personal_spec, validate_personal

_PROBE_SECONDS = 60
_CONNECT_SECONDS = 2
_VERDICT_SECONDS = 5


def examine(spec: ClusterSpec, say: Say) -> dict[str, Any]:
    """The spec with what this site needs added. Raises with the cause if none would work."""
    spec = spec.changed(backend=spec.backend or backend_here())
    kind = spec.backend_of(SCHEDULER)
    backend, account = make_backend(kind), own_account()
    if not backend.shares_files or len(personal_spec(spec, quiet=True).backends()) > 1:
        return _try_a_cluster(spec, say)
    validate_personal(whole := personal_spec(spec))
    root = Records().root
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder, tag = root / "doctor" / secrets.token_hex(4), new_tag("doctor")
    try:
        say(f"Batch commands: {blocking(backend.check(account, Policy(backend='local')))}")
        shape = validate_personal(with_allowed_walltime(whole, SCHEDULER, backend)).scheduler
        asked = {"backend": kind, "interface": shape.interface, "peer": socket.gethostname()}
        write_private(folder / "question.json", json.dumps(asked | {"ports": shape.ports}))
        probing = ["doctor", "--probe", str(folder)]
        job_id = undone_if_interrupted(
            lambda: submit_kluster(backend, shape, folder, "probe", tag, probing),
            lambda job_id: blocking(backend.cancel(account, [job_id])),
        )
    except FileNotFoundError as error:
        raise KlusterError(
            f"{error.filename} is not on your PATH; load the batch system's module, "
            "or go to a login node"
        ) from None
    except BackendError as error:
        raise KlusterError(
            f"the test job could not be submitted: {error}. If it needs a queue or an account, "
            "give them under scheduler, in a spec passed with -f"
        ) from None

    job = JobRef(account, tag, 0, job_id)
    try:
        node = _await_answer(backend, job, folder, say)
        say(f"Shared folders: {node['host']} runs this Python, and writes in {root}")
        found = (f"{name} {address}" for name, address in node["interfaces"].items())
        say(f"Interfaces there: {', '.join(found)}")
        say(f"Jobs can submit: {'no: ' + node['refusal'] if node['refusal'] else 'yes'}")
        interface = _reachable_interface(node)
        say(f"This host reaches {node['host']} by {interface}")
    finally:
        write_private(folder / "done", "")
        blocking(account.remove(folder, ["*.env"]))
        with suppress(BackendError, OSError, KeyError):
            if blocking(backend.poll(account, [job]))[job].state is not State.ENDED:
                blocking(backend.cancel(account, [job_id]))
    for name in validate_personal(whole).groups if backend.has_queues else ():
        _try_request(whole, name, backend, folder / name, say)
    return _working_spec(spec, node, interface)


def _try_request(spec: ClusterSpec, name: str, backend: Backend, folder: Path, say: Say) -> None:
    """Submit one job like a group's, which does nothing, to hear what the batch system says."""
    account, tag = own_account(), new_tag("doctor")
    spec = with_allowed_walltime(spec.changed(groups=spec.groups or {name: Group()}), name, backend)
    shape = validate_personal(spec).groups[name].changed(setup=[])
    try:
        job_id = undone_if_interrupted(
            lambda: submit_kluster(backend, shape, folder, "trial", tag, ["--help"], submits=False),
            lambda job_id: blocking(backend.cancel(account, [job_id])),
        )
    except BackendError as error:
        raise KlusterError(f"group {name}: a test job could not be submitted: {error}") from None
    job, seen = JobRef(account, tag, 0, job_id), Seen(State.PENDING)
    try:
        deadline = time.monotonic() + _VERDICT_SECONDS
        while seen.state is State.PENDING and not seen.hopeless and time.monotonic() < deadline:
            time.sleep(0.5)
            seen = blocking(backend.poll(account, [job])).get(job, seen)
    finally:
        if seen.state is not State.ENDED:
            blocking(backend.cancel(account, [job_id]))
        blocking(account.remove(folder, ["*.env"]))
    if seen.hopeless:
        raise KlusterError(f"group {name}: its jobs can never start: {seen.reason}")
    waits = f", and waits: {seen.reason}" if seen.state is State.PENDING else ""
    say(f"Group {name}: its request is accepted{waits}")


def _try_a_cluster(spec: ClusterSpec, say: Say) -> dict[str, Any]:
    """Test with a whole cluster, where jobs share no folder with us or use several backends."""
    whole, api = personal_spec(spec, quiet=True), Api("personal")
    for name in whole.backends():
        try:
            answer = blocking(make_backend(name).check(own_account(), Policy(backend=name)))
        except (BackendError, OSError) as error:
            raise KlusterError(f"{name} cannot be used here: {error}") from None
        say(f"It answers: {answer}")
    folder = Records().root / "doctor" / secrets.token_hex(4)
    for name in whole.groups:
        if (kind := make_backend(whole.backend_of(name))).sends_files:
            Records().root.mkdir(mode=0o700, parents=True, exist_ok=True)
            _try_request(whole, name, kind, folder / name, say)
    asked = spec.given() | {"name": f"doctor-{secrets.token_hex(3)}", "lease": "10m"}
    cluster_id = api.create(asked, leased=True)["id"]
    try:
        api.wait_for_start(cluster_id, Notices(say))
        say("A head and its scheduler start, and this host reaches them")
        groups = {whole.backend_of(name): name for name in reversed(whole.groups)}
        if not make_backend(schedulers := whole.backend_of(SCHEDULER)).sends_files:
            groups.pop(schedulers, None)
        for backend, group in groups.items():
            api.resize(cluster_id, group, 1, None)
            api.wait(cluster_id, partial(_has_a_worker, group, Notices(say, from_start=False)))
            say(f"A worker on {backend} reaches the scheduler")
    finally:
        api.stop(cluster_id)
    return spec.given() | {"head": whole.head}


def _has_a_worker(group: str, tell: Notices, cluster: Description) -> bool:
    tell(cluster)
    about = require_active(cluster)["groups"][group]
    if about["failing"]:
        raise KlusterError(f"group {group}: {about['reason']}")
    return bool(about["running"])


def _await_answer(backend: Backend, job: JobRef, folder: Path, say: Say) -> Any:
    said, pause = "", 0.25
    while "answer.json" not in {path.name for path in folder.iterdir()}:
        time.sleep(pause := min(pause * 1.3, 5))
        with suppress(BackendError, KeyError):
            seen = blocking(backend.poll(job.account, [job]))[job]
            if seen.state is State.ENDED:
                words = blocking(last_words(job.account, folder, "probe.0"))
                raise KlusterError(
                    f"the test job gave no answer ({seen.reason or 'it exited'}): {words}\n"
                    "Nodes must see this Python, and the folder that kluster.state-dir names"
                )
            if seen.hopeless:
                raise KlusterError(str(Reason("scheduler_never_starts", message=seen.reason)))
            if seen.reason and seen.reason != said:
                say(f"The test job waits: {(said := seen.reason)}")
    return json.loads((folder / "answer.json").read_bytes())


def _reachable_interface(node: dict[str, Any]) -> str:
    for name, port in node["ports"].items():
        address = node["interfaces"][name]
        if is_loopback(address) and node["host"] != socket.gethostname():
            continue
        with suppress(OSError), socket.create_connection((address, port), _CONNECT_SECONDS) as link:
            if link.makefile().readline(100) == node["greeting"]:
                return str(name)
    raise KlusterError(
        f"this host cannot connect to {node['host']} by any of {', '.join(node['ports'])}; "
        "run your client inside a job, or ask the admin which of compute nodes' ports are open "
        "to it, and give those as `ports`"
    )


def _working_spec(spec: ClusterSpec, node: dict[str, Any], interface: str) -> dict[str, Any]:
    found: dict[str, Any] = spec.given() | {"backend": spec.backend or "local"}
    found["head"] = "here" if node["refusal"] else "job"
    if interface != next(iter(node["ports"])):
        found["scheduler"] = found.get("scheduler", {}) | {"interface": interface}
    return found


def probe(folder: Path) -> None:
    """What the test job runs: it writes its answer, and listens on each interface."""
    asked = json.loads((folder / "question.json").read_bytes())
    refusal = ""
    try:
        blocking(make_backend(asked["backend"]).try_submit(own_account(), folder / "probe.sh"))
    except (BackendError, OSError) as error:
        refusal = str(error)
    found, usual = interfaces(), reachable_address(asked["interface"], asked["peer"])
    # The one that a head would choose comes first.
    by_choice = sorted(found, key=lambda it: found[it] != usual)
    names = [asked["interface"]] if asked["interface"] else by_choice
    listeners = {name: listener(found[name], asked["ports"]) for name in names}
    answer = {
        "host": socket.gethostname(),
        "interfaces": found,
        "ports": {name: it.getsockname()[1] for name, it in listeners.items()},
        "refusal": refusal,
        "greeting": secrets.token_hex(8),
    }
    write_private(folder / "answer.json", json.dumps(answer))
    deadline = time.monotonic() + _PROBE_SECONDS
    while time.monotonic() < deadline and not (folder / "done").exists():
        for ready in select.select(list(listeners.values()), [], [], 0.2)[0]:
            with suppress(OSError), ready.accept()[0] as link:
                link.sendall(str(answer["greeting"]).encode())
