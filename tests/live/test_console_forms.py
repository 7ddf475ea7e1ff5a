"""The console's forms in a browser: one action for one wish, and refusals at their fields."""

import re

import pytest
from playwright.sync_api import expect

from kluster_runtime.protocol import USER_SCOPE

from ..batch_systems import stand_in
from ..browsing import button, console_page, double_click, heading, losing_answers
from ..harness import Site, eventually

CONFIG = {
    "auth": {"admins": ["root"]},
    "defaults": {"group": {"nanny": False, "memory": "1GiB", "ahead": False}},
    "limits": {"per_user": {"cores": 5}},
    "profiles": {"small": {"maximum": 5}, "v1.5": {}, "wide": {"cores": 9}},
}
# Such jobs hold their part of the limits, and cost this machine nothing.
ASLEEP = {"setup": "sleep 600"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site"), **CONFIG) as running:
        yield running


@pytest.fixture
def page(site, browser):
    with console_page(browser, site.url, viewport={"width": 700, "height": 300}) as new:
        yield new


@pytest.fixture
def api(site, request):
    """That of a user who has no other clusters."""
    own = site.api(user=request.node.name[-30:], scope=[USER_SCOPE])
    yield own
    for cluster in own.clusters():
        own.stop(cluster["id"])


@pytest.fixture(scope="module")
def cluster(site):
    groups = {"cpu": {"profile": "small"}, "any": {}, "pairs": {"processes": 2}}
    with site.cluster(groups={name: it | ASLEEP for name, it in groups.items()}) as running:
        yield running


@pytest.fixture
def card(site, cluster, page):
    page.goto(site.api().console_link(cluster.id))
    yield lambda name: page.get_by_role("region", name=f"Group {name}")
    for name in cluster.describe()["groups"]:
        cluster.scale(0, name)
    eventually(lambda: '"group"' not in site.request("GET", jobs_of(cluster), site.token())[1])


def jobs_of(cluster):
    return f"/api/kluster/v1/clusters/{cluster.id}/jobs"


def scale(page, name, n):
    page.get_by_label(f"Workers of {name}", exact=True).fill(str(n))
    button(page, f"Scale {name}").click()


def expect_refused(page, field, words):
    expect(field).to_have_accessible_description(re.compile(words))
    expect(field).to_be_focused()
    expect(field).to_be_in_viewport(ratio=0.9)
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=0.9)
    assert "groups." not in page.get_by_role("alert").inner_text()


def test_a_double_click_on_pause_or_resume_is_one_action(page, card):
    sent = []
    page.on("request", lambda it: it.method == "PUT" and sent.append(it.post_data_json["duration"]))
    for verb, then in (("Pause", "Resume"), ("Resume", "Pause")):
        double_click(page, button(page, f"{verb} any"), button(page, f"{then} any"))
        expect(button(page, f"{then} any")).to_be_enabled()
    assert sent == ["never", "0s"]


def test_create_again_after_a_lost_answer_gives_one_cluster(api, page):
    page.goto(api.console_link())
    button(page, "New cluster").click()
    with losing_answers(page, "POST"):
        button(page, "Create").click()
    (first,) = api.clusters()
    button(page, "Create").click()
    expect(heading(page, first["name"])).to_be_visible()
    assert len(api.clusters()) == 1


@pytest.mark.slow
def test_a_changed_form_or_a_form_opened_anew_is_another_cluster(api, page):
    page.goto(api.console_link())
    for _ in range(2):
        page.keyboard.press("Escape")
        button(page, "New cluster").click()
        with losing_answers(page, "POST"):
            button(page, "Create").click()
    page.get_by_label("Name", exact=True).fill("third")
    button(page, "Create").click()
    expect(heading(page, "third")).to_be_visible()
    assert len(api.clusters()) == 3


def test_a_refusal_is_at_its_field_in_a_short_window_and_a_number_ticks_its_row(api, page):
    api.create({"name": "taken", "scheduler": ASLEEP}, leased=False)
    page.goto(api.console_link())
    button(page, "New cluster").click()
    name, most = page.get_by_label("Name", exact=True), page.get_by_label("Most workers of small")
    wide = page.get_by_role("checkbox", name="wide")
    for field, typed, words in [
        (name, "no good", "^'no good' is not a name; use up to 63"),
        (name, "taken", r"^You have a cluster of that name already\. Choose another\.$"),
        (most, "50", "^50 is over .*'small'.* 5"),
        (most, "-1", "whole number, 0 or more"),
        (page.get_by_label("Most workers of v1.5"), "200000", "100,?000"),
    ]:
        field.fill(typed)
        button(page, "Create").click()
        expect_refused(page, field, words)
        field.fill("")
        expect(page.get_by_role("alert")).to_have_count(0)
    wide.check()
    button(page, "Create").click()
    expect_refused(page, wide, "^One job .* limit of 5 cores a user")

    wide.uncheck(), page.get_by_role("checkbox", name="v1.5").uncheck()
    name.fill("ticked")
    page.get_by_label("Most workers of v1.5").fill("3")
    expect(page.get_by_role("checkbox", name="v1.5")).to_be_checked()
    button(page, "Create").click()
    expect(heading(page, "ticked")).to_be_visible()
    groups = api.describe("ticked")["groups"]
    assert {name: it["maximum"] for name, it in groups.items()} == {"small": 5, "v1.5": 3}


def test_under_a_limit_the_page_says_what_will_run_as_other_clusters_come_and_go(site, page, card):
    other = site.api().create({"scheduler": ASLEEP}, leased=False)
    scale(page, "any", 50)
    expect(card("any")).to_contain_text("3 workers will run, not 50: the site's limit of 5 cores")
    expect(card("any")).to_contain_text("3 pending")
    site.api().stop(other["id"])
    expect(card("any")).to_contain_text("4 workers will run, not 50")
    expect(card("any")).to_contain_text("4 pending")
    assert page.get_by_text("Keeping 50").count() == 0


def test_jobs_come_whole_and_the_page_says_so(page, card):
    scale(page, "pairs", 3)
    expect(card("pairs")).to_contain_text("4 workers will run, not 3: each job has 2 workers")
    expect(card("pairs")).to_contain_text("4 pending")


def test_under_an_admins_pause_nothing_is_promised_until_it_ends(site, page, card):
    def pause(duration):
        token, path = site.token("root", scope=[USER_SCOPE]), "/api/kluster/v1/profiles/small/pause"
        assert site.request("PUT", path, token, {"duration": duration})[0] == 200

    pause("1h")
    scale(page, "cpu", 2)
    expect(card("cpu")).to_contain_text("No workers will start: the admin has paused")
    pause("0s")
    expect(card("cpu")).to_contain_text("Asks for 2 workers")
    expect(card("cpu")).to_contain_text("2 pending")


def test_refused_bounds_do_not_stay_in_the_fields(cluster, page, card):
    cluster.adapt(minimum=0, maximum=4, group="cpu")
    fields = [page.get_by_label(f"{it} of cpu", exact=True) for it in ("Minimum", "Maximum")]
    expect(fields[1]).to_have_value("4")
    scale(page, "cpu", 6)
    workers = page.get_by_label("Workers of cpu", exact=True)
    expect_refused(page, workers, "'small' allows 5 workers")
    expect(workers).to_have_value("")
    scale(page, "any", 200000)
    too_many = page.get_by_label("Workers of any", exact=True)
    expect_refused(page, too_many, r"^Not scaled\. 200000: .* 100000\.$")
    fields[0].fill("3"), fields[1].fill("2")
    button(page, "Adapt cpu").click()
    expect_refused(page, fields[0], "3 is above the maximum of 2")
    assert [it.input_value() for it in fields] == ["0", "4"]


@pytest.mark.slow
def test_an_outages_error_does_not_outlive_it(page, card):
    expect(card("any")).to_be_visible()
    page.route("**/api/**", lambda route: route.abort())
    for name in ("Adapt any", "Show logs"):
        button(page, name).click()
    expect(page.get_by_role("alert")).to_have_text(["The gateway cannot be reached."] * 2)
    page.unroute("**/api/**")
    expect(page.get_by_role("alert")).to_have_count(0)


@pytest.mark.slow
def test_a_batch_systems_own_limit_counts_too(browser, tmp_path):
    with (
        stand_in("lsf", user_slots=3) as system,
        Site(tmp_path, "lsf", system.env, timers={"poll_waiting": "0.5s"}) as site,
        site.cluster(**ASLEEP) as cluster,
        console_page(browser, site.url) as page,
    ):
        page.goto(site.api().console_link(cluster.id))
        scale(page, "default", 5)
        card = page.get_by_role("region", name="Group default")
        expect(card).to_contain_text("2 workers will run, not 5: the batch system allows no more")
        system.set()
        expect(card).to_contain_text("Asks for 5 workers")
