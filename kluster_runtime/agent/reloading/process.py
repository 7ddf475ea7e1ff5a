"""The steps by which one process, a worker or the scheduler, gets today's code and packages.

The process goes on, and so do its results, actors, plugins and running tasks. It forgets the user's
modules and the changed packages, and imports them anew. Until `finish`, all of that can be undone.
"""

import importlib
import multiprocessing
import os
import site
import sys
import sysconfig
import tempfile
import threading
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from distributed.utils import sync

from .. import compat
from ..startup.builder import build, notes
from ..startup.node import Fatal
from ..startup.overlay import add_overlay
from ..startup.restart import todays_request
from ..startup.workdir import creators_folders
from . import UPLOADED, packages, renewal
from .modules import NEVER_RELOADED, Source, UserModules, compiled_packages, is_installed, top_of

_SECONDS_TO_HANG = 3


@dataclass
class Version:
    """What all of a cluster's processes are to have."""

    number: int = 0
    files: Mapping[str, str] | None = None
    """The digest of each file that a client has sent, by its path. None without `sync`."""
    contents: Mapping[str, bytes] = field(default_factory=dict)
    """By digest. On the way to a worker, only those that it lacks."""
    build: Mapping[str, Any] | None = None
    """The keys to lay over a job's request for its build. None until the first reload."""


@dataclass
class _Prepared:
    number: int
    files: Mapping[str, str]
    folder: str
    python: Path
    packages: packages.Packages
    stale: set[str]
    """The top-level names of the installed packages to import anew."""
    need_restart: set[str]
    """Those that have changed, and that only a new process can import anew."""


class ProcessCode:
    """A reload is `prepare`, `switch` and `finish`, in that order."""

    def __init__(self, request: Mapping[str, Any] | None, tell: Callable[[Source], object]) -> None:
        """`request` is that for the job's build, if it has one."""
        self.number = 0
        self._request = request
        self._files: Mapping[str, str] = {}
        """Those of the files that are in this process's folder."""
        self._scratch = os.environ["DASK_TEMPORARY_DIRECTORY"]
        self._folder = self._childrens_folder = ""
        self._packages = packages.packages_in(sys.path)
        self._projects = packages.local_projects(self._packages)
        self._next: _Prepared | None = None
        self._undo: Callable[[], None] | None = None
        self._has_unloaded = False
        self.modules = UserModules(self._origin_of, tell)
        self.preloads: set[str] = set()
        """The top-level names that Dask's `preload` has imported. Only a new process runs that."""

    def _origin_of(self, name: str, file: str) -> str | None:
        if self._folder and file.startswith(self._folder + os.sep):
            return ""
        if not is_installed(file):
            return UPLOADED if self._is_in_scratch(file) else file
        if project := self._projects.get(top_of(name)):
            if not self._request:  # No reload builds it, so it changes when its user installs it.
                return file
            within = file.rpartition("-packages" + os.sep)[2]
            there = (project / it / within for it in ("src", "lib", "python", ""))
            return next((str(it) for it in there if os.path.exists(it)), str(project / within))  # noqa: PTH110
        return None

    def _is_in_scratch(self, path: str) -> bool:
        return path.startswith(self._scratch + os.sep)

    def prepare(self, version: Version) -> dict[str, list[str]]:
        """Write the files and build the packages.

        Returns the changed packages that `need_restart` of this process, and a new build's `notes`.
        """
        python, path = Path(sys.executable), sys.path
        if self._request and version.build:
            python = build(todays_request(self._request, version.build))
            path = [_site(python) if it == _site(sys.executable) else it for it in path]
        # A process that has only begun, or gets its first code, has today's packages.
        new = packages.packages_in(path) if version.build else self._packages
        if packages.changed(self._packages, new) & {"dask", "distributed"}:
            raise Fatal("Dask itself has changed, and only a new cluster can have another")
        stale = packages.to_unload(self._packages, new, set(map(top_of, list(sys.modules))))
        edited = stale | self.modules.edited_packages()
        need_restart = (stale & self.modules.base_packages) | (edited & self._staying())
        files = version.files and packages.without_compiled(version.files, new)
        self._next = _Prepared(
            version.number,
            files or {},
            self._write(files, version.contents),
            python,
            new,
            stale - need_restart,
            need_restart,
        )
        is_new = python != Path(sys.executable)
        return {
            "need_restart": sorted(need_restart - NEVER_RELOADED or need_restart),
            "notes": notes(python) if is_new else [],
        }

    def _staying(self) -> set[str]:
        """The top-level names that this process cannot import anew."""
        return compiled_packages() | self.preloads

    def _write(self, files: Mapping[str, str] | None, contents: Mapping[str, bytes]) -> str:
        """A new folder each time, since what a running task has started may still read the old."""
        if files is None or (self._folder and files == self._files):
            return self._folder
        folder = tempfile.mkdtemp(prefix="code-", dir=self._scratch)
        present = {it: Path(self._folder, name) for name, it in self._files.items()}
        for name, digest in files.items():
            if not (path := Path(folder, name)).resolve().is_relative_to(Path(folder).resolve()):
                raise Fatal(f"the client has sent {name}, which is outside the folder for code")
            path.parent.mkdir(parents=True, exist_ok=True)
            sent = contents.get(digest)
            path.write_bytes(present[digest].read_bytes() if sent is None else sent)
        return folder

    def switch(self) -> None:
        """Import anew what was imported. If today's code is broken, raise and keep the old.

        The event loop must wait meanwhile: a message that it could not load would end a worker.
        """
        new = self._next
        assert new
        staying = self._staying()
        own = [name for name in self.modules.names() if top_of(name) not in staying]
        names = {*own, *(name for name in list(sys.modules) if top_of(name) in new.stale)}
        self._retire({name: sys.modules[name] for name in names})
        before = sys.path[:], sys.meta_path[:], self._folder, self._projects
        restore = self.modules.unload(names)

        def undo() -> None:
            sys.path[:], sys.meta_path[:], self._folder, self._projects = before
            self._retire(restore())

        try:
            self._enter_packages(new)
            self._enter_folder(new.folder)
            importlib.invalidate_caches()
            _import_in_a_thread([*sorted(new.stale), *own])
        except Exception:
            undo()
            raise
        self._undo = undo

    def _retire(self, modules: Mapping[str, Any]) -> None:
        renewal.retire(modules)
        compat.forget_loaded_functions()
        self._has_unloaded |= bool(modules)

    def _enter_folder(self, folder: str) -> None:
        """Only uploaded files come before it, and no copy on a shared disk or in a package."""
        if folder and not self._folder:
            for shared in creators_folders():  # Its files would mix with those that were sent.
                if shared in sys.path:
                    del sys.path[max(at for at, it in enumerate(sys.path) if it == shared)]
        sys.path[:] = _moved(sys.path, self._folder, folder)
        if folder:
            others = (it for it in sys.path if it != folder and not is_installed(it))
            uploads = list(filter(self._is_in_scratch, others))
            sys.path[:] = dict.fromkeys([*uploads, *sys.path])
        self._folder = folder

    def _enter_packages(self, new: _Prepared) -> None:
        old_site, new_site = _site(sys.executable), _site(new.python)
        if self._request and new_site != old_site:
            sys.path[:] = [new_site if it == old_site else it for it in sys.path]
        if new.packages != self._packages:
            self._projects = packages.local_projects(new.packages)
            if new_site in sys.path:
                site.addsitedir(new_site)  # For its .pth files.

    def finish(self, *, keep: bool) -> bool:
        """Keep the switch, or undo it. True if the process may hold values of unloaded code."""
        new, undo, self._next, self._undo = self._next, self._undo, None, None
        if new and undo and keep:
            self._give_to_children(new)
            self.number, self._files = new.number, new.files
            self._packages = new.packages
        elif undo:
            undo()
        has_unloaded, self._has_unloaded = self._has_unloaded, False
        return has_unloaded

    def _give_to_children(self, new: _Prepared) -> None:
        """Give the same to the programs that tasks start."""
        if new.python != Path(sys.executable):
            _move_in_variable("PATH", str(Path(sys.executable).parent), str(new.python.parent))
            sys.executable = str(new.python)
            sys.prefix = sys.exec_prefix = str(new.python.parents[1])
            site.PREFIXES[:] = [sys.prefix]
            multiprocessing.set_executable(sys.executable)
            add_overlay(tempfile.mkdtemp(dir=self._scratch), str(new.python.parent))
        # joblib keeps its processes between tasks, until it is called with other arguments.
        if joblib := sys.modules.get("joblib.executor"):
            vars(joblib)["_executor_args"] = {}
        if new.folder != self._childrens_folder:
            _move_in_variable("PYTHONPATH", self._childrens_folder, new.folder)
            self._childrens_folder = new.folder


def _import_in_a_thread(names: list[str]) -> None:
    """As in a task, with no running loop. This process's loop cannot answer meanwhile."""
    pool = ThreadPoolExecutor(1)
    try:
        thread = pool.submit(threading.get_ident).result()
        for name in names:
            importing = pool.submit(_import_again, name)
            while not wait([importing], _SECONDS_TO_HANG).done:
                frames = traceback.walk_stack(sys._current_frames()[thread])
                if any(frame.f_code is sync.__code__ for frame, _ in frames):
                    raise Fatal(
                        f"`import {name}` calls the cluster, which cannot answer during a reload; "
                        "move that call into a function"
                    )
            importing.result()
    finally:
        pool.shutdown(wait=False)


def _import_again(name: str) -> None:
    """Import a module, unless today's code no longer has it."""
    try:
        importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if not (isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.")):
            frame = traceback.extract_tb(error.__traceback__)[-1]
            is_located = isinstance(error, SyntaxError) or frame.filename.startswith("<")
            where = "" if is_located else f" ({Path(frame.filename).name}, line {frame.lineno})"
            raise Fatal(f"`import {name}` raises {type(error).__name__}: {error}{where}") from None


def _site(python: str | Path) -> str:
    base = Path(python).parents[1]
    return sysconfig.get_path("purelib", "posix_prefix", {"base": base, "platbase": base})


def _moved(path: list[str], old: str, new: str) -> list[str]:
    """The search path without `old`, and with `new` in front."""
    return [new] * bool(new) + [it for it in path if not old or it != old]


def _move_in_variable(name: str, old: str, new: str) -> None:
    path = os.environ[name].split(os.pathsep) if os.environ.get(name) else []
    os.environ[name] = os.pathsep.join(_moved(path, old, new))
