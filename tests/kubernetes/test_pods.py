"""What the backend asks of Kubernetes, and makes of its answers."""

import asyncio
import ssl
import threading
from contextlib import contextmanager

import aiohttp
import pytest
import yaml
from aiohttp import web

from kluster_runtime.backends.base import BackendError, State

from ..contract.beds.kubernetes import bed_in
from ..contract.test_jobs import STAYS
from ..harness import eventually
from .node import FRUGAL

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture
def bed(space, tmp_path):
    made = bed_in(space, tmp_path)
    yield made
    made.backend.listen(None)


def test_each_way_of_waiting_and_ending_has_its_reason(bed, space):
    fills = "import time; open('/small/file', 'wb').write(bytes(2**23)); time.sleep(600)"
    cases = {
        "Unschedulable: 0/1 nodes are available: 1 Insufficient nvidia.com/gpu": (
            State.PENDING,
            bed.batch(STAYS, gpus=3),
        ),
        'FailedMount: MountVolume.SetUp failed for volume "volume-1" : secret "none"': (
            State.PENDING,
            bed.batch(STAYS, volumes={"path": "/keys", "secret": "none"}),
        ),
        # The node has no route out, and nothing listens there.
        "localhost:9/missing:1": (
            State.ENDED,
            bed.batch(STAYS, environment={"image": "localhost:9/missing:1"}),
        ),
        "OOMKilled": (State.ENDED, bed.batch("held = b'x' * 2**30", memory="64MiB")),
        "exit status 3": (State.ENDED, bed.batch("raise SystemExit(3)")),
        "Evicted: Usage of EmptyDir": (
            State.ENDED,
            bed.batch(fills, volumes={"path": "/small", "size": "1MiB"}),
        ),
    }
    jobs = {reason: bed.submit(batch) for reason, (_, batch) in cases.items()}
    unseen = dict(cases)

    def all_seen():
        for reason, (state, _) in list(unseen.items()):
            (seen,) = bed.poll(jobs[reason])
            if seen.state is state and reason in seen.reason:
                del unseen[reason]
            assert reason not in unseen or seen.state is not State.ENDED, seen
        return not unseen

    eventually(all_seen, 200)
    eventually(lambda: len(space.pods()) == 2)


def test_gpus_volumes_and_placement_reach_the_pod(bed, space):
    space.admin("create", "configmap", "notes", "--from-literal=note=hello")
    space.admin("create", "secret", "generic", "registry")
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    patch = '{"spec": {"claimRef": {"name": "data"}}}'
    space.admin("patch", "pv", space.name, "--patch", patch)
    space.create({"kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": claim})
    program = (
        "import os, time; open('/rw/file', 'w').write(open('/notes/note').read())\n"
        "print(os.getuid(), open('/ro/file').read(), os.access('/ro', os.W_OK), 'done')\n"
        "time.sleep(600)"
    )
    volumes = [
        {"path": "/notes", "config_map": "notes"},
        {"path": "/rw", "claim": "data"},
        {"path": "/ro", "claim": "data", "read_only": True},
    ]
    ids = "spec: {securityContext: {runAsUser: 1000770000, fsGroup: 1000770000}}"
    placed = {"node_selector": {"kubernetes.io/os": "linux"}, "tolerations": {"key": "reserved"}}
    batch = bed.batch(
        program, volumes=volumes, pull_secrets="registry", pod=[FRUGAL, ids], **placed
    )
    gpus = {
        "nvidia.com/gpu": bed.batch(STAYS, gpus=1, processes=2, gpu_type="a100"),
        "nvidia.com/mig-2g.10gb": bed.batch(STAYS, gpus=1, gpu_type="2g.10gb"),
        "amd.com/gpu": bed.batch(STAYS, gpus=1, gpu_vendor="amd"),
    }
    jobs = {"amd.com/gpu": bed.submit(gpus["amd.com/gpu"])[0]}
    bed.until(State.RUNNING, list(jobs.values()))
    space.admin("taint", "node", "node", "nvidia.com/gpu:NoSchedule")
    try:
        (untolerated,) = bed.submit(batch)
        jobs |= {resource: bed.submit(gpus[resource])[0] for resource in gpus.keys() - jobs.keys()}
        bed.until(State.RUNNING, list(jobs.values()))
        eventually(lambda: "untolerated taint" in bed.poll([untolerated])[0].reason)
    finally:
        space.admin("taint", "node", "node", "nvidia.com/gpu-")
    for resource, job in jobs.items():
        limits = space.pods(job.id)[0]["spec"]["containers"][0]["resources"]["limits"]
        count = gpus[resource].shape.processes
        assert limits == {"cpu": str(count), "memory": f"{256 * count}Mi", resource: str(count)}
    assert "1000770000 hello False done" in bed.said(batch, "done")
    spec = space.pods(untolerated.id)[0]["spec"]
    assert spec["imagePullSecrets"] == [{"name": "registry"}]
    assert {"key": "reserved", "operator": "Exists"} in spec["tolerations"]


def test_the_check_names_the_rights_that_are_lacking(bed, space):
    verbs = '[{"op": "replace", "path": "/rules/0/verbs", "value": ["create", "get", "list"]}]'
    space.admin("patch", "role", "team", "--type=json", "--patch", verbs)
    with pytest.raises(BackendError, match="may not delete pods, watch pods, delete secrets"):
        bed.do(bed.backend.check(bed.account, bed.policy))


class Relay:
    """A relay in front of the real API server, which counts requests and breaks watches."""

    def __init__(self, space):
        self.config = yaml.safe_load(space.kubeconfig.read_text())
        self.server = self.config["clusters"][0]["cluster"]["server"]
        self.trust = ssl.create_default_context(cafile=space.folder / "node.crt")
        self.lists = 0
        self.watches = []
        self.expire = threading.Event()
        self.down = False

    async def handle(self, request):
        if self.down:
            return web.Response(status=503)
        query = dict(request.query)
        if "watch" in query and self.expire.is_set():
            self.expire.clear()
            query["resourceVersion"] = "1"  # The server itself answers that this is too old.
        if "watch" in query:
            self.watches.append(request.transport)
        elif request.method == "GET" and request.path.endswith("/pods"):
            self.lists += 1
        headers = {it: request.headers[it] for it in ("Authorization", "Content-Type")}
        options = {"params": query, "headers": headers, "data": await request.read()}
        async with (
            aiohttp.ClientSession() as session,
            session.request(
                request.method, self.server + request.path, ssl=self.trust, **options
            ) as answer,
        ):
            response = web.StreamResponse(status=answer.status)
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
        return response

    async def cut(self):
        self.watches[-1].abort()

    @contextmanager
    def serving(self, kubeconfig):
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, daemon=True).start()
        self.do = lambda work: asyncio.run_coroutine_threadsafe(work, loop).result()

        async def start():
            server = web.Server(self.handle, handler_cancellation=True)
            runner = web.ServerRunner(server, shutdown_timeout=0.1)
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            return runner

        runner = self.do(start())
        self.config["clusters"][0]["cluster"] = {
            "server": "http://{}:{}".format(*runner.addresses[0])
        }
        kubeconfig.write_text(yaml.dump(self.config))
        try:
            yield
        finally:
            self.do(runner.cleanup())


def test_one_watch_serves_all_and_survives_a_cut_an_outage_and_an_old_version(space, tmp_path):
    relay, news = Relay(space), threading.Event()
    with relay.serving(tmp_path / "relay.conf"):
        bed = bed_in(space, tmp_path, tmp_path / "relay.conf")
        bed.backend.listen(news.set)
        jobs = [bed.submit(bed.batch(STAYS, **bed.waiting))[0] for _ in range(3)]

        def is_heard_with_no_list(job):
            def quiet():
                before = relay.lists
                bed.poll(jobs)
                return relay.lists == before

            eventually(quiet)
            eventually(lambda: all(it.reason for it in bed.poll(jobs)))
            news.clear()
            lists = relay.lists
            space.admin("delete", "pod", job.id)
            assert news.wait(10)
            bed.until(State.ENDED, [job])
            return relay.lists == lists

        assert is_heard_with_no_list(jobs[0])
        assert len(relay.watches) == 1

        relay.expire.set()
        relay.do(relay.cut())
        eventually(lambda: len(relay.watches) == 3)
        assert is_heard_with_no_list(jobs[1])

        relay.down = True
        relay.do(relay.cut())
        with pytest.raises(BackendError):
            eventually(lambda: bed.poll(jobs[2:])[0].state is State.ENDED, 10)
        space.admin("delete", "pod", jobs[2].id)
        relay.down = False
        assert bed.poll(jobs[2:])[0].state is State.ENDED
        bed.backend.listen(None)
