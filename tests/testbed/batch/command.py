"""Each command of a stand-in: it hands its arguments to the server, and prints the answer."""

import json
import os
import signal
import socket
import sys
import time
from pathlib import Path

name, arguments = Path(sys.argv[0]).name, sys.argv[1:]
request = {"argv": [name, *arguments], "env": dict(os.environ), "cwd": str(Path.cwd())}
tries = 1
if name == "flux":
    path = os.environ.get("FLUX_URI", "local:///run/flux/local").removeprefix("local://")
    unreachable = (
        f"flux-{arguments[0]}: ERROR: Unable to connect to Flux: broker socket {path} was not found"
    )
elif name == "pbsdsh":  # It talks to its own node.
    path = str(Path(sys.argv[0]).absolute().parents[1] / "pbs.socket")
    unreachable = "pbsdsh: tm_init failed, rc = TM_ENOTCONNECTED (17002)"
elif name.startswith("q"):
    path = str(Path(os.environ.get("PBS_CONF_FILE", "/etc/pbs.conf")).with_name("pbs.socket"))
    unreachable = f"Connection refused\n{name}: cannot connect to server server (errno=15010)"
    if name == "qsub" and arguments != ["--version"]:
        request["script"] = Path(arguments[-1]).read_text()
else:
    path = f"{os.environ.get('LSF_ENVDIR', '/etc')}/lsf.socket"
    unreachable = "Failed in an LSF library call: LIM is down; try later"
    unreachable += ". Job not submitted." * (name == "bsub")
    tries = float(os.environ.get("LSB_NTRIES", "inf"))
# A launcher catches these even if its caller ignores them, and hands them to the server.
caught = {"pbsdsh": "HUP INT TERM", "flux": "INT TERM" * (arguments[:1] == ["exec"])}.get(name, "")


def ask():
    """The server's answer, or None."""
    with socket.socket(socket.AF_UNIX) as server:
        try:
            server.connect(path)
        except OSError:
            return None
        socket.send_fds(server, [b" "], [0, 1, 2])
        server.sendall(json.dumps(request).encode() + b"\n")
        for sign in caught.split():
            signal.signal(signal.Signals[f"SIG{sign}"], lambda it, _: server.send(bytes([it])))
        return json.loads(server.makefile().readline() or "null")


# With no status, the server has asked for another try.
while not (answer := ask()) or answer[0] is None:
    if (tries := tries - 1) <= 0:
        print(unreachable, file=sys.stderr)
        sys.exit(255 if "LSF" in unreachable else 1)
    print(answer[2].rstrip() if answer else "LSF is down. Please wait ...", file=sys.stderr)
    time.sleep(60 if answer else 1)
code, out, err, *stays = answer
sys.stdout.write(out)
sys.stderr.write(err)
if any(stays) and not os.fork():  # OpenPBS's background qsub. Here it also ends with the server.
    os.setsid()
    os.closerange(0, 3)
    until = time.time() + 60
    while time.time() < until and Path(path).exists():
        time.sleep(0.1)
    os._exit(0)
sys.exit(code)
