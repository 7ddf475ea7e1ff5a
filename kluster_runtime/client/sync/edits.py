"""Compares the modules that a cluster has imported with one another, and with the files here."""

import importlib.util
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...agent.reloading import RELOAD, UPLOADED
from ...agent.reloading.modules import Source, digest, imported_with, is_installed, signature
from ...errors import KlusterError
from .code import listed, own_folders
from .old_functions import own_modules, parsed

# A loop of submits spends at most one part in so many on checks.
_PAUSE_FACTOR = 20
# What checks may take before the first pause. A busy machine stretches one now and then.
_FREE_SECONDS = 0.5


class EditWatcher:
    """Warns once of each edit that a process of the cluster lacks."""

    def __init__(self, warn: Callable[[str], None], *, shares_files: bool) -> None:
        self._warn, self._shares_files = warn, shares_files
        self.sent: Mapping[str, Path] = {}
        """Where each file is that this process has sent, by its path on workers."""
        self._imported: dict[Source, Path | None] = {}
        """The cluster's modules, each with its file here."""
        self._read: dict[Path, tuple[object, str]] = {}
        """The signature and the digest of each file, when it was last read."""
        self._told: set[object] = set()
        self._lock = threading.RLock()
        self._paused_until = 0.0
        self._deferred_check: threading.Timer | None = None

    def note(self, imported: Iterable[Any], *, is_all: bool) -> None:
        """Take in what the cluster has imported. It says so before it reports a task's end."""
        with self._lock:
            known, sources = self._imported, [Source(*it) for it in imported]
            new = {it: self._file_of(it) for it in sources if it not in known}
            self._imported = {it: known.get(it) for it in sources} | new if is_all else known | new
            # An edit may show only now, as a new worker imports what an old one has.
            # An upload reaches one worker after another, so the others are not behind.
            names = {it.name for it in new if it.origin != UPLOADED}
            namesakes = {it: at for it, at in self._imported.items() if it.name in names}
            self._compare(namesakes | new)
            self._compare_workers(it for it, file in namesakes.items() if not file)

    def forget(self) -> None:
        with self._lock:
            self._imported, self._told = {}, set()

    def check(self) -> None:
        """Warn of edits. In a long loop of submits, it may put that off for a moment."""
        if not self._imported or self._deferred_check:
            return
        if (left := self._paused_until - time.monotonic()) > 0.005:
            # No daemon, so that a script that ends meanwhile still hears.
            self._deferred_check = threading.Timer(left, self._check_now)
            self._deferred_check.daemon = False
            with suppress(RuntimeError):  # The process is ending.
                self._deferred_check.start()
        else:
            self._check_now()

    def _check_now(self) -> None:
        with self._lock:
            began, self._deferred_check = time.monotonic(), None
            files = self._imported.items()
            touched = {it: at for it, at in files if at and signature(at) != self._read[at][0]}
            paid_until = max(self._paused_until, began - _PAUSE_FACTOR * _FREE_SECONDS)
            self._paused_until = paid_until + _PAUSE_FACTOR * (time.monotonic() - began)
            self._compare(touched)

    def _compare(self, files: Mapping[Source, Path | None]) -> None:
        edited: dict[str, dict[object, str]] = defaultdict(dict)
        for source, file in files.items():
            if file and (now := self._digest(file)) != source.digest:
                remedy, text = RELOAD, str(file)
                if source.origin == UPLOADED:
                    remedy = "upload it again, since an uploaded file hides what reload() brings"
                elif source.origin and Path(source.origin).resolve() != file.resolve():
                    text += f" (as {source.origin})"
                edited[remedy][source, now] = text
        for remedy, findings in edited.items():
            if news := self._news(findings):
                self._warn(f"workers have other code than is now in {news}; {remedy}")

    def _compare_workers(self, sources: Iterable[Source]) -> None:
        """For the modules that have no file here to compare with."""
        digests = defaultdict(set)
        for source in sources:
            digests[source.name, source.origin].add(source.digest)
        if news := self._news({frozenset(it): at[0] for at, it in digests.items() if len(it) > 1}):
            self._warn(f"workers have different code for {news}; {RELOAD}")

    def _news(self, findings: dict[Any, str]) -> str:
        """List the texts of the findings that have not been told yet."""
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
        stem = source.name.replace(".", "/")
        sent = self.sent.get(f"{stem}/__init__.py") or self.sent.get(f"{stem}.py")
        if sent and not source.origin:  # It may have been deleted since.
            return sent
        there = [Path(source.origin)] if source.origin and self._shares_files else []
        with suppress(OSError, ImportError, ValueError):
            return next((it for it in (*_files_named(source.name), *there) if it.is_file()), None)
        return None

    def require_valid_syntax(self) -> None:
        """With no worker at hand, nothing else would find a slip before the code is replaced."""
        watched = (str(it) for it in list(self._imported.values()) if it)
        for file in {*own_modules().values(), *watched}:
            try:
                with suppress(OSError):
                    parsed(file)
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
