// The admin's view: the profiles, and every user and cluster by what they hold.

import { h } from "./dom.js";
import { pauseForm, title } from "./parts.js";
import { call } from "./session.js";
import { address, app, query, remember } from "./state.js";
import { clusterTable, table } from "./tables.js";
import { RESOURCES, gauge, tiles } from "./usage.js";
import { duration, number, size } from "./words.js";

const TEN_YEARS = 10 * 365 * 86400;
const AFTER_TYPING = 250;
const SORTS = { cores: "cores", memory: "memory", gpus: "GPUs", clusters: "clusters" };
const COLUMNS = ["Name", "Status", "User", "App", "Holds", "Workers", "Age"];
const FIRST_PAGES = { users: null, clusters: null };

export const site = {
  name: () => "Site",
  lookEvery: 5000,
  load: () => call("GET", `site?${new URLSearchParams(query())}`),

  /** After a link, or Back. */
  async moved(local) {
    clearTimeout(local.typing);
    // The fields follow the address again, and not what was last typed.
    document.getElementById("sought")?.reset();
    const shown = document.getElementById(local.followed);
    local.followed = null;
    await app.refresh();
    shown?.scrollIntoView();
  },

  draw({ usage, profiles, clusters, users, pages, now }, local) {
    const none = query().filter ? "No cluster matches." : "No clusters are running.";
    const link = (values, words, section, more = {}) =>
      h("a", { href: address(values), onclick: () => (local.followed = section), ...more }, words);
    const only = (kind, name) =>
      link({ ...FIRST_PAGES, filter: `${kind}:${name}` }, name, "sought");
    const own = { User: (it) => only("user", it.user), Holds: holds };
    const paged = (id, heading, content) => h("section.stack", { id },
      h("h2", {}, heading), content, pager(id, pages[id], link));
    return [
      title("Site"),
      tiles("Held over the whole site", usage),
      profiles.length > 0 && h("section.stack", {},
        h("h2", {}, "Profiles"),
        table("Profiles", ["Profile", "Each worker", "Workers", "State", "Action"],
          profiles.map((it) => profileRow(it, only("profile", it.name), now)))),
      search(local),
      users.length > 0 && paged("users", "Users",
        table("Users", ["User", ...Object.values(RESOURCES)],
          users.map((it) => userRow(it, only("user", it.name))))),
      paged("clusters", "Clusters", clusters.length
        ? clusterTable("Everyone's clusters", COLUMNS, clusters, now, own)
        : h("p.card.empty.quiet", {}, none)),
    ];
  },
};

function search(local) {
  const { filter = "", sort = "cores" } = query();
  function apply() {
    clearTimeout(local.typing);
    const form = document.getElementById("sought");
    if (form) remember({ ...FIRST_PAGES, ...Object.fromEntries(new FormData(form)) });
  }
  function oninput() {
    clearTimeout(local.typing);
    local.typing = setTimeout(apply, AFTER_TYPING);
  }
  function onsubmit(event) {
    event.preventDefault();
    apply();
  }
  return h("form.inline", { id: "sought", role: "search", oninput, onsubmit },
    h("input", {
      type: "search", name: "filter", value: filter, maxlength: 300,
      placeholder: "User, profile, name, app or id", "aria-label": "Filter clusters",
      autocomplete: "off", autocapitalize: "off", spellcheck: "false",
    }),
    h("select", { name: "sort", "aria-label": "Sort by" },
      Object.entries(SORTS).map(([value, words]) =>
        h("option", { value, selected: value === sort }, `Most ${words} first`))),
    filter && h("a.button", { href: address({ ...FIRST_PAGES, filter: null }) }, "Show all"));
}

function pager(list, { number: page, size: each, of }, link) {
  const last = Math.ceil(of / each);
  const step = (words, to) => to >= 1 && to <= last && to !== page
    ? link({ [list]: to }, words, list, { class: "button", "aria-label": `${words} ${list}` })
    : h("span.button.off", { "aria-hidden": "true" }, words);
  const range = [(page - 1) * each + 1, Math.min(of, page * each)].map(number).join("–");
  return last > 1 && h("div.heading", {},
    h("span.quiet", {}, `${range} of ${number(of)}`),
    h("div.inline", {},
      step("First", 1), step("Previous", page - 1), step("Next", page + 1), step("Last", last)));
}

function profileRow({ name, shape, running, paused_until }, link, now) {
  const left = paused_until - now;
  const state = left > 0
    ? h("span.status.pending", {}, left > TEN_YEARS ? "Paused" : `Paused for ${duration(left)}`)
    : h("span.status.running", {}, "Open");
  const action = pauseForm(name, left > 0, `profiles/${encodeURIComponent(name)}/pause`);
  return [name, link, size(shape), number(running), state, action];
}

const holds = ({ held }) => h("span.whole", {}, size(held));

function userRow({ name, usage }, link) {
  const cell = ([resource, label]) => gauge(resource, usage[resource], `${label} of ${name}`);
  return [name, link, ...Object.entries(RESOURCES).map(cell)];
}
