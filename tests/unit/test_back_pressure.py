"""Back-pressure and stages, in a real scheduler that checks its own state at each transition."""

import asyncio
import functools
import operator
import random
import time

import dask
import dask.array as da
import pytest
from distributed import Client, Event, Worker

from kluster_runtime.agent.scheduler.server import KlusterScheduler
from kluster_runtime.agent.scheduler.stages import StageTracker
from kluster_runtime.control.model.reports import Report

BLOCK = 20 * 10**6
GPU = {"GPU": 1}


class Block(int):
    """It counts as large, and is not."""

    def __sizeof__(self):
        return BLOCK


class Bed:
    async def worker(self, **resources):
        options = {"nthreads": 1, "memory_limit": "2GiB", "host": "127.0.0.1"}
        worker = await Worker(self.scheduler.address, resources=resources, **options)
        self.workers.append(worker)

    def in_memory(self, name="load"):
        return self.scheduler.task_prefixes[name].states["memory"]

    async def until(self, condition):
        async with asyncio.timeout(30):
            while not condition():
                await asyncio.sleep(0.01)

    async def standstill(self):
        await self.until(lambda: self.scheduler.placement.back_pressure.held)
        await self.until(lambda: not any(it.processing for it in self.scheduler.workers.values()))

    async def most_in_memory(self, future):
        counts = []
        await self.until(lambda: counts.append(self.in_memory()) or future.done())
        return max(counts)

    def compute(self, *collections, **options):
        return self.client.compute(list(collections), optimize_graph=False, **options)

    async def results(self, futures):
        return await asyncio.wait_for(self.client.gather(futures), 60)


def on_two_workers(test):
    async def run(**parameters):
        bed, local = Bed(), {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        async with KlusterScheduler(groups={}, validate=True, dashboard=False, **local) as it:
            bed.scheduler, bed.workers, bed.stages = it, [], StageTracker(it)
            try:
                await asyncio.gather(bed.worker(cpu=1), bed.worker(cpu=1))
                async with Client(it.address, asynchronous=True) as bed.client:
                    await test(bed, **parameters)
                await bed.until(lambda: not it.tasks)
                assert it.outbox.latest() == [] == bed.stages.report()
                assert not (it.placement.back_pressure.held or it.placement.back_pressure.full)
            finally:
                await asyncio.gather(*(worker.close() for worker in bed.workers))

    return lambda **parameters: asyncio.run(run(**parameters))


def load(n):
    return Block(n)


def infer(*blocks, seconds=0):
    time.sleep(seconds)
    return sum(blocks)


def delayed(function, needs=None):
    def call(*args, **kwargs):
        with dask.annotate(**({"resources": needs} if needs else {})):
            return dask.delayed(function)(*args, **kwargs)

    return call


def pipeline(count=200, needs=None, **options):
    blocks = [delayed(load, needs)(n) for n in range(count)]
    return blocks, dask.delayed(sum)([delayed(infer, GPU)(it, **options) for it in blocks])


@pytest.mark.parametrize("needs", [None, {"cpu": 1}], ids=["plain", "marked"])
@pytest.mark.parametrize("saturation", [1.1, 3])
def test_input_waits_for_a_worker_that_is_queued_and_for_one_that_is_slow(needs, saturation):
    @on_two_workers
    async def check(bed):
        (total,) = bed.compute(pipeline(needs=needs, seconds=0.01)[1])
        await bed.standstill()
        assert 2 < bed.in_memory() <= 25
        first, second, _ = Report(stages=bed.stages.report()).stages
        assert (first.held, first.held_for) == (200 - bed.in_memory(), GPU)
        assert (second.ready, second.waiting) == (bed.in_memory(), first.held)
        await bed.worker(GPU=1)
        assert await bed.most_in_memory(total) <= 30
        assert await total == sum(range(200))

    with dask.config.set({"distributed.scheduler.worker-saturation": saturation}):
        check()


@pytest.mark.parametrize("gpu_is_up", [False, True])
@pytest.mark.parametrize("shape", ["model", "training", "paths"])
def test_input_also_waits_for_tasks_that_follow_other_marked_ones(shape, gpu_is_up):
    @on_two_workers
    async def check(bed):
        paths = bed.client.map(abs, range(100)) if shape == "paths" else range(100)
        blocks, step = [dask.delayed(load)(it) for it in paths], delayed(infer, GPU)
        state = step(seconds=1) if shape != "paths" else 0
        if shape == "training":
            state = functools.reduce(functools.partial(step, seconds=0.02), blocks, state)
        else:
            state = dask.delayed(sum)([step(state, it, seconds=0.02) for it in blocks])
        if gpu_is_up:
            await bed.worker(GPU=1)
        (total,) = bed.compute(state)
        if not gpu_is_up:
            await bed.standstill()
            await bed.worker(GPU=1)
        await bed.until(lambda: "load" in bed.scheduler.task_prefixes)
        assert await bed.most_in_memory(total) <= 30
        assert await total == sum(range(100))

    check()


def test_a_task_that_needs_more_input_than_may_wait_gets_it():
    @on_two_workers
    async def check(bed):
        await asyncio.gather(bed.worker(GPU=1), bed.worker(GPU=1))
        go = Event("go", bed.client)
        unrelated = bed.client.submit(lambda: Event("go").wait(), resources=GPU)
        first = delayed(infer, GPU)(seconds=1)
        total = delayed(infer, GPU)(first, *map(dask.delayed(load), range(45)))
        try:
            assert await bed.results(bed.compute(total)) == [sum(range(45))]
        finally:
            await go.set()
        assert await unrelated

    check()


@pytest.mark.parametrize(
    "other", [lambda n, seconds: time.sleep(seconds), infer], ids=["queued", "sent"]
)
def test_held_tasks_go_before_those_of_lower_priority(other):
    @on_two_workers
    async def check(bed):
        # It lasts until the GPU worker has stolen some of the others.
        urgent = bed.compute(pipeline(60, seconds=0.05)[1], priority=100)
        await bed.standstill()
        others = bed.client.map(other, range(500), seconds=0.1, priority=-100)
        await bed.worker(GPU=1)
        await bed.results(urgent)
        assert not all(it.done() for it in others)

    check()


def test_one_group_does_not_wait_for_another_that_reads_the_same_input():
    @on_two_workers
    async def check(bed):
        blocks, for_gpu = pipeline(60)
        futures = bed.compute(
            for_gpu, dask.delayed(sum)(list(map(delayed(infer, {"B": 1}), blocks)))
        )
        await asyncio.sleep(1)
        await bed.worker(GPU=1)
        assert await bed.results(futures[:1]) == [sum(range(60))]

    check()


def test_other_work_passes_what_is_held():
    @on_two_workers
    async def check(bed):
        blocks, total = pipeline()
        waiting = bed.compute(total)
        await bed.standstill()
        assert await bed.results(bed.client.map(operator.neg, range(50))) == [*range(0, -50, -1)]
        # It needs held tasks, and no GPU.
        assert await bed.results(
            bed.compute(dask.delayed(max)(list(map(delayed(int), blocks))))
        ) == [199]
        assert not waiting[0].done()

    check()


def test_small_results_and_those_that_the_user_wants_are_not_held():
    @on_two_workers
    async def check(bed):
        small = bed.compute(*(delayed(infer, GPU)(dask.delayed(abs)(n)) for n in range(100)))
        await bed.until(lambda: "abs" in bed.scheduler.task_prefixes)
        await bed.until(lambda: bed.in_memory("abs") == len(small))
        blocks = bed.client.map(load, range(100))
        waiting = bed.client.map(infer, blocks, resources=GPU)
        assert len(await bed.results(blocks)) == len(waiting)

    check()


def test_a_shuffle_between_marked_steps_finishes():
    @on_two_workers
    async def check(bed):
        waiting = bed.compute(pipeline()[1])
        await bed.standstill()
        ones = da.ones((40, 40), chunks=(4, 40)).rechunk((40, 4), method="p2p")
        with dask.annotate(resources=GPU):
            doubled = ones.map_blocks(functools.partial(operator.mul, 2))
        waiting += bed.compute(doubled.sum())
        await bed.worker(GPU=1)
        assert await bed.results(waiting) == [sum(range(200)), 3200]

    check()


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_finish_though_workers_come_and_go(seed):
    pick, kinds = random.Random(seed), [None, None, GPU, GPU, {"cpu": 1}]
    nodes = layer = [delayed(load, pick.choice([None, {"cpu": 1}]))(n) for n in range(80)]
    for needs in [GPU, *pick.choices(kinds, k=3)][:: pick.choice([1, -1])]:
        width = pick.choice([1, 1, 2, 30])
        groups = (layer[at : at + width] for at in range(0, len(layer), width))
        layer = [delayed(lambda *it: Block(sum(it)), needs)(*group) for group in groups]
        nodes = nodes + layer
    outputs = [dask.delayed(sum)(layer), *pick.sample(nodes, 2)]

    @on_two_workers
    async def check(bed):
        futures = bed.compute(*outputs)
        await asyncio.sleep(0.5)
        await bed.worker(GPU=1)
        await bed.workers[0].close()
        assert await bed.results(futures) == list(dask.compute(*outputs, scheduler="sync"))

    check()


def test_stages_tell_a_barrier_from_a_pipeline_and_a_report_stays_small():
    @on_two_workers
    async def check(bed):
        go = Event("go", bed.client)
        first = [dask.delayed(lambda n: Event("go").wait())(n) for n in range(30)]
        barrier = dask.delayed(len)(first)
        chain = dask.delayed(sum)([delayed(infer, GPU)(barrier, n) for n in range(15)])
        for _ in range(150):
            chain = dask.delayed(abs)(chain)
        futures = bed.compute(chain)
        try:
            await bed.until(lambda: (it := bed.stages.report()) and it[0]["spent"])
            stages = Report(stages=bed.stages.report()).stages
        finally:
            await go.set()
        assert [(it.ready, it.waiting, it.needs, it.inputs) for it in stages[:3]] == [
            (30, 0, {}, {}),
            (0, 1, {}, {0: 30}),
            (0, 15, GPU, {1: 1}),
        ]
        assert len(stages) == 100 and stages[0].seconds is None and not futures[0].done()

    check()
