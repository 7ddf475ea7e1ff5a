// Jobs' logs. They are large, and are read in the user's account, so they come only when asked for.

import { h } from "./dom.js";
import { call } from "./session.js";
import { app, choose, stillHolds } from "./state.js";

const FOLLOW_EVERY = 5000;
const COLOURS = /\x1b\[[\d;]*m/g;

export function followLogs(id, local) {
  if (local.follow && Date.now() > local.logsAt + FOLLOW_EVERY) read(id, local);
}

export function logs(id, local) {
  const jobs = Object.keys(local.logs ?? {});
  const job = jobs.includes(local.job) ? local.job : jobs[0];
  function pick(event) {
    local.job = event.target.value;
    app.draw();
    toEnd();
  }
  const follow = (event) => choose({ follow: event.target.checked });
  return h("section.stack", {},
    h("div.heading", {},
      h("h2", {}, "Logs"),
      h("div.inline", {},
        h("button", { onclick: () => read(id, local) }, local.logs ? "Refresh" : "Show logs"),
        job && h("select", { "aria-label": "Job", onchange: pick },
          jobs.map((it) => h("option", { key: it, value: it, selected: it === job }, it))),
        local.logs && h("label.inline", {},
          h("input", { type: "checkbox", onchange: follow }), "Follow"))),
    stillHolds(local.logsTrouble) && h("p.note.bad", { role: "alert" }, local.logsTrouble.message),
    local.logs && h("pre.log", { id: "log", tabindex: 0, role: "group", "aria-label": "Log" },
      job ? local.logs[job].replace(COLOURS, "") : "No job has written a log yet."));
}

async function read(id, local) {
  local.logsAt = Infinity;
  try {
    local.logs = await call("GET", `clusters/${id}/logs`);
    local.logsTrouble = null;
  } catch (error) {
    local.logsTrouble = error;
  }
  local.logsAt = Date.now();
  const pane = document.getElementById("log");
  const atEnd = !pane || pane.scrollTop + pane.clientHeight >= pane.scrollHeight - 8;
  app.draw();
  if (atEnd) toEnd();
}

function toEnd() {
  const pane = document.getElementById("log");
  pane?.scrollTo(0, pane.scrollHeight);
}
