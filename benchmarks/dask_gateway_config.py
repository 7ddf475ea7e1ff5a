"""Dask Gateway on the test Slurm. It has its defaults, but for what it takes to run there."""

import os
import sys
from typing import Any

from dask_gateway_server.backends.jobqueue.slurm import SlurmBackend

_SLURM = {"SLURM_CONF": os.environ["SLURM_CONF"]}


class TestSlurm(SlurmBackend):
    default_host = "127.0.0.1"

    async def do_as_user(
        self, user: str, action: str, cmd: list[str], env: dict[str, str], **more: Any
    ) -> Any:
        # With --export, Slurm first runs the login profile, which may take any time.
        cmd = [word for word in cmd if not word.startswith("--export=")]
        return await super().do_as_user(user, action, cmd=cmd, env=env | _SLURM, **more)

    def get_status_cmd_env(self, job_ids: list[str]) -> tuple[list[str], dict[str, str]]:
        return super().get_status_cmd_env(job_ids)[0], _SLURM


c = get_config()  # noqa: F821
c.DaskGateway.backend_class = TestSlurm
# Its own defaults name commands that distributed no longer ships.
c.ClusterConfig.scheduler_cmd = [sys.executable, "-m", "distributed.cli.dask_scheduler"]
c.ClusterConfig.worker_cmd = [sys.executable, "-m", "distributed.cli.dask_worker"]
