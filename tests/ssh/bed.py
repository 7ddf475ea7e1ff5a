"""A laptop, a jump host and a login node, with OpenSSH's own client and server between them.

The laptop has an account and a network of its own, and reaches only the jump host. The login node
wants a key and a second factor, forwards nothing, and is noisy. Neither can read the other's home.
Each has its own view of /etc/passwd, so the machine's accounts stay as they are.
"""

import json
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from ..conftest import need
from ..faults import HEEDS_CTRL_C
from ..harness import eventually, free_port, processes_in, run

# Every Debian has these accounts, and nothing runs in them.
ON_CLUSTER, ON_LAPTOP, STRANGER = "games", "news", "uucp"
GATEWAY = "ssh://login"
CODE = "271828"
BANNER = "Authorised users only"
_SSHD = "/usr/sbin/sshd"
_PASSED_ON = ("SLURM_CONF", "PYTHONPATH", "SSL_CERT_FILE")


class Bed:
    def __init__(self, folder):
        self.folder = folder
        self.laptop, self.home = folder / "laptop", folder / "home"
        self.port = free_port()
        self.net, self.link = f"kluster-{self.port}", f"kl{self.port}"
        # From the range that is kept for tests of networks, by a port that no other test has.
        self.subnet = f"198.{18 + (self.port >> 13 & 1)}.{self.port >> 5 & 255}"
        self._first = (self.port & 31) * 8
        self.jump_address = self._address(1)
        self._laptops_address = 2
        self.env = {
            "HOME": str(self.laptop),
            "USER": ON_LAPTOP,
            "LANG": "C.UTF-8",
            "PATH": str(folder / "bin"),
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "SSH_ASKPASS": str(folder / "type-the-code"),
            "SSH_ASKPASS_REQUIRE": "force",
            "DASK_KLUSTER__SSH_PYTHON": sys.executable,
        }

    def _address(self, number):
        return f"{self.subnet}.{self._first + number}"

    def on_laptop(self, *argv):
        """The command line that runs `argv` on the laptop."""
        become = f"/usr/bin/setpriv --reuid={ON_LAPTOP} --regid={ON_LAPTOP} --clear-groups"
        script = f'/usr/bin/mount --bind {self.folder}/passwd /etc/passwd && exec {become} "$@"'
        return [shutil.which("ip"), "netns", "exec", self.net, "/bin/sh", "-c", script, "sh", *argv]

    def run(self, *argv, env=None, **options):
        environ = {key: it for key, it in (self.env | (env or {})).items() if it is not None}
        return run(*self.on_laptop(*argv), env=environ, cwd=self.laptop, **options)

    def kluster(self, *arguments, **options):
        arguments = *arguments, "--gateway", GATEWAY
        return self.run(sys.executable, "-m", "kluster_runtime", *arguments, **options)

    @contextmanager
    def python(self, env=None, folder=None):
        """A Python on the laptop that stays, as a notebook's does."""
        argv = self.on_laptop(sys.executable, "-u", "-c", HEEDS_CTRL_C + _INTERPRETER)
        environ = {key: it for key, it in (self.env | (env or {})).items() if it is not None}
        with tempfile.NamedTemporaryFile("r") as log, Path(log.name).open("a") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            options = {"env": environ, "cwd": folder or self.laptop, "start_new_session": True}
            with subprocess.Popen(argv, text=True, **pipes, **options) as process:
                try:
                    yield Python(process, Path(log.name))
                    process.stdin.close()
                    assert process.wait(60) == 0
                finally:
                    print(log.read())
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)

    def write(self, name, text):
        """Write a file of the laptop's user."""
        (path := self.laptop / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        run("chown", "-R", f"{ON_LAPTOP}:", self.laptop)
        return path

    def logins(self):
        """How often the login node has been given a second factor."""
        return len((self.folder / "codes").read_text().splitlines())

    def hang_up(self):
        """End the login node's side of every connection, which the laptop notices at once."""
        for session in self.login_node.children():
            for process in (session, *session.children()):
                with suppress(psutil.NoSuchProcess):
                    process.kill()

    @contextmanager
    def network_away(self):
        """Packets vanish with no word to either end. The laptop returns with another address."""
        run("ip", "-n", self.net, "address", "flush", "dev", "eth0")
        try:
            yield
        finally:
            self._laptops_address = 2 + (self._laptops_address - 1) % 5
            self._give_address()

    def _give_address(self):
        address = f"{self._address(self._laptops_address)}/29"
        run("ip", "-n", self.net, "address", "add", address, "dev", "eth0")

    def start(self, stack):
        self._write_files()

        @stack.callback
        def end_clusters():  # One that a test has left would run on for its lease of an hour.
            for process in processes_in(self.home):
                with suppress(psutil.NoSuchProcess):
                    process.kill()

        run("ip", "netns", "add", self.net)
        stack.callback(run, "ip", "netns", "delete", self.net)
        run("ip", "link", "add", self.link, "type", "veth", "peer", "eth0", "netns", self.net)
        stack.callback(run, "ip", "link", "delete", self.link)
        run("ip", "address", "add", f"{self.jump_address}/29", "dev", self.link)
        run("ip", "link", "set", self.link, "up")
        for device in ("lo", "eth0"):
            run("ip", "-n", self.net, "link", "set", device, "up")
        self._give_address()
        self._sshd(stack, "jump", self.jump_address, f"PermitOpen 127.0.0.1:{self.port}")
        self.login_node = self._sshd(
            stack,
            "login",
            "127.0.0.1",
            "DisableForwarding yes",
            "AuthenticationMethods publickey,keyboard-interactive",
            f"Banner {self.folder}/banner",
        )

    def _sshd(self, stack, name, address, *settings):
        passed_on = " ".join(f'"{it}={os.environ[it]}"' for it in _PASSED_ON if os.environ.get(it))
        settings = *settings, f"SetEnv LANG=C.UTF-8 UV_PYTHON_DOWNLOADS=never {passed_on}"
        (config := self.folder / f"{name}.conf").write_text(
            f"ListenAddress {address}:{self.port}\nHostKey {self.folder}/host-key\nPidFile none\n"
            f"AuthorizedKeysFile {self.folder}/user-key.pub\nStrictModes no\nUsePAM yes\n"
            f"PasswordAuthentication no\nAllowUsers {ON_CLUSTER}\n" + "\n".join(settings)
        )
        log = self.folder / f"{name}.log"
        views = [f"mount --bind {self.folder}/{it} /etc/{it}" for it in ("passwd", "pam.d")]
        script = " && ".join([*views, f"exec {_SSHD} -D -f {config} -E {log}"])
        server = psutil.Popen(["unshare", "--mount", "sh", "-c", script])

        @stack.callback
        def stop():
            for process in (*server.children(recursive=True), server):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            server.wait()

        eventually(lambda: log.exists() and "listening" in log.read_text())
        return server

    def _write_files(self):
        folder = self.folder
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
        for key in ("host-key", "user-key"):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
        homes = {ON_CLUSTER: self.home, ON_LAPTOP: self.laptop}
        lines = [
            f"{it.pw_name}:x:{it.pw_uid}:{it.pw_gid}::"
            + (f"{homes[it.pw_name]}:/bin/bash\n" if it.pw_name in homes else "/:/bin/false\n")
            for it in pwd.getpwall()
        ]
        (folder / "passwd").write_text("".join(lines))
        (folder / "banner").write_text(f"*** {BANNER} ***\n")
        (folder / "codes").touch()
        (folder / "pam.d").mkdir()
        (folder / "pam.d/sshd").write_text(
            f"auth required pam_exec.so quiet expose_authtok {folder}/check-the-code\n"
            "auth required pam_permit.so\naccount required pam_permit.so\n"
            "session required pam_permit.so\n"
        )
        check = f'code=$(tr -d "\\0"); echo "$code" >>{folder}/codes; [ "$code" = {CODE} ]'
        for name, text in {"check-the-code": check, "type-the-code": f"echo {CODE}"}.items():
            (folder / name).write_text(f"#!/bin/sh\n{text}\n")
            (folder / name).chmod(0o755)
        (folder / "bin").mkdir()
        (folder / "bin/ssh").symlink_to(shutil.which("ssh"))

        for home in homes.values():
            home.mkdir(0o700)
        (self.home / ".bashrc").write_text(r"printf 'Welcome!\n\0\377 and no newline'" + "\n")
        (self.home / ".bash_profile").write_text(
            "echo Your quota is fine; read -r whatever\nexport FROM_PROFILE=yes\n"
            "export DASK_KLUSTER__GATEWAY=https://gateway.invalid\n"
        )
        run("chown", "-R", f"{ON_CLUSTER}:", self.home)
        self.write(".ssh/known_hosts", f"* {(folder / 'host-key.pub').read_text()}")
        self.write(".ssh/id_ed25519", (folder / "user-key").read_text()).chmod(0o600)
        self.write(
            ".ssh/config",
            f"""
            Host jump
              HostName {self.jump_address}
            Host login
              HostName 127.0.0.1
              ProxyJump jump
              RequestTTY force
              RemoteCommand tmux attach
              LocalForward 8888 localhost:8888
              ExitOnForwardFailure yes
            Host *
              User {ON_CLUSTER}
              Port {self.port}
            """,
        )


_INTERPRETER = f"""
import json, os, sys, time
from kluster_runtime import *
answers, sys.stdout, GATEWAY = sys.stdout, sys.stderr, {GATEWAY!r}
for line in sys.stdin:
    try:
        *statements, last = json.loads(line).splitlines()
        exec("\\n".join(statements))
        answer = {{"value": eval(last)}}
    except BaseException as error:
        answer = {{"error": f"{{type(error).__name__}}: {{error}}"}}
    print(json.dumps(answer, default=repr), file=answers)
"""


class Python:
    def __init__(self, process, log):
        self.process, self._log = process, log

    def __call__(self, code):
        """Run the code, and return the value of its last line."""
        self.begin(code)
        return self.finish()

    def begin(self, code):
        print(json.dumps(textwrap.dedent(code).strip()), file=self.process.stdin, flush=True)

    def finish(self):
        answer = json.loads(self.process.stdout.readline())
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return answer["value"]

    def said(self):
        return self._log.read_text()


@contextmanager
def new_bed():
    tools = Path(_SSHD).exists() and all(map(shutil.which, ("ip", "ssh", "unshare")))
    need(os.geteuid() == 0 and tools, "root, openssh-server and iproute2")
    readable = run("test", "-r", __file__, "-a", "-r", psutil.__file__, user=STRANGER, check=False)
    need(readable.returncode == 0, "a checkout and a Python that other users can read")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kluster-ssh-bed-")))
        folder.chmod(0o755)
        (bed := Bed(folder)).start(stack)
        yield bed
