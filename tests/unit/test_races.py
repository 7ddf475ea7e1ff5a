"""Two things that happen at the same moment."""

import asyncio
from types import SimpleNamespace

from kluster_runtime.backends.account import OwnAccount
from kluster_runtime.control.reconcile.watcher import Watcher
from kluster_runtime.spec.site import Timers


def test_a_watcher_that_is_cancelled_just_as_news_comes_ends():
    async def ends_after(turns):
        controller = SimpleNamespace(site=SimpleNamespace(timers=Timers()))
        watcher = Watcher(controller, SimpleNamespace(own=None), None)
        task = asyncio.create_task(watcher.run())
        await asyncio.sleep(0.01)
        watcher.expect_news()
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        return bool((await asyncio.wait([task], timeout=1))[0])

    assert [asyncio.run(ends_after(turns)) for turns in range(4)] == [True] * 4


def test_submits_may_write_one_file_at_once(tmp_path):
    async def write_all():
        account = OwnAccount({}, 10)
        await asyncio.gather(*(account.write(tmp_path, {"a": bytes(2**16)}) for _ in range(200)))

    asyncio.run(write_all())
    assert [(it.name, it.stat().st_size) for it in tmp_path.iterdir()] == [("a", 2**16)]
