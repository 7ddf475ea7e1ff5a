"""Jobs as plain pods in one namespace. It takes no CRD, no operator, and no right outside it."""

import asyncio
import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import yaml

from ...errors import SpecError
from ...spec.policy import Policy
from ..account import Account
from ..base import Backend, BackendError, JobBatch, JobRef, Refused, Seen, State
from ..batch import submit_within_quota
from . import access, manifest, names, rules, status
from .api import Api, Exists, Object, call_in_namespace
from .transport import SecretTransport, follow_log, save_log
from .watch import Watch

_OPENSHIFT = "security.openshift.io"
_AT_ONCE = 20
_UNITS = {"m": 1e-3, "": 1, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_UNITS |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}


class Kubernetes(Backend):
    commands = ()
    has_walltime = has_queues = False
    has_pods = True
    transport: SecretTransport
    check_directives = staticmethod(rules.check)

    def __init__(self) -> None:
        self.transport = SecretTransport()
        self.largest_batch = 100
        self._changed: Callable[[], None] | None = None
        self._watch: Watch | None = None
        self._assigns_uids: bool | None = None
        self._deleting = asyncio.Semaphore(_AT_ONCE)

    def listen(self, changed: Callable[[], None] | None) -> None:
        self._changed, watch, self._watch = changed, self._watch, None
        if watch:
            watch.task.get_loop().call_soon_threadsafe(watch.task.cancel)

    async def submit(self, batch: JobBatch) -> list[str]:
        if not batch.image:
            raise Refused("a pod needs an image; give one as environment: {image: REF}")
        read = (batch.env_file, batch.setup_file, *batch.files)
        files = {name: (batch.folder / name).read_bytes() for name in read}
        files[manifest.script_name(batch)] = manifest.script(batch)

        async def create(api: Api) -> list[str]:
            secret = await self.transport.ensure_secret(api, batch.account, batch.folder, files)
            account, uid = batch.shape.service_account, await self._uid(api)
            if batch.submits:
                await access.require_tunnel(api)
                account = account or await access.account_for_head(api, secret)
            ids: list[str] = []
            # One by one: a quota then takes as many as fit.
            for pod in manifest.pods(batch, secret, account, uid):
                with suppress(Exists):
                    await api.call("POST", "pods", pod, fieldValidation="Strict")
                ids.append(pod["metadata"]["name"])
            return ids

        try:
            return await submit_within_quota(
                batch, lambda it: call_in_namespace(it.account, create), _filling_the_quota
            )
        except SpecError as error:
            raise Refused(str(error)) from None

    async def write_batch(self, batch: JobBatch) -> list[str]:
        """Only to be shown. A submit sends these to the API, with the ids filled in."""
        secret = {
            "kind": "Secret",
            "metadata": {"name": names.secret_name(batch.folder), "uid": "UID"},
        }
        pods = manifest.pods(batch, secret, batch.shape.service_account, None)
        files = {
            f"{batch.name}.yaml": yaml.safe_dump_all(pods).encode(),
            manifest.script_name(batch): manifest.script(batch),
        }
        await batch.account.write(batch.folder, files)
        return []

    async def poll(self, viewer: Account, jobs: Sequence[JobRef]) -> dict[JobRef, Seen]:
        own = [job for job in jobs if job.account is viewer]
        return await call_in_namespace(viewer, lambda api: self._poll(api, own))

    async def cancel(self, account: Account, ids: Sequence[str]) -> None:
        async def end(api: Api, name: str) -> None:
            async with self._deleting:
                pod = self._watch and self._watch.pods.get(name)
                if pod := pod or await api.find(f"pods/{name}"):
                    await follow_log(api, pod)
                    await api.delete(f"pods/{name}")

        async def end_all(api: Api) -> None:
            await asyncio.gather(*(end(api, name) for name in ids))

        await call_in_namespace(account, end_all)

    async def check(self, account: Account, policy: Policy) -> str:
        async def check(api: Api) -> str:
            version = (await api.call("GET", "/version"))["gitVersion"]
            namespace = (await api.credentials()).namespace
            if lacking := await access.missing_rights(api, access.RIGHTS):
                raise Refused(f"in the namespace {namespace}, you may not {', '.join(lacking)}")
            return f"Kubernetes {version}, namespace {namespace}"

        return await call_in_namespace(account, check)

    async def place(self, account: Account) -> str:
        known = await call_in_namespace(account, Api.credentials)
        return f"{known.server}, namespace {known.namespace}"

    async def _uid(self, api: Api) -> int | None:
        """The uid for pods, since many images name root. OpenShift insists on choosing its own."""
        if self._assigns_uids is None:
            groups = (await api.call("GET", "/apis"))["groups"]
            self._assigns_uids = any(it["name"] == _OPENSHIFT for it in groups)
        return None if self._assigns_uids else manifest.NOT_ROOT

    async def _poll(self, api: Api, jobs: list[JobRef]) -> dict[JobRef, Seen]:
        if self._changed and not self._watch:
            self._watch = Watch(api, self._changed)
        named = {job: names.pod_name(job.tag, job.index) for job in jobs}
        pods = dict(self._watch.pods) if self._watch else {}
        deleted = dict(self._watch.deleted) if self._watch else {}
        # The watch may be behind. Only the server can say that a pod is missing, or cannot start.
        pods = {name: pod for name, pod in pods.items() if not status.has_fault(pod)}
        if tags := {it.tag for it in jobs if named[it] not in pods and named[it] not in deleted}:
            pods |= await _with_tags(api, tags)
        now = time.time()
        slow = any(status.is_slow(pods[name], now) for name in named.values() if name in pods)
        warnings = await _warnings(api) if slow else {}

        seen, ended = {}, []
        for job, name in named.items():
            if job.id not in (None, name) or not (name in pods or name in deleted):
                seen[job] = Seen(State.ENDED, status.DELETED if job.id else "")
            elif name in deleted:
                seen[job] = status.seen(deleted[name][1], now, gone=True)
            else:
                seen[job] = status.seen(pods[name], now, warning=warnings.get(name, ""))
                ended += [pods[name]] * (seen[job].state is State.ENDED)
        await asyncio.gather(*(self._delete_ended(api, pod) for pod in ended))
        return seen

    async def _delete_ended(self, api: Api, pod: Object) -> None:
        async with self._deleting:
            await save_log(api, pod)
            with suppress(BackendError):  # It then goes with its cluster.
                await api.delete(f"pods/{pod['metadata']['name']}")


async def _with_tags(api: Api, tags: Iterable[str]) -> dict[str, Object]:
    labels = f"{names.TAG_LABEL} in ({','.join(map(names.digest, tags))})"
    listed = await api.call("GET", "pods", labelSelector=labels)
    return {it["metadata"]["name"]: it for it in listed["items"]}


async def _warnings(api: Api) -> dict[str, str]:
    """The latest warning about each pod from its node."""
    try:
        fields = "type=Warning,involvedObject.kind=Pod,source=kubelet"
        events = (await api.call("GET", "events", fieldSelector=fields))["items"]
    except BackendError:
        return {}
    events.sort(key=lambda it: it.get("lastTimestamp") or "")
    return {it["involvedObject"]["name"]: status.reason_of(it) for it in events}


async def _filling_the_quota(batch: JobBatch, refusal: str) -> list[str] | None:
    """A quota is the namespace's, so every unfinished pod there may count against it."""
    if not (quota := re.search(r"^exceeded quota.* requested: (\S+), .* limited: (\S+)", refusal)):
        return None
    requested, limited = map(_quantities, quota.groups())
    if any(amount > limited.get(name, amount) for name, amount in requested.items()):
        return []
    unfinished = "status.phase!=Succeeded,status.phase!=Failed"
    found = await call_in_namespace(
        batch.account, lambda api: api.call("GET", "pods", fieldSelector=unfinished)
    )
    return [pod["metadata"]["name"] for pod in found["items"]] or None


def _quantities(text: str) -> dict[str, float]:
    """Read a list such as `requests.cpu=500m,requests.memory=2Gi`."""
    found = re.findall(r"([^,=]+)=(\d{1,20})([a-zA-Z]*)(?=,|$)", text, re.ASCII)
    return {name: int(it) * _UNITS[unit] for name, it, unit in found if unit in _UNITS}
