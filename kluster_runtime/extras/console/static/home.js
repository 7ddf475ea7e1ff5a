// A user's clusters, and their usage.

import { createDialog, openCreate } from "./create.js";
import { h } from "./dom.js";
import { title } from "./parts.js";
import { call } from "./session.js";
import { query, remember } from "./state.js";
import { clusterTable } from "./tables.js";
import { tiles } from "./usage.js";

const JUST_ENDED = 600;
const LIVE = ["Name", "Status", "App", "Workers", "Age"];
const ENDED = ["Name", "Status", "App", "Started", "Ended", "Reason"];

export const home = {
  name: () => "Clusters",

  async load(local) {
    const data = await call("GET", "home");
    // What ends while this page is open stays on it, however long the tab is hidden.
    local.since ??= data.now - JUST_ENDED;
    const all = Boolean(query().ended);
    const mark = [all, data.last_end, data.clusters.map((it) => it.id)].join();
    if (local.mark !== mark) {
      const latest = await call("GET", `ended?since=${local.since}`);
      const ended = all ? distinct(latest, await call("GET", "ended")) : null;
      Object.assign(local, { mark, latest, ended, since: latest.at(-1)?.stop_time ?? local.since });
    }
    return data;
  },

  draw(data, local) {
    const { now, who, personal } = data;
    const clusters = distinct(data.clusters, local.ended ? [] : local.latest)
      .sort((a, b) => a.start_time - b.start_time);
    const onchange = (event) => remember({ ended: event.target.checked && "all" });
    return [
      h("div.heading", {},
        title("Clusters"),
        !personal && h("button.primary", { onclick: openCreate }, "New cluster")),
      who.only_app && h("p.note", {},
        `Your link came from the app ${who.only_app}, so only its clusters are shown.`),
      tiles("Usage against your limits", data.usage),
      clusters.length ? clusterTable("Your clusters", LIVE, clusters, now) : noClusters(),
      h("label.inline", {},
        h("input", { type: "checkbox", checked: Boolean(query().ended), onchange }),
        "Show ended clusters"),
      local.ended && (local.ended.length
        ? clusterTable("Ended clusters", ENDED, local.ended, now)
        : h("p.quiet", {}, "None has ended.")),
      !personal && createDialog(data, local),
    ];
  },
};

const distinct = (...lists) => [...new Map(lists.flat().map((it) => [it.id, it])).values()];

function noClusters() {
  return h("div.card.empty", {},
    h("h2", {}, "No clusters are running"),
    h("p.quiet", {}, "Start one here, or call ", h("code", {}, "Cluster()"), " in Python."));
}
