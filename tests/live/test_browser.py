"""A live dashboard in Chromium."""

import time
from concurrent.futures import ThreadPoolExecutor

from ..browsing import chromium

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


def browse(link, screenshot):
    with chromium() as browser:
        page, frames, errors = browser.new_page(), [], []
        page.on(
            "websocket", lambda socket: socket.on("framereceived", lambda it: frames.append(it))
        )
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto(link)
        dashboard = page.frame_locator("iframe")
        dashboard.locator("canvas").first.wait_for()
        page.wait_for_timeout(1500)
        page.screenshot(path=screenshot)
        mischief = page.frames[1].evaluate(MISCHIEF, page.url)
        dashboard.get_by_role("link", name="Workers").click()
        dashboard.get_by_text("default.1.0.0").first.wait_for()

        stranger = browser.new_context().new_page()
        refusals = [stranger.goto(url).status for url in (link, page.url, page.frames[1].url)]
        return page.url, frames, errors, mischief, refusals


def test_the_owner_sees_a_live_dashboard_and_nobody_else_does(site, tmp_path):
    with site.cluster(minimum=1, maximum=1, nanny=False) as cluster, ThreadPoolExecutor() as aside:
        cluster.wait_for_workers(1)
        futures = cluster.get_client().map(lambda _: time.sleep(0.1), range(500))
        # In a thread: Playwright runs an event loop of its own.
        seen = aside.submit(browse, cluster.dashboard_link, tmp_path / "dashboard.png").result()
        del futures
    address, frames, errors, mischief, refusals = seen
    assert address == f"{site.url}/clusters/{cluster.id}/status"
    assert any("PATCH-DOC" in str(frame) for frame in frames)
    assert errors == []
    assert mischief == ["null", "refused", "refused", "refused"]
    assert refusals == [401, 401, 401]
