"""The installer of `make` and of the roles takes the lock's packages from where pip would."""

import hashlib
import os
import shutil
import ssl
import stat
import subprocess
import sys
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata
from pathlib import Path

import pytest

from plugins.module_utils.kluster_builds import installed
from plugins.module_utils.kluster_installer import name_of, read_lock

from ..conftest import need
from ..harness import ROOT, free_port, run

INSTALLER = ROOT / "plugins/module_utils/kluster_installer.py"
# Unlike the tests' own Python, this one has no uv beside it.
NEWCOMERS_PYTHON = Path(sys.executable).resolve()


def write_wheel(folder, name, version, files):
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{it},,\n" for it in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, content in files.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = (stat.S_IFREG | (0o755 if "/scripts/" in path else 0o644)) << 16
            wheel.writestr(entry, content)


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """An index with two releases of `sample`, and a uv that runs the tests' own."""
    folder, uv = tmp_path_factory.mktemp("packages"), metadata.version("uv")
    for version in ("1", "2"):
        write_wheel(folder / "sample", "sample", version, {"sample.py": f"print({version})"})
    script = f'#!/bin/sh\nexec {Path(sys.executable).with_name("uv")} "$@"\n'
    write_wheel(folder / "uv", "uv", uv, {f"uv-{uv}.data/scripts/uv": script})
    return folder


@pytest.fixture
def mirror(packages, tmp_path):
    """The index's URL, and the private authority that has signed its certificate."""
    need(shutil.which("openssl"), "openssl")
    new = ["openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048"]
    signs = ["-addext", "keyUsage=keyCertSign"]
    run(*new, *signs, "-subj", "/CN=site", "-keyout", "ca.key", "-out", "ca.crt", cwd=tmp_path)
    leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:false"]
    leaf += ["-CA", "ca.crt", "-CAkey", "ca.key", "-keyout", "tls.key", "-out", "tls.crt"]
    run(*new, "-subj", "/CN=mirror", *leaf, cwd=tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")
    handler = partial(SimpleHTTPRequestHandler, directory=packages)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}/", tmp_path / "ca.crt"
        server.shutdown()


@pytest.fixture
def install(tmp_path):
    """Installs `sample` with no route out, and returns its version and the tool that did it."""
    closed = {"HTTPS_PROXY": f"http://127.0.0.1:{free_port()}", "NO_PROXY": "127.0.0.1"}
    own = closed | {
        "HOME": str(tmp_path),
        "PATH": os.environ["PATH"],
        "PIP_CONFIG_FILE": os.devnull,
    }

    def install(*options, wanted="sample", lock="", python=sys.executable, **variables):
        (tmp_path / "lock.txt").write_text(lock)
        folder, options = tmp_path / "venv", [*options, f"--lock={tmp_path}/lock.txt"]
        run(python, INSTALLER, *options, "--", folder, wanted, env=own | variables)
        (tool,) = folder.glob("lib/*/site-packages/sample-*/INSTALLER")
        assert (folder / "bin/pip").exists()
        return int(run(folder / "bin/python", "-Bm", "sample").stdout), tool.read_text().strip()

    return install


def pin(name, version, content):
    return f"{name}=={version} \\\n    --hash=sha256:{hashlib.sha256(content).hexdigest()}\n"


@pytest.fixture
def lock(packages):
    return pin("sample", 1, next(packages.glob("sample/sample-1-*")).read_bytes())


@pytest.mark.parametrize(("wanted", "version"), [("sample", 1), ("sample>1", 2)])
def test_the_locks_version_holds_unless_another_is_needed(install, packages, lock, wanted, version):
    got = install(f"--wheelhouse={packages}/sample", wanted=wanted, lock=lock)
    assert got == (version, "uv")


def test_a_file_with_another_hash_is_refused(install, packages, tmp_path):
    with pytest.raises(AssertionError, match="Hash mismatch"):
        install(f"--wheelhouse={packages}/sample", lock=pin("sample", 1, b"other"))
    assert list(tmp_path.glob("venv/lib/*/site-packages/sample*")) == []


def test_a_uv_with_another_hash_is_not_run(install, packages):
    lock = pin("uv", metadata.version("uv"), b"other")
    with pytest.raises(AssertionError, match="does not have the hash"):
        install(f"--wheelhouse={packages}/uv", lock=lock, python=NEWCOMERS_PYTHON)


def test_uv_is_fetched_from_pips_mirror_and_then_uses_it(install, mirror, tmp_path):
    url, authority = mirror
    (limits := tmp_path / "limits.txt").write_text("sample<2\n")
    config = tmp_path / "pip.conf"
    # The empty values undo what this machine's own pip.conf may say.
    config.write_text(
        f"[global]\ncert = {authority}\nconstraint = {limits}\nextra-index-url =\nfind-links =\n"
    )
    settings = {"PIP_INDEX_URL": url, "PIP_CONFIG_FILE": str(config)}
    assert install(python=NEWCOMERS_PYTHON, **settings) == (1, "uv")
    assert "sample==1" in run(tmp_path / "venv/bin/pip", "freeze").stdout


@pytest.mark.slow
@pytest.mark.parametrize("why", ["a setting that uv lacks", "a wheelhouse without uv"])
def test_pip_installs_what_uv_cannot(install, packages, lock, why):
    options = {"PIP_PREFER_BINARY": "1"} if "setting" in why else {"python": NEWCOMERS_PYTHON}
    for wanted, version in (("sample", 1), ("sample>1", 2)):
        got = install(f"--wheelhouse={packages}/sample", wanted=wanted, lock=lock, **options)
        assert got == (version, "pip")


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_role_installs_the_lock_open_to_all_and_apart_from_the_cache(tmp_path, env):
    settings = {"dir": tmp_path / "kluster", "python": sys.executable}
    options = [f"-ekluster_runtime_{key}={it}" for key, it in settings.items()]
    options += [f"-eansible_python_interpreter={sys.executable}", "-aname=kluster_runtime"]
    command = ["ansible", "-ilocalhost,", "-clocal", "all", "-minclude_role", *options]
    said = run(*command, cwd=ROOT, env=env, umask=0o077, stdin=subprocess.DEVNULL)
    assert "lock" not in said.stderr

    build = (tmp_path / "kluster/venv").resolve()
    assert [it.stat().st_mode & 0o777 for it in (build, *build.parents[:2])] == [0o755] * 3
    found = {path: path.lstat() for path in build.rglob("*")}
    private = [path.name for path, it in found.items() if not it.st_mode & stat.S_IROTH]
    assert private == ["installed.json"]
    assert {it.st_nlink for it in found.values() if stat.S_ISREG(it.st_mode)} == {1}
    assert list(build.glob("lib/*/site-packages/click/__pycache__/core.*.pyc"))
    pins = read_lock((ROOT / "roles/kluster_runtime/files/requirements.txt").read_text())
    locked = {f"{name}=={it.version}" for name in pins for it in pins[name]}
    others = [name_of(it) for it in installed(build) if it not in locked]
    assert others == ["kluster-runtime", "pip"]
