"""The files in the gateway's state folder."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...errors import GatewayError
from ...private_files import write_private


class InUse(GatewayError):
    """Another gateway has locked the state folder."""


class StateDir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.store = path / "store.sqlite"
        self.restore = path / "restore"
        self.audit_log = path / "audit.log"
        self.log = path / "gateway.log"
        self.proxy_log = path / "proxy.log"
        self.proxy_record = path / "proxy.json"
        self._lock = path / "gateway.lock"

    def secret(self, name: str) -> str:
        """Read the named key. It is made on first use."""
        path = self._key(name)
        if not path.exists():
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(path, secrets.token_hex(32), replace=False)
        secret = path.read_text().strip()
        if len(secret) < 32:
            raise GatewayError(f"{path} holds under 32 characters; delete it to get a new key")
        return secret

    def may_read(self, name: str) -> bool:
        """Whether the named key exists, and this account can read it."""
        return os.access(self._key(name), os.R_OK)

    def rotate(self, name: str) -> None:
        self.secret(name)
        write_private(self._key(name), secrets.token_hex(32))

    def _key(self, name: str) -> Path:
        return self.path / "keys" / f"{name}.key"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder against other gateways. The lock goes however the process ends."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._lock.open("a+") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                raise InUse(
                    f"another gateway (process {self.holder()}) is using {self.path}; "
                    "end it with `kluster gateway stop`"
                ) from None
            file.truncate(0)
            file.write(str(os.getpid()))
            file.flush()
            yield

    def holder(self) -> int | None:
        """The running gateway's process id. That process must not ask: it would lose the lock."""
        if not self._lock.exists():
            return None
        with self._lock.open("r+") as file:
            try:
                os.lockf(file.fileno(), os.F_TEST, 0)
            except (BlockingIOError, PermissionError):
                return int(file.read() or 0) or None
        return None
