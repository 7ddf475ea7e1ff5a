"""Things that go wrong, done for real to the tests' own gateway, whatever its backend."""

import errno
import json
import os
import shutil
import sqlite3
from contextlib import asynccontextmanager, closing, contextmanager, suppress

import aiohttp
import psutil
import pytest

from kluster_runtime.gateway.process.state import StateDir

from .conftest import need
from .harness import fetch, heads_in, run

# For the submit command's wrapper, whose parent is the gateway.
BEFORE_THE_SUBMIT = 'rm "$0.fault"; kill -9 $PPID; exit 1'
AFTER_THE_SUBMIT = 'rm "$0.fault"; $real "$@"; kill -9 $PPID; exit 0'
# A program's first line. Started from a shell's background job, it would ignore Ctrl-C.
HEEDS_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"


class Commands:
    """A batch system's real commands behind wrappers, which count calls and can add a fault."""

    def __init__(self, folder, *names):
        self.folder = folder
        folder.mkdir()
        for name in names:
            path = folder / name
            path.write_text(
                f'#!/bin/bash\nreal={shutil.which(name)}\necho "$*" >>"$0.calls"\n'
                '[ -e "$0.fault" ] && source "$0.fault"\nexec $real "$@"\n'
            )
            path.chmod(0o755)

    def calls(self, name):
        path = self.folder / f"{name}.calls"
        return path.read_text().splitlines() if path.exists() else []

    def fault(self, name, script):
        (self.folder / f"{name}.fault").write_text(script)

    def mend(self):
        for path in self.folder.glob("*.fault"):
            path.unlink()


def need_root():
    need(os.geteuid() == 0, "root")


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def proxy_pid(site):
    return json.loads((site.state / "proxy.json").read_text())["pid"]


def proxies_of_head(cluster):
    with suppress(psutil.NoSuchProcess):
        children = [it for head in heads_in(cluster.id) for it in head.children()]
        return [it for it in children if "proxy" in it.name()]


def routes(site):
    key = StateDir(site.state).secret("proxy")
    _, text, _ = fetch(f"{site.url}/api/v1/routes", headers={"Authorization": f"token {key}"})
    return [route["sni"] for route in json.loads(text)["routes"] if route["kind"] == "SNI"]


def is_whole(site):
    with closing(sqlite3.connect(site.state / "store.sqlite")) as store:
        return store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@asynccontextmanager
async def as_scheduler(site, cluster_id):
    """The websocket that the cluster's agent would have."""
    told = json.loads((site.folder_of(cluster_id) / "scheduler.json").read_text())
    async with (
        aiohttp.ClientSession(headers={"Authorization": f"Bearer {told['token']}"}) as session,
        session.ws_connect(site.url + told["route"], max_msg_size=0) as socket,
    ):
        yield socket


@contextmanager
def small_disk(folder):
    folder.mkdir(parents=True)
    run("mount", "-t", "tmpfs", "-o", "size=16m,mode=700", "tmpfs", folder)
    try:
        yield
    finally:
        run("umount", "--lazy", folder)


@contextmanager
def filled(disk):
    filler = disk / "filler"
    with pytest.raises(OSError) as full:
        filler.write_bytes(bytes(16 * 2**20))
    assert full.value.errno == errno.ENOSPC
    try:
        yield
    finally:
        filler.unlink()
