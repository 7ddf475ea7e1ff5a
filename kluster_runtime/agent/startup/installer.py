"""Runs uv for a build, with its secrets on no command line and in no message."""

import base64
import os
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from .node import Fatal

_HEARTBEAT = 1.0
_GIT_LOGIN = re.compile(r"(?<=git\+)(https?://)([^\s/]+)@([^\s@#;]+)")
# The options that say where packages come from, and name none.
_SOURCE = re.compile(r"--(?!require|constraint)")
_NO_INDEX = (
    ". If {host} reaches no package index, name a mirror as UV_DEFAULT_INDEX in env, or have the "
    "environment built on a login node: create the cluster from one or through ssh://, or ask "
    "your gateway's admin for sudo.builds"
)


class UvFailed(Fatal):
    """`is_refusal` is whether uv found fault with a package, and not with the network or a disk."""

    def __init__(self, said: str, *, is_refusal: bool) -> None:
        advice = "" if is_refusal else _NO_INDEX.format(host=socket.gethostname())
        super().__init__(f"environment: the build failed: {said}{advice}")
        self.said, self.is_refusal = said, is_refusal


class Installer:
    """Fills `draft/env`. The options among `lines` hold for every install."""

    def __init__(self, draft: Path, lines: Iterable[str]) -> None:
        self.draft, self.env = draft, draft / "env"
        self.variables: dict[str, str] = {}
        self._options = list(filter(_SOURCE.match, lines))

    def create(self, python: str) -> None:
        try:
            path = os.path.expanduser(python)  # noqa: PTH111
            self._run({}, "venv", "--relocatable", f"--python={path}", str(self.env))
        except UvFailed as error:
            raise Fatal(
                f"environment: the build failed: uv cannot find or fetch Python {python} on "
                f"{socket.gethostname()}. Load one in setup, or add its path to the environment "
                f"as python: PATH. uv said: {error.said[:500]}"
            ) from None

    def install(self, lines: Iterable[str], *flags: str, **files: Sequence[str]) -> None:
        """`files` has the lines for uv's options that take a file, such as `constraints`."""
        files["requirements"] = [*self._options, *(it for it in lines if not _SOURCE.match(it))]
        files = {option: its for option, its in files.items() if its}
        # In files and variables: a URL may hold a secret.
        for option, its in files.items():
            (self.draft / option).write_text("\n".join(_for_uv(its)[0]), "utf-8")
        variables = self.variables | _for_uv([it for its in files.values() for it in its])[1]
        options = "--compile-bytecode", *flags, *(f"--{it}={it}" for it in files)
        self._run(variables, "pip", "install", f"--python={self.env}", *options)

    def _run(self, variables: Mapping[str, str], *arguments: str) -> None:
        beside = Path(sys.executable).parent
        program = shutil.which("uv", path=f"{beside}{os.pathsep}{os.environ.get('PATH', '')}")
        if program is None:
            raise Fatal(f"environment: a build needs uv, in {beside} or on the PATH; install it")
        with (self.draft / "log").open("w") as log:
            process = subprocess.Popen(
                [program, "--quiet", "--color=never", *arguments],
                cwd=self.draft,
                # A site's mirror is signed by an authority that only the system knows.
                env={"UV_SYSTEM_CERTS": "1", "UV_NO_WRAP": "1", **os.environ, **variables},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            while process.poll() is None:
                os.utime(self.draft)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_HEARTBEAT)
        finally:
            process.kill()
            process.wait()
        if process.returncode:
            said = " ".join((self.draft / "log").read_text(errors="replace").split())
            said = without_secrets(said)
            said = said if len(said) < 1400 else f"{said[:300]} ... {said[-1100:]}"
            raise UvFailed(said, is_refusal=process.returncode == 1)


def without_secrets(text: str) -> str:
    text = re.sub(r"://([^\s/]*|[^\s/:]*:(?!\d+/)\S*)@", "://***@", text)
    return re.sub(r"(://[^\s?]*\?)\S+", r"\1***", text)


def _for_uv(lines: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Turn into variables what uv would ignore in a file, or read in another way than pip."""
    kept, variables = [], {}
    for line in lines:
        option, _, value = line.partition(" ")
        if option == "--index-url":
            variables["UV_DEFAULT_INDEX"] = value
        elif option == "--pre":
            variables["UV_PRERELEASE"] = "allow"
        elif option == "--trusted-host":
            hosts = variables.get("UV_INSECURE_HOST", os.environ.get("UV_INSECURE_HOST", ""))
            variables["UV_INSECURE_HOST"] = f"{hosts} {value}".strip()
        else:
            kept.append(_GIT_LOGIN.sub(r"\1\3", line))
        if option == "--extra-index-url" and "UV_INDEX_STRATEGY" not in os.environ:
            variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # PyTorch's index relies on it.
    # uv would put a repository's password on git's command line.
    logins = {it[1] + it[3]: unquote(it[2]) for it in _GIT_LOGIN.finditer("\n".join(lines))}
    for at, (url, login) in enumerate(logins.items(), int(os.environ.get("GIT_CONFIG_COUNT") or 0)):
        basic = base64.b64encode((login if ":" in login else f"{login}:").encode()).decode()
        variables |= {
            f"GIT_CONFIG_KEY_{at}": f"http.{url}.extraHeader",
            f"GIT_CONFIG_VALUE_{at}": f"Authorization: Basic {basic}",
            "GIT_CONFIG_COUNT": str(at + 1),
        }
    return kept, variables
