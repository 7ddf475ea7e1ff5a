"""Users reach the gateway through nginx, and do not notice when its certificate is renewed."""

import json
import re

PROGRAM = """
import json, ssl, time
from pathlib import Path
from kluster_runtime import Cluster

def certificate():
    return ssl.get_server_certificate(("dask.example.org", 443))

with Cluster(minimum=1) as cluster:
    client = cluster.get_client()
    kept, connection, before = client.submit(pow, 2, 10), client.scheduler_comm, certificate()
    kept.result()
    Path("/home/alice/ready").touch()
    while certificate() == before:
        time.sleep(0.2)
    cluster.scale(2)
    cluster.wait_for_workers(2)
    print(json.dumps([kept.result(), client.scheduler_comm is connection]))
"""
DASHBOARD = """
import asyncio, re, aiohttp
from kluster_runtime import Cluster

async def watch(link):
    async with aiohttp.ClientSession() as browser:
        page = await browser.get(link)
        source = re.search(r'iframe[^>]* src="([^"]+)', await page.text())[1]
        framed = page.url.join(aiohttp.client.URL(source))
        token = re.search(r'"token":"([^"]+)', await (await browser.get(framed)).text())[1]
        address = framed.with_query(None) / "ws"
        async with browser.ws_connect(address, protocols=["bokeh", token], origin="null") as socket:
            print(link, (await socket.receive_json())["msgtype"])

with Cluster() as cluster:
    asyncio.run(watch(cluster.dashboard_link))
"""


def as_alice(program):
    return "runuser --login alice --command %s", f"module load kluster && python - <<'E'{program}E"


def test_a_renewal_cuts_no_client(gateway, host_named):
    units = "systemctl show --property=MainPID kluster-gateway kluster-proxy"
    before = gateway.check_output(units)
    renew = "until [ -e /home/alice/ready ]; do sleep 0.2; done; renew-certificate"
    gateway.check_output("systemd-run --property=RuntimeMaxSec=300 bash -c %s", renew)
    assert json.loads(host_named("controller").check_output(*as_alice(PROGRAM))) == [1024, True]
    assert gateway.check_output(units) == before


def test_a_dashboard_and_its_websocket_come_through_nginx(host_named):
    said = host_named("controller").check_output(*as_alice(DASHBOARD))
    assert re.fullmatch(r"https://dask\.example\.org/\S+ ACK", said)


def test_the_admin_needs_no_login(gateway):
    assert json.loads(gateway.check_output("kluster list --everyone --json")) == []
