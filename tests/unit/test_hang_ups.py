"""A sender that hangs up before its answer begins leaves no traceback in the gateway's log."""

import asyncio
from types import SimpleNamespace

import pytest
from aiohttp import web

from kluster_runtime.gateway.web import SERVICE, errors_as_json


@pytest.mark.parametrize("hangs_up", [True, False])
def test_only_a_connection_other_than_the_senders_is_a_fault(hangs_up, caplog):
    async def scene():
        asked, ended = asyncio.Event(), asyncio.Event()

        async def answer(request):
            asked.set()
            try:
                if not hangs_up:
                    raise ConnectionRefusedError
                while request.transport:
                    await asyncio.sleep(0.01)
                await web.StreamResponse().prepare(request)
            finally:
                ended.set()

        app = web.Application(middlewares=[errors_as_json])
        app[SERVICE] = SimpleNamespace(site=SimpleNamespace(url=""))
        app.router.add_get("/", answer)
        await (runner := web.AppRunner(app)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        _, writer = await asyncio.open_connection(*runner.addresses[0])
        writer.write(b"GET / HTTP/1.1\r\nHost: here\r\n\r\n")
        await asked.wait()
        if hangs_up:
            writer.close()
        await ended.wait()
        writer.close()
        await runner.cleanup()

    asyncio.run(scene())
    assert ("Traceback" in caplog.text) is not hangs_up
