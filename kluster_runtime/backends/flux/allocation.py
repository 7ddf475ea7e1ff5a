"""The Flux instance that this process is in, if `flux batch` or `flux alloc` has started it."""

from ..account import Account
from ..base import BackendError, Node, OwnJob
from ..nodes import memory_share, numbers
from . import replies
from .replies import lookup


async def own_job(account: Account) -> OwnJob | None:
    # Only an instance that is itself a job has this attribute.
    job_id = await account.run(["flux", "getattr", "jobid"])
    if job_id.code != 0:
        return None
    resources = replies.document(await account.run(["flux", "resource", "R"]))
    entries, nodes = lookup(resources, "execution", "R_lite"), {}
    for entry in entries if isinstance(entries, list) else ():
        cores, gpus = (numbers(str(lookup(entry, "children", it))) for it in ("core", "gpu"))
        # The variables that Flux would give a job. It counts no memory.
        mask = f"CUDA_VISIBLE_DEVICES={','.join(map(str, gpus))}", "CUDA_DEVICE_ORDER=PCI_BUS_ID"
        for rank in numbers(str(lookup(entry, "rank"))) if cores else ():
            launcher = ("flux", "exec", "-r", str(rank), "env", *(mask if gpus else ()))
            nodes[rank] = Node(launcher, len(cores), memory_share(len(cores)), len(gpus))
    if not nodes:
        raise BackendError(f"cannot tell the nodes of Flux's job {job_id.out.strip()}")
    return OwnJob(f"Flux's job {job_id.out.strip()}", [nodes[rank] for rank in sorted(nodes)])
