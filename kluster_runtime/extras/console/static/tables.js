// Tables. On a narrow screen each row becomes a card, whose cells are named by their `data-label`.

import { h } from "./dom.js";
import { mood, status } from "./parts.js";
import { clock, count, duration, number, sentence } from "./words.js";

const firstLine = (text) => text.replace(/\n.*/s, " …");

/** A row is its key, then its cells. */
export function table(label, headings, rows) {
  const cell = (content, place) => place
    ? h("td", { "data-label": headings[place] }, h("div", {}, content))
    : h("th", { scope: "row" }, content);
  return h("table.card", { "aria-label": label },
    h("thead", {}, h("tr", {}, headings.map((it) => h("th", { scope: "col" }, it)))),
    h("tbody", {}, rows.map(([key, ...cells]) => h("tr", { key }, cells.map(cell)))));
}

/** Each column by its heading. */
const COLUMNS = {
  Name: (it) => h("a", { href: `#/clusters/${it.id}` }, it.name),
  Status: status,
  App: (it) => it.app,
  Workers: workers,
  Reason: reason,
  Age: (it, now) => it.stop_time
    ? h("span.quiet", {}, `ended ${duration(now - it.stop_time)} ago`)
    : duration(now - it.start_time),
  Started: (it) => date(it.start_time),
  Ended: (it) => date(it.stop_time),
};

/** `own` has the view's own columns. */
export function clusterTable(label, headings, clusters, now, own = {}) {
  const cells = (cluster) => headings.map((it) => (own[it] ?? COLUMNS[it])(cluster, now));
  return table(label, headings, clusters.map((it) => [it.id, ...cells(it)]));
}

export function date(time) {
  const when = new Date(time * 1000);
  const day = when.toLocaleDateString([], { dateStyle: "medium" }).replaceAll(" ", "\u00a0");
  return h("time", { datetime: when.toISOString() }, `${day} ${clock(time, false)}`);
}

/** Why a cluster has ended. The lines after the first are from a log. */
export function reason(cluster) {
  const [first, ...log] = cluster.reason.split("\n");
  return h("div.why", {},
    h(cluster.status === "FAILED" ? "p.bad" : "p.quiet", {}, sentence(first)),
    log.length > 0 && h("pre.excerpt", { tabindex: 0 }, log.join("\n").trimEnd()));
}

function workers(cluster) {
  if (cluster.stop_time) return reason(cluster);
  if (cluster.status !== "RUNNING") {
    const about = cluster.status === "PENDING" ? "Scheduler: " : "";
    return h(`span${mood(cluster) || ".quiet"}`, {}, sentence(about + firstLine(cluster.reason)));
  }
  return Object.entries(cluster.groups).map(([name, group]) =>
    h("p", { key: name },
      h("span.tag", {}, name),
      ` ${count(group.running, "worker")}`,
      group.pending > 0 && `, ${number(group.pending)} pending`,
      mood(group) && h(`span${mood(group)}`, {}, ` · ${firstLine(group.reason)}`)));
}
