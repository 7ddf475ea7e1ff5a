"""dask-jobqueue's `log_directory`. Jobs write their logs in the cluster's own folder."""

import shutil
from contextlib import suppress
from pathlib import Path


def link(folder: Path, shown_at: Path) -> None:
    """Show a running cluster's folder."""
    shown_at.symlink_to(folder)


def keep(shown_at: Path) -> None:
    """Replace that link with copies of the logs, which outlast the cluster's record."""
    with suppress(OSError):  # The originals stay, for `kluster logs`.
        folder = shown_at.readlink()
        shown_at.unlink()
        shown_at.mkdir()
        for log in folder.glob("*.log"):
            shutil.copy(log, shown_at)
