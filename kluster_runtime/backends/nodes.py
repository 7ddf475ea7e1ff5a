"""A job of several nodes: its script starts a second one on each, for that node's workers."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from .base import JobBatch
from .script import interpreter

# The nodes get a job's signals themselves. A launcher that died of one would take its node along.
_OUTLAST_SIGNALS = "trap '' INT TERM USR1 USR2"
_ONE_BY_ONE = """\
start_node() {{ {command}; }}
for ((node = 0; node < {nodes}; node++)); do
  start_node {node_script} $node &
  launchers+=($!)
done
status=0
for launcher in "${{launchers[@]}}"; do wait $launcher || status=$?; done
exit $status"""


@dataclass(frozen=True)
class NodeLauncher:
    """How a batch system starts a command on the nodes of a job."""

    command: str
    """Shell code that runs `"$@"` on the job's node `$node`, counted from 0, and waits for it.
    Empty where the system itself runs the job's script on every node."""
    rank: str = ""
    """For a `command` that starts all nodes at once: the variable in which each has its number."""

    @property
    def opening(self) -> str:
        """The line by which a node's script tells its workers which node they are on."""
        return f"export KLUSTER_NODE=${self.rank or 2}"


def node_script_name(batch: JobBatch) -> str:
    """The script of each node. Its first argument is the job's place in its batch."""
    return f"{batch.name}.node.sh"


def launch_script(
    batch: JobBatch, directives: Sequence[str], index: str, launcher: NodeLauncher
) -> bytes:
    """Write the job's own script, which ends when all of its nodes have."""
    path = batch.folder / node_script_name(batch)
    node_script = f'{interpreter(batch.shape)} {shlex.quote(str(path))} "{index}"'
    start = f"set -- {node_script}\n{launcher.command}"
    if not launcher.rank:
        nodes = batch.shape.job_nodes
        start = _ONE_BY_ONE.format(command=launcher.command, nodes=nodes, node_script=node_script)
    return "\n".join(["#!/bin/bash", *directives, _OUTLAST_SIGNALS, start, ""]).encode()


def numbers(ranges: str) -> list[int]:
    """Read a list of cores or ranks, such as `0-3,7`."""
    spans = re.findall(r"(\d{1,5})(?:-(\d{1,5}))?", ranges, re.ASCII)
    return [it for first, last in spans for it in range(int(first), int(last or first) + 1)]


def memory_share(cores: int) -> int:
    """The memory that goes with these cores on this host, for a system that counts none."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return int(total * min(1, cores / (os.cpu_count() or 1)))
