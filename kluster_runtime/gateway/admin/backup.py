"""A backup is a tar.gz of the store, the keys and the audit log, with a manifest.

A restore is checked and staged by whoever asks, and finished by the next to lock the state.
"""

import gzip
import json
import logging
import os
import re
import shutil
import tarfile
import tempfile
import time
import zlib
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from ...control.model.cluster import Cluster
from ...control.model.records import ClusterRecord
from ...control.storage.pruning import piece_of
from ...control.storage.store import (
    PRUNED_IDS,
    NewerStore,
    Store,
    copy_store,
    note_pruned,
    pruned_ids,
    require_known_format,
)
from ...errors import GatewayError
from ...private_files import write_private
from ..process.state import StateDir

log = logging.getLogger("kluster")

FORMAT = 1
_MOST_BATCHES_A_SECOND = 10
_MANIFEST, _STORE = "backup.json", "store.sqlite"
_OTHERS = rf"keys/\w+\.key|proxy\.json|audit(-\w+)?\.log|{re.escape(PRUNED_IDS)}"
# What is there is newer: the log has gone on, and a running proxy has its key.
_ONLY_IF_LOST = r"keys/proxy\.key|proxy\.json|audit.*"


def write_backup(state: StateDir, archive: BinaryIO) -> None:
    if not state.store.exists():
        raise GatewayError(f"there is no store in {state.path}; has this gateway ever run?")
    with (
        tempfile.TemporaryDirectory(prefix="kluster-backup-") as scratch,
        tarfile.open(fileobj=archive, mode="w|gz") as tar,
    ):
        made = datetime.now(UTC).isoformat(timespec="seconds")
        write_private(Path(scratch, _MANIFEST), json.dumps({"format": FORMAT, "time": made}))
        (copy := Path(scratch, _STORE)).touch(mode=0o600)
        copy_store(state.store, copy)
        _require_whole(copy, f"the store {state.store}")
        for name in (_MANIFEST, _STORE):
            tar.add(Path(scratch, name), name)
        for name in _other_files(state.path):
            with (state.path / name).open("rb") as file:
                tar.addfile(tar.gettarinfo(arcname=name, fileobj=file), file)


def stage_restore(state: StateDir, archive: BinaryIO) -> str:
    """Check and unpack a backup, and return when it was made. A refused one leaves nothing."""
    require_known_format(state.store)
    state.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=state.path, prefix=".restore-") as scratch:
        folder = Path(scratch, "files")
        made = _unpack(archive, folder)
        _require_whole(folder / _STORE, "the backup's store")
        with closing(Store(folder / _STORE)) as store:
            for record in store.not_ended():
                _mark_restored(record, time.time())
                store.save(record)
        _place_audit_log(folder / state.audit_log.name, state, made)
        shutil.rmtree(state.restore, ignore_errors=True)
        folder.rename(state.restore)
    return made.isoformat()


def _mark_restored(record: ClusterRecord, now: float) -> None:
    """A running cluster's record knows nothing of the jobs that came after the backup."""
    record.restored = True
    # Jobs are named for their batch, and Dask refuses a second worker of one name.
    for name in record.spec.groups:
        record.groups[name].batches += int(abs(now - record.start_time) * _MOST_BATCHES_A_SECOND)
    Cluster(record, now).tell("the gateway was restored from a backup", now)


def finish_restore(state: StateDir) -> None:
    """Put a staged backup in place, under the caller's lock. After a crash, it can run again."""
    if not state.restore.exists():
        return
    note_pruned(state.path, pruned_ids(state.restore) - pruned_ids(state.path))
    (state.restore / PRUNED_IDS).unlink(missing_ok=True)
    for name in _other_files(state.restore):
        target = state.path / name
        if not (target.exists() and re.fullmatch(_ONLY_IF_LOST, name)):
            target.parent.mkdir(mode=0o700, exist_ok=True)
            (state.restore / name).replace(target)
    if (staged := state.restore / _STORE).exists():
        with closing(Store(staged)) as store:
            store.drop(pruned_ids(state.path))
        whole = _keep_what_is_newer(state.store, staged)
        if not whole:
            log.warning("the damaged store is kept as store.damaged; it holds clusters' keys")
        for end in ("-wal", "-shm", ""):
            with suppress(FileNotFoundError):
                if whole:
                    Path(f"{state.store}{end}").unlink()
                else:
                    Path(f"{state.store}{end}").replace(state.path / f"store.damaged{end}")
        staged.replace(state.store)
    shutil.rmtree(state.restore)
    log.info("restored a backup")


def _place_audit_log(staged: Path, state: StateDir, made: datetime) -> None:
    """Keep the backup's audit log as a piece beside the present one, if that lacks its lines."""
    if not staged.exists():
        return
    lines = staged.read_bytes()
    for present in state.path.glob("audit*.log"):
        with present.open("rb") as file:
            if file.read(len(lines)) == lines:
                return staged.unlink()
    if state.audit_log.exists():
        # A second on, since the backup may hold a piece that was cut in its own second.
        staged.rename(piece_of(staged, made.timestamp() + 1))


def _keep_what_is_newer(present: Path, staged: Path) -> bool:
    """Copy newer records into the staged store. False if the present store is damaged.

    Going back to the backup's records would orphan jobs, and revive ended clusters.
    """
    if not present.exists():
        return True
    try:
        newer = Store(present)
    except NewerStore:
        raise
    except GatewayError:
        return False
    with closing(newer), closing(Store(staged)) as store:
        store.take_from(newer)
        return newer.is_whole()


def _other_files(folder: Path) -> list[str]:
    names = (str(it.relative_to(folder)) for it in (*folder.glob("*"), *folder.glob("keys/*")))
    return sorted(name for name in names if re.fullmatch(_OTHERS, name))


def _unpack(archive: BinaryIO, folder: Path) -> datetime:
    (folder / "keys").mkdir(mode=0o700, parents=True)
    try:
        with gzip.open(archive) as plain, tarfile.open(fileobj=plain, mode="r|") as tar:
            for member in tar:
                known = member.name in (_MANIFEST, _STORE) or re.fullmatch(_OTHERS, member.name)
                if known and member.isfile() and (content := tar.extractfile(member)):
                    (folder / member.name).touch(mode=0o600)
                    with (folder / member.name).open("wb") as file:
                        shutil.copyfileobj(content, file)
                        file.flush()
                        os.fsync(file.fileno())
            plain.read()  # The checksum is at the end.
        manifest = json.loads((folder / _MANIFEST).read_text())
        if manifest["format"] > FORMAT:
            raise GatewayError(
                f"the backup has format {manifest['format']}; install the release that wrote it"
            )
        if not (folder / _STORE).stat().st_size:
            raise ValueError
        return datetime.fromisoformat(manifest["time"])
    except (
        *(tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError),
        *(FileNotFoundError, ValueError, LookupError, TypeError),
    ):
        raise GatewayError(
            "this is not a whole backup of `kluster gateway backup`; nothing was changed"
        ) from None


def _require_whole(path: Path, what: str) -> None:
    try:
        with closing(Store(path)) as store:
            whole = store.is_whole()
    except GatewayError as error:
        raise GatewayError(str(error).replace(str(path), what)) from None
    if not whole:
        raise GatewayError(f"{what} is damaged; restore an earlier backup")
