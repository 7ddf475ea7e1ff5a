// Forms whose refusals appear at the field. A field is named for the key that errors begin with.

import { h } from "./dom.js";
import { app, stillHolds, submitted, tell } from "./state.js";
import { sentence } from "./words.js";

/** A refusal that is in the form's own words already. With no `field`, it is of the whole form. */
export class Mistake extends Error {
  constructor(field, text) {
    super(text);
    this.field = field;
  }
}

/** The attributes of a form. What `work` throws is shown, after `reword` has had its say. */
export function checked(id, work, reword = (mistake) => mistake) {
  async function attempt(fields, form) {
    clearRefusal();
    try {
      checkFields(form);
      await work(fields, form);
    } catch (error) {
      const mistake = error instanceof Mistake ? error : placed(error, form);
      show(id, form, reword(mistake, form, error), error);
    }
  }
  return { novalidate: true, onsubmit: submitted(attempt), oninput: clearRefusal };
}

export function clearRefusal() {
  app.local.refusal = null;
  app.draw();
}

/** A browser reads text that is no number as an empty field, so the gateway would not know. */
function checkFields(form) {
  const field = form.querySelector("input:invalid");
  if (!field) return;
  const wanted = field.type === "number" ? `a whole number, ${field.min} or more` : "a value";
  throw new Mistake(field.name, `Give ${wanted}`);
}

/** The gateway writes "key: what is wrong; what to do", and a key may lie under a field's. */
function placed({ message }, form) {
  const under = ({ name }) => message.startsWith(`${name}: `) || message.startsWith(`${name}.`);
  const fields = [...form.elements].filter((it) => it.name && under(it));
  const [field] = fields.sort((a, b) => b.name.length - a.name.length);
  if (!field) return new Mistake(null, message);
  const [text] = message.slice(message.indexOf(": ", field.name.length) + 2).split("\n");
  // For text, the remedy says how to write it. Otherwise it names keys that no form has.
  return new Mistake(field.name, field.type === "text" ? text : text.split("; ")[0]);
}

function show(id, form, { field, message }, error) {
  // Its dialog may have been closed while it waited.
  if (!form.getClientRects().length) return tell(error);
  app.local.refusal = { id, field, error, text: sentence(message).replace(/([\w')])$/, "$1.") };
  app.draw();
  form.elements.namedItem(field)?.focus();
  document.getElementById("refusal")?.scrollIntoView({ block: "nearest" });
}

function isRefused(id, field) {
  const last = app.local.refusal;
  return last?.id === id && last.field === field && stillHolds(last.error);
}

/** The message, if it is about one of these fields of the form. Null stands for the whole form. */
export function refusal(id, ...fields) {
  return fields.some((it) => isRefused(id, it))
    && h("p.refusal.bad", { id: "refusal", role: "alert" }, app.local.refusal.text);
}

export function input(id, name, attributes) {
  const marks = isRefused(id, name) && { "aria-invalid": "true", "aria-describedby": "refusal" };
  const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  return h("input", { name, ...plain, ...attributes, ...marks });
}

/** A field under its label, with room for its message. */
export function field(id, name, label, attributes = {}) {
  return h("div.field", { key: name },
    h("label", {}, label, input(id, name, attributes)),
    refusal(id, name));
}
