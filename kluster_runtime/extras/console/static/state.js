// What the page knows, and the one way in which views change things.

import { call } from "./session.js";

const DOUBLE_TAP = 500;
const TIME_TO_READ = 4000;
let byPointer = false;

export const app = {
  /** The gateway's last answer for the current view. */
  data: null,
  /** Who is signed in. It outlasts a change of view. */
  who: null,
  /** Whether the gateway is one cluster's own head. */
  personal: false,
  /** What the current view keeps for itself. */
  local: {},
  /** Why `data` is missing or old. */
  trouble: null,
  /** When the gateway last answered a look. */
  answeredAt: 0,
  toast: null,
  // Set by main.js.
  draw() {},
  async refresh() {},
};

/** Whether an error is still worth showing. That of an outage goes once the gateway is back. */
export const stillHolds = (error) =>
  Boolean(error) && !(error.outage && app.answeredAt > error.time + TIME_TO_READ);

/** Show a text, or an error. */
export function tell(what, failed = what instanceof Error) {
  const toast = (app.toast = { text: what.message ?? what, failed, error: what });
  app.draw();
  if (failed) return; // An error stays until it has been read.
  setTimeout(() => {
    if (app.toast === toast) app.toast = null;
    app.draw();
  }, TIME_TO_READ);
}

/** Ask for a change and say how it went. True if it was made. */
export async function change(method, path, body, done) {
  let made = true;
  try {
    await call(method, path, body);
    tell(done);
  } catch (error) {
    made = false;
    tell(error);
  }
  await app.refresh();
  return made;
}

/** What the address holds after its `?`. Kept there, a choice outlasts Back and a reload. */
export const query = () =>
  Object.fromEntries(new URLSearchParams(location.hash.replace(/^[^?]*/, "")));

/** This view's address with other values. An empty one is left out. */
export function address(values) {
  const kept = Object.entries({ ...query(), ...values }).filter(([, value]) => value);
  const path = location.hash.split("?")[0] || "#/";
  return kept.length ? `${path}?${new URLSearchParams(kept)}` : path;
}

/** Change the address, and add no step to the browser's history. */
export function remember(values) {
  history.replaceState(history.state, "", address(values));
  return app.refresh();
}

export function choose(values) {
  Object.assign(app.local, values);
  app.draw();
  return app.refresh();
}

/** A submit handler that gets the form's fields. Two quick taps on its button are one. */
export function submitted(work) {
  return async (event) => {
    event.preventDefault();
    const { target: form, submitter: button } = event;
    if (form.ariaBusy || button?.ariaDisabled) return;
    form.ariaBusy = "true";
    // Not every browser counts two taps as a double-click.
    if (button && byPointer) {
      button.ariaDisabled = "true";
      setTimeout(() => (button.ariaDisabled = null), DOUBLE_TAP);
    }
    try {
      await work(new FormData(form), form);
    } finally {
      form.ariaBusy = null;
    }
  };
}

/** Drop the rest of a double-click on a button, whatever has been drawn under it meanwhile. */
export function ignoreRepeats() {
  let onButton = false;
  function drop(event) {
    event.preventDefault();
    event.stopPropagation();
  }
  addEventListener("mousedown", (event) => {
    if (event.detail < 2) onButton = Boolean(event.target.closest("button"));
    else if (onButton) drop(event);
  }, true);
  addEventListener("click", (event) => {
    byPointer = event.detail > 0;
    if (event.detail > 1 && onButton) drop(event);
  }, true);
  addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && drop(event));
}
