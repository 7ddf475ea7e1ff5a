"""The stand-ins' launchers behave as the source of the real ones says."""

import json
import os
import subprocess
import time

import pytest

from ..batch_systems import stand_in
from ..harness import eventually


def qsub(pbs, folder, request, code):
    lines = [f"#PBS {request}", f"PATH={pbs.env['PATH']}; cd {folder}; exec >out 2>&1", code]
    (folder / "job").write_text("\n".join(lines))
    return pbs.run("qsub", *["-f"] * ("select" in request), folder / "job").stdout.strip()


def lines_of(path, count):
    eventually(lambda: path.exists() and path.read_text().count("\n") >= count, 15)
    return path.read_text().splitlines()


@pytest.mark.parametrize(
    ("request_", "hosts"),
    [
        ("-l select=2:ncpus=2:ngpus=1", "node1 node1"),
        ("-l select=2:ncpus=2:ngpus=1:mpiprocs=2,place=scatter", "node1 node1 node2 node2"),
        ("-l nodes=2:ppn=2:gpus=1", "node1 node1 node2 node2"),
    ],
)
def test_pbsdsh_counts_the_node_files_lines_and_passes_on_no_variable_or_status(
    tmp_path, request_, hosts
):
    last = len(hosts.split()) - 1
    task = f"echo $STAND_IN_NODE ${{MINE-none}} >{tmp_path}/task; exit 3"
    code = f"echo $(<$PBS_NODEFILE); MINE=1 pbsdsh -n {last} -- sh -c '{task}'; echo $?; sleep 60"
    with stand_in("pbs", torque="nodes" in request_) as pbs:
        job = qsub(pbs, tmp_path, request_, code)
        listed, said, ended = lines_of(tmp_path / "out", 3)
        assert (listed, said[-13:], int(ended)) == (hosts, "exit status 3", 0)
        assert lines_of(tmp_path / "task", 1) == [f"{hosts[-5:]} none"]
        assert "Resource_List.nodect = 2" in pbs.run("qstat", "-f", job).stdout


def test_at_qdel_another_node_hears_only_what_pbsdsh_hands_on_and_ends_with_the_job(tmp_path):
    task = f'exec >{tmp_path}/task; trap "echo term" TERM; echo $$; while :; do sleep .1; done'
    code = f"trap '' TERM; pbsdsh -n 1 -- bash -c '{task}'; echo $?; sleep 1"
    with stand_in("pbs") as pbs:
        job = qsub(pbs, tmp_path, "-l select=2,place=scatter", code)
        pid = lines_of(tmp_path / "task", 1)[0]
        pbs.run("qdel", job)
        assert lines_of(tmp_path / "out", 2)[1] == "1"
        eventually(lambda: not pbs.run("qselect").stdout)
        assert lines_of(tmp_path / "task", 2) == [pid, "term"]


def test_flux_runs_a_task_on_each_node_and_ends_the_rest_at_the_exit_timeout(tmp_path):
    task = "echo $FLUX_TASK_RANK $STAND_IN_NODE $CUDA_VISIBLE_DEVICES; sleep ${FLUX_TASK_RANK}00"
    size = "--nodes=2", "--ntasks=2", "-g2", "-oexit-timeout=1s", f"--output={tmp_path}/out"
    with stand_in("flux") as flux:
        job = flux.run("flux", "submit", *size, "sh", "-c", task).stdout.strip()
        assert sorted(lines_of(tmp_path / "out", 2)) == ["0 node1 0,1", "1 node2 0,1"]
        eventually(lambda: "FAILED" in flux.run("flux", "jobs", "--json", job).stdout, 15)
        assert json.loads(flux.run("flux", "jobs", "--json", job).stdout)["nnodes"] == 2


def test_flux_exec_hands_on_output_and_signals_and_ends_with_the_instance():
    task = "trap 'exit 7' TERM; echo $STAND_IN_NODE; sleep 60 & wait"
    command = ["flux", "exec", "-n", "-r", "2", "bash", "-c", task]
    with stand_in("flux", jobid="f1") as flux:
        assert flux.run("flux", "getattr", "instance-level").stdout == "1\n"
        for status in (7, 137):
            with subprocess.Popen(command, env=os.environ | flux.env, stdout=subprocess.PIPE) as it:
                assert it.stdout.readline() == b"node3\n"
                if status == 7:
                    it.terminate()
                else:
                    flux.set(jobid="f1", expiration=time.time())
                    flux.run("flux", "getattr", "rank")
                assert it.wait(15) == status
