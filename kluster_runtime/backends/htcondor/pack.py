"""`python pack.py ARCHIVE` packs that Python, with all that it can import, to run in any folder.

The archive has each file under `python/root`, at its full path, and a virtual environment that
leads to them. Sourcing `python/enter` completes that. It prints the KiB of the unpacked files.
"""

import io
import json
import os
import shlex
import sys
import sysconfig
import tarfile
import tempfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

LARGEST = 4 * 2**30
_BLOCK = 4096
_SITES = ("site-packages", "dist-packages")
_ENTER = """\
kluster_copy=$(cd "${{BASH_SOURCE%/*}}" && pwd)
echo "home = $kluster_copy/root"{home} >"$kluster_copy/pyvenv.cfg"
kluster_python=$kluster_copy/bin/python
export PATH=$kluster_copy/bin:$kluster_copy/root{home}:$PATH
[ ! -d "$kluster_copy/shared" ] ||
  export LD_LIBRARY_PATH=$kluster_copy/shared${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}
# A build links to this copy, which goes with the job.
export KLUSTER_BUILDS=$kluster_copy/builds
# Conda's OpenSSL looks for its certificates where it was installed.
kluster_trusted=$kluster_copy/root{home}/../ssl/cacert.pem
[ ! -r "$kluster_trusted" -o -r "${{SSL_CERT_FILE-}}" ] || export SSL_CERT_FILE=$kluster_trusted
"""


def _interpreter(program: Path, stdlib: Path) -> list[Path]:
    """What the interpreter needs. One that is not the system's has libraries of its own."""
    base = Path(sys.base_prefix).resolve()
    if (base / "conda-meta").is_dir():
        return [base / name for name in ("bin", "etc", "lib", "share", "ssl")]
    return [program, stdlib if base in map(Path, ("/usr", "/usr/local")) else stdlib.parent]


def _importable(folder: Path) -> list[Path]:
    """Of a project's folder, only the code is sent: it may hold data, and other environments."""
    if folder.is_file() or folder.name in _SITES or any(folder.glob("*.dist-info")):
        return [folder]
    modules = [it for it in folder.iterdir() if it.suffix in (".py", ".so", ".egg-info")]
    return modules + [it.parent for it in folder.glob("*/__init__.py")]


def _editable() -> Iterator[Path]:
    """The packages of editable installs, which setuptools may find by a hook of its own."""
    for installed in metadata.distributions():
        with suppress(ValueError, KeyError, ImportError):
            if json.loads(installed.read_text("direct_url.json") or "")["dir_info"]["editable"]:
                for found in map(find_spec, (installed.read_text("top_level.txt") or "").split()):
                    places = found and (found.submodule_search_locations or [found.origin or ""])
                    yield from (Path(it) for it in places or () if it and Path(it).exists())


def _files(path: Path, top: Path, leave: Collection[str]) -> Iterator[tuple[Path, Path]]:
    """Each file's place in the copy, and its source. Links that lead out of `top` are followed."""
    real = path.resolve()
    if not os.access(real, os.R_OK) or (real.is_dir() and real in path.parent.resolve().parents):
        return
    is_relative = path.is_symlink() and not path.readlink().is_absolute()
    if is_relative and real.is_relative_to(top) and path.parent.resolve() == path.parent:
        yield path, path
    elif real.is_file():
        yield path, real
    elif real.is_dir():
        for child in path.iterdir():
            if child.name not in leave and child.suffix != ".a":
                yield from _files(child, top, leave)


def pack(archive: Path) -> int:
    program = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    stdlib = Path(os.__file__).parent.resolve()
    paths = [Path(it).resolve() for it in sys.path if it and Path(it).exists()]
    paths = [it for it in paths if not it.is_relative_to(stdlib) or {*it.parts} & {*_SITES}]
    hooked = list(_editable())
    trees: list[tuple[Path, Collection[str]]] = [
        *((it, _SITES) for it in _interpreter(program, stdlib)),
        *((it, [".git"]) for it in (*hooked, *(it for at in paths for it in _importable(at)))),
    ]
    files = {f"root{at}": it for top, leave in trees for at, it in _files(top, top, leave)}
    library = Path(*(sysconfig.get_config_var(it) or "" for it in ("LIBDIR", "INSTSONAME")))
    if ".so" in library.suffixes and library.exists() and b"libpython" in _mapped():
        files[f"shared/{library.name}"] = library.resolve()
    if (uv := Path(sys.executable).with_name("uv")).exists():  # For built environments.
        files["bin/uv"] = uv.resolve()
    size = sum(it.lstat().st_size + _BLOCK for it in files.values())
    if size > LARGEST:
        sys.exit(f"it has {size / 2**30:.1f} GiB, and each job may be sent {LARGEST // 2**30}")

    sites = dict.fromkeys(f"/root{it}" for it in (*paths, *(it.parent for it in hooked)))
    packages = sysconfig.get_path("purelib", "venv", {"base": "python"})
    written = {
        "python/enter": _ENTER.format(home=shlex.quote(str(program.parent))),
        f"{packages}/kluster.pth": "".join(
            f"import site, sys; site.addsitedir(sys.prefix + {it!a})\n" for it in sites
        ),
    }
    # Jobs read the archive at any time, so it appears whole.
    with tempfile.NamedTemporaryFile(dir=archive.parent, suffix=archive.suffix) as draft:
        with tarfile.open(
            fileobj=draft, mode="w:gz", compresslevel=1, format=tarfile.GNU_FORMAT
        ) as tar:
            for name, source in files.items():
                tar.add(source, f"python/{name}")
            for name, text in written.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(content := os.fsencode(text))
                tar.addfile(entry, io.BytesIO(content))
            for name in ("python", "python3"):
                entry = tarfile.TarInfo(f"python/bin/{name}")
                entry.type, entry.linkname = tarfile.SYMTYPE, f"../root{program}"
                tar.addfile(entry)
        draft.flush()
        if archive.exists():  # Otherwise the cluster has ended meanwhile.
            os.link(draft.name, whole := f"{draft.name}{archive.suffix}")
            Path(whole).replace(archive)
    return size


def _mapped() -> bytes:
    return Path("/proc/self/maps").read_bytes()


if __name__ == "__main__":
    print(pack(Path(sys.argv[1])) // 2**10)
