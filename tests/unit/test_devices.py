import asyncio
import dataclasses
import os

import pytest

from kluster_runtime.agent.startup.node import Fatal
from kluster_runtime.agent.worker import devices
from kluster_runtime.backends import local
from kluster_runtime.spec.cluster import Group
from kluster_runtime.spec.gpus import ALL_MASKS, VENDORS

CUDA, ROCR, HIP = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
LISTING = """\
GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-aa)
  MIG 1g.5gb      Device  0: (UUID: MIG-a0)
  MIG 1g.5gb      Device  1: (UUID: MIG-a1)
GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-bb)
"""


@pytest.fixture
def shares(monkeypatch):
    """Each call is another job of this node, and of a cluster of its own unless `claims` is set."""

    def of_job(vendor, environ, each=1, processes=2, **keys):
        monkeypatch.setattr(os, "environ", dict(environ))
        gpus = {"masks": VENDORS[vendor].masks, "all_masks": ALL_MASKS, "each": each}
        gpus |= {"check": True, "ungranted": False, "claims": f"{os.urandom(8).hex()}-"} | keys
        masks = devices.shares({"gpus": gpus, "processes": processes})
        assert not os.environ.keys() & ALL_MASKS
        assert {name for mask in masks for name in mask} == {ROCR if vendor == "amd" else CUDA}
        return [value for mask in masks for value in mask.values()]

    # Other tests' workers claim devices on this host at the same time.
    claim, own = devices._claim, os.urandom(4).hex()
    monkeypatch.setattr(devices, "_claim", lambda *given: claim(*given[:2], own + given[2]))
    monkeypatch.setattr(devices, "_claims", [])
    yield of_job
    for holder in devices._claims:
        holder.close()


@pytest.fixture
def seeing(tmp_path):
    """The settings of a job that can open these of the node's four devices, and not the others."""

    def settings(*numbers):
        (folder := tmp_path / os.urandom(4).hex()).mkdir()
        for number, node in enumerate(("null", "zero", "full", "random")):
            (folder / f"gpu{number}").symlink_to(f"/dev/{node}" if number in numbers else "denied")
        return {"device_nodes": f"{folder}/gpu*"}

    return settings


@pytest.mark.parametrize(
    ("vendor", "environ", "expected"),
    [
        ("nvidia", {CUDA: "0,3"}, ["0", "3"]),
        ("nvidia", {CUDA: "0,0"}, ["0", "0"]),
        ("nvidia", {CUDA: "3, 1,"}, ["3", "1"]),
        ("nvidia", {CUDA: "GPU-8f6d,GPU-02c1"}, ["GPU-8f6d", "GPU-02c1"]),
        ("nvidia", {CUDA: "MIG-GPU-8f6d/1/0,MIG-77aa"}, ["MIG-GPU-8f6d/1/0", "MIG-77aa"]),
        ("nvidia", {CUDA: "2,3", ROCR: "2,3"}, ["2", "3"]),
        ("nvidia", {}, ["0", "1"]),
        ("amd", {ROCR: "4,5"}, ["4", "5"]),
        ("amd", {HIP: "6,7"}, ["6", "7"]),
        ("amd", {ROCR: "2,3", CUDA: "2,3", "GPU_DEVICE_ORDINAL": "2,3"}, ["2", "3"]),
        ("amd", {ROCR: "1,0", HIP: "1,0"}, ["1", "0"]),
        ("amd", {ROCR: "4,5,6,7", HIP: "1,3"}, ["5", "7"]),
        ("amd", {ROCR: "GPU-a1,GPU-b2", HIP: "0,1"}, ["GPU-a1", "GPU-b2"]),
    ],
)
def test_each_worker_gets_its_share_in_one_mask(shares, vendor, environ, expected):
    assert shares(vendor, environ) == expected


def test_a_worker_may_have_several(shares):
    assert shares("nvidia", {CUDA: "1,2,5,7"}, each=2) == ["1,2", "5,7"]


@pytest.mark.parametrize("mask", ["", "NoDevFiles", "3"])
def test_a_short_grant_is_named_and_never_filled_with_other_devices(shares, mask):
    with pytest.raises(Fatal, match=f"needs 2 GPUs, and was granted .: {CUDA}={mask}$"):
        shares("nvidia", {CUDA: mask})
    assert set(shares("nvidia", {CUDA: mask}, check=False)) <= {"", mask}


def test_with_no_batch_system_jobs_take_different_devices(shares):
    local = {"ungranted": True, "claims": "one-cluster-"}
    taken = [shares("nvidia", {CUDA: "4,5,6,7"}, **local) for _ in range(2)]
    assert taken == [["4", "5"], ["6", "7"]]


def test_with_no_batch_system_clusters_may_share_a_device(shares, seeing):
    taken = [shares("nvidia", {}, processes=1, ungranted=True, **seeing(0)) for _ in range(2)]
    assert taken == [["0"], ["0"]]


@pytest.mark.parametrize("vendor", VENDORS)
def test_jobs_with_no_mask_take_different_devices_until_none_is_left(shares, seeing, vendor):
    node = seeing(0, 1, 2, 3)
    assert [shares(vendor, {}, **node) for _ in range(2)] == [["0", "1"], ["2", "3"]]
    with pytest.raises(Fatal, match="needs 2, and finds 0 free of the 4 that it sees"):
        shares(vendor, {}, **node)
    assert shares(vendor, {}, check=False, **node) == ["4", "5"]
    for holder in devices._claims[:2]:  # The first job ends.
        holder.close()
    assert shares(vendor, {}, **node) == ["0", "1"]


@pytest.mark.parametrize("environ", [{}, {CUDA: "0,1"}])
def test_confined_jobs_each_number_their_own_devices_from_0(shares, seeing, environ):
    assert [shares("nvidia", environ, **seeing(*it)) for it in ((0, 1), (2, 3))] == [["0", "1"]] * 2


def test_jobs_whose_mask_lists_the_whole_node_take_different_devices(shares):
    assert [shares("nvidia", {CUDA: "0,1,2,3"}) for _ in range(2)] == [["0", "1"], ["2", "3"]]


def test_an_allocations_devices_are_divided_among_its_own_workers_alone(shares):
    granted = {CUDA: "0,1,2,3"}
    assert shares("nvidia", granted, processes=3) == ["0", "1", "2"]
    inside = granted | {"KLUSTER_ALLOCATION": "Flux's job f1"}
    assert [shares("nvidia", inside) for _ in range(2)] == [["0", "1"], ["2", "3"]]


def test_torques_file_names_the_devices_unless_a_cgroup_has_renumbered_them(
    shares, seeing, tmp_path
):
    (file := tmp_path / "7.agpu").write_text("a-gpu1-gpu3\na-gpu1-gpu1\nb-gpu0\n")
    torque, node = {"PBS_GPUFILE": str(file)}, seeing(0, 1, 2, 3)
    assert shares("nvidia", torque, **node) == ["3", "1"]
    assert shares("nvidia", torque, **seeing(1, 3)) == ["0", "1"]
    with pytest.raises(Fatal, match="needs 3 GPUs, and was granted 2: PBS_GPUFILE="):
        shares("nvidia", torque, processes=3, **node)
    file.unlink()
    assert shares("nvidia", torque, **node) == ["0", "2"]


def test_an_image_that_hides_torques_file_is_refused_unless_the_job_is_confined(shares, seeing):
    torque = {"PBS_GPUFILE": "/no/aux/7.agpu"}
    with pytest.raises(Fatal, match="add APPTAINER_BIND: /no/aux to env"):
        shares("nvidia", torque, **seeing(0, 1, 2, 3))
    assert shares("nvidia", torque, **seeing(2, 3)) == ["0", "1"]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["/bin/echo", LISTING], ["MIG-a0", "MIG-a1", "GPU-bb"]),
        (["/bin/echo", LISTING.splitlines()[-1]], ["0", "1", "2"]),
        (["/no/nvidia-smi"], ["0", "1", "2"]),
    ],
)
def test_mig_slices_are_named_by_their_uuids(shares, command, expected):
    assert shares("nvidia", {}, processes=3, list_slices=command) == expected


@pytest.mark.parametrize(
    ("mode", "member", "named"), [(0o660, False, True), (0o660, True, False), (0o666, False, False)]
)
def test_a_failed_check_names_the_group_that_may_open_the_device(
    monkeypatch, tmp_path, mode, member, named
):
    (node := tmp_path / "kfd").touch()
    node.chmod(mode)
    group = node.stat().st_gid
    monkeypatch.setattr(os, "getgid", lambda: group + 1)
    monkeypatch.setattr(os, "getgroups", lambda: [group] * member)
    gpus = dataclasses.asdict(VENDORS["amd"]) | {"control_node": str(node), "device_nodes": ""}
    with pytest.raises(Fatal, match="is unusable") as raised:
        asyncio.run(devices.check(gpus | {"libraries": ["no.so"]}, {ROCR: "0"}))
    assert (f"supplementalGroups: [{group}]" in str(raised.value)) == named


@pytest.mark.parametrize(("devices", "gpus", "workers"), [(4, 2, 2), (1, 2, 1), (0, 1, 64)])
def test_a_local_group_is_no_larger_than_the_hosts_devices(
    monkeypatch, tmp_path, devices, gpus, workers
):
    for number in range(devices):
        (tmp_path / f"nvidia{number}").touch()
    vendor = dataclasses.replace(VENDORS["nvidia"], device_files=f"{tmp_path}/nvidia*")
    monkeypatch.setitem(VENDORS, "nvidia", vendor)
    monkeypatch.setattr(local, "_cores", lambda: 64)
    assert local.Local().capacity(Group(gpus=gpus, memory="10MiB")) == workers
