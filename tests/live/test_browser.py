"""A live dashboard in Chromium."""

import time
from concurrent.futures import ThreadPoolExecutor

from ..browsing import chromium
from ..harness import eventually

PATIENCE = 180

# What a dashboard's page might try, as whoever is looking at it.
MISCHIEF = """async (url) => {
  const attempt = async (act) => { try { return await act(); } catch { return "refused"; } };
  return [
    self.origin,
    await attempt(() => document.cookie),
    await attempt(() => parent.document.title),
    await attempt(async () => (await fetch(url, {credentials: "include"})).status),
  ];
}"""


def browse(link, settle):
    with chromium() as browser:
        page, frames, errors = browser.new_page(), [], []
        page.set_default_timeout(PATIENCE * 1000)
        page.on(
            "websocket", lambda socket: socket.on("framereceived", lambda it: frames.append(it))
        )
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto(link)
        dashboard = page.frame_locator("iframe")
        dashboard.locator("canvas").first.wait_for()

        def updated():
            page.wait_for_timeout(100)  # Playwright delivers events only while it is called.
            return any("PATCH-DOC" in str(frame) for frame in frames)

        eventually(updated, PATIENCE)
        # Each task that ends has the plots redrawn, which can take more than the machine has.
        settle()
        mischief = page.frames[1].evaluate(MISCHIEF, page.url)
        dashboard.get_by_role("link", name="Workers").click()
        dashboard.get_by_text("default.1.0.0").first.wait_for()

        address, inner = page.url, page.frames[1].url
        page.close()
        stranger = browser.new_context().new_page()
        stranger.set_default_timeout(PATIENCE * 1000)
        refusals = [stranger.goto(url).status for url in (link, address, inner)]
        return address, frames, errors, mischief, refusals


def test_the_owner_sees_a_live_dashboard_and_nobody_else_does(site):
    with site.cluster(minimum=1, maximum=1, nanny=False) as cluster, ThreadPoolExecutor() as aside:
        cluster.wait_for_workers(1)
        client = cluster.get_client()
        futures = client.map(lambda _: time.sleep(2), range(PATIENCE))
        # In a thread: Playwright runs an event loop of its own.
        seen = aside.submit(browse, cluster.dashboard_link, lambda: client.cancel(futures)).result()
    address, frames, errors, mischief, refusals = seen
    assert address == f"{site.url}/clusters/{cluster.id}/status"
    assert any("PATCH-DOC" in str(frame) for frame in frames)
    assert errors == []
    assert mischief == ["null", "refused", "refused", "refused"]
    assert refusals == [401, 401, 401]
