"""The start of every job: `python agent.zip SETTINGS.json JOB`."""

import asyncio
import json
import logging
import os
import shutil
import signal
import sys
from pathlib import Path

from .loading import load
from .node import Fatal, Settings, outlast_signals, private_folder
from .prespawn import forks
from .workdir import enter_workdir


def main() -> None:
    settings_file, job = Path(sys.argv[1]), sys.argv[2]
    status, scratch = 1, None
    try:
        settings = json.loads(settings_file.read_text()) | {"folder": str(settings_file.parent)}
        if settings["build"]:
            _enter_build(settings)
        if settings.get("joined"):
            outlast_signals()
        scratch = private_folder(settings["local_directory"])
        os.environ["DASK_TEMPORARY_DIRECTORY"] = scratch
        enter_workdir()
        run = load(f".{settings['role']}").run
        import dask.config

        dask.config.set(temporary_directory=scratch)  # A standby has read the variables already.
        if forks(settings):
            load(".spares").fork(settings["processes"])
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
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
    sys.stdout.flush()
    sys.stderr.flush()
    # A task's thread that is still running must not keep the job alive.
    os._exit(status)


def _first_cause(error: BaseException) -> BaseException:
    """Dask wraps it in errors that say only that a start failed, and users see the log's end."""
    return _first_cause(error.__cause__) if error.__cause__ else error


def _enter_build(settings: Settings) -> None:
    """Returns only in the Python that was asked for."""
    if os.environ.pop("KLUSTER_BUILT", None):
        return
    from .builder import build

    # A job that is cancelled takes its draft away.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    python = build(settings["build"])
    path = f"{python.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    os.execve(python, [str(python), *sys.argv], os.environ | {"KLUSTER_BUILT": "1", "PATH": path})
