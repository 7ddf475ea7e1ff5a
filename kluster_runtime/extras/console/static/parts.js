// Small pieces that several views share.

import { h } from "./dom.js";
import { checked, clearRefusal, refusal } from "./forms.js";
import { change, submitted, tell } from "./state.js";
import { sentence } from "./words.js";

const PAUSES = { never: "until resumed", "15m": "for 15 min", "1h": "for 1 h", "8h": "for 8 h" };

export const isActive = (cluster) => ["PENDING", "RUNNING"].includes(cluster.status);
export const title = (...content) => h("h1", { tabindex: -1 }, content);

export const openDialog = (id) => () => {
  clearRefusal();
  document.getElementById(id).showModal();
};

export const options = (choices) =>
  Object.entries(choices).map(([value, words]) => h("option", { value }, words));

/** The class for a group's or a cluster's reason. It is empty while nothing holds that up. */
export function mood({ failing, cause }) {
  if (failing) return ".bad";
  return ["waiting", "limit", "queue_limit", "paused"].includes(cause?.code) ? ".warn" : "";
}

export function status(cluster) {
  const name = cluster.status.toLowerCase();
  return h(`span.status.${name}`, {}, sentence(name));
}

/** One button serves both ways, so that it keeps the focus. */
export function pauseForm(name, paused, path, body = {}) {
  const verb = paused ? "Resume" : "Pause";
  function send(fields) {
    const duration = paused ? "0s" : fields.get("duration");
    return change("PUT", path, { ...body, duration }, `${verb}d ${name}.`);
  }
  const length = { name: "duration", "aria-label": `How long to pause ${name}` };
  return h("form.joined", { onsubmit: submitted(send) },
    !paused && h("select", length, options(PAUSES)),
    h("button", { "aria-label": `${verb} ${name}` }, verb));
}

export function copyButton(label, text) {
  // Without TLS there is no clipboard at all.
  const copy = async () => navigator.clipboard.writeText(text);
  const onclick = () => copy().then(
    () => tell("Copied."),
    () => tell("The browser does not allow copying. Select the text instead.", true));
  return h("button", { type: "button", onclick, "aria-label": `Copy ${label}` }, "Copy");
}

export function snippet(label, code) {
  return h("div.snippet", {},
    h("pre", { role: "group", "aria-label": label }, code),
    copyButton(label, code));
}

export function dialog(id, heading, onsubmit, content, confirm) {
  const cancel = () => document.getElementById(id).close();
  return h("dialog", { id, key: id, "aria-labelledby": `${id}-title` },
    h("form", checked(id, onsubmit),
      h("h2", { id: `${id}-title` }, heading),
      h("div.stack", {}, content),
      refusal(id, null),
      h("div.inline.end", {},
        h("button", { type: "button", onclick: cancel }, "Cancel"),
        confirm)));
}
