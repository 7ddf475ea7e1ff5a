"""HTCondor. A batch is one of its clusters: job `i` is `CLUSTER.i`, with the tag in its ad."""

import json
import re
import socket
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress

from ...errors import SpecError
from ...spec.cluster import SCHEDULER, ClusterSpec
from ...spec.policy import Policy
from ..account import Account
from ..base import Backend, BackendError, JobBatch, JobRef, Refused, Seen, State
from ..batch import check_submitted, submit_within_quota, user_name
from ..slices import in_slices
from . import description, directives, replies, sandbox
from .machines import Machines
from .python_copies import PythonCopies
from .replies import Ad

_NO_HEAD = "a job on HTCondor cannot submit others, so the head runs here; remove the key"
# The history is one long file, which is read from its end.
_HISTORY_DEPTH = "20000"
_JOBS_IN_A_QUERY = 500


class HTCondor(Backend):
    commands = ("condor_submit", "condor_q", "condor_rm", "condor_history", "condor_status")
    optional_commands = ("condor_config_val",)
    sends_files = True
    lists_tags = True
    check_directives = staticmethod(directives.check)
    directed_keys = staticmethod(directives.directed_keys)
    directed_memory = staticmethod(directives.directed_memory)

    def __init__(self) -> None:
        self._machines = Machines()
        self._copies = PythonCopies()

    def for_personal_use(self, spec: ClusterSpec) -> ClusterSpec:
        if spec.head == "job" and "head" in spec.model_fields_set:
            raise SpecError(f"head: {_NO_HEAD}")
        scheduler = spec.scheduler.backend or "local"
        return spec.with_shape(SCHEDULER, backend=scheduler).changed(head="here")

    async def submit(self, batch: JobBatch) -> list[str]:
        if batch.submits:
            raise Refused(f"head: {_NO_HEAD}")
        if unusable := re.search(r"\$\$\(|[\n\r]", str(batch.folder)):
            raise Refused(
                f"HTCondor cannot work in {str(batch.folder)!r}, for the {unusable[0]!r} in its "
                "name; choose another state-dir or jobs_dir"
            )
        return await submit_within_quota(batch, self._submit, _filling_the_quota)

    async def write_batch(self, batch: JobBatch) -> list[str]:
        files, inputs = sandbox.files(batch)
        text = description.describe(batch, inputs, self._copies.disk(batch.folder))
        await batch.account.write(batch.folder, files | {f"{batch.name}.sub": text.encode()})
        # Run in the folder, so that its name need not be written where HTCondor expands macros.
        return ["condor_submit", "-terse", f"{batch.name}.sub"]

    async def _submit(self, batch: JobBatch) -> list[str]:
        reply = await batch.account.run(await self.write_batch(batch), batch.folder)
        check_submitted(reply, replies.NO_ANSWER, replies.QUOTA)
        ids = replies.submitted(reply, batch.count)
        given = {key for key, _ in directives.parse(batch.shape.directives)}
        if unknown := [key for key in replies.UNUSED.findall(reply.err) if key.lower() in given]:
            await self.cancel(batch.account, ids)
            raise Refused(f"directives: HTCondor knows no {unknown[0]!r}; correct it, or remove it")
        return ids

    async def poll(self, viewer: Account, jobs: Sequence[JobRef]) -> dict[JobRef, Seen]:
        owners = {uid: user_name(uid) for uid in {job.account.uid for job in jobs}}
        # A deleted account's jobs are unknown, and hide no others.
        jobs = [job for job in jobs if owners[job.account.uid]]
        theirs = f"KlusterTag isnt undefined && {_among('Owner', owners.values())}"
        ads = await _ads(viewer, ["condor_q", "-allusers"], theirs)

        def ad_of(job: JobRef) -> Ad | None:
            ad = ads.get((owners[job.account.uid], job.tag, job.index))
            return ad if ad and job.id in (None, replies.job_id(ad)) else None

        gone = [job async for job in in_slices(jobs) if not ad_of(job)][:_JOBS_IN_A_QUERY]
        if gone:
            each = (f"KlusterTag == {json.dumps(it.tag)} && ProcId == {it.index}" for it in gone)
            history = ["condor_history", "-scanlimit", _HISTORY_DEPTH, "-match", str(len(gone))]
            with suppress(BackendError):  # A pool need not keep one.
                past = await _ads(viewer, history, f"{theirs} && ({' || '.join(each)})")
                ads = {key: ad | {replies.LEFT: True} for key, ad in past.items()} | ads

        # Where users have schedds of their own, only the owner's word counts.
        seen = {
            job: Seen(State.ENDED, "no longer known to HTCondor" if job.id else "")
            for job in gone
            if job.account is viewer
        }
        idle, lacking, stuck = {}, {}, defaultdict(list)
        async for job in in_slices(jobs):
            if ad := ad_of(job):
                seen[job] = replies.seen(ad)
                if replies.lacks_python(ad):
                    lacking[job] = ad
                elif replies.is_idle(ad):
                    idle[job] = ad
                elif replies.will_not_leave(ad):
                    stuck[job.account].append(replies.job_id(ad))
        for owner, ids in stuck.items():
            with suppress(OSError):  # One account that is out of reach must not fail the poll.
                await owner.run(["condor_rm", "-forcex", *ids])
        seen |= await self._copies.send(viewer, lacking)
        return seen | await self._machines.unmatched(viewer, idle)

    async def cancel(self, account: Account, ids: Sequence[str]) -> None:
        reply = await account.run(["condor_rm", *ids])
        complaints = [line for line in reply.err.splitlines() if line.strip()]
        if reply.code != 0 and not (complaints and all(map(replies.GONE.search, complaints))):
            raise BackendError(reply.message)

    async def check(self, account: Account, policy: Policy) -> str:
        await _ads(account, ["condor_q"], "false")
        return f"HTCondor, with {await self._machines.summary(account)}"

    async def place(self, account: Account) -> str:
        # Each schedd has its own queue and ids. Several hosts may submit to one.
        reply = await account.run(["condor_q", "-totals"])
        if reply.code != 0:
            raise BackendError(reply.message)
        schedd = re.search(r"^-- (?:Schedd|Submitter): (\S+)", reply.out, re.M)
        return f"the schedd {schedd[1] if schedd else socket.gethostname()}"


def _among(attribute: str, values: Collection[str]) -> str:
    listed = ", ".join(json.dumps(value, ensure_ascii=False) for value in sorted(values))
    return f"member({attribute}, {{{listed}}})"


async def _ads(viewer: Account, command: list[str], which: str) -> dict[tuple[str, str, int], Ad]:
    """Jobs' ads by owner, tag and index. Of several with one tag, the first is the true one."""
    asked = ["-json", "-attributes", ",".join(replies.ATTRIBUTES), "-constraint", which]
    found = replies.ads(await viewer.run([*command, *asked]))
    found.sort(key=lambda ad: -ad["ClusterId"])
    return {(ad.get("Owner", ""), ad.get("KlusterTag", ""), ad["ProcId"]): ad for ad in found}


async def _filling_the_quota(batch: JobBatch, refusal: str) -> list[str] | None:
    if "MAX_JOBS_PER_OWNER" not in refusal:
        return None
    command = ["condor_q", "-json", "-attributes", "ClusterId,ProcId,JobStatus"]
    command += ["-constraint", _among("Owner", [user_name(batch.account.uid)])]
    # The schedd goes on counting jobs for a while after they have left.
    return list(map(replies.job_id, replies.ads(await batch.account.run(command)))) or None
