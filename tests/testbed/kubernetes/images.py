"""`images.py DIR sandbox|kluster` puts an image into the test node, and prints its name.

No registry is needed: an image is made of this machine's files. `kluster` has the Python that runs
this script, and its Kluster, so that clients' versions match.
"""

import hashlib
import io
import json
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

SOURCE = Path(__file__).parents[3] / "kluster_runtime"
PROGRAMS = ("bash", "chmod", "date", "sleep")
LAUNCHER = b'#!/bin/bash\nexec python -m kluster_runtime "$@"\n'


def add_bytes(tar, name, content):
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = len(content), 0o755
    tar.addfile(entry, io.BytesIO(content))


def add_libraries(tar, binaries):
    listed = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    for library in sorted(set(re.findall(r"(/\S+) \(0x", listed))):
        if "site-packages" not in library:
            tar.add(Path(library).resolve(), library)


def add_programs(tar, names):
    for name in names:
        tar.add(Path(shutil.which(name)).resolve(), f"bin/{name}")
    add_libraries(tar, map(shutil.which, names))


def add_python(tar):
    # The sandbox is made by a Python that has no packages.
    from tests.testbed.distributions import installed_paths

    python, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    home = f"usr/lib/{library.name}"
    unused = re.compile(rf"{home}/(test|site-packages|config-.*|sitecustomize.py)")
    add_programs(tar, PROGRAMS)
    tar.add(python, "usr/bin/python")
    tar.add(library, home, filter=lambda entry: None if unused.fullmatch(entry.name) else entry)
    add_bytes(tar, "usr/bin/kluster", LAUNCHER)
    left_out = re.compile(rf"{SOURCE.name}|uv|uv-.*")
    tops = [it for it in installed_paths("kluster-runtime") if not left_out.fullmatch(it.name)]
    for top in tops:
        tar.add(top, f"packages/{top.name}")
    add_libraries(tar, [python, *(it for top in (library, *tops) for it in top.rglob("*.so"))])


def layer(fill, *arguments):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as tar:
        fill(tar, *arguments)
    return content.getvalue()


def load(folder, name, layers, settings):
    digests = [hashlib.sha256(it).hexdigest() for it in layers]
    config = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{it}" for it in digests]},
    }
    manifest = [{"Config": "config", "RepoTags": [name], "Layers": digests}]
    with tempfile.NamedTemporaryFile() as archive:
        with tarfile.open(archive.name, "w") as tar:
            for digest, content in zip(digests, layers, strict=True):
                add_bytes(tar, digest, content)
            add_bytes(tar, "config", json.dumps(config).encode())
            add_bytes(tar, "manifest.json", json.dumps(manifest).encode())
        ctr = [folder / "bin/ctr", f"--address={folder}/containerd.sock", "--namespace=k8s.io"]
        subprocess.run(
            [*ctr, "images", "import", archive.name], check=True, stdout=subprocess.DEVNULL
        )
    print(name, flush=True)


def load_kluster(folder, name, source):
    if not (kept := folder / "python.tar").exists():
        kept.write_bytes(layer(add_python))
    package = layer(tarfile.TarFile.add, source, f"packages/{SOURCE.name}")
    settings = {"Env": ["PATH=/usr/bin:/bin", "PYTHONPATH=/packages"]}
    load(folder, name, [kept.read_bytes(), package], settings)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    if sys.argv[2] == "sandbox":
        waits = {"Entrypoint": ["/bin/sleep", "infinity"]}
        load(folder, "localhost/sandbox:1", [layer(add_programs, ["sleep"])], waits)
    else:
        load_kluster(folder, "localhost/kluster:test", SOURCE)
