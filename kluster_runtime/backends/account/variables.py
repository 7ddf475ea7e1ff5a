"""Which of a caller's variables reach the batch commands, and which reach a job."""

import os
import re
from collections.abc import Mapping

# These would change a request, hide a job, or belong to the job that the caller is in.
_OF_A_BATCH_SYSTEM = re.compile(
    r"(SLURM(?!_CONF)|SBATCH|SALLOC|SRUN|SQUEUE|SCANCEL|SCONTROL|PMIX?|KLUSTER)D?_.*"
    r"|PBS_(O_|JOB|ARRAY|V?NODE|NUM_|NP$|QUEUE$|ENVIRONMENT|TASKNUM|MOMPORT|GPUFILE|DPREFIX).*"
    r"|FLUX_(JOBS?_|TASK_|PMI_|KVS_NAMESPACE|ENCLOSING_ID|TERMINUS_).*"
    r"|_CONDOR_(SCRATCH_DIR|SLOT.*|JOB_.*|MACHINE_AD|WRAPPER_.*|CHIRP_.*|ANCESTOR_.*|Assigned.*)"
    r"|SGE_(O_|TASK_|STD|JOB_|HGR_|ACCOUNT|BINDING|CWD_PATH).*|JOB_(ID|NAME|SCRIPT)|PE_HOSTFILE"
    r"|SGE_GPU|N(SLOTS|HOSTS|QUEUES)"
    r"|LSB_(JOB|BATCH_JID|HOSTS|MCPU_|DJOB_|EXEC_|SUB_|QUEUE|AFFINITY_|BIND_|ECHKPNT_|ERRORFILE).*"
    r"|LSB_(OUTPUTFILE|OUTDIR|CHKFILENAME|TRAPSIGS|RES_REQ|EFFECTIVE_RSRCREQ)|LS_(JOBPID|SUBCWD)"
    r"|LSF_PM_.*"
)
_IN_A_JOB = (
    "SLURM_JOB_ID", "PBS_JOBID", "FLUX_JOB_ID", "FLUX_ENCLOSING_ID", "_CONDOR_JOB_AD",
    "SGE_JOB_SPOOL_DIR", "LSB_JOBID",
)  # fmt: skip
_OF_AN_ALLOCATION = re.compile(r"TMPDIR|NCPUS|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL")
# Bash sets these, and refuses to assign some of them.
_OF_A_SHELL = re.compile(r"BASH\w*|SHELLOPTS|E?UID|PPID|(OLD)?PWD|SHLVL|SECONDS|HOSTNAME|PATH|_")
# It keeps Kluster's own commands from waiting for ever for an LSF that is down.
_OF_OUR_COMMANDS = ("LSB_NTRIES",)
# A job's leads to the broker on its own node. The caller's may be a socket on another.
_OF_A_NODE = ("FLUX_URI",)
# With these, `bash -c` takes itself for sshd's child and reads ~/.bashrc, which may print.
_OF_SSHD = ("SSH_CLIENT", "SSH2_CLIENT")
# By these, a launcher finds the job that it is in. A job's others would change what it starts.
_OF_OWN_JOB = re.compile(
    r"SLURM_JOB_ID|FLUX_URI|PBS_(JOBID|JOBCOOKIE|NODEFILE|V?NODENUM|TASKNUM|MOMPORT|ENVIRONMENT)"
)


def is_one_of_many(environ: Mapping[str, str]) -> bool:
    """Whether a launcher, such as srun or mpirun, has started this command several times."""
    counts = ("SLURM_STEP_NUM_TASKS", "FLUX_JOB_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
    return any(environ.get(name, "1") != "1" for name in counts)


def of_own_job(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if _OF_OWN_JOB.fullmatch(name)}


def for_commands(environ: Mapping[str, str]) -> dict[str, str]:
    in_job = any(name in environ for name in _IN_A_JOB)
    return {
        name: value
        for name, value in environ.items()
        if not (_OF_A_BATCH_SYSTEM.fullmatch(name) or name in _OF_SSHD)
        and not (in_job and _OF_AN_ALLOCATION.fullmatch(name))
        and not re.search("[\ud800-\udfff]", name + value)
    }


def for_job(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that a job's script can export without undoing what the job was given."""
    return {
        name: value
        for name, value in environ.items()
        if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
        and not (_OF_A_SHELL.fullmatch(name) or _OF_AN_ALLOCATION.fullmatch(name))
        and name not in (*_OF_A_NODE, *_OF_OUR_COMMANDS)
    }


def on_this_node(environ: Mapping[str, str]) -> dict[str, str]:
    """Another host's variables for commands, with this node's way to the batch system."""
    return {**environ, **{name: os.environ[name] for name in _OF_A_NODE if name in os.environ}}
