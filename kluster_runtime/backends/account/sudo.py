"""A user's own account, reached through the one sudo rule."""

import asyncio
import json
import pprint
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...spec.site import Sudo
from . import Account, Lockout, launcher

# The launcher runs as the user, who can make it hang or print without end.
_LARGEST_REPLY = 64 * 2**20
_SUDO_SECONDS = 10
# More than the loop's submits for one user, which must leave a turn for a cancel.
_AT_ONCE = 6


class SudoAccount(Account):
    def __init__(
        self, uid: int, program: Path, env: Mapping[str, str], timeout: float, backend: str | None
    ) -> None:
        """`backend` picks the launcher's rules for commands. None is the site's default one."""
        self.uid = uid
        self.env = dict(env)
        self.timeout = timeout
        self._backend = backend
        self._command = ["sudo", "--non-interactive", f"--user=#{uid}", str(program)]
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def _do(self, verb: str, arguments: dict[str, Any]) -> Any:
        if verb != "run":
            return await self._ask(verb, arguments)
        backend = {"backend": self._backend} if self._backend else {}
        try:
            reply = await self._ask(verb, arguments | backend)
        except OSError as error:
            first_at = self.lockout.first_at if self.lockout else time.time()
            self.lockout = Lockout(first_at, time.time(), str(error))
            if isinstance(error, TimeoutError):  # The command may have run all the same.
                return {"code": None, "out": "", "err": str(error)}
            raise
        self.lockout = None
        return reply

    async def _ask(self, verb: str, arguments: dict[str, Any]) -> Any:
        request = json.dumps({"verb": verb, "arguments": arguments}).encode()
        async with self._turns:
            try:
                async with asyncio.timeout(self.timeout + _SUDO_SECONDS):
                    return json.loads(await self._launch(request))
            except (TimeoutError, ValueError):
                silence = "the launcher gave no answer; the home folder may be hanging"
                raise TimeoutError(silence) from None

    async def _launch(self, request: bytes) -> bytes:
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *self._command, stdin=pipe, stdout=pipe, stderr=pipe, cwd="/", start_new_session=True
        )
        assert process.stdin and process.stdout and process.stderr
        try:
            process.stdin.write(request)
            process.stdin.close()
            out, err = await asyncio.gather(_read(process.stdout), _read(process.stderr))
            if await process.wait():
                raise OSError(err.decode(errors="replace").strip()[-500:] or "sudo failed")
            return out
        finally:
            if process.returncode is None:
                with suppress(OSError):
                    process.terminate()


async def _read(stream: asyncio.StreamReader) -> bytes:
    try:
        await stream.readexactly(_LARGEST_REPLY)
    except asyncio.IncompleteReadError as whole:
        return whole.partial
    raise ValueError("the reply is too long")


def launcher_program(sudo: Sudo, rules: dict[str, Any]) -> str:
    """The launcher's text with its rules. -I and -S keep out the user's variables and packages."""
    source = Path(launcher.__file__).read_text()
    call = pprint.pformat(rules, sort_dicts=False).replace("\n", "\n     ")
    return f"#!{sudo.python} -IS\n{source}\n\nmain({call})"
