"""What a job asks qsub for: its shape in the cell's own names, and then the user's options."""

import math
import re
from fnmatch import fnmatchcase

from ...spec.cluster import JobShape
from ...spec.gpus import VENDORS
from ...spec.model import nearest
from ...spec.units import NEVER, format_memory
from ..base import Refused
from . import directives
from .cell import USUAL_ENVIRONMENTS, Cell, ParallelEnvironment, Resource
from .directives import FIELD, GPUS, MEMORY, Options

_GPU_TYPES = ("gpu_type", "gputype", "gpu_model", "gpu_name")
# These limit address space. Libraries and threads' stacks take much of it, and little memory.
_ADDRESS_SPACE = ("h_vmem", "s_vmem", "h_data")
_SPACE_FOR_A_PROCESS = 2**30
_SPACE_FOR_A_CORE = 2**27

# After exit status 99 Grid Engine runs a job again, and after 100 it keeps the job in its queue.
_PLAIN_EXIT = "trap 'case $? in 99 | 100) builtin exit 1; esac' EXIT"
# Under a limit, malloc must not reserve room for each thread. Some releases also make each
# thread's stack as large as the limit.
_WITHIN_ADDRESS_SPACE = """\
if [ "$(ulimit -v)" != unlimited ]; then
  echo "kluster: Grid Engine limits this job's address space to $(($(ulimit -v) / 1024)) MiB"
  [ "$(ulimit -v)" -ge {least} ] || {{
    echo "kluster: that is below its memory; add the directive -l h_vmem={{memory}}"
    exit 1
  }}
  export MALLOC_ARENA_MAX=${{MALLOC_ARENA_MAX:-2}}
  [ "$(ulimit -s)" = unlimited ] || [ "$(ulimit -s)" -le 65536 ] || ulimit -S -s 8192
fi"""
# Where qconf is denied, only the job can see what a parallel environment's allocation rule is.
_ON_ITS_HOSTS = """\
if [ -r "${{PE_HOSTFILE-}}" ] &&
  ! awk '{{ n += !s[$1]++ }} END {{ exit n != {nodes} }}' "$PE_HOSTFILE"; then
  echo "kluster: -pe $PE has put $NSLOTS slots on $NHOSTS host(s), and the job needs {nodes};" \\
    "in the directive -pe NAME {{cores}}, name one whose allocation rule is {rule}"
  exit 1
fi"""
# A resource map names the job's devices, as `0 1` or `gpu0 gpu1`. Sites' prologs set SGE_GPU.
_GPU_MASK = """\
for kluster_gpus in {granted} "${{SGE_GPU-}}"; do
  kluster_gpus=${{kluster_gpus//gpu}}
  [[ ! $kluster_gpus =~ ^[0-9][0-9,\\ ]*$ ]] || export {mask}=${{{mask}-${{kluster_gpus// /,}}}}
done"""


def resources_used(shape: JobShape) -> frozenset[str]:
    """The names, in lower case, of the resources whose way of counting may matter to the job."""
    given = directives.parse(shape.directives).items()
    templates = (name.partition("-l ")[2].lower() for name, it in given if FIELD.search(it))
    return frozenset((*MEMORY, *GPUS, *templates))


def environments(shape: JobShape, cell: Cell) -> list[ParallelEnvironment]:
    """The parallel environments that can hold the job, best first. Empty if it needs none."""
    cores, nodes = shape.job_cpu, shape.job_nodes
    pattern, _, slots = directives.parse(shape.directives).get("-pe", "").partition(" ")
    if not pattern and nodes == 1 and (cores == 1 or "-pe" in directives.skipped(shape)):
        return []
    named = [it for it in cell.environments if fnmatchcase(it.name, pattern or "*")]
    if pattern and not cell.environments and not cell.from_qconf:
        named = [ParallelEnvironment(pattern, None)]  # qsub will say if there is none.
    if pattern and not named:
        known = nearest(pattern, [it.name for it in cell.environments])
        raise Refused(f"directives: the cell has no parallel environment {pattern!r}; {known}")
    taken = {it: it.slots_per_host(cores, nodes) or 0 for it in named}
    fitting = [it for it in named if (taken[it] == cores if slots.isdecimal() else taken[it])]
    fitting = [it for it in fitting if it.rule or pattern]
    if slots == "{cores}" and cores * nodes == 1:  # The scheduler gets its groups' template.
        return [it for it in fitting if it.rule and taken[it] == 1]
    if fitting:
        return sorted(fitting, key=lambda it: (taken[it], it.name not in USUAL_ENVIRONMENTS))
    if not cell.from_qconf:
        key, rule = (
            ("nodes", f"{cores} and control_slaves") if nodes > 1 else ("cores", "$pe_slots")
        )
        found = ", ".join(it.name for it in cell.environments[:20]) or "none"
        raise Refused(
            f"{key}: this needs a parallel environment with the allocation rule {rule}, and qconf "
            f"shows no rules to this host; ask the admin which has it (found: {found}), and add "
            "the directive -pe NAME {cores}"
        )
    rules = ", ".join(f"{it.name} has {it.rule}" for it in named[:20]) or "the cell has none"
    if nodes > 1:
        raise Refused(
            f"nodes: this needs a parallel environment with control_slaves and the allocation rule "
            f"{cores} ({rules}); change cores or processes, or remove nodes and raise maximum"
        )
    raise Refused(
        f"cores: {cores} slots on one host need a parallel environment with the allocation rule "
        f"$pe_slots ({rules}); ask for one core, or set job_cpu: 1"
    )


def options(shape: JobShape, cell: Cell, environment: ParallelEnvironment | None) -> Options:
    given, skipped = directives.parse(shape.directives), directives.skipped(shape)
    given.pop("-pe", None)
    slots = (environment and environment.slots_per_host(shape.job_cpu, shape.job_nodes)) or 1
    ours = {
        "-q": shape.queue,
        "-P" if cell.projects or not cell.from_qconf else "-A": shape.account,
        "-l h_rt": shape.walltime != NEVER and str(math.ceil(shape.walltime)),
        "-m": "n",
        "-r": "n",
        "-w": "e",
    }
    # Each memory that the cell counts has a default, which would otherwise be the job's.
    ours |= {f"-l {it.name}": "{memory}" for it in _among(MEMORY, cell) if it.kind == "MEMORY"}
    ours |= _gpu_request(shape, cell, given, skipped)
    replaced = skipped | {f"-l {it.name}" for name in given if (it := _resource(name, cell))}
    asked = {name: it for name, it in ours.items() if it and name not in replaced} | given
    _check_fixed_gpus(shape, cell, given, slots)
    shape = shape.changed(job_mem=_job_memory(shape, cell, given))
    filled = {name: _filled(it, shape, _resource(name, cell), slots) for name, it in asked.items()}
    if environment:
        filled["-pe"] = f"{environment.name} {slots * shape.job_nodes}"
    return {name: it for name, it in filled.items() if it is not None}


def arguments(asked: Options) -> list[str]:
    words = []
    for name in sorted(asked, key=lambda it: it.startswith("-soft")):
        words += f"{name}{'=' if '-l ' in name else ' '}{asked[name]}".split()
    return words


def shown(asked: Options) -> str:
    """The options that decide where a job can run."""
    return " ".join(arguments({it: asked[it] for it in asked if it not in ("-m", "-r", "-w")}))


def prologue(shape: JobShape, asked: Options) -> list[str]:
    """The lines that each node runs first."""
    lines = [_PLAIN_EXIT, _WITHIN_ADDRESS_SPACE.format(least=shape.memory // 1024)]
    if "-pe" in asked:
        rule = f"job_cpu ({shape.job_cpu})" if shape.job_nodes > 1 else r"\$pe_slots"
        lines.append(_ON_ITS_HOSTS.format(nodes=shape.job_nodes, rule=rule))
    if shape.gpus:
        names = (it[3:] for it in asked if re.fullmatch(r"-l \w*(gpu|cuda)\w*", it, re.I))
        granted = " ".join(f'"${{SGE_HGR_{name}-}}"' for name in names)
        lines.append(_GPU_MASK.format(granted=granted, mask=VENDORS[shape.gpu_vendor].masks[0]))
    return lines


def _resource(option: str, cell: Cell) -> Resource | None:
    return cell.resources.get(option.partition("-l ")[2])


def _among(names: tuple[str, ...], cell: Cell) -> list[Resource]:
    """The consumables that have one of these names."""
    found = (it for name in names for it in cell.resources.values() if it.name.lower() == name)
    return [it for it in dict.fromkeys(found) if it.consumable != "NO"]


def _gpu_request(shape: JobShape, cell: Cell, given: Options, skipped: set[str]) -> Options:
    asked, templates = {}, " ".join(given.values())
    if shape.gpus and "{gpus}" not in templates:
        if counted := _among(GPUS, cell):
            asked[f"-l {counted[0].name}"] = "{gpus}"
        elif "-l gpu" not in skipped:
            raise Refused(
                "gpus: the cell counts no resource with a name like gpu; add the directive "
                "-l NAME={gpus}, or set skip_directives: [gpu] if the queue gives GPUs unasked"
            )
    if shape.gpu_type and "{gpu_type}" not in templates:
        if typed := next((it for it in _GPU_TYPES if it in cell.resources), None):
            asked[f"-l {typed}"] = "{gpu_type}"
        elif (flag := cell.resources.get(shape.gpu_type)) and flag.kind == "BOOL":
            asked[f"-l {flag.name}"] = "true"
        else:
            raise Refused(
                "gpu_type: the cell has no resource with a name like it; add the directive "
                "-l NAME={gpu_type}, or remove the key"
            )
    return asked


def _per_slot(resource: Resource) -> bool:
    """Limits are for each slot even where nothing counts them."""
    is_limit = resource.consumable == "NO" and resource.name[:2] in ("h_", "s_")
    return is_limit or resource.consumable in ("YES", "UNKNOWN")


def _job_memory(shape: JobShape, cell: Cell, given: Options) -> int:
    """`job_mem` takes a directive's amount for each slot. Only the cell can tell if it is."""
    memory, used = shape.job_mem, shape.memory * shape.per_node
    for name, amount in directives.fixed_memory(given).items():
        if name not in cell.resources or _per_slot(cell.resources[name]):
            continue
        # One that only chooses hosts may be small, unless the workers' limits have come from it.
        binds = cell.resources[name].consumable != "NO" or shape.job_mem - used < shape.per_node
        if binds and amount < used:
            raise Refused(
                f"memory: the cell counts {name} once, and not for each slot, so the job has only "
                f"{format_memory(amount)}; set memory, and write {name}={{memory}}"
            )
        memory = min(memory, max(amount, used))
    return memory


def _check_fixed_gpus(shape: JobShape, cell: Cell, given: Options, slots: int) -> None:
    for it in _among(GPUS, cell):
        count = given.get(f"-l {it.name}", "")
        times = slots if it.consumable in ("YES", "UNKNOWN") else 1
        if re.fullmatch(r"\d{1,6}(\.\d+)?", count) and float(count) * times < shape.job_gpus - 0.01:
            raise Refused(
                f"gpus: a job needs {shape.job_gpus}, and the directive '{it.name}={count}' asks "
                f"for fewer; write {it.name}={{gpus}}"
            )


def _filled(value: str, shape: JobShape, resource: Resource | None, slots: int) -> str | None:
    """Fill in the fields, in the way that the cell counts the resource. None if one is empty."""
    name, counted = (resource.name, resource.consumable) if resource else ("", "NO")
    shares = slots if resource and _per_slot(resource) else 1
    memory = shape.job_mem
    if name in _ADDRESS_SPACE:
        memory += _SPACE_FOR_A_PROCESS * shape.per_node + _SPACE_FOR_A_CORE * shape.job_cpu
    if "{gpus}" in value and shape.gpus and resource:
        if counted == "UNKNOWN" and slots > 1:
            raise Refused(
                f"gpus: this host cannot find out how the cell counts {name}; add the directive "
                f"-l {name}={shape.job_gpus} if that is for each job, or "
                f"-l {name}={_share(shape.job_gpus, slots)} if it is for each slot"
            )
        if counted == "JOB" and shape.job_nodes > 1:
            raise Refused(f"nodes: the cell counts {name} only on a job's first host; remove nodes")
        if resource.kind == "RSMAP" and shape.job_gpus % shares:
            raise Refused(
                f"gpus: the cell gives whole GPUs to each of the job's {slots} slots; "
                f"set job_cpu: {shape.job_gpus}"
            )
    fields = {
        "cores": slots,
        "memory": f"{math.ceil(memory / shares / 2**20)}M",
        "gpus": shape.gpus and _share(shape.job_gpus, shares),
        "gpu_type": shape.gpu_type,
    }
    if not all(fields[it] for it in FIELD.findall(value)):
        return None
    return FIELD.sub(lambda field: str(fields[field[1]]), value)


def _share(gpus: int, shares: int) -> str:
    """Rounded down, so that the shares of a host's last GPU still fit."""
    return f"{gpus * 10**4 // shares / 10**4:.10g}"
