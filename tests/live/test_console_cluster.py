"""The console's page of one cluster, in a browser: updates, waits, memory, advice and gaps."""

import re
import time

import pytest
from playwright.sync_api import expect

from kluster_runtime import Cluster
from kluster_runtime.client.api import Api
from kluster_runtime.protocol import USER_SCOPE

from ..batch_systems import stand_in
from ..browsing import button, console_page, heading, losing_answers
from ..console_session import ConsoleSession
from ..harness import Site, eventually

SECRET = "s3cret-value"
MARKUP = "<img src=x><b>bold</b>"
CONFIG = {
    "auth": {"admins": ["root"]},
    "defaults": {"group": {"nanny": False, "memory": "1GiB"}},
    "limits": {"per_user": {"cores": 6}},
    "profiles": {"small": {"maximum": 5}, "kept": {"user_groups": []}},
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site"), **CONFIG) as running:
        yield running


@pytest.fixture(scope="module")
def cluster(site):
    """Its one worker has had tasks for long enough to show that it has too much memory."""
    secrets = {"env": {"TOKEN": SECRET}, "setup": f"export OTHER={SECRET}"}
    groups = {"cpu": {"memory": "4GiB", "minimum": 1, "maximum": 1, "threads": 8, **secrets}}
    with site.cluster(name="study", groups=groups) as running, running.get_client() as client:
        client.gather(client.map(time.sleep, [0.4] * 8, pure=False))
        yield running


def card(page, name):
    return page.get_by_role("region", name=f"Group {name}")


def reported(cluster, name):
    return cluster.report()["groups"][name]


def test_memory_and_the_report_show_and_no_secret_does(site, cluster, page):
    with page.expect_response("**/api/clusters/*") as answer:
        page.goto(site.api().console_link(cluster.id))
    assert "will_run" in answer.value.text() and SECRET not in answer.value.text()
    expect(card(page, "cpu")).to_contain_text(
        re.compile(r"Memory in use(About|Under) \d+% of 4\sGiB")
    )
    expect(card(page, "cpu")).to_contain_text(re.compile(r"About \d+ s, going by its own jobs"))
    row = page.get_by_role("table", name="What it used").get_by_role("row", name="cpu")
    expect(row).to_contain_text(re.compile(r"\d+% of .* core time\d+\sMiB of 4\sGiB\d+ s"))


@pytest.mark.parametrize(
    "who", [{"user": "root", "scope": [USER_SCOPE]}, {"app": "other"}], ids=["admin", "other app"]
)
def test_who_may_only_see_a_cluster_gets_its_advice_and_cannot_change_it(site, cluster, page, who):
    api = site.api(**who)
    page.goto(api.console_link(cluster.id))
    expect(page.get_by_role("form", name="Advice for cpu")).to_contain_text("memory: 512MiB")
    expect(card(page, "cpu")).to_contain_text("Keeps 1 worker")
    assert page.get_by_role("button", name=re.compile("Add|Change|Apply|Scale")).count() == 0
    change = {"spec": {"groups": {"cpu": {"memory": "1GiB"}}}}
    session = ConsoleSession(api.console_link())
    assert session.call("PATCH", f"clusters/{cluster.id}", change)[0] == 403
    assert reported(cluster, "cpu")["memory"]["asked"] == 4 * 2**30


def test_a_group_is_added_changed_and_removed(site, cluster, page):
    page.goto(site.api().console_link(cluster.id))
    form = page.get_by_role("dialog")

    def entry(label):
        return form.get_by_label(label, exact=True)

    button(page, "Add group").click()
    expect(form.get_by_role("option")).to_have_text(["A size of your own", re.compile("^small")])
    for label, bad, words, good in [
        ("Name", "cpu", "uses that name already", "big.1"),
        ("Name", MARKUP, f"^'{MARKUP}' is not a name", "big.1"),
        ("Name", "two\tparts", r"^'two\\tparts' is not a name", "big.1"),
        ("Memory", "8", "^'8' has no unit.* write 8GiB", "3 GiB"),
        ("Cores", "7", "^One job .* limit of 6 cores a user", "2"),
    ]:
        entry(label).fill(bad)
        button(page, "Add").click()
        expect(entry(label)).to_have_accessible_description(re.compile(words))
        expect(entry(label)).to_be_focused()
        assert page.locator("main img, main b").count() == 0
        entry(label).fill(good)
    button(page, "Add").click()
    expect(card(page, "big.1")).to_contain_text(re.compile(r"2 cores · 3\sGiB"))
    expect(button(page, "Add group")).to_be_focused()

    # A key that was left alone is not sent, so it undoes no change from elsewhere.
    button(page, "Change big.1").click()
    expect(entry("Memory")).to_have_value("3GiB")
    cluster.update(groups={"big.1": {"memory": "2GiB"}})
    entry("Cores").fill("1")
    entry("Queue").fill("long")
    button(page, "Save").click()
    expect(card(page, "big.1")).to_contain_text(re.compile(r"1 core · 2\sGiB"))
    expect(page.get_by_role("alert")).to_contain_text("has no effect on the backend local")

    button(page, "Add group").click()
    expect(entry("Name")).to_have_value("")
    entry("Name").fill("few")
    form.get_by_label("Kind of worker").select_option("small")
    expect(entry("Memory")).to_have_count(0)
    button(page, "Add").click()
    expect(card(page, "few")).to_be_visible()
    assert cluster.describe()["groups"]["few"]["maximum"] == 5

    for name in ("big.1", "few"):
        button(page, f"Change {name}").click()
        button(page, "Remove").click()
        button(page, "Remove group").click()
        expect(card(page, name)).to_have_count(0)
        expect(page.get_by_role("heading", name="Workers and demand")).to_be_focused()
    assert list(cluster.describe()["groups"]) == ["cpu"]
    report = page.get_by_role("table", name="What it used")
    expect(report.get_by_role("rowheader")).to_have_text(["cpu"])  # The others never ran.
    button(page, "Change cpu").click()
    expect(button(page, "Remove")).to_have_count(0)


@pytest.mark.slow
def test_a_form_adds_no_second_group_and_brings_no_removed_one_back(site, cluster, page):
    page.goto(site.api().console_link(cluster.id))
    name = page.get_by_label("Name", exact=True)
    button(page, "Add group").click()
    name.fill("  ")
    button(page, "Add").click()
    expect(name).to_have_accessible_description("Give a value.")
    name.fill("lost")
    with losing_answers(page, "PATCH"):
        button(page, "Add").click()
    expect(card(page, "lost")).to_be_attached()
    button(page, "Add").click()
    expect(page.get_by_role("dialog")).to_have_count(0)

    button(page, "Change lost").click()
    page.get_by_label("Cores", exact=True).fill("2")
    cluster.update(groups={"lost": None})
    expect(card(page, "lost")).to_have_count(0)
    button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text("removed meanwhile")
    assert list(cluster.describe()["groups"]) == ["cpu"]


@pytest.mark.slow
def test_an_event_of_another_day_has_its_date(site, page):
    made = site.api().create({"scheduler": {"setup": "sleep 600"}, "ahead": False}, leased=False)

    def with_events(route):
        shown = route.fetch().json()
        times = [86400 * 365.5, shown["now"]]
        shown["cluster"]["events"] = [{"number": it, "time": it, "text": "."} for it in times]
        route.fulfill(json=shown)

    page.route("**/api/clusters/*", with_events)
    page.goto(site.api().console_link(made["id"]))
    times = page.get_by_role("list", name="Events").locator("time")
    expect(times).to_have_text([re.compile(r"^\d\d:\d\d:\d\d$"), re.compile("1971")])
    page.unroute_all(behavior="wait")
    site.api().stop(made["id"])


@pytest.mark.slow
def test_behind_a_queue_the_page_has_the_wait_so_far_and_what_was_asked_ahead(browser, tmp_path):
    closed = {"queue": "inactive"}
    with (
        stand_in("lsf") as system,
        Site(tmp_path, "lsf", system.env, timers={"poll_waiting": "0.5s"}) as site,
        site.cluster(),  # Its scheduler's wait is the estimate for the next.
        console_page(browser, site.url) as page,
    ):
        site.api().create({"name": "held", "scheduler": closed, **closed}, leased=False)
        page.goto(site.api().console_link())
        expect(page.get_by_role("row", name="held")).to_contain_text(
            "Scheduler: waiting: The queue"
        )
        page.get_by_role("link", name="held").click()
        expect(card(page, "default")).to_contain_text("1 worker asked for ahead")
        for place in (page.locator(".note"), card(page, "default")):
            expect(place).to_contain_text(re.compile(r"\d+ s so far, longer than expected"))
            expect(place).not_to_contain_text("About")


@pytest.mark.slow
def test_advice_is_applied_in_one_step_and_an_ended_cluster_still_has_its_own(site, cluster, page):
    page.goto(site.api().console_link(cluster.id))
    with page.expect_request(lambda it: it.method == "PATCH") as sent:
        button(page, "Apply the advice for cpu").dblclick()
    assert sent.value.post_data_json == {"spec": {"groups": {"cpu": {"memory": "512MiB"}}}}
    expect(page.get_by_role("form", name="Advice for cpu")).to_have_count(0)
    expect(card(page, "cpu")).to_contain_text(re.compile(r"About \d+% of 512\sMiB"))

    cluster.update(groups={"cpu": {"memory": "4GiB", "minimum": 0}})
    site.api().stop(cluster.id)
    expect(page.get_by_text("Stopped", exact=True).first).to_be_visible()
    eventually(lambda: cluster.describe()["status"] == "STOPPED")
    page.reload()
    expect(page.get_by_role("form", name="Advice for cpu")).to_contain_text("so less would do")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    button(page, "Copy the advice for cpu").click()
    eventually(lambda: page.evaluate("navigator.clipboard.readText()") == "memory: 512MiB")


def test_the_time_without_a_gateway_is_a_gap_in_the_chart(site, page):
    asleep = {"setup": "sleep 600"}
    made = site.api().create({"name": "away", "minimum": 1, **asleep}, leased=False)
    page.goto(site.api().console_link(made["id"]))
    expect(heading(page, "away")).to_be_visible()
    group = card(page, "default")
    expect(group).to_contain_text("1 pending")
    expect(page.get_by_role("link", name="Dask dashboard")).to_be_visible()
    assert "no data" not in group.inner_text()
    eventually((site.state / "charts" / made["id"]).exists)
    site.kill()
    site.start()
    expect(group).to_contain_text("no data: the gateway was down")
    chart = group.get_by_role("img")
    expect(chart).to_have_accessible_name(re.compile("no data from .* to "))

    def over_the_gap():
        box = chart.locator(".gap").bounding_box()
        page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        return "\u2013 pending" in group.inner_text()

    eventually(over_the_gap)
    for line in (".edge", ".tasks", ".pending"):
        expect(chart.locator(line)).to_have_attribute("d", re.compile("^M[^M]+M[^M]+$"))
    site.api().stop(made["id"])


@pytest.mark.slow
def test_a_personal_cluster_gets_a_group_by_keyboard(browser):
    with Cluster(name="grown", nanny=False) as own:
        link = Api().console_link("grown")
        with console_page(browser, link.partition("/console/")[0]) as page:
            page.goto(link)
            button(page, "Add group").press("Enter")
            expect(page.get_by_label("Name", exact=True)).to_be_focused()
            page.keyboard.type("extra")
            for _ in range(2):
                page.keyboard.press("Tab")
            page.keyboard.type("700MiB\n")
            expect(card(page, "extra")).to_contain_text(re.compile(r"700\sMiB"))
        assert reported(own, "extra")["memory"]["asked"] == 700 * 2**20
