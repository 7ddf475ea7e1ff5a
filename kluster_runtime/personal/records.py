"""The user's personal clusters, one folder each. Only atomic file operations are relied on."""

import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..backends.account.launcher import is_deleted
from ..client.settings import setting
from ..errors import KlusterError, SpecError
from ..private_files import write_private
from ..spec.units import parse_time
from .files import Ending, Record


class Records:
    def __init__(self) -> None:
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
        chosen = setting("state-dir") or state / "kluster" / "personal"
        self.root = Path(chosen).expanduser().absolute()

    def folder(self, cluster_id: str) -> Path:
        return self.root / "clusters" / cluster_id

    def new_folder(self, cluster_id: str) -> Path:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder(cluster_id).mkdir(mode=0o700, parents=True)
        return self.folder(cluster_id)

    def all_ids(self) -> list[str]:
        """The ids of all clusters, without those that lost a race for their name."""
        return [it for it in self._claims().values() if self.folder(it).exists()]

    def find(self, name_or_id: str) -> str | None:
        if Record.read(self.folder(name_or_id)):
            return name_or_id
        latest = self._latest(name_or_id)[1]
        return latest if latest and self.folder(latest).exists() else None

    def claim(self, name: str, cluster_id: str, is_active: Callable[[str], bool]) -> None:
        """Take a name. Each use of it has a numbered file, which only one writer can make."""
        while True:
            number, holder = self._latest(name)
            if holder == cluster_id:
                return
            if holder and is_active(holder):
                raise KlusterError(
                    f"name: you have a cluster {name!r} already; "
                    "attach with Cluster.from_name, stop it, or choose another name"
                )
            write_private(self.root / "names" / name / str(number + 1), cluster_id, replace=False)

    def prune(self) -> None:
        """Remove the clusters that ended longer ago than `kluster.retention`."""
        asked = setting("retention") or "never"
        try:
            before = time.time() - parse_time(asked)
        except ValueError as error:
            raise SpecError(f"kluster.retention in Dask's config: {asked!r} {error}") from None
        if before < 0:
            return
        for claim, cluster_id in self._claims().items():
            # Another process may be at the same work, and a newer release's record is not ours.
            with suppress(OSError, KlusterError):
                folder = self.folder(cluster_id)
                if (ending := Ending.read(folder)) and ending.description["stop_time"] < before:
                    # Moved first, so that nobody finds half a record.
                    (self.root / "pruned").mkdir(exist_ok=True)
                    folder.rename(self.root / "pruned" / cluster_id)
                if is_deleted(folder):
                    self._release(claim)
        shutil.rmtree(self.root / "pruned", ignore_errors=True)

    def _release(self, claim: Path) -> None:
        """Remove a name's file. The latest of a chosen name stays, for the next to count from."""
        if re.fullmatch("cluster-[0-9a-f]{6}", claim.parent.name):
            claim.unlink()
            claim.parent.rmdir()
        elif int(claim.name) < self._latest(claim.parent.name)[0]:
            claim.unlink()

    def _claims(self) -> dict[Path, str]:
        found = {}
        for claim in (self.root / "names").glob("*/[0-9]*"):
            with suppress(FileNotFoundError):
                found[claim] = claim.read_text()
        return found

    def _latest(self, name: str) -> tuple[int, str | None]:
        folder = self.root / "names" / name
        uses = folder.iterdir() if folder.is_dir() else ()
        number = max((int(it.name) for it in uses if it.name.isdigit()), default=0)
        return number, (folder / str(number)).read_text() if number else None
