"""Dask Gateway on the test Slurm. It has its defaults, but for what it takes to run there."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from dask_gateway_server.backends.jobqueue.slurm import SlurmBackend

_SLURM = {"SLURM_CONF": os.environ["SLURM_CONF"]}


def _launch(
    action: str,
    cmd: list[str],
    env: dict[str, str],
    stdin: str | None = None,
    staging_dir: str | None = None,
    files: dict[str, str] | None = None,
) -> tuple[int, str, str]:
    if staging_dir and files:
        Path(staging_dir).mkdir(mode=0o700)
        for name, content in files.items():
            Path(staging_dir, name).write_text(content)
    # With --export, Slurm first runs the login profile, which may take any time. `env` is the same.
    cmd = [word for word in cmd if not word.startswith("--export=")]
    done = subprocess.run(cmd, env=env | _SLURM, input=stdin, capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


class OwnAccount(SlurmBackend):
    """Kluster runs as itself here, so Dask Gateway is spared sudo and its launcher too."""

    default_host = "127.0.0.1"

    async def do_as_user(self, user: str, action: str, **request: Any) -> tuple[int, str, str]:
        return await asyncio.to_thread(_launch, action, **request)

    def get_status_cmd_env(self, job_ids: list[str]) -> tuple[list[str], dict[str, str]]:
        return super().get_status_cmd_env(job_ids)[0], _SLURM


c = get_config()  # noqa: F821
c.DaskGateway.backend_class = OwnAccount
# Its own defaults name commands that distributed no longer ships.
c.ClusterConfig.scheduler_cmd = [sys.executable, "-m", "distributed.cli.dask_scheduler"]
c.ClusterConfig.worker_cmd = [sys.executable, "-m", "distributed.cli.dask_worker"]
