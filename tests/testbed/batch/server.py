"""A stand-in for PBS, Flux or LSF that really runs its jobs: `python3 server.py pbs|flux|lsf DIR`.

It puts the commands in DIR/bin. They find it by PBS_CONF_FILE=DIR/pbs.conf,
FLUX_URI=local://DIR/flux.socket or LSF_ENVDIR=DIR. Run as root, it serves every user.
DIR/settings.json is read for each command, and DIR/calls gets a line.
"""

import json
import os
import select
import signal
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

from flux_commands import Flux
from lsf_commands import Lsf
from node import Launch, stat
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


def answer(system, folder, link, streams):
    pid, uid, _ = struct.unpack("3i", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    request = json.loads(link.makefile("rb").readline())
    request = SimpleNamespace(**request, uid=uid, streams=streams, in_job=is_in_a_job(pid))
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


def accept(system, folder, server, launches):
    link, streams = server.accept()[0], []
    try:
        streams = socket.recv_fds(link, 1, 3)[1]
        result = answer(system, folder, link, streams)
    except (ConnectionError, json.JSONDecodeError):
        result = None
    for stream in streams:
        os.close(stream)
    if isinstance(result, Launch):
        launches[link] = result
    else:
        finish(link, result)


def attend(launches, link, readable):
    """Hand on the signals that a launcher got, and let it go once it has its result."""
    signs = None
    with suppress(ConnectionError):
        signs = link.recv(16) if readable else None
    for sign in signs or ():
        launches[link].signalled(sign)
    if readable and not signs:
        launches.pop(link).abandoned()
        link.close()
    elif result := launches[link].result():
        del launches[link]
        finish(link, result)


def finish(link, result):
    with suppress(ConnectionError), link:
        link.sendall(json.dumps(result).encode() + b"\n")


def main(kind, folder):
    folder = Path(folder).absolute()
    system = {"pbs": Pbs, "flux": Flux, "lsf": Lsf}[kind](folder)
    install(folder, system.commands)
    for sign in (signal.SIGINT, signal.SIGTERM):
        signal.signal(sign, lambda *_: sys.exit())
    path = folder / f"{kind}.socket"
    path.unlink(missing_ok=True)
    with socket.create_server(str(path), family=socket.AF_UNIX) as server:
        path.chmod(0o666)
        launches = {}
        (folder / "calls").touch()
        (folder / "ready").touch()
        try:
            while True:
                readable = select.select([server, *launches], [], [], 0.2)[0]
                if server in readable:
                    accept(system, folder, server, launches)
                for link in list(launches):
                    attend(launches, link, link in readable)
                system.nodes.tick()
        finally:
            path.unlink(missing_ok=True)
            for launch in launches.values():
                launch.abandoned()
            system.nodes.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
