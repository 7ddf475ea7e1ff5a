import pytest
from dask_gateway import BasicAuth, Gateway

from ..harness import eventually


def test_the_stock_client_creates_lists_scales_adapts_connects_and_stops(site):
    with Gateway(site.url, auth=BasicAuth(password=site.token())) as gateway:
        with pytest.raises(ValueError, match="memory: '12' has no unit"):
            gateway.new_cluster(worker_memory="12")
        options = gateway.cluster_options()
        options.worker_memory = "1G"
        with gateway.new_cluster(options, shutdown_on_close=False) as created:
            created.scale(1)
        (report,) = gateway.list_clusters()

        def bounds():
            group = site.api().describe(report.name)["groups"]["default"]
            return group["minimum"], group["maximum"]

        assert bounds() == (1, 1)
        with gateway.connect(report.name) as cluster, cluster.get_client() as client:
            assert client.submit(abs, -1).result() == 1
            assert (
                client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit).popitem()[1]
                == 2**30
            )
            cluster.adapt(minimum=0, maximum=4)
            assert bounds() == (0, 4)
            cluster.adapt(active=False)
            assert bounds() == (1, 1)
        gateway.stop_cluster(report.name)
        assert gateway.list_clusters() == []
        eventually(lambda: gateway.list_clusters(status="stopped"))
