"""Compares the modules that a cluster has imported with one another, and with the files here."""

import importlib.util
import sys
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...agent.reloading import RELOAD
from ...agent.reloading.modules import (
    NEVER_RELOADED,
    Source,
    digest,
    imported_with,
    is_installed,
    signature,
    top_of,
)
from ...errors import KlusterError
from .code import listed, own_folders

# A loop of submits spends at most one part in so many on checks.
_REST = 20


class Edits:
    def __init__(self, warn: Callable[[str], None], *, shares_files: bool) -> None:
        self._warn, self._shares_files = warn, shares_files
        self._imported: dict[Source, Path | None] = {}
        """Each with its file here."""
        self._read: dict[Path, tuple[object, str]] = {}
        self._told: set[object] = set()
        self._lock = threading.RLock()
        self._rests_until = 0.0
        self._later: threading.Timer | None = None

    def note(self, imported: Iterable[Any], *, is_all: bool) -> None:
        """Take in what the cluster has imported. It says so before it reports a task's end."""
        with self._lock:
            known, sources = self._imported, [Source(*it) for it in imported]
            new = {it: self._file_of(it) for it in sources if it not in known}
            self._imported = {it: known.get(it) for it in sources} | new if is_all else known | new
            # An edit may show only now, as a new worker imports what an old one has.
            names = {it.name for it in new}
            self._compare({it: at for it, at in self._imported.items() if it.name in names})
            self._compare_workers()

    def forget(self) -> None:
        with self._lock:
            self._imported, self._told = {}, set()

    def check(self) -> None:
        """Warn of edits. With many modules or a slow disk, it may put that off for a moment."""
        if not self._imported or self._later:
            return
        if (left := self._rests_until - time.monotonic()) > 0.005:
            # No daemon, so that a script that ends meanwhile still hears.
            self._later = threading.Timer(left, self._check_now)
            self._later.daemon = False
            with suppress(RuntimeError):  # The process is ending.
                self._later.start()
        else:
            self._check_now()

    def _check_now(self) -> None:
        with self._lock:
            began, self._later = time.monotonic(), None
            files = self._imported.items()
            touched = {it: at for it, at in files if at and signature(at) != self._read[at][0]}
            self._rests_until = time.monotonic() + _REST * (time.monotonic() - began)
            self._compare(touched)

    def _compare(self, files: Mapping[Source, Path | None]) -> None:
        edited = {}
        for source, file in files.items():
            if file and (now := self._digest(file)) != source.digest:
                is_elsewhere = source.origin and Path(source.origin).resolve() != file.resolve()
                edited[source, now] = str(file) + f" (as {source.origin})" * bool(is_elsewhere)
        if news := self._news(edited):
            self._warn(f"workers have other code than is now in {news}; {RELOAD}")

    def _compare_workers(self) -> None:
        """For the modules that have no file here, or the other warning would have been given."""
        digests = defaultdict(set)
        for source in (it for it, file in self._imported.items() if not file):
            digests[source[:2]].add(source.digest)
        if news := self._news({frozenset(it): at[0] for at, it in digests.items() if len(it) > 1}):
            self._warn(f"workers have different code for {news}; {RELOAD}")

    def _news(self, findings: dict[Any, str]) -> str:
        news = {text for key, text in findings.items() if key not in self._told}
        self._told.update(findings)
        return listed(sorted(news))

    def _digest(self, file: Path) -> str:
        if (now := signature(file)) != self._read.get(file, [()])[0]:
            self._read[file] = now, ""
            with suppress(OSError):
                self._read[file] = now, digest(file.read_bytes())
        return self._read[file][1]

    def _file_of(self, source: Source) -> Path | None:
        """The file that this process would import, or else the one that the workers did."""
        there = [Path(source.origin)] if source.origin and self._shares_files else []
        with suppress(OSError, ImportError, ValueError):
            return next((it for it in (*_files_named(source.name), *there) if it.is_file()), None)
        return None

    def require_valid_syntax(self) -> None:
        """With no worker at hand, nothing else would find a slip before the code is replaced."""
        names = (it for it in list(sys.modules) if top_of(it) not in {"__main__", *NEVER_RELOADED})
        own = (imported_with(it, "__file__") for it in names)
        for file in {*own, *map(str, filter(None, list(self._imported.values())))}:
            if isinstance(file, str) and file.endswith(".py") and not is_installed(file):
                try:
                    with suppress(OSError), warnings.catch_warnings(action="ignore"):
                        compile(Path(file).read_bytes(), file, "exec", dont_inherit=True)
                except (SyntaxError, ValueError) as error:
                    where = f"{file}, line {getattr(error, 'lineno', 1)}"
                    text = getattr(error, "msg", error)
                    raise KlusterError(f"{where}: {type(error).__name__}: {text}") from None


def _files_named(module: str) -> list[Path]:
    """The files that may be a module's source. Nothing is imported to find them."""
    top, *rest = module.split(".")
    if file := imported_with(module, "__file__"):
        files = [Path(file)]
    else:
        spec = importlib.util.find_spec(top)
        folders = map(Path, (spec and spec.submodule_search_locations) or ())
        files = [Path(spec.origin)] if spec and spec.origin and not rest else []
        for stem in (it.joinpath(*rest) for it in (*folders, *(it / top for it in own_folders()))):
            files += [stem / "__init__.py", Path(f"{stem}.py")]
    return [it.absolute() for it in files if it.suffix == ".py" and not is_installed(it)]
