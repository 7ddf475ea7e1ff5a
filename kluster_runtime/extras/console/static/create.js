// The form for a new cluster. Each profile that is ticked becomes a group.

import { h } from "./dom.js";
import { field, input, Mistake, refusal } from "./forms.js";
import { dialog, openDialog } from "./parts.js";
import { call } from "./session.js";
import { app } from "./state.js";
import { size } from "./words.js";

const ID = "create";
const CONFLICT = 409;

export function openCreate() {
  // Someone who has seen today's list, and opens the form again, wants another cluster.
  if (!app.trouble) app.local.requests = null;
  openDialog(ID)();
}

export function createDialog(data, local) {
  const offers = data.profiles.map((it) => ({ ...it, label: it.name, keys: { profile: it.name } }));
  if (!offers.some((it) => it.name === "default")) {
    offers.push({ name: "default", label: "The site's default", shape: data.default, keys: {} });
  }
  // The first is ticked, and nobody should get a GPU by only pressing Enter.
  offers.sort((a, b) => Boolean(a.shape.gpus) - Boolean(b.shape.gpus));

  async function create(fields) {
    const spec = specFrom(fields, offers);
    const headers = { "Idempotency-Key": keyFor(spec, local) };
    const cluster = await call("POST", "clusters", { spec }, headers).catch(reworded);
    location.hash = `#/clusters/${cluster.id}`;
  }

  return dialog(ID, "New cluster", create, [
    field(ID, "name", "Name", { placeholder: "optional" }),
    h("fieldset", {},
      h("legend", {},
        h("span", {}, "Kinds of worker"),
        h("span.quiet", { "aria-hidden": "true" }, "At most")),
      offers.map((it, place) => offer(it, place === 0, data.now))),
    h("small.quiet", {}, "Each kind is a group, whose workers start when tasks need them."),
  ], h("button.primary", {}, "Create"));
}

/** The same spec is sent with the same key, and so gets the cluster whose answer was lost. */
function keyFor(spec, local) {
  const keys = (local.requests ??= {});
  return (keys[JSON.stringify(spec)] ??= crypto.getRandomValues(new Uint32Array(4)).join("-"));
}

function reworded(error) {
  if (error.outage) {
    const again = "Press Create again: if the cluster was made, you get that one.";
    throw new Mistake(null, `No answer came from the gateway. ${again}`);
  }
  if (error.status === CONFLICT && error.message.startsWith("name: ")) {
    throw new Mistake("name", "You have a cluster of that name already. Choose another.");
  }
  throw error;
}

function specFrom(fields, offers) {
  const groups = offers.filter((it) => fields.has(`groups.${it.name}`)).map((it) => {
    const maximum = fields.get(`groups.${it.name}.maximum`);
    return [it.name, { ...it.keys, ...(maximum && { maximum: Number(maximum) }) }];
  });
  if (!groups.length) {
    throw new Mistake(`groups.${offers[0].name}`, "Choose at least one kind of worker.");
  }
  return { name: fields.get("name").trim() || undefined, groups: Object.fromEntries(groups) };
}

function offer({ name, label, shape, paused_until }, checked, now) {
  const [use, most] = [`groups.${name}`, `groups.${name}.maximum`];
  function tick({ target }) {
    if (target.value || target.validity.badInput) target.form.elements[use].checked = true;
  }
  // No number stays on a row that is not ticked, as if it counted.
  function clear({ target }) {
    if (!target.checked) target.form.elements[most].value = "";
  }
  return h("div", { key: name },
    h("div.offer", {},
      h("label.inline", {},
        input(ID, use, { type: "checkbox", checked, onchange: clear }),
        h("span", {},
          h("strong", {}, label),
          paused_until > now && h("span.warn", {}, " paused by the admin"),
          h("small.quiet", {}, size(shape)))),
      input(ID, most, {
        type: "number", min: 0, oninput: tick,
        placeholder: shape.maximum ?? "auto", "aria-label": `Most workers of ${name}`,
      })),
    refusal(ID, use, most));
}
