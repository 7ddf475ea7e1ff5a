"""In this order: the last release rolls a site out, and one cluster lives through what follows."""

import json
import os
import shutil
import subprocess
import tarfile
from contextlib import suppress

import dask.config
import pytest
import yaml

from kluster_runtime import list_clusters
from kluster_runtime.errors import GatewayError
from tests.harness import ROOT, eventually, run
from tests.kubernetes.node import IMAGE
from tests.testbed.kubernetes.images import SOURCE, load_kluster

LAST_RELEASE, EARLIER = "07a8cb5", "localhost/kluster:earlier"
SITE = ("playbooks/site.yml", "--tags=kluster_kubernetes")
VERIFIED_SITE = ("playbooks/site.yml", "--tags=kluster_kubernetes,verify")
ROLLBACK = "playbooks/rollback.yml"

MIGRATES = "control/storage/store.py", 'MIGRATIONS.append("CREATE TABLE more (it)"); FORMAT += 1'
DIES = (
    "gateway/process/serving.py",
    """
async def serve(site):
    from ...control.storage.store import Store
    Store(site.state_dir / "store.sqlite")
    raise SystemExit("this release is broken")
""",
)
WRITES_NEW_KEYS = (
    "control/storage/store.py",
    """
def record_text(record, plain=record_text):
    import json
    data = json.loads(plain(record))
    return json.dumps(data | {"spec": data["spec"] | {"new": 1}})
""",
)
WORKERS_CRASH = "agent/worker/main.py", 'raise RuntimeError("this worker is broken")'


def empty_the_volume(space):
    """Delete the claim and its files, and offer the volume again."""
    space.admin("delete", "pvc/kluster-state", "--ignore-not-found")
    shutil.rmtree(folder := space.folder / "volumes/molecule")
    folder.mkdir()
    free = {"spec": {"claimRef": {"uid": None, "resourceVersion": None}}}
    space.admin("patch", "pv/molecule", "--patch", json.dumps(free))


def lose_the_volume(space):
    """It leaves the gateway's next pod waiting for the claim."""
    space.admin("delete", "pvc/kluster-state", "--wait=false")
    space.admin("delete", "pod", space.pod_name("kluster-gateway"))
    empty_the_volume(space)


def images(space):
    path = "-ojsonpath={.items[*].spec.template.spec.containers[0].image}"
    return set(space.admin("get", "deployments", path).split())


def config(space):
    return space.admin("get", "secret/kluster-gateway", "-ojsonpath={.data}")


@pytest.fixture(scope="module", autouse=True)
def earlier_site(playbook, space, tmp_path_factory):
    tree = tmp_path_factory.mktemp("earlier")
    run("git", "archive", f"--output={tree}/tree.tar", LAST_RELEASE, cwd=ROOT)
    run("tar", "--extract", "--file=tree.tar", cwd=tree)
    load_kluster(space.folder, EARLIER, tree / SOURCE.name)
    playbook("playbooks/uninstall.yml")
    empty_the_volume(space)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANSIBLE_ROLES_PATH", str(tree / "roles"))
        site = tree / "playbooks/site.yml"
        playbook(site, "--skip-tags=verify", kluster_kubernetes_image=EARLIER)


@pytest.fixture(scope="module")
def computes(create):
    """Asserts that one and the same cluster runs, and still has its first result."""
    cluster = create(name="lasting", minimum=1, lease="1h")
    value = os.urandom(8)
    with cluster.get_client() as client:
        client.publish_dataset(held=client.submit(bytes, value))

    def connect():
        # The Service's route follows a new pod a moment later.
        with suppress(GatewayError):
            return cluster.get_client()

    def check():
        with eventually(connect, 60) as client:
            assert client.get_dataset("held").result(60) == value

    cluster.detach()
    return check


@pytest.fixture
def release(space, tmp_path):
    """Makes an image of this tree with more code at the end of some modules, and names it."""

    def make(tag, *changes):
        source = shutil.copytree(SOURCE, tmp_path / tag)
        for module, code in changes:
            (source / module).write_text(f"{(source / module).read_text()}{code}\n")
        load_kluster(space.folder, name := f"localhost/kluster:{tag}", source)
        return name

    return make


@pytest.fixture(scope="module")
def backup(playbook, computes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("backups")
    shown = playbook("playbooks/backup.yml", "-vvv", kluster_gateway_backup_dir=str(folder))
    [file] = folder.glob("localhost/*.tar.gz")
    return file, shown


def test_the_last_release_is_upgraded_and_comes_back_once(playbook, space, computes):
    assert "nothing to go back to" in playbook(ROLLBACK, fails=True)
    before = config(space)
    playbook(*VERIFIED_SITE)
    assert (images(space), config(space) == before) == ({IMAGE}, False)
    computes()
    assert "changed=0" in playbook(*SITE)
    assert "changed=0" not in playbook(ROLLBACK, "--check")
    assert images(space) == {IMAGE}

    assert "The store is kept" in playbook(ROLLBACK)
    assert (images(space), config(space)) == ({EARLIER}, before)
    computes()
    assert "nothing to go back to" in playbook(ROLLBACK, fails=True)
    playbook(*SITE)


def test_a_release_that_migrates_the_store_and_dies_is_put_back(playbook, space, release, computes):
    before, image = config(space), release("dies", MIGRATES, DIES)
    shown = playbook(*SITE, fails=True, kluster_kubernetes_image=image)
    for words in ("serves again", "had a newer format", "this release is broken"):
        assert words in shown
    assert (images(space), config(space)) == ({IMAGE}, before)
    computes()


def test_a_run_that_is_cut_off_keeps_the_way_back(playbook, space, computes):
    command = "ansible-playbook", "--inventory=molecule/kubernetes/inventory.yml", *SITE
    typo = "--extra-vars=kluster_kubernetes_image=localhost:9/typo:1"
    with subprocess.Popen(
        [*command, typo], cwd=ROOT, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    ) as cut:
        assert any("Wait for the gateway" in line for line in cut.stdout)
        cut.terminate()
    shown = playbook(*SITE, fails=True, kluster_kubernetes_image="localhost:9/typo:2")
    assert "serves again" in shown
    assert 'pull image "localhost:9/typo:2"' in shown
    assert images(space) == {IMAGE}
    computes()


def test_a_release_whose_workers_crash_is_put_back(playbook, space, release, computes):
    image = release("crashes", WORKERS_CRASH, WRITES_NEW_KEYS)
    shown = playbook(*VERIFIED_SITE, fails=True, kluster_kubernetes_image=image)
    for words in ("serves again", "replaced from the copy", "this worker is broken"):
        assert words in shown
    assert images(space) == {IMAGE}
    computes()


def test_a_long_queue_puts_nothing_back(playbook, space, release, create, token):
    changes = {
        "kluster_kubernetes_image": release("sound"),
        "kluster_kubernetes_verify_spec": {"node_selector": {"free": "never"}},
        "kluster_kubernetes_timeout": 45,
    }
    assert "no result within" in playbook(*VERIFIED_SITE, fails=True, **changes)
    assert images(space) == {changes["kluster_kubernetes_image"]}
    create(name="since-the-upgrade").close()
    assert "The store is kept" in playbook(ROLLBACK)
    assert images(space) == {IMAGE}
    assert "since-the-upgrade" in str(list_clusters(token=token, ended=True))


def test_a_backup_is_private_and_is_not_shown(backup):
    file, shown = backup
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    with tarfile.open(file) as tar:
        assert tar.extractfile("keys/issuer.key").read().decode().strip() not in shown
    assert "H4sI" not in shown  # How a gzip file begins, in base64.


def test_a_live_gateway_takes_a_backup_and_refuses_half_of_one(playbook, space, backup, computes):
    file, pods = backup[0], [space.pod_name(it) for it in ("kluster-gateway", "kluster-proxy")]
    (half := file.with_name("half")).write_bytes(file.read_bytes()[:-100])
    shown = playbook("playbooks/restore.yml", fails=True, kluster_gateway_restore_file=str(half))
    assert "not a whole backup" in shown
    assert "backup is not used" in playbook(*SITE, kluster_gateway_restore_file=str(file))
    assert space.pod_name("kluster-gateway") == pods[0]

    # The cluster's token works again only if the old key comes back.
    space.admin("exec", pods[0], "--", "kluster", "gateway", "rotate-key")
    playbook("playbooks/restore.yml", kluster_gateway_restore_file=str(file))
    assert space.pod_name("kluster-proxy") == pods[1]
    computes()


@pytest.mark.parametrize("command", [SITE, ("playbooks/restore.yml",)], ids=["site", "restore"])
def test_a_lost_volume_is_filled_before_a_gateway_starts(
    playbook, space, backup, computes, command
):
    lose_the_volume(space)
    shown = playbook(*command, fails=True, kluster_gateway_restore_file=__file__)
    assert "stays stopped" in shown
    assert not space.pods("kluster-gateway")
    playbook(*command, kluster_gateway_restore_file=str(backup[0]))
    computes()


def test_a_fresh_install_starts_from_a_backup(playbook, space, backup, token, scratch):
    playbook("playbooks/uninstall.yml", kluster_gateway_purge=True)
    assert space.is_left_with()
    empty_the_volume(space)
    playbook("playbooks/site.yml", kluster_gateway_restore_file=str(backup[0]))
    with dask.config.set(yaml.safe_load((scratch / "site/dask/kluster.yaml").read_text())):
        assert "lasting" in str(list_clusters(token=token, ended=True))
