"""What a pod's status says of its job. No I/O."""

import re
from datetime import datetime

from ..base import Seen, State
from .api import Object
from .names import CONTAINER

DELETED = "its pod was deleted"

# The kubelet would try these for ever. It gets a few tries, since a registry can be busy.
_FAULTS = (
    "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName",
    "CreateContainerConfigError", "CreateContainerError",
)  # fmt: skip
_FAULT_SECONDS = 20
_SLOW_SECONDS = 5
_KILLED = 128 + 9
_LOST_NODE_SECONDS = 60


def seen(pod: Object, now: float, *, gone: bool = False, warning: str = "") -> Seen:
    """Read a job's state from its pod. `warning` is the pod's latest, if the pod `is_slow`."""
    metadata, status, state = pod["metadata"], pod.get("status", {}), _state(pod)
    name, phase = metadata["name"], status.get("phase", "Pending")
    if gone or phase in ("Succeeded", "Failed") or "terminated" in state:
        interrupted = _was_interrupted(pod, gone)
        out_of_memory = not interrupted and _ran_out_of_memory(pod)
        how = _why_ended(pod)
        return Seen(State.ENDED, how, name, interrupted=interrupted, out_of_memory=out_of_memory)
    if _since(metadata.get("deletionTimestamp"), now) > _LOST_NODE_SECONDS:
        how = f"{_why_ended(pod)}, and its node does not answer"
        return Seen(State.ENDED, how, name, interrupted=True)
    if "running" in state:
        return Seen(State.RUNNING, "", name, pod.get("spec", {}).get("activeDeadlineSeconds"))
    if phase == "Unknown":
        return Seen(State.UNKNOWN, reason_of(status), name)
    waiting = state.get("waiting", {})
    if has_fault(pod):
        lasting = _since(status.get("startTime"), now) > _FAULT_SECONDS
        return Seen(State.ENDED if lasting else State.PENDING, reason_of(waiting), name)
    if unplaced := _condition(pod, "PodScheduled", "False"):
        return Seen(State.PENDING, reason_of(unplaced), name)
    return Seen(State.PENDING, (warning or reason_of(waiting)) if is_slow(pod, now) else "", name)


def is_slow(pod: Object, now: float) -> bool:
    """Whether the pod has long been pending on its node. Only events tell of a missing volume."""
    status = pod.get("status", {})
    return status.get("phase") == "Pending" and _since(status.get("startTime"), now) > _SLOW_SECONDS


def has_fault(pod: Object) -> bool:
    """Whether the pod's last try to start has failed. The next may work."""
    return _state(pod).get("waiting", {}).get("reason") in _FAULTS


def has_log(pod: Object) -> bool:
    return not _state(pod).keys().isdisjoint(("running", "terminated"))


def _was_interrupted(pod: Object, gone: bool) -> bool:
    """Whether the pod was ended from outside. An eviction for its memory or disk is not."""
    own_doing = pod.get("status", {}).get("reason") in ("Evicted", "DeadlineExceeded")
    if own_doing or _state(pod).get("terminated", {}).get("reason") == "OOMKilled":
        return False
    deleted = gone or pod["metadata"].get("deletionTimestamp")
    return bool(deleted or _condition(pod, "DisruptionTarget", "True"))


def _ran_out_of_memory(pod: Object) -> bool:
    """A pod that was ended from outside may show OOMKilled too, for a process killed long ago."""
    if pod.get("status", {}).get("reason") or pod["metadata"].get("deletionTimestamp"):
        return False
    ended = _state(pod).get("terminated", {})
    return bool(ended.get("exitCode") == _KILLED or ended.get("reason") == "OOMKilled")


def _why_ended(pod: Object) -> str:
    status, ended = pod.get("status", {}), _state(pod).get("terminated", {})
    if status.get("reason") == "DeadlineExceeded":
        return "DeadlineExceeded: its walltime is over"
    if status.get("reason"):
        return reason_of(status)
    if disrupted := _condition(pod, "DisruptionTarget", "True"):
        return f"Evicted: {reason_of(disrupted)}"
    if ended.get("reason") == "OOMKilled":
        return "OOMKilled: it used more than its memory; raise memory"
    if ended.get("reason") == "StartError":
        return reason_of(ended)
    if not ended or pod["metadata"].get("deletionTimestamp"):
        return DELETED
    if ended.get("exitCode") == _KILLED:  # A runtime can miss the kernel's notice.
        return f"exit status {_KILLED}, most likely OOMKilled; raise memory"
    return f"exit status {ended['exitCode']}" if ended.get("exitCode") else ""


def _state(pod: Object) -> Object:
    """The state of Kluster's own container. A site may add others."""
    containers = pod.get("status", {}).get("containerStatuses", ())
    return next((it.get("state", {}) for it in containers if it["name"] == CONTAINER), {})


def _condition(pod: Object, kind: str, value: str) -> Object | None:
    conditions = pod.get("status", {}).get("conditions", ())
    return next((it for it in conditions if (it["type"], it["status"]) == (kind, value)), None)


def reason_of(part: Object) -> str:
    # What the scheduler adds about making room says nothing that a user can act on.
    message = re.split(" preemption:| no new claims to deallocate", part.get("message", ""))[0]
    return ": ".join(filter(None, [part.get("reason"), " ".join(message.split())[:500]]))


def _since(stamp: str | None, now: float) -> float:
    return now - datetime.fromisoformat(stamp).timestamp() if stamp else 0
