"""The scheduler's time for one demand report, against the number of tasks that wait."""

import asyncio
import json
import logging
import statistics
import timeit

from distributed import Client

from kluster_runtime.agent.scheduler.demand import DemandTracker
from kluster_runtime.agent.scheduler.server import KlusterScheduler
from kluster_runtime.agent.scheduler.stages import StageTracker


async def measure(tasks: int) -> float:
    async with KlusterScheduler(
        groups={}, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as scheduler:
        tracker, stages = DemandTracker(scheduler), StageTracker(scheduler)
        async with Client(scheduler.address, asynchronous=True) as client:
            futures = client.map(abs, range(tasks // 4))
            futures += client.map(str, futures, resources={"GPU": 1})
            # Each task of a chain is a stage of its own.
            chain = {("link", n): (abs, ("link", n - 1) if n else 0) for n in range(tasks // 2)}
            futures.append(client.get(chain, ("link", tasks // 2 - 1), sync=False))
            while len(scheduler.tasks) < tasks:
                await asyncio.sleep(0.1)

            def report() -> str:
                return json.dumps(tracker.report() | {"stages": stages.report()})

            times = timeit.repeat(report, number=1, repeat=200)
    return statistics.median(times)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for count in (1_000, 100_000):
        print(f"{count:>7,} tasks waiting: {asyncio.run(measure(count)) * 1000:.3f} ms")
