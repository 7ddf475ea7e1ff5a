"""The gateway's API as blocking calls. The CLI and `Cluster` both stand on it."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from threading import Thread
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from .. import plugins, protocol
from ..agent.startup import versions
from ..errors import (
    AuthError,
    ClusterFailed,
    GatewayError,
    KlusterError,
    SpecError,
    TooManyRequests,
    WaitTimeout,
)
from ..protocol import API
from ..spec.local_files import with_files_read
from ..spec.units import format_time, parse_time
from . import settings
from .http import Http, Unanswered, site_ca
from .progress import showing_progress
from .sign_in import Credentials, find_credentials
from .sync import building

Description = dict[str, Any]
Result = TypeVar("Result")

ACTIVE = ("PENDING", "RUNNING")
ENDED = ("STOPPED", "FAILED")
# Short, because a thread that waits on the gateway cannot be interrupted.
_LONG_POLL = 2
_OUTAGE = 60
_UNREACHABLE = 5
_STOP_SECONDS = 30


class Api:
    def __init__(self, gateway: str | None = None, token: str | Credentials | None = None) -> None:
        self.gateway = settings.chosen_gateway(gateway)
        self.site_url = settings.configured_gateway(self.gateway)
        self.ssh_url = settings.ssh_gateway(self.gateway)
        """Set if the clusters are on a host that has none of this one's files."""
        self.shares_files = not self.ssh_url
        """Whether a path may mean the same to jobs as to this process."""
        self.mode: Any
        if self.site_url:
            self.mode = SiteMode(self.site_url, token)
        elif self.ssh_url:
            self.mode = plugins.require("SSH mode")(self.ssh_url)
        else:
            self.mode = plugins.require("personal mode")()

    def whoami(self) -> Description:
        return dict(self.mode.call("GET", "/whoami"))

    def backend_kinds(self, cluster: Description) -> set[str]:
        """The kinds of backend, such as `slurm`, that a description's or a spec's groups run on."""
        names = {it.get("backend") or cluster["backend"] for it in cluster["groups"].values()}
        kinds = {}
        with suppress(KlusterError):  # Without a site, or with an earlier one, a name is its kind.
            kinds = self.whoami().get("backends", {})
        return {kinds.get(name, name) for name in names}

    def validate(self, spec: Mapping[str, Any]) -> dict[str, Any]:
        return dict(self.mode.validate(_completed(spec)))

    def scripts(self, spec: Mapping[str, Any]) -> dict[str, str]:
        """The script that a job of each group would run."""
        return dict(self.mode.scripts(_completed(spec)))

    def create(self, spec: Mapping[str, Any], *, leased: bool) -> Description:
        return self.create_with(partial(self.mode.create, leased=leased), _completed(spec))

    def create_under_free_name(self, spec: Mapping[str, Any]) -> Description:
        """Create a leased cluster. If its name is taken, the name gets a random ending."""
        try:
            return self.create(spec, leased=True)
        except KlusterError as error:
            name = spec.get("name")
            # Other refusals have classes of their own.
            if type(error) is not KlusterError or not name:
                raise
            return self.create({**spec, "name": f"{name[:56]}-{secrets.token_hex(3)}"}, leased=True)

    def create_with(self, create: Callable[..., Any], spec: Mapping[str, Any]) -> Description:
        """Call `create` with the spec and this process's surroundings. Ctrl-C stops the cluster."""
        from . import surroundings  # They load pydantic, which most commands do without.

        keys, notices = surroundings.with_surroundings(spec, self.shares_files)
        # A login or a build may take minutes, so they run in the thread that Ctrl-C reaches.
        prepared = self.mode.prepare(keys)

        def create_and_tell() -> Description:
            cluster = _unversioned(create(keys, **prepared))
            kinds = self.backend_kinds(cluster) if self.site_url or self.ssh_url else ()
            unread = partial(unread_by_a_site, reader=self.ssh_url or "A site's gateway")
            for notice in chain(notices, *map(unread, kinds)):
                logging.getLogger("kluster").warning("%s", notice)
            return cluster

        return undone_if_interrupted(create_and_tell, lambda it: self.stop(it["id"], wait=False))

    def clusters(self, *, ended: bool = False, everyone: bool = False) -> list[Description]:
        if everyone:
            return list(map(_unversioned, self.mode.call("GET", "/clusters?everyone")))
        return list(map(_unversioned, self.mode.clusters(ended)))

    def describe(self, name: str) -> Description:
        return _unversioned(self._call(name, "GET"))

    def connection(self, name: str) -> dict[str, Any]:
        return dict(self._call(name, "GET", "/connection"))

    def jobs(self, name: str) -> list[dict[str, Any]]:
        return list(self._call(name, "GET", "/jobs"))

    def logs(self, name: str) -> dict[str, str]:
        return dict(self._call(name, "GET", "/logs"))

    def resize(
        self,
        name: str,
        group: str | None,
        minimum: int | None,
        maximum: int | None,
        *,
        cancel: bool = False,
    ) -> Description:
        """Set a group's bounds. `cancel` also ends its present jobs, whatever they hold."""
        bounds = {"group": group, "minimum": _as_count(minimum), "maximum": _as_count(maximum)}
        bounds |= {"cancel": True} if cancel else {}  # An earlier gateway refuses the key.
        return _unversioned(self._call(name, "PUT", "/bounds", bounds))

    def update(self, name: str, spec: Mapping[str, Any]) -> Description:
        """`spec` has the groups to add or change, and None for those to remove."""
        return _unversioned(self._call(name, "PATCH", "", {"spec": with_files_read(spec)}))

    def report(self, name: str) -> dict[str, Any]:
        return dict(self._call(name, "GET", "/report"))

    def pause(self, name: str, group: str | None, duration: object) -> Description:
        """Pause a group for `duration`. A duration of `0s` resumes it."""
        body = {"group": group, "duration": _duration(duration)}
        return _unversioned(self._call(name, "PUT", "/pause", body))

    def pause_profile(self, name: str, duration: object) -> None:
        path = f"/profiles/{quote(name, safe='')}/pause"
        self.mode.call("PUT", path, {"duration": _duration(duration)})

    def renew(self, cluster_id: str) -> Description:
        return _unversioned(self.mode.renew(cluster_id))

    def detach(self, name: str) -> Description:
        return _unversioned(self._call(name, "DELETE", "/lease"))

    def stop(self, name: str, *, wait: bool = True) -> Description:
        """Stop a cluster. With `wait`, return once its jobs are gone, or else after 30 s."""
        cluster = _unversioned(self._call(name, "DELETE"))
        if not wait:
            return cluster
        try:
            with showing_progress(lambda it: it["status"] != "STOPPING") as until:
                return self.wait(cluster["id"], until, _STOP_SECONDS)
        except WaitTimeout:
            return cluster

    def wait(
        self, name: str, until: Callable[[Description], bool], timeout: float | None = None
    ) -> Description:
        """Wait for `until` to hold. It sees every change, and the same again every two seconds."""
        started = answered = time.monotonic()
        version, cluster = 0, None
        while True:
            left = _LONG_POLL if timeout is None else started + timeout - time.monotonic()
            query = f"?after={version}&wait={max(0, min(left, _LONG_POLL)):.3f}"
            try:
                answer = self._call(name, "GET", query)
            except (GatewayError, TooManyRequests):
                # Once it has answered, a gateway may restart or be busy without ending the wait.
                outage = max(_OUTAGE, cluster["lease"]) if cluster and self.ssh_url else _OUTAGE
                if cluster is None or time.monotonic() > answered + outage:
                    raise
                time.sleep(0.5)
            else:
                answered, version = time.monotonic(), answer["version"]
                if until(cluster := _unversioned(answer)):
                    return cluster
            if left <= 0:
                reasons = "; ".join(group["reason"] for group in cluster["groups"].values())
                raise WaitTimeout(f"gave up after {timeout:g} s: {cluster['reason'] or reasons}")

    def wait_for_start(self, name: str, seen: Callable[[Description], None]) -> Description:
        def settled(cluster: Description) -> bool:
            seen(cluster)
            if cluster.get("unreachable_for", 0) > _UNREACHABLE:
                raise GatewayError(
                    f"cluster {cluster['name']}: {cluster['reason']}. `kluster doctor` checks "
                    "the way to the head, and prints a spec that works"
                )
            return bool(cluster["status"] != "PENDING")

        with showing_progress(settled) as until:
            return require_active(self.wait(name, until))

    def await_start(self, cluster: Description, seen: Callable[[Description], None]) -> Description:
        """Wait for a new cluster's start. Stop it if Ctrl-C or an outage ends the wait."""
        seen(cluster)
        try:
            return self.wait_for_start(cluster["id"], seen)
        except (KeyboardInterrupt, GatewayError):
            with suppress(KlusterError):
                self.stop(cluster["id"], wait=False)
            raise

    def scheduler_address(self, cluster_id: str, connection: dict[str, Any]) -> str:
        if connection["adopted"]:
            return str(connection["adopted"]["address"])
        proxy = (self.site_url and settings.setting("proxy-address")) or connection["proxy_address"]
        return protocol.scheduler_address(self.mode.locate(cluster_id)[0], proxy, cluster_id)

    def dashboard_link(self, cluster_id: str, tls_key: str) -> str:
        return protocol.dashboard_link(self.mode.locate(cluster_id)[0], cluster_id, tls_key)

    def console_link(self, name: str | None = None) -> str:
        """A link to the console, at the named cluster. A personal cluster has its own console."""
        if name is None:
            found = self.mode.call("POST", "/console-ticket")
        else:
            found = self._call(name, "POST", "/console-ticket")
        if self.ssh_url:  # For the page's commands: a head cannot know how its user reaches it.
            found["via"] = self.ssh_url
        # After the #, the ticket reaches no server's log, and a chat's preview cannot spend it.
        return f"{self.mode.locate(found.get('cluster', ''))[0]}/console/#{urlencode(found)}"

    def _call(self, name: str, method: str, rest: str = "", body: object = None) -> Any:
        if not isinstance(name, str) or not name.strip(".") or "/" in name or len(name) > 200:
            raise SpecError(f"name: {name!r:.80} is not a cluster's name or id")
        return self.mode.on_cluster(name, method, rest, body)


def unread_by_a_site(backend: str, reader: str = "A site's gateway") -> list[str]:
    """A notice if the user has settings for this backend, since a site has its own defaults."""
    names = [name for find in plugins.load("user settings") for name in find(backend)]
    text = f"{reader} does not read {', '.join(names)}; give what you need in the spec"
    return [text] if names else []


def require_active(cluster: Description) -> Description:
    if cluster["status"] not in ACTIVE:
        error = ClusterFailed(f"cluster {cluster['name']} has ended: {cluster['reason']}")
        error.cluster = cluster
        raise error
    return cluster


def list_clusters(
    *,
    gateway: str | None = None,
    token: str | None = None,
    ended: bool = False,
    asynchronous: bool = False,
) -> Any:
    """Your clusters, as plain data. `ended` adds the latest of those that have ended."""
    ask = partial(Api(gateway, token).clusters, ended=ended)
    return asyncio.to_thread(ask) if asynchronous else ask()


def _completed(spec: Mapping[str, Any]) -> dict[str, Any]:
    """Add this process's versions to the spec, for the site to choose an environment by."""
    return with_files_read({"client": dict(versions.here()), **spec})


def _unversioned(answer: dict[str, Any]) -> Description:
    return {key: value for key, value in answer.items() if key != "version"}


def _as_count(count: Any) -> Any:
    """Turn NumPy's integers into Python's. What is no count is left for the gateway to refuse."""
    if count is None or isinstance(count, int | float | str):
        return 100_000 if count == float("inf") else count  # The most that a spec takes.
    return int(count) if hasattr(count, "__index__") else repr(count)


def _duration(duration: object) -> str:
    try:
        return format_time(parse_time("never" if duration is None else duration))
    except ValueError as error:
        raise SpecError(f"duration: {duration!r} {error}") from None


class SiteMode:
    """Reaches clusters through a site's gateway. Personal mode has the same methods."""

    def __init__(self, url: str, token: str | Credentials | None) -> None:
        self._http = Http(url)
        self._credentials = find_credentials(self._http, token)
        self._lease_keys: dict[str, str] = {}

    def locate(self, cluster_id: str) -> tuple[str, str | None]:
        """The URL of the cluster's gateway, and a certificate to trust there."""
        return self._http.url, site_ca()

    def validate(self, spec: Mapping[str, Any]) -> Any:
        with self._naming_old_release():
            return self.call("POST", "/validate", {"spec": spec})

    def scripts(self, spec: Mapping[str, Any]) -> Any:
        return self.call("POST", "/validate/scripts", {"spec": spec})

    def prepare(self, spec: Mapping[str, Any]) -> dict[str, Any]:
        """Build the spec's environments. Returns more arguments for `create`."""
        building.before_create(self.call, spec)
        return {}

    def create(self, spec: Mapping[str, Any], leased: bool) -> Any:
        body, key = {"spec": spec, "leased": leased}, secrets.token_hex(16)
        send = partial(self.call, "POST", "/clusters", body, key)
        # Asked before and after: what loses the answer may be an upgrade, or a rollback.
        may_repeat = self._honours_keys()
        try:
            with self._naming_old_release():
                cluster = send()
        except Unanswered as error:
            if not (cluster := may_repeat and self._repeat(send)):
                raise GatewayError(
                    f"{error}. The cluster may have been created; `kluster list` shows if it has"
                ) from None
        if leased:
            self._lease_keys[cluster["id"]] = cluster.pop("lease_key")
        return cluster

    @contextmanager
    def _naming_old_release(self) -> Iterator[None]:
        """Kluster 0.1 refuses the keys that came after it as if they were typing errors."""
        try:
            yield
        except SpecError as error:
            if self._honours_keys():
                raise
            raise SpecError(
                f"{error}\n{self._http.url} runs an earlier release of Kluster; do without the "
                "keys that it does not know, or ask the admin to upgrade"
            ) from None

    def _honours_keys(self) -> bool:
        """Whether the gateway honours idempotency keys, as every release after 0.1 does."""
        return bool(self.call("GET", "/whoami").get("idempotency_keys"))

    def _repeat(self, send: Callable[[], Any]) -> Any:
        """Send a request again until it is answered. None if that takes too long, or is unsafe."""
        logging.getLogger("kluster").warning("The gateway's answer was lost; asking again")
        deadline = time.monotonic() + _OUTAGE
        while time.monotonic() < deadline:
            with suppress(GatewayError):
                return send() if self._honours_keys() else None
            time.sleep(0.5)
        return None

    def clusters(self, ended: bool) -> Any:
        return self.call("GET", "/clusters?all" if ended else "/clusters")

    def renew(self, cluster_id: str) -> Any:
        path = f"{API}/clusters/{cluster_id}/lease"
        try:
            return self._http.call("PUT", path, self._lease_keys[cluster_id])
        except AuthError:  # The key has gone with the cluster.
            return self.on_cluster(cluster_id, "GET")

    def on_cluster(self, name: str, method: str, rest: str = "", body: object = None) -> Any:
        def ask(method: str, rest: str, body: object) -> Any:
            path = f"/clusters/{quote(name, safe='', errors='replace')}{rest}"
            return self.call(method, path, body)

        return building.before_jobs(ask, method, rest, body)

    def call(self, method: str, path: str, body: object = None, key: str | None = None) -> Any:
        token = self._credentials.token()
        try:
            return self._http.call(method, API + path, token, body, key)
        except AuthError:
            if (renewed := self._credentials.token(refused=token)) == token:
                raise
        return self._http.call(method, API + path, renewed, body, key)


def in_a_thread(work: Callable[[], Result]) -> Future[Result]:
    """Call `work` in a daemon thread: a wait for the queue must not keep the process alive."""
    outcome: Future[Result] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

    Thread(target=run, name="kluster-call", daemon=True).start()
    return outcome


def undone_if_interrupted(submit: Callable[[], Result], undo: Callable[[Result], object]) -> Result:
    """Call `submit`. On Ctrl-C, wait for it and undo it, or nobody would cancel its job.

    A second interrupt gives that up.
    """
    outcome = in_a_thread(submit)
    try:
        return outcome.result()
    except (KeyboardInterrupt, SystemExit):
        logging.getLogger("kluster").warning("Interrupted; cancelling the job once it is submitted")
        if not outcome.exception():
            with suppress(KlusterError):
                undo(outcome.result())
        raise
