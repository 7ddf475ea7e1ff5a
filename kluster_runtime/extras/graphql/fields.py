"""What the fields of `schema.graphql` do. A field is the attribute or key of the same name."""

import time
from datetime import UTC, datetime
from functools import cache, partial
from typing import Annotated, Any

from pydantic import Field

from ... import protocol
from ...control.model.cluster import Cluster
from ...control.model.description import describe
from ...control.model.identity import Caller, Verb
from ...control.model.records import ACTIVE
from ...control.service import Bounds, Pause, Service
from ...errors import SpecError
from ...spec.cluster import ClusterSpec
from ...spec.model import Model, quoted
from ...spec.values import Count

Fields = dict[str, Any]


class _Page(Model):
    offset: Count = 0
    limit: Annotated[int, Field(ge=-1)] = -1


class Root:
    """The queries and mutations, for one request. Each takes graphql-core's `info` first."""

    def __init__(self, service: Service, caller: Caller, key: str | None) -> None:
        self._service = service
        self._caller = caller
        self._key = key
        self._calls = 0
        # One line in the audit log, however many fields ask for a cluster's keys.
        self._connect = cache(partial(service.connect, caller))

    def me(self, info: object) -> Fields:
        user = self._caller.user
        names = {"id": str(user), "sub": user.name, "username": user.name}
        return {**names, "app": self._caller.app, "admin": self._caller.admin}

    def daskClusters(
        self, info: object, filters: Fields | None = None, pagination: Fields | None = None
    ) -> list[Fields]:
        self._count()
        wanted, page = _given(filters), _Page.parse(_given(pagination), "pagination")
        found = [
            cluster
            for cluster in self._service.visible(self._caller)
            if cluster.record.status in ACTIVE
            and cluster.record.name.startswith(wanted.get("search", ""))
            and ("ids" not in wanted or cluster.record.id in wanted["ids"])
        ]
        found.sort(key=lambda cluster: cluster.record.start_time)
        end = None if page.limit == -1 else page.offset + page.limit
        return list(map(self._shown, found[page.offset : end]))

    def daskCluster(self, info: object, id: str) -> Fields:
        return self._shown(self._find(id, Verb.SEE))

    async def createDaskCluster(self, info: Any, input: Fields) -> Fields:
        self._count()
        keys = _given(input)
        if not isinstance(spec := keys.pop("spec", {}), dict):
            raise SpecError(f"spec: {quoted(spec)} must be an object with the keys of a spec")
        asked = ClusterSpec.parse(spec | keys)
        # One request may create several clusters, each under an alias of its own.
        key = self._key and f"{self._key}\n{info.path.key}"
        return self._shown(await self._service.create_once(self._caller, asked, key, leased=False))

    def scaleDaskCluster(self, info: object, input: Fields) -> Fields:
        count = input["nWorkers"]
        if count < 0:
            raise SpecError(f"nWorkers: {count} is below zero")
        bounds = {"group": input.get("group"), "minimum": count, "maximum": count}
        return self.adaptDaskCluster(info, {"id": input["id"], **bounds})

    def adaptDaskCluster(self, info: object, input: Fields) -> Fields:
        keys = _given(input)
        cluster = self._find(keys.pop("id"), Verb.CHANGE)
        self._service.resize(self._caller, cluster, Bounds.parse(keys))
        return self._shown(cluster)

    def pauseDaskCluster(self, info: object, input: Fields) -> Fields:
        keys = _given(input)
        cluster = self._find(keys.pop("id"), Verb.CHANGE)
        self._service.pause(self._caller, cluster, Pause.parse(keys))
        return self._shown(cluster)

    def resumeDaskCluster(self, info: object, input: Fields) -> Fields:
        return self.pauseDaskCluster(info, {**input, "duration": "0s"})

    def stopDaskCluster(self, info: object, id: str) -> str:
        cluster = self._find(id, Verb.STOP)
        self._service.stop(self._caller, cluster)
        return cluster.record.id

    def _count(self) -> None:
        """Count a call against the user's rate limit. The request itself has paid for the first."""
        if self._calls:
            self._service.rates.count(self._caller.user)
        self._calls += 1

    def _find(self, name_or_id: str, verb: Verb) -> Cluster:
        self._count()
        if not name_or_id.isprintable():
            raise SpecError(f"id: {quoted(name_or_id)} is not a cluster's id or name")
        return self._service.find(self._caller, name_or_id, verb)

    def _shown(self, cluster: Cluster) -> Fields:
        record, site = cluster.record, self._service.site
        described = describe(cluster, None)
        groups = [
            {**group, "name": name, "paused": record.groups[name].paused_until > time.time()}
            for name, group in described["groups"].items()
        ]
        may_connect = self._caller.may(Verb.CONNECT, record.user, record.app)
        has_keys = may_connect and record.status in ACTIVE

        def security(info: object) -> Fields:
            keys = self._connect(cluster)
            return {"tlsCert": keys.tls_cert, "tlsKey": keys.tls_key}

        def dashboard_url(info: object) -> str:
            return protocol.dashboard_link(site.url, record.id, self._connect(cluster).tls_key)

        def options(info: object) -> Fields:
            spec = record.spec.without_env().shown() if may_connect else {}
            return spec | {"name": record.name}

        return {
            **described,
            "dashboardLink": f"/clusters/{record.id}/status",
            "dashboardUrl": dashboard_url if has_keys else None,
            "schedulerAddress": protocol.scheduler_address(site.url, site.proxy_address, record.id),
            "security": security if has_keys else None,
            "startTime": _iso_time(record.start_time),
            "stopTime": record.stop_time and _iso_time(record.stop_time),
            "options": options,
            "tags": [record.app, record.spec.backend],
            "nWorkers": sum(group["running"] for group in groups),
            "groups": groups,
        }


def _given(arguments: Fields | None) -> Fields:
    """Drop null arguments, which generated clients send for whatever was left out."""
    return {key: value for key, value in (arguments or {}).items() if value is not None}


def _iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
