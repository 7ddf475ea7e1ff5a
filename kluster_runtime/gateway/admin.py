"""What an admin does from the gateway's host, beside starting and stopping it."""

import os
import pwd
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import Any, BinaryIO

from ..backends import make_backend
from ..backends.account import own_name
from ..backends.sudo import launcher_program, launcher_rules
from ..control.audit import audit
from ..errors import GatewayError, SpecError
from ..spec.site import SiteConfig
from . import backup
from .state import InUse, StateDir
from .tokens import TokenRequest, issue


def write_token(site: SiteConfig, asked: dict[str, Any]) -> str:
    request = TokenRequest.parse(asked)
    token = issue(StateDir(site.state_dir), request)
    audit(site.state_dir, "token", _admin(), token=request.shown())
    return token


def rotate_key(site: SiteConfig) -> None:
    StateDir(site.state_dir).rotate("issuer")
    audit(site.state_dir, "rotate-key", _admin())


def metrics_key(site: SiteConfig) -> str:
    return StateDir(site.state_dir).secret("metrics")


def back_up(site: SiteConfig, archive: BinaryIO) -> None:
    backup.write(StateDir(site.state_dir), archive)
    # Afterwards, and if it can be: a full state disk is when a backup is wanted most.
    with suppress(GatewayError):
        audit(site.state_dir, "backup", _admin())


def restore(site: SiteConfig, archive: BinaryIO) -> tuple[str, bool]:
    """When the backup was made, and whether it is in place. If not, the next start does that."""
    state = StateDir(site.state_dir)
    made = backup.stage_restore(state, archive)
    try:
        with state.locked():
            backup.finish_restore(state)
    except InUse:
        done = False
    else:
        done = True
    audit(site.state_dir, "restore", _admin(), backup=made)
    return made, done


def launcher(site: SiteConfig) -> str:
    if not site.sudo:
        raise SpecError("run_as: a launcher is only for run_as: sudo")
    rules = launcher_rules(site.sudo, make_backend(site.backend).commands, site.command_env)
    return launcher_program(site.sudo, rules)


def verify(site: SiteConfig, user: str, spec: str, timeout: str) -> int:
    """Run `kluster verify` with a token for `user`, and return its exit status.

    A Dask client unpickles what its scheduler sends, so it runs in the account of that scheduler,
    and never in one that could read the gateway's keys unless the scheduler can too.
    """
    state = StateDir(site.state_dir)
    if not state.holder():
        raise GatewayError("the gateway is not running")
    if make_backend(site.backend).courier:
        raise GatewayError("a client here would expose the keys; run `kluster verify` elsewhere")
    account: dict[str, Any] = {}
    env = {"PATH": os.defpath, "HOME": "/nonexistent", "DASK_KLUSTER__GATEWAY": site.url}
    if os.geteuid() == 0:
        try:
            entry = pwd.getpwnam(user) if site.sudo else pwd.getpwuid(state.path.stat().st_uid)
        except KeyError:
            raise GatewayError(f"--user: this host has no account {user!r}") from None
        account = {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": []}
    elif site.sudo:
        raise GatewayError("with run_as: sudo, only root can verify as another user")
    if site.tls:
        env["DASK_KLUSTER__CA_FILE"] = str(site.tls.ca_file or site.tls.cert_file)
    env["KLUSTER_TOKEN"] = issue(
        state, TokenRequest.parse({"user": user, "app": "verify", "expires": "1h"})
    )
    # In a file, since the other account cannot open our pipe by name.
    with tempfile.NamedTemporaryFile("w", suffix=".yml") as file:
        file.write(spec)
        file.flush()
        if account:
            os.fchown(file.fileno(), account["user"], account["group"])
        command = [sys.executable, "-m", "kluster_runtime", "verify", "-f", file.name]
        return subprocess.run(
            [*command, "--timeout", timeout],
            env=env,
            cwd="/",
            stdin=subprocess.DEVNULL,
            start_new_session=bool(account),
            **account,
        ).returncode


def _admin() -> str:
    return os.environ.get("SUDO_USER") or own_name()
