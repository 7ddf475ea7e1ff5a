"""Logging in: ssh's own prompts and refusals, and a login node that lacks Kluster."""

import json
import os
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pexpect
import psutil
import pytest

from ..harness import eventually, run
from .bed import CODE, GATEWAY, ON_CLUSTER

NO_ASKPASS = {"SSH_ASKPASS": None, "SSH_ASKPASS_REQUIRE": None}


def test_a_wrong_second_factor_gives_the_message_of_ssh(bed):
    done = bed.kluster("list", env={"SSH_ASKPASS": "/bin/echo"}, check=False)
    assert done.returncode == 1
    error = done.stderr.partition("Error: ")[2]
    assert f"{ON_CLUSTER}@127.0.0.1: Permission denied (keyboard-interactive)." in error


def test_a_wrong_host_key_gives_the_message_of_ssh(bed):
    known, before = (bed.laptop / ".ssh/known_hosts").read_text(), bed.logins()
    bed.write(".ssh/known_hosts", f"* {(bed.folder / 'user-key.pub').read_text()}")
    try:
        error = bed.kluster("list", check=False).stderr.partition("Error: ")[2]
    finally:
        bed.write(".ssh/known_hosts", known)
    assert "REMOTE HOST IDENTIFICATION HAS CHANGED" in error
    assert "Host key verification failed" in error
    assert bed.logins() == before


def test_a_refused_login_is_not_repeated_until_the_user_asks_anew(bed):
    askpass = bed.write("askpass", f"#!/bin/sh\necho {CODE}\n")
    askpass.chmod(0o755)
    with bed.python({"SSH_ASKPASS": str(askpass)}) as python:
        python("cluster = Cluster(gateway=GATEWAY, lease='60s')\nNone")
        askpass.write_text("#!/bin/sh\necho 0\n")
        before = bed.logins()
        bed.hang_up()
        eventually(lambda: "Permission denied" in python.said())
        askpass.write_text(f"#!/bin/sh\necho {CODE}\n")
        time.sleep(5)
        with pytest.raises(RuntimeError, match=r"(?s)GatewayError.*Permission denied"):
            python("cluster.describe()")
        assert bed.logins() == before + 3  # One login gives three tries.
        assert python("len(list_clusters(gateway=GATEWAY))") == 1


@contextmanager
def with_config(bed, lines):
    config = (bed.laptop / ".ssh/config").read_text()
    bed.write(".ssh/config", f"{lines}\n{config}")
    try:
        yield
    finally:
        bed.write(".ssh/config", config)


@pytest.mark.slow
def test_the_user_may_take_their_time_at_a_jump_hosts_prompt(bed):
    wait = "case $1 in *@127.0.0.1*) ;; *) /bin/sleep 22 ;; esac"
    (askpass := bed.write("askpass", f"#!/bin/sh\n{wait}\necho {CODE}\n")).chmod(0o755)
    with (
        with_config(bed, "Host jump\n PubkeyAuthentication no"),
        bed.python({"SSH_ASKPASS": str(askpass)}) as python,
    ):
        before = bed.logins()
        for _ in range(2):
            assert python("list_clusters(gateway=GATEWAY)") == []
            bed.hang_up()
        assert bed.logins() == before + 4


@pytest.mark.slow
def test_shared_connections_are_used_and_hold_up_no_login_once_their_network_has_gone(bed):
    sharing = "ControlMaster auto\nControlPath ~/.ssh/shared-%n\nControlPersist 60"
    with with_config(bed, sharing), bed.python() as python:
        before = bed.logins()
        try:
            bed.run("ssh", "-T", "-oRemoteCommand=none", "login", "true", errors="replace")
            assert (python("list_clusters(gateway=GATEWAY)"), bed.logins()) == ([], before + 1)
            with bed.network_away():
                pass
            assert (python("list_clusters(gateway=GATEWAY)"), bed.logins()) == ([], before + 2)
        finally:
            for process in psutil.process_iter(["cmdline"]):
                if f"ssh: {bed.laptop}/.ssh/shared-" in " ".join(process.info["cmdline"] or ()):
                    process.kill()


def in_a_terminal(bed, *arguments):
    argv = bed.on_laptop(sys.executable, "-m", "kluster_runtime", *arguments, "--gateway", GATEWAY)
    env = {name: it for name, it in bed.env.items() if name not in NO_ASKPASS}
    return pexpect.spawn(argv[0], argv[1:], env=env, cwd=bed.laptop, encoding="utf-8", timeout=60)


def test_in_a_terminal_ssh_asks_by_itself(bed):
    with in_a_terminal(bed, "list") as terminal:
        terminal.expect("Password: ")
        terminal.sendline(CODE)
        terminal.expect("NAME.*STATUS")
        assert CODE not in terminal.before


def test_ctrl_c_at_the_prompt_leaves_no_ssh_behind(bed):
    with in_a_terminal(bed, "create") as terminal:
        terminal.expect("Password: ")
        children, before = psutil.Process(terminal.pid).children(recursive=True), bed.logins()
        terminal.sendintr()
        terminal.expect("Aborted")
        terminal.expect(pexpect.EOF)
    eventually(lambda: not any(it.is_running() and it.status() != "zombie" for it in children))
    assert bed.logins() <= before + 1


NOTEBOOK = f"""
import json, sys, time
from jupyter_client.manager import start_new_kernel

manager, kernel = start_new_kernel()
try:
    for line in sys.stdin:
        asked, shown = [], []
        def answer(message):
            asked.append([message["content"]["prompt"], message["content"]["password"]])
            manager.interrupt_kernel() if "# interrupt" in line else kernel.input("{CODE}")
        kernel.execute_interactive(
            line, allow_stdin=True, stdin_hook=answer, timeout=40,
            output_hook=lambda it: shown.append(it["content"].get("data", it["content"])),
        )
        print(json.dumps([asked, str(shown)]), flush=True)
finally:
    manager.shutdown_kernel(now=True)
"""


def test_a_notebook_asks_in_its_cell_and_only_while_one_runs(bed):
    argv = bed.on_laptop(sys.executable, "-c", NOTEBOOK)
    # Some systems name an askpass for everyone, which ssh does not run without a desktop.
    env = {name: it for name, it in bed.env.items() if name != "SSH_ASKPASS_REQUIRE"}
    pipes = {"stdin": -1, "stdout": -1, "text": True}
    with psutil.Popen(argv, env=env, cwd=bed.laptop, **pipes) as notebook:

        def cell(code):
            print(code, file=notebook.stdin, flush=True)
            return json.loads(notebook.stdout.readline())

        question = [[f"({ON_CLUSTER}@127.0.0.1) Password: ", True]]
        make = f"cluster = Cluster(gateway={GATEWAY!r}); client = cluster.get_client()"
        asked, shown = cell(f"from kluster_runtime import Cluster; {make}")
        assert asked == question, shown[-1500:]
        assert cell("held = client.submit(pow, 7, 7); held.exception()")[0] == []
        before = bed.logins()
        bed.hang_up()
        time.sleep(5)
        assert not bed.login_node.children()
        # Whoever lacks their second factor must get their kernel back.
        assert cell("held.result()  # interrupt")[0] == question
        asked, shown = cell("held.result()")
        assert (asked, bed.logins()) == (question, before + 1), shown
        assert "823543" in shown
        assert cell("cluster.close()")[0] == []


@pytest.mark.parametrize(
    ("python", "message"),
    [
        ("~/no such; python", "kluster.ssh-python: .* has no .*/home/no such; python; correct"),
        ("/usr/bin/python3", "/usr/bin/python3 on .* lacks this release of Kluster"),
    ],
)
def test_a_python_that_will_not_do_is_named(bed, add_to_profile, python, message):
    add_to_profile("unset PYTHONPATH")
    with (
        bed.python({"DASK_KLUSTER__SSH_PYTHON": python, "PYTHONPATH": None}) as laptop,
        pytest.raises(RuntimeError, match=message),
    ):
        laptop("list_clusters(gateway=GATEWAY)")


def test_other_versions_are_refused_before_the_queue(bed):
    with bed.python() as python:
        with pytest.raises(RuntimeError, match=r"VersionMismatch: .*Python 3\.9.*sync: true"):
            python("Cluster(gateway=GATEWAY, client={'dask': '2026.1.0', 'python': '3.9'})")
        assert python("list_clusters(gateway=GATEWAY)") == []


def test_a_groups_sync_is_enough_for_a_client_of_other_versions(bed):
    # A build with no index ends the start, after the check.
    group = {"environment": {"sync": True}, "env": {"UV_OFFLINE": "1"}}
    client = {"dask": "2026.1.0", "python": "3.9"}
    with bed.python() as python, pytest.raises(RuntimeError, match=r"(?s)ClusterFailed.*build"):
        python(f"Cluster(gateway=GATEWAY, client={client}, groups=dict(a={group}))")


@pytest.fixture
def add_to_profile(bed):
    before = (profile := bed.home / ".bash_profile").read_text()
    yield lambda lines: profile.write_text(f"{profile.read_text()}{lines}\n")
    profile.write_text(before)


def test_a_profile_that_starts_another_shell_is_named_with_a_remedy(bed, add_to_profile):
    add_to_profile("[ -t 0 ] && exec sh")
    assert "NAME" in bed.kluster("list").stdout
    add_to_profile("exec sh")
    error = bed.kluster("list", check=False).stderr.partition("Error: ")[2]
    assert "~/.bash_profile exits or starts another shell" in error


def test_a_login_node_with_no_index_says_so_and_keeps_nothing(bed, add_to_profile):
    add_to_profile("export PIP_NO_INDEX=1 PIP_CONFIG_FILE=/dev/null UV_OFFLINE=1 PIP_USER=1")
    done = bed.kluster("list", env={"DASK_KLUSTER__SSH_PYTHON": None}, check=False)
    error = done.stderr.partition("Error: ")[2]
    assert "No matching distribution" in error
    assert "reaches no index" in error
    assert list((bed.home / ".local/share/kluster-ssh").iterdir()) == []


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_kluster_is_installed_once_under_the_home(bed, add_to_profile):
    indexes = {it: os.environ[it] for it in os.environ if it.startswith(("PIP_", "UV_DEFAULT"))}
    add_to_profile(
        "unset PYTHONPATH\n" + "".join(f"export {a}={b!r}\n" for a, b in indexes.items())
    )
    env = {"DASK_KLUSTER__SSH_PYTHON": None}
    said = bed.kluster("list", env=env).stderr
    assert "installing Kluster" in said
    assert "fetching package 20" in said
    with bed.python(env) as python:
        prefix, release = python("""
            from kluster_runtime.release import version
            cluster = Cluster(gateway=GATEWAY)
            far = cluster.get_client().submit(lambda: (sys.prefix, version())).result()
            far[0], far[1] == version()
        """)
        assert prefix.startswith(f"{bed.home}/.local/share/kluster-ssh/")
        assert release
        assert "install" not in python.said()
        assert "Mismatch" not in python.said()
    assert run("ls", "-A", bed.home / ".local/share/kluster-ssh").stdout.count("\n") == 2

    # As when the site has removed the Python that it was made with.
    (link := Path(prefix, "bin/python")).unlink()
    link.symlink_to("/gone")
    assert "installed" in bed.kluster("list", env=env).stderr
    assert "install" not in bed.kluster("list", env=env).stderr
