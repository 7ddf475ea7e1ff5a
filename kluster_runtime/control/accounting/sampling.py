"""Takes the samples of a cluster's timeline."""

from ...backends.base import State
from ..model.cluster import Cluster
from ..model.description import workers
from ..model.records import Status
from ..model.timeline import Point

_STORE_EVERY = 600


def sample(cluster: Cluster, now: float) -> bool:
    """Add a point if one is due. True if the timeline is due to be stored for its own sake."""
    record, age = cluster.record, now - cluster.record.start_time
    if not (record.timeline.is_due(age) and (cluster.linked or record.status is Status.PENDING)):
        return False
    names, before = record.spec.groups, record.timeline.sampled_at
    points = {name: _point(cluster, name) for name in names}
    record.timeline.add(age, points, {name: cluster.use(name).threads for name in names})
    return age // _STORE_EVERY > before // _STORE_EVERY


def _point(cluster: Cluster, name: str) -> Point:
    count, jobs = workers(cluster, name), cluster.jobs_of(name)
    busy = sum(it.busy for job in jobs for it in cluster.workers.get(job.name, {}).values())
    held = sum(cluster.size(name, job).memory for job in jobs if job.state is State.RUNNING)
    running, asked = count["running"], sum(count.values())
    used = cluster.use(name).memory if running else 0
    return Point(asked, running, min(busy, running), round(held), used)
