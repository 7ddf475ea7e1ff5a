"""Installs packages into a virtual environment with uv, in the versions of Kluster's lock.

They come from where pip would take them. uv reads none of pip's settings, so those are translated.
pip does the work if one has no translation, or if uv cannot use the index.

The Makefile and the builds of images run this file as a program, where there is no Ansible.
"""

from __future__ import annotations

import argparse
import ast
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

UV = "uv>=0.12"
# These go through variables, since a URL may hold a password. Each has uv's separator for lists.
LISTS = {
    "index-url": ("UV_INDEX_URL", " "),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "constraint": ("UV_CONSTRAINT", " "),
    "trusted-host": ("UV_INSECURE_HOST", " "),
}
VALUES = {
    "cert": ["SSL_CERT_FILE"],
    "client-cert": ["SSL_CLIENT_CERT"],
    "proxy": ["HTTP_PROXY", "HTTPS_PROXY"],
    "retries": ["UV_HTTP_RETRIES"],
    "timeout": ["UV_HTTP_TIMEOUT"],
    "default-timeout": ["UV_HTTP_TIMEOUT"],
}
SWITCHES = {"no-index": "--no-index", "no-cache-dir": "--no-cache"}
# These change neither what is installed nor where it comes from.
IGNORED = {
    *("break-system-packages", "config-file", "disable-pip-version-check", "no-color"),
    *("no-input", "progress-bar", "quiet", "require-virtualenv", "root-user-action", "verbose"),
}

_ABOUT_PYTHON = """
import glob, importlib.util, json, os, site, sys, sysconfig
ensurepip = importlib.util.find_spec("ensurepip")
bundled = ensurepip and os.path.dirname(ensurepip.origin) + "/_bundled"
folders = [sysconfig.get_config_var("WHEEL_PKG_DIR"), bundled] if ensurepip else []
wheels = [path for it in folders if it for path in sorted(glob.glob(it + "/pip-*.whl"))]
pips = [it + "/pip/__pip-runner__.py" for it in site.getsitepackages([sys.base_prefix, sys.prefix])]
print(json.dumps({
    "version": "%d.%d" % sys.version_info[:2],
    "has_venv": bool(ensurepip),
    "home": os.path.realpath(sys.base_prefix),
    "pip_wheel": wheels[0] if wheels else None,
    "compiled_pip": next(filter(os.path.exists, pips), None),
}))
"""


class InstallError(Exception):
    pass


class NoSolution(InstallError):
    """The requirements do not fit together, or a package is not to be had."""


class Pin(NamedTuple):
    version: str
    hashes: list[str]


def read_lock(text: str) -> dict[str, list[Pin]]:
    """Each package's pins. It has several if Pythons need different versions."""
    pins: dict[str, list[Pin]] = {}
    for line in text.replace("\\\n", " ").splitlines():
        if found := re.match(r"[\w.-]+(?:\[.*?\])?==(\S+)", line):
            pin = Pin(found[1], re.findall(r"--hash=sha256:(\w+)", line))
            pins.setdefault(name_of(line), []).append(pin)
    return pins


def name_of(requirement: str) -> str:
    """The package that a requirement names, spelt as indexes do."""
    return re.sub(r"[_.-]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def run(*command: str | Path, **options: Any) -> str:
    """Run a program to its end, and return its output."""
    argv = list(map(str, command))
    try:
        done = subprocess.run(argv, capture_output=True, text=True, check=True, **options)
    except subprocess.CalledProcessError as error:
        raise InstallError(error.stderr.strip() or error.stdout.strip()) from error
    except OSError as error:
        raise InstallError(str(error)) from error
    return str(done.stdout)


def about_python(python: str) -> dict[str, Any]:
    return dict(json.loads(run(python, "-Ic", _ABOUT_PYTHON)))


def pip_settings(listing: str) -> dict[str, str]:
    """The settings for `pip install`, from the output of `pip config list`."""
    found = dict(line.split("=", 1) for line in listing.splitlines() if "=" in line)
    return {
        key.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")
        for key, value in found.items()
        if key.startswith(section) and value != "''"
    }


def for_uv(settings: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """uv's options and variables for pip's settings. Raises `KeyError` for one that it lacks."""
    # Like pip, it takes the best version of any index, and trusts the system's authorities.
    options = ["--no-config", "--index-strategy=unsafe-best-match", "--system-certs"]
    variables = {}
    bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    for key, value in ({"cert": bundle} | settings if bundle else settings).items():
        if key in LISTS:
            name, separator = LISTS[key]
            variables[name] = separator.join(value.split())
        elif key in VALUES:
            variables |= dict.fromkeys(VALUES[key], os.path.expanduser(value))  # noqa: PTH111
        elif key == "cache-dir":
            beside = Path(value, "uv").expanduser()
            variables["UV_CACHE_DIR"] = os.environ.get("UV_CACHE_DIR", str(beside))
        elif key not in IGNORED:
            switch = SWITCHES[key]
            options += [switch] * (value.lower() not in ("0", "f", "false", "n", "no", "off"))
    return options, variables


class Installer:
    """Creates the virtual environment in `folder` if it is missing, and installs into it."""

    def __init__(
        self,
        folder: Path,
        base_python: str,
        *,
        lock: str,
        scratch: Path,
        warn: Callable[[str], object],
        wheelhouse: str = "",
        uv: str = "",
    ) -> None:
        self.python, self.scratch, self.warn = folder / "bin/python", scratch, warn
        self.lock, self.pins = lock, read_lock(lock)
        self.sources = ["--no-index", "--find-links", wheelhouse] if wheelhouse else []
        self.pip: list[str | Path] = [self.python, "-Im", "pip"]
        self.pip_wheel = ""
        if not ((folder / "bin/pip").exists() and self.python.exists()):
            # uv installs pip, which saves ensurepip's seconds. Until then it runs from elsewhere.
            about = about_python(base_python)
            self.pip_wheel = about["pip_wheel"] or ""
            borrowed = about["compiled_pip"] or (self.pip_wheel and f"{self.pip_wheel}/pip")
            run(base_python, "-Im", "venv", *["--without-pip"] * bool(borrowed), folder)
            if borrowed:
                self.pip = [self.python, "-I", borrowed]
        settings = pip_settings(run(*self.pip, "config", "list"))
        if wheelhouse:
            settings = {key: it for key, it in settings.items() if not key.endswith("index-url")}
        self.uv: str | None = None
        try:
            self.uv_options, self.uv_variables = for_uv(settings)
        except KeyError as error:
            self._use_pip(f"uv has nothing like pip's setting {error}")
        else:
            near = (Path(uv), Path(base_python).with_name("uv"))
            self.uv = next((str(it) for it in near if it.is_file()), None) or self._fetch_uv()

    def install(
        self, requirements: Sequence[str], *options: str, without: Sequence[str] = ()
    ) -> list[str]:
        """Install, and return the exact requirements that uv has chosen, with their hashes.

        `options` are for `uv pip install`. Packages `without` are left out even if one needs them.
        """
        if self.uv:
            try:
                chosen = self._resolve(requirements, without)
            except NoSolution:
                raise
            except InstallError as error:
                self._use_pip(f"uv failed: {error}")
            else:
                self.install_exactly(chosen, *options, *filter(None, [self.pip_wheel]))
                return chosen
        self._install_with_pip(requirements)
        return []

    def install_exactly(self, chosen: Sequence[str], *options: str) -> None:
        """uv refuses a file whose hash is not one of those given."""
        self._run_uv("install", "--no-deps", "-r", self._file("chosen", chosen), *options)

    def unlocked(self, chosen: Sequence[str]) -> list[str]:
        """Those of `chosen` that the lock has in another version."""
        return [it for it in chosen if name_of(it) in self.pins and "--hash=" not in it]

    def _resolve(self, requirements: Sequence[str], without: Sequence[str]) -> list[str]:
        # uv keeps the versions that its output file has, wherever the requirements allow them.
        output = self._file("locked", [self.lock])
        options = ["--output-file", output, "--no-header", "--no-annotate"]
        options += ["--excludes", self._file("excluded", without)] if without else []
        try:
            self._run_uv("compile", *options, "-", input="\n".join(requirements))
        except InstallError as error:
            if getattr(error.__cause__, "returncode", None) == 1:
                raise NoSolution(str(error)) from None
            raise
        indexes = [it for it in requirements if re.match(r"--(\S*index-url|find-links)", it)]
        return [*indexes, *map(self._with_hashes, Path(output).read_text().splitlines())]

    def _with_hashes(self, line: str) -> str:
        pins = self.pins.get(name_of(line), ())
        hashes = [it for pin in pins if line.endswith(f"=={pin.version}") for it in pin.hashes]
        return " --hash=sha256:".join([line, *hashes])

    def _run_uv(self, verb: str, *arguments: str, **options: Any) -> None:
        assert self.uv
        common = ["--quiet", f"--python={self.python}"]
        common += dict.fromkeys(self.uv_options + self.sources)
        run(
            self.uv, "pip", verb, *common, *arguments, env=os.environ | self.uv_variables, **options
        )

    def _fetch_uv(self) -> str | None:
        """Unpack the locked uv, or failing that any, so that nothing of it runs unchecked."""
        pins = {it.version: it.hashes for it in self.pins.get("uv", ())}
        for wanted in [*(f"uv=={it}" for it in pins), UV]:
            try:
                self._run_pip("download", "--only-binary=:all:", "--dest", self.scratch, wanted)
            except InstallError:
                continue
            wheel = next(self.scratch.glob("uv-*.whl"))
            hashes = pins.get(wheel.name.split("-")[1])
            if hashes and hashlib.sha256(wheel.read_bytes()).hexdigest() not in hashes:
                raise InstallError(f"{wheel.name} does not have the hash that the lock gives")
            with zipfile.ZipFile(wheel) as archive:
                name = next(it for it in archive.namelist() if it.endswith("/scripts/uv"))
                program = archive.extract(name, self.scratch)
            Path(program).chmod(0o700)
            return program
        self._use_pip("pip found no uv")
        return None

    def _use_pip(self, why: str) -> None:
        self.uv = None
        self.warn(f"Installing with pip, which checks none of the lock's hashes, because {why}")

    def _install_with_pip(self, requirements: Sequence[str]) -> None:
        if self.pip_wheel:
            run(self.python, "-Im", "ensurepip", "--default-pip")
        words = [
            word for it in requirements for word in (it.split(" ", 1) if it[0] == "-" else [it])
        ]
        named = set(map(name_of, requirements))
        lines = re.findall(r"(?m)^\w[^\\\n]*", re.sub(r"\[.*?\]", "", self.lock))
        # pip keeps all of the pins that it is given or fails, so each try gives it fewer.
        for pins in (lines, [it for it in lines if name_of(it) not in named], []):
            limits = self._file("limits", pins)
            try:
                self._run_pip("install", "--no-compile", "--constraint", limits, *words)
            except InstallError as error:
                failure = str(error)
            else:
                return
        raise NoSolution(failure)

    def _run_pip(self, verb: str, *arguments: str | Path) -> None:
        run(*self.pip, verb, "--quiet", "--disable-pip-version-check", *self.sources, *arguments)

    def _file(self, name: str, lines: Sequence[str]) -> str:
        (path := self.scratch / f"{name}.txt").write_text("\n".join(lines))
        return str(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lock", type=Path, required=True)
    parser.add_argument("--wheelhouse", default="", help="a folder to use instead of any index")
    parser.add_argument("--compile", action="store_true", help="write the bytecode of all modules")
    parser.add_argument("folder", type=Path)
    parser.add_argument("requirements", nargs="+", help="lines of a requirements file, after --")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            Installer(
                asked.folder.absolute(),
                sys.executable,
                lock=asked.lock.read_text(),
                scratch=Path(scratch),
                warn=lambda text: print(text, file=sys.stderr),
                wheelhouse=asked.wheelhouse,
            ).install(asked.requirements, *["--compile-bytecode"] * asked.compile)
        except InstallError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
