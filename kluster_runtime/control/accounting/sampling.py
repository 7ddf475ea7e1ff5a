"""Takes the samples of a cluster's timeline. A sample holds until the next."""

from ...backends.base import State
from ..model.cluster import Cluster
from ..model.description import workers
from ..model.records import Status
from ..model.timeline import Point


def sample(cluster: Cluster, now: float) -> None:
    """Bring the timeline up to now. While the scheduler is not heard, it has a gap."""
    end_sample(cluster, now)
    record, names = cluster.record, cluster.record.spec.groups
    if cluster.linked or record.status is Status.PENDING:
        cluster.points = {name: _point(cluster, name) for name in names}
        in_tasks = {name: cluster.use(name).threads for name in names}
        record.timeline.add(now - record.start_time, cluster.points, in_tasks)


def end_sample(cluster: Cluster, until: float) -> None:
    """The last sample has held until then, and a gap lasts from there to the next."""
    if cluster.points:
        cluster.record.timeline.extend(until - cluster.record.start_time, cluster.points)
        cluster.points = {}


def _point(cluster: Cluster, name: str) -> Point:
    count, jobs = workers(cluster, name), cluster.jobs_of(name)
    busy = sum(it.busy for job in jobs for it in cluster.workers.get(job.name, {}).values())
    held = cluster.total_size(name, (it for it in jobs if it.state is State.RUNNING)).memory
    running, asked = count["running"], sum(count.values())
    used = cluster.use(name).memory if running else 0
    return Point(asked, running, min(busy, running), round(held), used)
