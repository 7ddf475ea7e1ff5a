"""A stand-in for PBS or Flux that really runs its jobs: `python3 server.py pbs|flux DIR`.

It puts the commands in DIR/bin. They find it by PBS_CONF_FILE=DIR/pbs.conf, or by
FLUX_URI=local://DIR/flux.socket. Run as root, it serves every user.
DIR/settings.json is read for each command, and DIR/calls gets a line.
"""

import json
import os
import signal
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

from flux_commands import Flux
from node import stat
from pbs_commands import Pbs


def install(folder, commands):
    (folder / "bin").mkdir(parents=True, exist_ok=True)
    program = Path(__file__).with_name("command.py").read_text()
    for name in commands:
        (folder / "bin" / name).write_text(f"#!{Path(sys.executable).resolve()} -IS\n{program}")
        (folder / "bin" / name).chmod(0o755)


def is_in_a_job(pid):
    while pid > 1 and pid != os.getpid():
        pid = int(stat(pid)[1])
    return pid > 1


def answer(system, folder, link):
    pid, uid, _ = struct.unpack("3i", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    request = json.loads(link.makefile().readline())
    request = SimpleNamespace(**request, uid=uid, in_job=is_in_a_job(pid))
    with (folder / "calls").open("a") as calls:
        print(json.dumps([uid, *request.argv]), file=calls)
    with suppress(FileNotFoundError):
        system.settings = json.loads((folder / "settings.json").read_bytes())
    # A fault replaces the answer of commands that start with its words. {out} is the true one.
    for words, fault in system.settings.get("faults", {}).items():
        if " ".join(request.argv).startswith(words):
            out = system.run(request)[1] if fault.get("works") else ""
            return fault.get("code", 0), fault.get("out", "").format(out=out), fault.get("err", "")
    return system.run(request)


def main(kind, folder):
    folder = Path(folder).absolute()
    system = {"pbs": Pbs, "flux": Flux}[kind](folder)
    install(folder, system.commands)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    path = folder / f"{kind}.socket"
    path.unlink(missing_ok=True)
    with socket.create_server(str(path), family=socket.AF_UNIX) as server:
        path.chmod(0o666)
        server.settimeout(0.2)
        (folder / "calls").touch()
        (folder / "ready").touch()
        try:
            while True:
                with (
                    suppress(TimeoutError, ConnectionError, json.JSONDecodeError),
                    server.accept()[0] as link,
                ):
                    link.sendall(json.dumps(answer(system, folder, link)).encode())
                system.node.tick()
        finally:
            path.unlink(missing_ok=True)
            system.node.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
