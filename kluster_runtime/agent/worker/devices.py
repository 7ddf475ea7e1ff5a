"""Gives each of a job's workers its share of the job's GPUs. A device's name is opaque text.

Before a worker starts, `check` opens a context on each of its GPUs, through the driver.
"""

import asyncio
import ctypes
import glob
import itertools
import json
import os
import re
import socket
import subprocess
import sys
import sysconfig
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..startup.node import Fatal, Settings

_TIMEOUT = 120
# CUDA's codes, which HIP shares.
_CAUSES = {
    2: "out of memory",
    3: "the driver could not be initialised",
    34: "the library is only a stub",
    35: "the driver is too old",
    46: "the device is busy or unavailable",
    100: "no device",
    101: "no such device",
    214: "an uncorrectable ECC error",
    802: "the system is not ready",
    803: "the driver's library does not match its kernel module",
}
_PROBE = f"""\
import sys
sys.path.insert(0, sys.argv[1])
from {__name__} import probe
probe(sys.argv[2])
"""
# A GPU that is cut into slices is no device itself.
_LISTED = re.compile(r"UUID: (MIG-[^)]+|GPU-[^)]+(?=\)(?!\s+MIG)))")
_claims: list[socket.socket] = []


def granted(environ: Mapping[str, str], masks: Sequence[str]) -> list[str] | None:
    """The devices that the masks leave, as the first mask would name them. None for all."""
    found = [
        [it.strip() for it in environ[mask].split(",") if it.strip() not in ("", "NoDevFiles")]
        for mask in masks
        if mask in environ
    ]
    if masks[0] not in environ or len(found) == 1:
        return found[0] if found else None
    devices, places = found[:2]
    # Slurm writes the same list into every mask. Stacked, those would leave the wrong GPU, or none.
    if places == devices or not all(it.isdecimal() and int(it) < len(devices) for it in places):
        return devices
    return [devices[int(place)] for place in places]


def shares(settings: Settings) -> list[dict[str, str]]:
    """Each worker's mask. The job's own are removed from this process, so that none stacks."""
    gpus, processes = settings["gpus"], settings["processes"]
    if not gpus:
        return [{}] * processes
    each, masks = gpus["each"], gpus["masks"]
    devices, needed = granted(os.environ, masks), each * processes
    # This comes first, since NVIDIA's tools make the nodes that a host still lacks.
    slices = _slices(gpus.get("list_slices")) if devices is None else []
    nodes = [it for it in _glob(gpus.get("device_nodes")) if os.access(it, os.R_OK | os.W_OK)]
    if devices is None:
        devices = _granted_by_torque(len(nodes), needed)
    if gpus["check"] and devices is not None and len(devices) < needed:
        names = (*masks, "PBS_GPUFILE")
        shown = " ".join(f"{name}={os.environ[name]}" for name in names if name in os.environ)
        raise Fatal(f"the job needs {needed} GPUs, and was granted {len(devices)}: {shown}")
    # With no batch system to count a host's GPUs, clusters may share them.
    uncounted = gpus["ungranted"] or settings.get("joined")
    scope = gpus["claims"] if uncounted else f"kluster-{masks[0]}-"
    # An index means the same device only to jobs that see the same nodes.
    view = str(sorted(Path(it).stat().st_rdev for it in nodes))
    # The devices that an allocation was granted are divided among its own workers alone.
    view += os.environ.get("KLUSTER_ALLOCATION", "") if devices else ""
    prefix = f"{scope}{zlib.crc32(view.encode()):x}-"
    if devices is None:
        devices = _claim_unnamed(slices or _indices(len(nodes)), needed, prefix, gpus)
    else:  # A mask may list more than the job needs, such as all of the node's.
        ours = _claim(devices, needed, prefix)
        chosen = (ours + [device for device in devices if device not in ours])[:needed]
        devices = [device for device in devices if device in chosen]
    for mask in gpus["all_masks"]:
        os.environ.pop(mask, None)
    return [{masks[0]: ",".join(devices[at : at + each])} for at in range(0, needed, each)]


def _indices(count: int) -> list[str]:
    return list(map(str, range(count)))


def _glob(pattern: str | None) -> list[str]:
    return sorted(glob.glob(pattern or ""))  # noqa: PTH207


def _slices(command: Sequence[str] | None) -> list[str]:
    """The devices by UUID, if any is a MIG slice: before R570, an index finds only one slice."""
    listed = ""
    if command:
        with suppress(OSError, subprocess.TimeoutExpired):
            listed = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    return _LISTED.findall(listed) if "UUID: MIG-" in listed else []


def _granted_by_torque(visible: int, needed: int) -> list[str] | None:
    """The devices of the job's first node in $PBS_GPUFILE, whose lines are like `node7-gpu2`."""
    if not os.environ.get("PBS_GPUFILE"):
        return None
    path, lines = Path(os.environ["PBS_GPUFILE"]), []
    with suppress(OSError):  # A job that Torque gave no GPUs has no such file.
        lines = re.findall(r"(\S+)-gpu(\d+)", path.read_text())
    if visible > needed and not os.path.exists(path.parent):  # noqa: PTH110
        raise Fatal(
            f"gpus: Torque names the job's GPUs in {path}, which the job cannot see; "
            f"for an image, add APPTAINER_BIND: {path.parent} to env"
        )
    devices = [index for host, index in lines if host == lines[0][0]]
    # The file has the node's numbers, and a cgroup numbers the job's devices from 0.
    return (_indices(visible) if len(devices) == visible else devices) or None


def _claim_unnamed(visible: list[str], needed: int, prefix: str, gpus: Settings) -> list[str]:
    """Devices for a job that was not told which are its own. No other job has claimed them."""
    # GPUs may be only declared, or have no nodes. `check` then says what is wrong, if it is on.
    beyond = [] if visible and gpus["check"] else _indices(1024)[len(visible) :]
    ours = _claim(visible + beyond, needed, prefix)
    if len(ours) < needed:
        raise Fatal(
            f"gpus: the job needs {needed}, and finds {len(ours)} free of the {len(visible)} that "
            f"it sees on {socket.gethostname()}; ask for fewer GPUs or workers, or name devices "
            f"to share as {gpus['masks'][0]} in env"
        )
    return ours


def _claim(devices: Iterable[str], needed: int, prefix: str) -> list[str]:
    """Claim up to `needed` of the devices that no other job of any user on this node holds.

    A claim is the name of a socket, so it ends with this process.
    """

    def claim(device: str) -> bool:
        holder = socket.socket(socket.AF_UNIX)
        with suppress(OSError):
            holder.bind(f"\0{prefix}{device[-45:]}")
            _claims.append(holder)
            return True
        holder.close()
        return False

    return list(itertools.islice(filter(claim, devices), needed))


async def check(gpus: Settings, mask: dict[str, str]) -> None:
    """Probe the GPUs in a new process: a driver can hang or crash, and reads its mask once."""
    archive = Path(__file__).parents[__name__.count(".")]
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", _PROBE, str(archive), json.dumps(gpus)),
        env=os.environ | mask,
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        said, _ = await asyncio.wait_for(process.communicate(), _TIMEOUT)
        cause = said.decode(errors="replace").strip()
        if process.returncode and not cause:
            cause = f"the driver crashed, with status {process.returncode}"
    except asyncio.TimeoutError:
        process.kill()
        cause = f"the driver gave no answer in {_TIMEOUT} s"
    if process.returncode != 0:
        ((name, devices),) = mask.items()
        raise Fatal(
            f"gpu_check: {name}={devices} is unusable on {socket.gethostname()}: {cause}. "
            f"{_missing_groups(gpus)}For GPUs that are only declared, set gpu_check: false"
        )


def _missing_groups(gpus: Settings) -> str:
    """The remedy, if the driver's nodes are open only to groups that this process is not in."""
    closed, ours = {}, {os.getgid(), *os.getgroups()}
    for node in (*_glob(gpus.get("control_node")), *_glob(gpus.get("device_nodes"))):
        about = Path(node).stat()
        if about.st_mode & 0o022 == 0o020 and about.st_gid not in ours:
            closed[node] = about.st_gid
    groups = sorted(set(closed.values()))
    if not groups:
        return ""
    return (
        f"To open {next(iter(closed))}, the job needs the groups {groups}. In a pod, set "
        f"pod: {{spec: {{securityContext: {{supplementalGroups: {groups}}}}}}}; "
        "elsewhere, ask the admin. "
    )


def probe(settings: str) -> None:
    try:
        _open_devices(json.loads(settings))
    except Fatal as cause:
        print(cause)
        sys.exit(1)


def _open_devices(gpus: Settings) -> None:
    driver = _driver(gpus["libraries"])
    start, count, get, open_context = gpus["calls"]

    def call(name: str, *arguments: object) -> None:
        if code := getattr(driver, name)(*arguments):
            raise Fatal(f"{name} failed: {_CAUSES.get(code, 'an error')} ({code})")

    found, device = ctypes.c_int(), ctypes.c_int()
    call(start, 0)
    call(count, ctypes.byref(found))
    if found.value < gpus["each"]:
        raise Fatal(f"the driver finds {found.value} of {gpus['each']} devices")
    for index in range(found.value):
        call(get, ctypes.byref(device), index)
        call(open_context, ctypes.byref(ctypes.c_void_p()), device)


def _driver(libraries: list[str]) -> Any:
    errors = []
    for entry in libraries:
        pattern = os.path.expandvars(entry).replace("{site}", sysconfig.get_path("platlib"))
        for library in _glob(pattern) if "/" in pattern else [pattern]:
            try:
                return ctypes.CDLL(library)
            except OSError as error:
                errors.append(error)
    raise Fatal(f"the driver's library cannot be loaded ({errors[0]})")
