"""The start of every job: `python agent.zip SETTINGS.json JOB`."""

import asyncio
import json
import logging
import os
import shutil
import signal
import sys
import threading
from pathlib import Path

from .loading import load
from .node import Fatal, Settings, ignore_leave_signals, private_folder
from .overlay import add_overlay, needs_overlay
from .prespawn import forks, has_nannies
from .restart import BUILT, become, remember_start
from .workdir import enter_workdir

_SECONDS_TO_EXIT = 1
_ROLES = {
    "scheduler": "..scheduler.main",
    "adopter": "..scheduler.adopter",
    "worker": "..worker.main",
}
# After a rollback, the gateway that writes a job's settings is older than the cluster's agent.
_ADDED_SETTINGS = {
    "working_directory": None,
    "follows_client": True,
    "ports": None,
    "worker_port": None,
    "nanny_port": None,
    "sites_python": False,
    "sync": False,
    "any_sync": False,
}


def main() -> None:
    settings_file, job = Path(sys.argv[1]), sys.argv[2]
    status, scratch, ran_tasks, job_pid = 1, None, False, os.getpid()
    try:
        settings: Settings = _ADDED_SETTINGS | json.loads(settings_file.read_text())
        settings["folder"] = str(settings_file.parent)
        remember_start()
        first_python = _enter_build(settings) if settings["build"] else sys.executable
        if settings.get("joined"):
            ignore_leave_signals()
        scratch = private_folder(settings["local_directory"])
        os.environ["DASK_TEMPORARY_DIRECTORY"] = scratch
        if needs_overlay(settings):
            add_overlay(scratch, str(Path(first_python).parent))
        enter_workdir(settings)
        run = load(_ROLES[settings["role"]]).run
        import dask.config

        dask.config.set(temporary_directory=scratch)  # A standby has read the variables already.
        if forks(settings):
            load("..worker.prefork").fork(settings["processes"])
        ran_tasks = settings["role"] == "worker" and not has_nannies(settings)
        asyncio.new_event_loop().run_until_complete(run(settings, job))
        status = 0
    except Fatal as error:
        print(f"kluster: {error}", file=sys.stderr)
    except ModuleNotFoundError as error:
        print(f"kluster: {sys.executable} has no {error.name}; install it there", file=sys.stderr)
    except Exception as error:
        logging.exception("kluster: the job failed")
        print(f"kluster: its first cause was {_first_cause(error)!r}", file=sys.stderr)
    finally:
        if scratch and os.getpid() == job_pid:  # A forked worker leaves this way too.
            shutil.rmtree(scratch, ignore_errors=True)
    sys.stdout.flush()
    sys.stderr.flush()
    if not ran_tasks:
        os._exit(status)
    # The interpreter flushes the files that tasks left open. Their threads must not keep the job.
    deadline = threading.Timer(_SECONDS_TO_EXIT, os._exit, [status])
    deadline.daemon = True
    deadline.start()
    sys.exit(status)


def _first_cause(error: BaseException) -> BaseException:
    """The innermost error, for the log's end. Dask's wrappers say only that a start failed."""
    return _first_cause(error.__cause__) if error.__cause__ else error


def _enter_build(settings: Settings) -> str:
    """Build the job's environment, and start again in its Python. There, return the first one."""
    if first_python := os.environ.pop(BUILT, None):
        os.environ["PATH"] += f"{os.pathsep}{Path(first_python).parent}"  # A reload needs its uv.
        return first_python
    from .builder import build

    # A job that is cancelled takes its draft away.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    become(build(settings["build"]))
