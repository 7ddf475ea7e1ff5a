"""The user's personal clusters, one folder each. Only atomic file operations are relied on."""

import os
from collections.abc import Callable
from pathlib import Path

from ..errors import KlusterError
from ..private_files import write_private
from ..spec.head import Record
from .settings import setting


class Records:
    def __init__(self) -> None:
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
        self.root = (
            Path(setting("state-dir") or state / "kluster" / "personal").expanduser().absolute()
        )

    def folder(self, cluster_id: str) -> Path:
        return self.root / "clusters" / cluster_id

    def new_folder(self, cluster_id: str) -> Path:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder(cluster_id).mkdir(mode=0o700, parents=True)
        return self.folder(cluster_id)

    def all_ids(self) -> list[str]:
        """Of the clusters that won their names."""
        claimed = (claim.read_text() for claim in (self.root / "names").glob("*/[0-9]*"))
        return [cluster_id for cluster_id in claimed if self.folder(cluster_id).exists()]

    def find(self, name_or_id: str) -> str | None:
        if Record.read(self.folder(name_or_id)):
            return name_or_id
        latest = self._latest(name_or_id)[1]
        return latest if latest and self.folder(latest).exists() else None

    def claim(self, name: str, cluster_id: str, is_active: Callable[[str], bool]) -> None:
        """Each use of a name has a numbered file, and only one writer can make the next."""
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

    def _latest(self, name: str) -> tuple[int, str | None]:
        folder = self.root / "names" / name
        uses = (
            (int(it.name) for it in folder.iterdir() if it.name.isdigit())
            if folder.is_dir()
            else ()
        )
        number = max(uses, default=0)
        return number, (folder / str(number)).read_text() if number else None
