"""A second test Slurm, which keeps accounts, enforces limits and preempts. It needs root."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from kluster_runtime import Cluster, list_clusters
from kluster_runtime.client.api import Api

from ..conftest import need
from ..harness import ROOT, Site, eventually, run

FIRST_PORT = 16917
DATABASE_DAEMON = """\
DbdHost=localhost
DbdAddr=127.0.0.1
DbdPort={port}
CommunicationParameters=NoInAddrAny
SlurmUser=root
PidFile={folder}/slurmdbd.id
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=root
"""
ACCOUNTING = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort={port}
AccountingStorageEnforce=limits,qos
AccountingStorageTRES=gres/gpu
PriorityType=priority/multifactor
PriorityCalcPeriod=1
PreemptType=preempt/qos
PreemptMode=REQUEUE
PartitionName=whole Nodes=node[1-2] OverSubscribe=EXCLUSIVE
"""
QOS = {
    "wall": ["MaxWall=2:00:00"],
    "brief": ["MaxWall=20", "Flags=DenyOnLimit"],
    "run0": ["MaxJobsPerUser=0"],
    "run1": ["MaxJobsPerUser=1"],
    "run2": ["MaxJobsPerUser=2"],
    "submit0": ["MaxSubmitJobsPerUser=0"],
    "submit2": ["MaxSubmitJobsPerUser=2"],
    "gpus": ["MinTRESPerJob=gres/gpu=1"],
    "requeued": ["PreemptMode=requeue"],
    "warned": ["PreemptMode=cancel", "GraceTime=30"],
    "urgent": ["Priority=100", "Preempt=requeued,warned"],
}
ACCOUNTS = {"spent": ["GrpTRESMins=cpu=0"], "small": ["MaxWall=1:30:00"], "course": []}


def manage(*words):
    return run("sacctmgr", "--immediate", "--noheader", "--parsable2", *words).stdout


def _works(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


def _start(stack, folder):
    def daemon(name, *options):
        log = stack.enter_context((folder / f"{name}.log").open("w"))
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        stack.callback(stack.enter_context(subprocess.Popen([name, *options], **streams)).terminate)

    database = ["--no-defaults", "--user=root", f"--datadir={folder}/database"]
    run("mariadb-install-db", *database, "--skip-test-db")
    socket = Path(os.environ["MYSQL_UNIX_PORT"])
    daemon("mariadbd", *database, f"--socket={socket}", "--skip-networking")
    eventually(socket.exists)
    values = {"folder": folder, "port": FIRST_PORT + 4}
    (folder / "slurmdbd.conf").touch(0o600)
    (folder / "slurmdbd.conf").write_text(DATABASE_DAEMON.format(**values))
    (folder / "more.conf").write_text(ACCOUNTING.format(**values))
    script = ROOT / "tests/testbed/slurm.sh"
    run(script, "configure", folder)
    daemon("slurmdbd", "-D")
    eventually(lambda: _works("sacctmgr", "list", "cluster"))
    manage("add", "cluster", "kluster-test")
    stack.callback(subprocess.run, [script, "stop", folder])
    subprocess.run([script, "start", folder], check=True, stdout=subprocess.DEVNULL)
    eventually(lambda: "gpu" in manage("list", "tres"))
    for name, limits in QOS.items():
        manage("add", "qos", name, *limits)
    for name, limits in ACCOUNTS.items():
        manage("add", "account", name, *limits)
    manage("add", "user", "root", f"Account={','.join(ACCOUNTS)}")
    manage("modify", "user", "root", "set", f"QOS=normal,{','.join(QOS)}", "DefaultQOS=normal")
    manage("modify", "user", "root", "where", "account=course", "set", "DefaultQOS=wall")
    for name, rule in (("capped", "QOS=wall"), ("paid", "AllowAccounts=spent")):
        create = ["scontrol", "create", f"PartitionName={name}", "Nodes=node[1-2]", rule]
        eventually(lambda create=create: _works(*create))
    eventually(lambda: _works("sbatch", "--test-only", "-A", "course", "-q", "gpus", "--wrap=:"))


@pytest.fixture(scope="package")
def accounting():
    need(os.geteuid() == 0, "root")
    need(shutil.which("slurmdbd") and shutil.which("mariadbd"), "slurmdbd and MariaDB")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        patch.setenv("MYSQL_UNIX_PORT", f"{folder}/database.socket")
        patch.setenv("KLUSTER_TEST_SLURM_PORT", str(FIRST_PORT))
        _start(stack, folder)
        yield


def queue(fields="%i", *options):
    return run("squeue", "-h", "-r", "-o", fields, *options).stdout.splitlines()


@pytest.fixture(scope="package")
def _site(accounting, tmp_path_factory):
    timers = {"poll_waiting": "1s", "no_worker_group": "1s"}
    with Site(tmp_path_factory.mktemp("rules"), "slurm", timers=timers) as running:
        yield running


@pytest.fixture
def site(_site):
    yield _site
    eventually(lambda: not queue())


@pytest.fixture
def personal(accounting, tmp_path, monkeypatch):
    """Makes a cluster with no gateway."""
    monkeypatch.setenv("HOME", str(tmp_path))

    def create(scheduler=None, **keys):
        return Cluster(backend="slurm", scheduler={"interface": "lo", **(scheduler or {})}, **keys)

    yield create
    for cluster in list_clusters():
        Api().stop(cluster["id"])
    eventually(lambda: not queue())


@pytest.fixture(params=["site", "personal"])
def create(request):
    """Makes a cluster, in each of the two modes."""
    mode = request.getfixturevalue(request.param)
    return mode.cluster if request.param == "site" else mode
