"""Finds the code that `sync` sends: this process's own modules, which no index has."""

import ast
import importlib.util
import os
import re
import socket
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ...agent.reloading.modules import NEVER_RELOADED, digest, imported_with, is_installed
from ...errors import TooLarge
from ...spec.installed import COMPILED, Package, packages
from .ignoring import Ignored

MOST_BYTES = 32 * 2**20
MOST_FILES = 5000
_MOST_LOOKED_AT = 200_000
# A folder with no `__init__.py` holds code if that shows among so many of its entries.
_ENTRIES_TO_SAMPLE = 200
_NOT_DATA = (".pyc", ".pyi", ".pyx", ".pxd", ".typed", ".md", ".rst", ".ipynb", ".c", ".h", "~")
_TOOLS_FOLDERS = ("__pycache__", "node_modules", "site-packages")
_BUILD_FOLDERS = ("build", "dist")
_KLUSTER_OR_DASK = re.compile(r"(^|[_.])(kluster_runtime|dask|distributed)($|-)")
_METADATA = ("entry_points.txt", "top_level.txt")
_WHY_LEFT_OUT = {
    "compiled": "compiled extensions, which fit only this machine: {}. Name their project in "
    "the environment's packages, by a path or URL that jobs can reach",
    "ignored": "modules that .gitignore names: {}",
    "data": "data files of packages: {}. Put what tasks need where the nodes see it",
    "unreadable": "files that cannot be read: {}",
    "unfound": "editable installs whose modules cannot be found: {}",
}


class Code:
    """The files of one folder on the workers' import path, gathered from all their places here."""

    def __init__(self, own: list[Path] | None = None) -> None:
        """`own` takes the place of this process's own folders."""
        self.files: dict[str, str] = {}
        """The digest of each file, by its path in that folder."""
        self.contents: dict[str, bytes] = {}
        self.paths: dict[str, Path] = {}
        """Where each is here."""
        self._left_out: dict[str, list[str]] = defaultdict(list)
        self._bytes = self._looked_at = 0
        own = own or own_folders()
        self.sender = f"{socket.gethostname()}:{own[0] if own else ''}"
        self._root = Path()
        """The folder that is being read, for the message of a refusal and for ignore rules."""
        self._ignored_in = cache(Ignored)
        self._places: dict[str, list[tuple[Path, Path]]] = defaultdict(list)
        """By module: each file or folder that may be it, and the folder that it was found from."""
        self._find(own)
        for name, places in self._places.items():
            # As in Python, the first module or regular package hides all others of its name.
            whole = [it for it in places if it[0].is_file() or _is_package(it[0])]
            for path, self._root in whole[:1] or places:
                self._take(path, name.replace(".", "/"), ())
        for name, path in self.paths.items():  # Only now, so that a refusal is quick.
            try:
                self._add(name, path.read_bytes())
            except OSError:
                self._left_out["unreadable"].append(name)

    def notices(self) -> list[str]:
        """What is left out that tasks may miss."""
        found = ((_WHY_LEFT_OUT[why], sorted(set(it))) for why, it in self._left_out.items())
        return [f"sync does not send {text.format(listed(names))}" for text, names in found]

    def _add(self, name: str, content: bytes) -> None:
        self.files[name] = key = digest(content)
        self.contents[key] = content

    def _find(self, own: list[Path]) -> None:
        to_send = [it for it in packages() if it.sent_as_code]
        for folder in dict.fromkeys([*own, *_linked_folders()]):
            for entry in self._entries(folder):
                is_plain = entry.name.count(".") == entry.name.endswith(".py")
                if (is_plain and (entry.is_dir() or "." in entry.name)) or _is_compiled(entry):
                    self._consider(entry.name.partition(".")[0], Path(entry), folder)
        for package in to_send:
            self._find_package(package)
        # Other folders on the path may hold anything, so only what is in use is taken from them.
        for name in list(sys.modules):
            if "." not in name and name not in self._places:
                for path in _locations(imported_with(name, "__spec__")):
                    if not is_installed(path) and not _has_packages(path.parent):
                        self._consider(name, path, path.parent)

    def _consider(self, name: str, path: Path, root: Path) -> None:
        """Note a file or folder as a place of the module `name`, if it is code to send."""
        top = name.partition(".")[0]
        is_reserved = top in NEVER_RELOADED or top in sys.stdlib_module_names or top[:2] == "__"
        if is_reserved or not top.isidentifier() or (path, root) in self._places.get(name, ()):
            return
        if _is_compiled(path):
            self._left_out["compiled"].append(path.name)
        elif self._is_code(path, name, root):
            self._places[name].append((path, root))

    def _find_package(self, package: Package) -> None:
        distribution = package.distribution
        folder = f"{package.name.replace('-', '_')}-{package.version}.dist-info"
        metadata = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
        self._add(f"{folder}/METADATA", metadata.encode())
        for name in _METADATA:
            if text := distribution.read_text(name):
                self._add(f"{folder}/{name}", text.encode())
        if not package.editable:  # Its installer has chosen its files, data and all.
            self._root = Path(str(distribution.locate_file("")))
            for file in distribution.files or ():
                is_within = ".." not in file.parts and not PureWindowsPath(file).anchor
                is_own = is_within and not file.parts[0].endswith("-info")
                if is_own and file.suffix != ".pyc" and file.parts[0] not in self._places:
                    self._count(str(file), Path(file.locate()))
            return
        found = list(_editable_modules(package))
        for name, path in found:
            self._consider(name, path, path.parent)
        project = url2pathname(urlsplit(package.url).path) if package.url else ""
        roots = (os.path.realpath(root) for it in self._places.values() for _, root in it)
        if project and not (found or any(it.startswith(os.path.realpath(project)) for it in roots)):
            self._left_out["unfound"].append(package.name)

    def _take(self, path: Path, name: str, above: tuple[Path, ...]) -> None:
        """Take a module, or a folder with all the code in it. `name` has no `.py`."""
        ignored = self._ignored_in(self._root)
        if not path.is_dir():
            if ignored(path, False):
                self._left_out["ignored"].append(f"{name}.py")
            else:
                self._count(f"{name}.py", path)
            return
        if _is_environment(path) or (real := path.resolve()) in above:
            return
        if ignored(path, True):
            if _is_package(path) or name.replace("/", ".") in sys.modules:
                self._left_out["ignored"].append(f"{name}/")
            return
        # Only a package's data is likely to be found through `__file__`, and so to be missed.
        has_data = _is_package(path)
        for entry in self._entries(path):
            inner, inner_name = Path(entry), f"{name}/{entry.name}"
            if entry.is_dir():
                if self._is_code(inner, inner_name.replace("/", "."), self._root):
                    self._take(inner, inner_name, (*above, real))
                elif has_data and not ignored(inner, True):
                    self._left_out["data"].append(f"{inner_name}/")
            elif entry.name.endswith(".py"):
                self._take(inner, inner_name.removesuffix(".py"), above)
            elif _is_compiled(entry):
                self._left_out["compiled"].append(inner_name)
            elif has_data and not entry.name.endswith(_NOT_DATA):
                self._left_out["data"].append(inner_name)

    def _is_code(self, path: Path, module: str, root: Path) -> bool:
        """A folder without `__init__.py` only gets a glance: it may be a huge tree of data."""
        if path.suffix == ".py" or _is_package(path):
            return True
        if path in _locations(imported_with(module, "__spec__")):
            return path.is_dir()
        if (
            module in _BUILD_FOLDERS
            or not path.name.isidentifier()
            or self._ignored_in(root)(path, True)
        ):
            return False
        if path.is_symlink():  # Such as `scratch`, which leads out of the project.
            return False
        glance = islice(self._entries(path), _ENTRIES_TO_SAMPLE)
        return any(it.name.endswith(".py") or (it.is_dir() and _is_package(it)) for it in glance)

    def _entries(self, folder: Path) -> Iterator[os.DirEntry[str]]:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                self._looked_at += 1
                if self._looked_at > _MOST_LOOKED_AT:
                    self._root = folder
                    self._refuse(f"{_MOST_LOOKED_AT:,} files to look through")
                is_plain = entry.name.isprintable() and entry.name not in _TOOLS_FOLDERS
                if is_plain and not entry.name.startswith("."):
                    yield entry

    def _count(self, name: str, path: Path) -> None:
        """Choose a file to send, within the limits."""
        if name in self.paths or not path.is_file():
            return
        self.paths[name] = path
        self._bytes += path.stat().st_size
        if self._bytes > MOST_BYTES:
            self._refuse(f"{MOST_BYTES // 2**20} MiB of code")
        if len(self.paths) > MOST_FILES:
            self._refuse(f"{MOST_FILES:,} files of code")

    def _refuse(self, limit: str) -> None:
        sizes: dict[str, int] = defaultdict(int)
        for name, path in self.paths.items():
            sizes[name.partition("/")[0]] += path.stat().st_size
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:3]
        among = f", the largest being {', '.join(largest)}" if largest else ""
        raise TooLarge(
            f"environment.sync: the limit is {limit}, and {self._root} takes it past that{among}. "
            "Work in a folder of the project's own, or name in .gitignore what workers do not need"
        )


def code_for(keys: Mapping[str, Any], own: list[Path] | None = None) -> Code | None:
    """The code to send, if an environment among a spec's keys has `sync`."""
    shapes = keys, keys.get("scheduler"), *(keys.get("groups") or {}).values()
    chosen = (it.get("environment") for it in shapes if it)
    return Code(own) if any(isinstance(it, Mapping) and it.get("sync") for it in chosen) else None


def listed(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def own_folders() -> list[Path]:
    """The script's folder, and the current one unless a script keeps it off the path."""
    folders, file = [], getattr(sys.modules["__main__"], "__file__", None)
    script = Path(file).resolve() if file else None
    on_path = {os.path.realpath(it) for it in sys.path}
    # Not a tool that runs the user's code, such as pytest.
    is_users = script and script.suffix == ".py" and not is_installed(script)
    if script and is_users and str(script.parent) in on_path:
        folders.append(script.parent)
    with suppress(FileNotFoundError):
        if not folders or os.path.realpath(".") in on_path:
            folders.append(Path.cwd().resolve())
    return [it for it in dict.fromkeys(folders) if not is_installed(it)]


def _linked_folders() -> Iterator[Path]:
    """The folders that .pth files put on the path, as most editable installs do."""
    for site in filter(is_installed, sys.path):
        for file in sorted(Path(site).glob("*.pth")):
            if not _KLUSTER_OR_DASK.search(file.stem):
                with suppress(OSError, ValueError):
                    for line in file.read_text().splitlines():
                        if line.strip() and not line.startswith(("#", "import ", "import\t")):
                            folder = Path(site, line.rstrip()).resolve()
                            if not (is_installed(folder) or _has_packages(folder)):
                                yield folder


def _editable_modules(package: Package) -> Iterator[tuple[str, Path]]:
    """The modules that an editable install finds by an import hook or a link."""
    distribution, mapped = package.distribution, dict[str, str]()
    for file in distribution.files or ():
        if file.suffix == ".py" and "editable" in file.name:
            with suppress(OSError, ValueError, SyntaxError):
                text = file.read_text("utf-8")
                for found in re.findall(r"(?m)^MAPPING\b[^=]*= *(\{.*\})$", text):  # setuptools
                    mapped |= ast.literal_eval(found)
                for found in re.findall(r"(?m)\.map_module(\(.*\))$", text):  # hatch and PDM
                    mapped |= [ast.literal_eval(found)]
    for name, text in mapped.items():
        path = Path(text.removesuffix("__init__.py"))
        yield name, path if path.exists() else Path(f"{path}.py")
    names = (distribution.read_text("top_level.txt") or package.name.replace("-", "_")).split()
    for name in () if mapped else filter(str.isidentifier, names):
        with suppress(ImportError, ValueError):
            for path in _locations(importlib.util.find_spec(name)):
                if not is_installed(path.resolve()):
                    yield name, path.resolve()


def _locations(spec: object) -> list[Path]:
    """A module's file, or a package's folders."""
    with suppress(Exception):
        places = spec.submodule_search_locations or [spec.origin] * spec.has_location  # type: ignore[attr-defined]
        return [Path(it).absolute() for it in places if Path(it).exists()]
    return []


def _is_package(path: os.PathLike[str]) -> bool:
    return os.path.isfile(Path(path, "__init__.py"))  # noqa: PTH113


def _is_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / it) for it in ("pyvenv.cfg", "conda-meta"))  # noqa: PTH110


def _has_packages(folder: Path) -> bool:
    """Whether an installer fills the folder, as `pip install --target` does."""
    return any(folder.glob("*.dist-info"))


def _is_compiled(file: Path | os.DirEntry[str]) -> bool:
    return file.name.endswith(COMPILED)
