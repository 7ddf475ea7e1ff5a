import asyncio

import pytest
from dask_gateway import BasicAuth, Gateway

from ..harness import eventually


def test_the_stock_client_creates_lists_scales_adapts_connects_and_stops(site):
    def bounds(name):
        group = site.api().describe(name)["groups"]["default"]
        return group["minimum"], group["maximum"]

    # Asynchronous, because the blocking form can deadlock in its own __del__.
    async def use():
        auth = BasicAuth(password=site.token())
        async with Gateway(site.url, auth=auth, asynchronous=True) as gateway:
            with pytest.raises(ValueError, match="memory: '12' has no unit"):
                await gateway.submit(worker_memory="12")
            options = await gateway.cluster_options()
            options.worker_memory = "1G"
            async with gateway.new_cluster(options, shutdown_on_close=False) as created:
                await created.scale(1)
            (report,) = await gateway.list_clusters()
            assert bounds(report.name) == (1, 1)

            async with gateway.connect(report.name) as cluster, cluster.get_client() as client:
                assert await client.submit(abs, -1) == 1
                (worker,) = (await client.scheduler.identity())["workers"].values()
                assert worker["memory_limit"] == 2**30
                await cluster.adapt(minimum=0, maximum=4)
                assert bounds(report.name) == (0, 4)
                eventually(lambda: site.api().describe(report.name)["groups"]["default"]["running"])
                await cluster.adapt(active=False)
                assert bounds(report.name) == (1, 1)

            await gateway.stop_cluster(report.name)
            assert await gateway.list_clusters() == []
            site.api().stop(report.name)
            assert len(await gateway.list_clusters(status="stopped")) == 1

    asyncio.run(use())
