// One cluster: its groups, what they used, how to connect, its events and its logs.

import { h } from "./dom.js";
import { editDialogs, openAdd } from "./edit.js";
import { groupCard, queueWait } from "./group.js";
import { followLogs, logs } from "./logs.js";
import { dialog, isActive, openDialog, options, snippet, status, title } from "./parts.js";
import { report } from "./report.js";
import { call, gatewayName } from "./session.js";
import { change, choose } from "./state.js";
import { date, reason } from "./tables.js";
import { clock, duration } from "./words.js";

const SPANS = { 900: "Last 15 min", 7200: "Last 2 h", 86400: "Last 24 h" };

export const clusterView = (id) => ({
  name: (data) => data.cluster.name,

  load(local) {
    local.span ??= 900;
    followLogs(id, local);
    return call("GET", `clusters/${id}?span=${local.span}`);
  },

  draw(data, local) {
    const { cluster, now } = data;
    const stoppable = isActive(cluster) && cluster.may.stop;
    const changeable = isActive(cluster) && cluster.may.change;
    const dashboard = { href: cluster.dashboard, target: "_blank", rel: "noreferrer" };
    const onchange = (event) => choose({ span: Number(event.target.value) });
    return [
      h("div.heading", {},
        h("div", {},
          h("div.inline", {}, title(cluster.name), status(cluster)),
          h("p.quiet", {}, facts(cluster, now))),
        h("div.inline", {},
          cluster.dashboard && h("a.button", dashboard, "Dask dashboard"),
          stoppable && h("button.danger", { onclick: openDialog("stop") }, "Stop"))),
      cluster.reason && h(cluster.status === "FAILED" ? "div.note.bad" : "div.note", {},
        cluster.status === "PENDING" ? starting(cluster, now) : reason(cluster)),
      h("section.stack", {},
        h("div.heading", {},
          h("h2", { id: "groups", tabindex: -1 }, "Workers and demand"),
          h("div.inline", {},
            h("select", { "aria-label": "Time shown", onchange }, options(SPANS)),
            changeable && h("button", { onclick: openAdd }, "Add group"))),
        h("div.groups", {},
          Object.keys(cluster.groups).map((name) => groupCard(cluster, name, now, local)))),
      report(cluster),
      isActive(cluster) && cluster.may.connect && connect(cluster, gatewayName(data)),
      cluster.events.length > 0 && events(cluster, now),
      cluster.may.connect && logs(id, local),
      stoppable && stopDialog(cluster),
      changeable && editDialogs(cluster, local, now),
    ];
  },
});

function starting({ reason, scheduler }, now) {
  const wait = queueWait(scheduler, now).join(". ");
  return [`Scheduler: ${reason}`, wait && h("small.quiet", {}, `Queue wait: ${wait}.`)];
}

function facts(cluster, now) {
  const { start_time, stop_time, idle_timeout, ends_by } = cluster;
  const parts = [cluster.user, `app ${cluster.app}`, cluster.backend];
  if (stop_time) parts.push(`lasted ${duration(stop_time - start_time)}`);
  else parts.push(`created ${duration(now - start_time)} ago`);
  if (isActive(cluster) && idle_timeout !== "never") parts.push(`ends after ${idle_timeout} idle`);
  if (isActive(cluster) && ends_by) parts.push(`${duration(ends_by - now)} of walltime left`);
  return [parts.join(" · "), stop_time && [" · ended ", date(stop_time)]];
}

function connect(cluster, gateway) {
  const [id, url] = [cluster.id, gateway].map((it) => JSON.stringify(it));
  const code = [
    "from kluster_runtime import Cluster",
    "",
    `cluster = Cluster.from_name(${id}, gateway=${url})`,
    "client = cluster.get_client()",
  ];
  return h("section.stack", {},
    h("h2", {}, "Connect"),
    snippet("Python to connect", code.join("\n")));
}

function events(cluster, now) {
  const day = (time) => new Date(time * 1000).toDateString();
  const when = (time) => (day(time) === day(now) ? h("time", {}, clock(time)) : date(time));
  const item = ({ number, time, text }) =>
    h("li", { key: number }, when(time), h("span", {}, text));
  return h("section.stack", {},
    h("h2", {}, "Events"),
    h("ol.card.events", { tabindex: 0, "aria-label": "Events" },
      cluster.events.map(item).reverse()));
}

function stopDialog(cluster) {
  async function stop(fields, form) {
    form.parentNode.close();
    await change("DELETE", `clusters/${cluster.id}`, undefined, `Stopping ${cluster.name}.`);
    document.querySelector("h1")?.focus();
  }
  const whose = cluster.may.change ? "" : `It belongs to ${cluster.user}. `;
  return dialog("stop", `Stop ${cluster.name}?`, stop,
    h("p", {}, whose, "Its jobs end, and the results that they hold are lost. Its logs are kept."),
    h("button.primary.danger", {}, "Stop cluster"));
}
