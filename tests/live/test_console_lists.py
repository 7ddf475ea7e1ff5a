"""The console's lists in Chromium, at a site with 104 clusters whose schedulers are starting."""

import re

import pytest
from playwright.sync_api import expect

from kluster_runtime.protocol import USER_SCOPE

from ..browsing import button, double_click, heading, hide, show
from ..console_session import ConsoleSession
from ..harness import Site, eventually

CONFIG = {"auth": {"admins": ["root"]}, "profiles": {"small": {}, "smaller": {}, "unused": {}}}
BROKEN = {"setup": "echo no such module; exit 3"}


def start(site, user, name, memory="1GiB", profile="small", **scheduler):
    spec = {"name": name, "groups": {"cpu": {"profile": profile, "ahead": False}}}
    spec["scheduler"] = {"setup": "sleep 3600", "memory": memory, **scheduler}
    return site.api(user=user).create(spec, leased=False)["id"]


def link(site, user, name=None):
    return site.api(user=user, scope=[USER_SCOPE]).console_link(name)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site"), **CONFIG) as running:
        yield running


@pytest.fixture(scope="module")
def crowd(site):
    """The oldest clusters hold most: zoe's in cores, and al's in memory. This is the id of his."""
    for number in range(3):
        start(site, "zoe", f"big{number}", cores=2)
    fat = start(site, "al", "fat", "6GiB", "smaller")
    for number in range(100):
        start(site, f"alice{number % 25}", f"c{number}")
    return fat


def names(page, table="Everyone's clusters"):
    return page.get_by_role("table", name=table).get_by_role("rowheader")


def open_site(site, page):
    page.goto(link(site, "root"))
    page.get_by_role("link", name="Site").click()


def test_the_site_lists_all_users_and_clusters_by_what_they_hold(site, crowd, page):
    def every(what, table, pages):
        seen = names(page, table).all_inner_texts()
        for _ in range(pages - 1):
            first = names(page, table).first.inner_text()
            page.get_by_role("link", name=f"Next {what}").click()
            expect(names(page, table).first).not_to_have_text(first)
            seen += names(page, table).all_inner_texts()
        expect(page.get_by_role("link", name=f"Next {what}")).to_have_count(0)
        return seen

    open_site(site, page)
    expect(page.get_by_label("Held over the whole site")).to_contain_text("Clusters104Cores107")
    users, clusters = every("users", "Users", 3), every("clusters", "Everyone's clusters", 5)
    assert (users[0], users[-1], len(set(users))) == ("zoe", "al", 27)
    assert (clusters[:4], len(set(clusters))) == (["big2", "big1", "big0", "fat"], 104)
    page.reload()
    names(page).last.get_by_role("link").click()
    expect(button(page, "Stop")).to_be_visible()
    page.go_back()
    expect(page.get_by_text("104 of 104")).to_be_visible()
    expect(names(page).last).to_be_in_viewport()
    page.get_by_label("Sort by").select_option("memory")
    expect(names(page).first).to_have_text("fat")
    expect(names(page, "Users").first).to_have_text("al")


def test_the_filter_takes_a_user_a_profile_or_an_id_and_outlasts_back(site, crowd, page):
    open_site(site, page)
    field, zoes = page.get_by_label("Filter clusters"), ["big2", "big1", "big0"]
    sought = {"AL": ["fat"], "big": zoes, "smaller": ["fat"], "unused": [], crowd: ["fat"]}
    for text, found in (sought | {"zoe": zoes, crowd[:8]: ["fat"]}).items():
        field.fill(text)
        expect(names(page)).to_have_text(found)
    page.get_by_role("link", name="fat").click()
    expect(heading(page, "fat")).to_be_visible()
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(names(page)).to_have_text(["fat"])
        expect(field).to_have_value(crowd[:8])

    field.fill("small")
    expect(page.get_by_text("25 of 103")).to_be_visible()
    page.get_by_role("table", name="Users").get_by_role("link", name="zoe").click()
    expect(names(page)).to_have_text(zoes)
    expect(names(page).last).to_be_in_viewport()
    expect(field).to_have_value("user:zoe")
    page.go_back()
    expect(field).to_have_value("small")
    expect(page.get_by_text("25 of 103")).to_be_visible()


@pytest.mark.slow
def test_the_site_follows_a_cluster_that_starts_and_stops(site):
    session, api = ConsoleSession(link(site, "root")), site.api(user="yan")

    def held():
        users = session.call("GET", "site?filter=user:yan&users=9")[1]["users"]
        return [it["usage"]["cores"]["used"] for it in users]

    api.create({"name": "grows", "nanny": False, "ahead": False}, leased=False)
    assert held() == [1]
    site.request("PUT", "/api/kluster/v1/clusters/grows/bounds", site.token("yan"), {"minimum": 1})
    eventually(lambda: held() == [2])
    api.stop("grows")
    eventually(lambda: held() == [])
    assert session.call("GET", "site?sort=size")[0] == 422


@pytest.mark.parametrize("how", ["double-click", "two taps", "held key"])
def test_pausing_or_resuming_twice_at_once_is_one_action(site, page, how):
    open_site(site, page)
    sent = []
    page.on("request", lambda it: it.method == "PUT" and sent.append(it.post_data_json))
    for verb, then in (("Pause", "Resume"), ("Resume", "Pause")):
        target, answered = button(page, f"{verb} unused"), button(page, f"{then} unused")
        expect(target).to_be_enabled()
        if how == "double-click":
            double_click(page, target, answered)
        elif how == "two taps":
            page.clock.install()
            page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
            target.click()
            expect(page.locator("form:not([aria-busy])").filter(has=answered)).to_be_visible()
            answered.click(force=True)
            page.clock.resume()
        else:
            target.focus()
            page.keyboard.down("Enter")
            expect(page.locator("form:not([aria-busy])").filter(has=answered)).to_be_visible()
            page.keyboard.down("Enter")
            page.keyboard.up("Enter")
        expect(answered).to_be_enabled()
    assert [it["duration"] for it in sent] == ["never", "0s"]


def test_a_cluster_that_fails_while_the_tab_is_hidden_is_listed_with_its_whole_reason(site, page):
    def fail_unseen(name):
        hide(page)
        start(site, "erin", name, **BROKEN)
        eventually(lambda: site.api(user="erin").describe(name)["status"] == "FAILED")
        show(page)

    page.goto(link(site, "erin"))
    expect(page.get_by_text("No clusters are running")).to_be_visible()
    fail_unseen("first")
    expect(page.get_by_role("row", name="first")).to_contain_text("no such module")
    page.get_by_label("Show ended clusters").check()
    expect(names(page, "Ended clusters")).to_have_text(["first"])
    fail_unseen("second")
    expect(names(page, "Ended clusters")).to_have_text(["second", "first"])
    page.reload()
    row, failed = page.get_by_role("row", name="second"), site.api(user="erin").describe("second")
    expect(row).to_contain_text(failed["reason"].partition("\n")[2])
    times = row.locator("time").evaluate_all("(all) => all.map((it) => Date.parse(it.dateTime))")
    assert times == pytest.approx([failed[it] * 1000 for it in ("start_time", "stop_time")], abs=1)


def test_a_cluster_that_has_just_ended_keeps_its_place(site, page):
    for name in ("early", "late"):
        start(site, "finn", name)
    page.goto(link(site, "finn"))
    expect(names(page, "Your clusters")).to_have_text(["early", "late"])
    for name in ("early", "late"):
        site.api(user="finn").stop(name)
        expect(page.get_by_role("row", name=name)).to_contain_text(re.compile("request.*ended"))
        expect(names(page, "Your clusters")).to_have_text(["early", "late"])


def test_the_next_person_gets_their_own_list_and_a_way_out_of_anothers_page(site, page):
    hers = start(site, "gail", "hers")
    page.goto(link(site, "gail", "hers"))
    expect(heading(page, "hers")).to_be_visible()
    address, other_tab = page.url, page.context.new_page()
    other_tab.goto(address)
    button(other_tab, "Sign out").click()
    expect(heading(page, "Sign in")).to_be_visible()
    other_tab.goto(link(site, "hugo"))
    for tab in (page, other_tab):
        expect(heading(tab, "Clusters")).to_be_visible()
        expect(tab.get_by_role("banner")).to_contain_text("hugo")

    for place, said in {f"clusters/{hers}": "No such cluster", "site": "Nothing to show"}.items():
        page.goto("about:blank")
        page.goto(f"{site.url}/console/#/{place}")
        expect(heading(page, said)).to_be_visible()
        expect(page.get_by_text("You are signed in as hugo")).to_be_visible()
        expect(button(page, "Sign out")).to_be_visible()
        page.get_by_role("link", name="Back to your clusters").click()
        expect(heading(page, "Clusters")).to_be_visible()
    site.api(user="gail").stop("hers")
