"""Virtual environments that stand side by side, and the link that names the one in use.

A virtual environment works only under the path that it was made at, so a build never moves.
"""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

NEWEST = "newest"
"""The link, among the builds, to the one that the roles have last asked for."""
RELEASE = "release"
"""The file, in a whole build, that names the release of Kluster in it."""


class Builds:
    """The builds in `folder`, and the `link` to the current one.

    Earlier releases of Kluster built where the link now is, so `link` may be such a build itself.
    """

    def __init__(self, link: str | Path, folder: str | Path, *, check_mode: bool = False) -> None:
        self.link, self.folder, self.check_mode = Path(link), Path(folder), check_mode
        self.previous_link = self.folder / "previous"
        self.changes: list[str] = []

    @property
    def in_place(self) -> Path | None:
        """An earlier release's build that stands where the link belongs."""
        return self.link if self.link.is_dir() and not self._target(self.link) else None

    @property
    def current(self) -> Path | None:
        return self.in_place or self._target(self.link)

    @property
    def newest(self) -> Path | None:
        return self._target(self.folder / NEWEST)

    @property
    def previous(self) -> Path | None:
        return self._target(self.previous_link)

    def all(self) -> list[Path]:
        beside = [it for it in self.folder.glob("*") if it.is_dir() and not it.is_symlink()]
        # Whatever else someone has put in the link's place is not Kluster's to delete.
        earlier = [self.link] if self.in_place and (self.link / "pyvenv.cfg").exists() else []
        return earlier + sorted(beside)

    def with_release(self, release: str) -> Path | None:
        """The build that has this release of Kluster. The current one comes first."""
        builds = filter(None, [self.current, self.previous, *self.all()])
        return next((it for it in builds if release_of(it).startswith(release)), None)

    def holding(self, path: str) -> Path | None:
        """The build that a program is in, such as BUILD/bin/python."""
        if not path.startswith(f"{self.link.parent}/"):
            return None  # Another path may be on a file system that hangs.
        folder = Path(path).parent.parent.resolve()
        return next((it for it in self.all() if it.resolve() == folder), None)

    def switch(self, build: Path, *, previous: Path | None = None) -> None:
        """Make `build` the current one, and name `previous` as the one to go back to."""
        if build != self.current:
            self.changes.append(f"{self.link} -> {build}")
        if self.check_mode:
            return
        if self.in_place and build != self.in_place:
            # Its scripts name the link's path, so it works again whenever the link leads to it.
            moved = self._move_in()
            previous = moved if previous == self.link else previous
        if not self.in_place:
            point(self.link, build)
        if previous:
            point(self.previous_link, previous)
        else:
            self.previous_link.unlink(missing_ok=True)

    def spare(self, keep: Iterable[Path | None] = ()) -> list[Path]:
        """The builds that nothing is known to need, beside those to `keep`."""
        needed = {self.newest, self.previous, self._target(self.link), *keep}
        if not (spare := [it for it in self.all() if it not in needed]):
            return []
        running = {self.holding(argv[0]) for argv in command_lines()}
        return [it for it in spare if it not in running]

    def prune(self, keep: Iterable[Path | None] = (), grace_seconds: float = 0) -> None:
        """Delete the builds that every call has found spare for so long."""
        spare = self.spare(keep)
        for build in self.all():
            since = self.folder / f"{build.name}.spare"
            waited = time.time() - since.stat().st_mtime if since.exists() else 0
            due = build in spare and waited >= grace_seconds
            self.changes += [f"deleted {build}"] * due
            if self.check_mode:
                continue
            if due:
                # Moved first, so that a later run finds what an interrupted one leaves.
                delete(self._move_in() if build == self.link else build)
            if due or build not in spare:
                since.unlink(missing_ok=True)
            elif not since.exists():
                since.touch()

    def remove(self) -> None:
        for path in (self.link, self.folder):
            if os.path.lexists(path):
                self.changes.append(f"deleted {path}")
                if not self.check_mode:
                    delete(path)

    def result(self) -> dict[str, object]:
        """What a module returns."""
        return {"changed": bool(self.changes), "diff": {"prepared": "\n".join(self.changes)}}

    def _move_in(self) -> Path:
        return self.link.rename(self.folder / f"earlier-{int(time.time())}")

    def _target(self, link: Path) -> Path | None:
        is_ours = link.exists() and link.resolve().parent == self.folder.resolve()
        return self.folder / link.resolve().name if is_ours else None


def point(link: Path, target: Path) -> None:
    """Switch a link at one stroke. It is relative, so that it holds under any mount point."""
    draft = link.with_name(f".{link.name}.{os.urandom(4).hex()}")
    draft.symlink_to(os.path.relpath(target.resolve(), link.parent.resolve()))
    draft.replace(link)


def delete(path: Path) -> None:
    if path.is_symlink():
        return path.unlink()
    # First, so that what an interrupted run leaves is not taken for a whole build.
    (path / RELEASE).unlink(missing_ok=True)
    shutil.rmtree(path)


def release_of(build: Path | None) -> str:
    return (build / RELEASE).read_text() if build and (build / RELEASE).exists() else ""


def installed(build: Path) -> dict[str, Path]:
    """The folder that describes each package of a build, by NAME==VERSION."""
    infos = sorted(build.glob("lib/python*/site-packages/*.dist-info"))
    return {it.stem.lower().replace("-", "==", 1).replace("_", "-"): it for it in infos}


def command_lines() -> Iterator[list[str]]:
    """Those of this host's processes."""
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            yield os.fsdecode(path.read_bytes()).split("\0")
