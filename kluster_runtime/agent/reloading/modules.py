"""Keeps track of the user's own modules in this process: those that no installer manages."""

import hashlib
import os
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any, NamedTuple

from ..patches import spec_from_later_finders

NEVER_RELOADED = frozenset({"dask", "distributed", "kluster_agent", "kluster_runtime"})
_SITES = frozenset({"site-packages", "dist-packages"})
_STANDARD = Path(os.__file__).parent


class Source(NamedTuple):
    """A module as one process has imported it."""

    name: str
    origin: str
    """The file that its user edits. Empty if `sync` has sent it, or else `UPLOADED`."""
    digest: str


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def top_of(name: str) -> str:
    return name.partition(".")[0]


def is_installed(path: str | Path) -> bool:
    """Whether a file or folder belongs to Python, or to the packages that pip or conda manage."""

    def is_there(it: Path) -> bool:
        return not _SITES.isdisjoint(it.parts) or it.is_relative_to(_STANDARD)

    return is_there(Path(path)) or is_there(Path(os.path.realpath(path)))


def imported_with(module: str, attribute: str) -> Any:
    """An imported module's `__file__` or the like. A lazy module would load at `getattr`."""
    with suppress(Exception):
        return object.__getattribute__(sys.modules[module], attribute)
    return None


def compiled_packages() -> set[str]:
    """The imported packages with an extension module, which no process can unload."""
    loaders = {name: imported_with(name, "__loader__") for name in list(sys.modules)}
    return {top_of(name) for name, it in loaders.items() if isinstance(it, ExtensionFileLoader)}


def signature(path: str | Path) -> object:
    """A value that changes with a file, and is cheap to get."""
    try:
        found = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return found.st_mtime_ns, found.st_ctime_ns, found.st_size, found.st_ino


class UserModules:
    """An import hook that calls `tell` with each of the user's modules as it is loaded.

    `origin_of(name, file)` gives a `Source.origin`, or None for code that is not the user's.
    """

    def __init__(
        self, origin_of: Callable[[str, str], str | None], tell: Callable[[Source], object]
    ) -> None:
        self.sources: dict[str, Source] = {}
        self.base_packages = NEVER_RELOADED.union(map(top_of, list(sys.modules)))
        """The packages that Dask and Kluster themselves run on."""
        self._files: dict[str, tuple[str, object]] = {}
        self._origin_of, self._tell, self._pid = origin_of, tell, os.getpid()
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        # A task's forked child has no way to tell.
        if top_of(name) in self.base_packages or os.getpid() != self._pid:
            return None
        spec = spec_from_later_finders(self, name, path, target)
        file = spec.origin if spec and spec.has_location else None
        if spec and file and (origin := self._origin_of(name, file)) is not None:
            self._files[name] = file, signature(file)
            if type(spec.loader) is SourceFileLoader:
                spec.loader = _Loader(name, file, lambda it: self._note(Source(name, origin, it)))
        return spec

    def _note(self, source: Source) -> None:
        self.sources[source.name] = source
        self._tell(source)

    def names(self) -> list[str]:
        """The imported ones, in the order in which their imports began."""
        return [name for name in list(self._files) if name in sys.modules]

    def edited_packages(self) -> set[str]:
        files = list(self._files.items())
        return {top_of(name) for name, (file, then) in files if signature(file) != then}

    def unload(self, names: Collection[str]) -> Callable[[], dict[str, Any]]:
        """Have these modules imported anew. Returns the undo, which returns what it unloads."""
        before = self.sources, self._files
        old = _remove(names)
        kept = set(self.names())
        self.sources = {name: it for name, it in list(self.sources.items()) if name in kept}
        self._files = {name: self._files[name] for name in kept}

        def undo() -> dict[str, Any]:
            new = _remove({*old, *self._files} - kept)
            self.sources, self._files = before
            sys.modules.update(old)
            for name, module in old.items():
                parent, _, child = name.rpartition(".")
                if parent in sys.modules and parent not in old:
                    setattr(sys.modules[parent], child, module)
            return new

        return undo


def _remove(names: Collection[str]) -> dict[str, Any]:
    removed = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    for name in removed:
        parent, _, child = name.rpartition(".")
        with suppress(KeyError):  # A namespace package stays, and `from` would find it there.
            del vars(sys.modules[parent])[child]
    return removed


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, note: Callable[[str], None]) -> None:
        super().__init__(name, path)
        self._note = note

    def __reduce__(self) -> tuple[Any, ...]:
        return SourceFileLoader, (self.name, self.path)

    def get_code(self, fullname: str) -> Any:
        """Python's own check of a .pyc misses an edit within the second that keeps the length."""
        source, cached = self.get_data(self.path), Path(cache_from_source(self.path))
        self._note(digest(source))
        # The source's ctime, since `mv` and `cp -p` bring an old mtime with them.
        with suppress(OSError):
            if cached.stat().st_mtime_ns <= Path(self.path).stat().st_ctime_ns:
                cached.unlink()
        return super().get_code(fullname)
