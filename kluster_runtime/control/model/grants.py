"""Jobs that are granted more than they ask for, as whole nodes are: told of, and counted."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ...scaling.model import Amount
from ...spec.cluster import SCHEDULER, Group
from .records import GroupState, Job

if TYPE_CHECKING:
    from .cluster import Cluster

Size = Mapping[str, float]


def beyond_asked(cluster: "Cluster", job: Job, granted: Size) -> dict[str, float]:
    """The parts of a grant that are larger than the request."""
    asked = _asked(cluster, job)
    asked["memory"] = 1.01 * asked["memory"] + 2**20  # Backends round it, and print it rounded.
    return {key: amount for key, amount in granted.items() if amount > asked[key]}


def tell_if_much_larger(cluster: "Cluster", job: Job, size: Size, now: float) -> None:
    asked = _asked(cluster, job)
    # A core may come with its hardware threads, two or four, and that is no news.
    usual = {"cores": 2 * asked["cores"] + 2, "gpus": asked["gpus"]}
    larger = [key for key in usual if size.get(key, 0) > usual[key]]
    sizes = " and ".join(f"{size[key]:g} {key}, having asked for {asked[key]:g}" for key in larger)
    who, remedy = f"group {job.group}: a job", "fill them with cores and processes, or change queue"
    if job.group == SCHEDULER:
        who, remedy = "the scheduler's job", "set scheduler.queue, or scheduler: {backend: local}"
    if larger:
        cause = "The queue may give whole nodes, and all of it is charged"
        cluster.tell(f"{who} holds {sizes}. {cause}; {remedy}", now)


def count_run(cluster: "Cluster", job: Job, seconds: float) -> None:
    """Add a run of the job that has ended to its group's usage."""
    group, held = cluster.record.groups[job.group], Amount(**_asked(cluster, job) | job.size)
    group.job_seconds += seconds
    _add_extra(group, held - Amount.of_job(cluster.shape(job.group)), seconds)


def rebase(group: GroupState, before: Group, after: Group) -> None:
    """Keep a group's usage as it is, while the size of its jobs changes."""
    _add_extra(group, Amount.of_job(before) - Amount.of_job(after), group.job_seconds)
    keys = ("cores", "threads", "memory", "gpus")
    changed = (key for key in keys if getattr(before, key) != getattr(after, key))
    group.resized = sorted({*group.resized, *changed})


def _add_extra(group: GroupState, extra: Amount, seconds: float) -> None:
    sums = group.extra_seconds
    group.extra_seconds = sums | {
        key: sums.get(key, 0) + seconds * amount for key, amount in vars(extra).items() if amount
    }


def _asked(cluster: "Cluster", job: Job) -> dict[str, float]:
    return vars(Amount.of_job(cluster.shape_of(job))).copy()
