"""What a caller's clusters have used, or everyone's for an admin."""

import time
from typing import Any

from ..spec.usage import Totals, UsageQuery
from .cluster import Cluster
from .description import usage
from .identity import Caller, Verb
from .loop import Controller


async def report(controller: Controller, caller: Caller, query: UsageQuery) -> list[dict[str, Any]]:
    totals = Totals(query, now := time.time())

    def add(cluster: Cluster) -> None:
        record = cluster.record
        if caller.admin or caller.may(Verb.CHANGE, record.user, record.app):
            groups = {name: {"usage": usage(cluster, name, now)} for name in record.groups}
            life = {"start_time": record.start_time, "stop_time": record.stop_time}
            totals.add({"user": str(record.user), "app": record.app, "groups": groups, **life})

    held = dict(controller.clusters)
    for cluster in held.values():
        add(cluster)
    whose = None if caller.admin else caller.user
    async for record in controller.store.ended_since(query.since, whose):
        if record.id not in held:
            add(Cluster(record, now))
    return totals.rows()
