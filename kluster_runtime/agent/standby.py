"""Imports Dask while a personal head starts, and then becomes that head's scheduler job.

The job comes as JSON on standard input. Empty input means that the head needs no such job.
"""

import json
import os
import runpy
import sys

from .startup.loading import load


def main() -> None:
    load("distributed.versions").get_versions()
    if not (text := sys.stdin.read()):
        return
    job = json.loads(text)
    log = os.open(job["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(log, stream.fileno())
    os.environ.update(job["env"])
    load("dask.config").refresh()  # Dask has read the head's variables, and not yet the job's.
    sys.argv = job["argv"]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
