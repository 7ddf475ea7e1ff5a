"""Large results reach a laptop without passing through the scheduler's memory."""


def test_large_results_come_from_workers_and_else_from_the_scheduler(bed):
    with bed.python() as python:
        python("""
            import random, distributed
            from kluster_runtime.extras.jupyterlab.address import address_of
            cluster = Cluster(gateway=GATEWAY, minimum=2, maximum=2, nanny=False)
            client = cluster.get_client()
            make = lambda seed, size: random.Random(seed).randbytes(size)
            def through_scheduler(size):
                count = lambda: sum(
                    it["count"] for _, it in client.get_events("all") if it["action"] == "gather"
                )
                distributed.wait(parts := client.map(make, range(4), size=size))
                before = count()
                assert client.gather(parts) == [make(seed, size) for seed in range(4)]
                return count() - before
            cluster.wait_for_workers(2)
        """)
        assert python("through_scheduler(2**10), through_scheduler(2**24)") == [4, 0]
        for address in ("cluster.scheduler_address", "address_of(cluster)"):
            python(f"(client := distributed.Client({address})).status")
            assert python("through_scheduler(2**24)") == 0
        # As behind a firewall between the login node and the workers.
        python("""
            from kluster_runtime.personal.ssh.connection import connection_to
            import socket
            closed = socket.socket()
            closed.bind(("127.0.0.1", 0))
            connection = connection_to(GATEWAY)
            nowhere, reach = f"tls://127.0.0.1:{closed.getsockname()[1]}", connection.channel_to
            connection.channel_to = lambda address: reach(nowhere)
            (client := cluster.get_client()).status
        """)
        assert python("through_scheduler(2**24)") == 4
