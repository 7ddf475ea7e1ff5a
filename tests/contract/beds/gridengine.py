from contextlib import contextmanager

from kluster_runtime.backends import make_backend

from ...gridengine import new_cell
from ..bed import Bed


@contextmanager
def opened(folder):
    with new_cell() as cell:
        # Grid Engine only counts GPUs. Sites that name a job's devices do so in a script like this.
        (starter := cell.folder / "starter").write_text(
            "#!/bin/bash\n"
            "count=$(qstat -j $JOB_ID | sed -n 's/^hard resource_list.*gpu=\\([0-9]*\\).*/\\1/p')\n"
            '[ -z "$count" ] || export SGE_HGR_gpu=$(seq -s " " -f gpu%g 0 $((count - 1)))\n'
            'exec "$@"\n'.replace("qstat", f"{cell.folder}/commands/qstat")
        )
        starter.chmod(0o755)
        cell.run("qconf", "-mattr", "queue", "starter_method", starter, "short.q")
        yield Bed(
            "gridengine",
            make_backend("gridengine"),
            folder / "50% of it",
            cell.env,
            waiting={"queue": "closed.q"},
            impossible={"memory": "1TiB"},
            # qconf tells this host nothing, so the parallel environment must be named.
            wide={"job_cpu": 2, "directives": ["-pe two_each {cores}"]},
            gpu={"queue": "short.q", "gpu_type": "a100"},
        )
