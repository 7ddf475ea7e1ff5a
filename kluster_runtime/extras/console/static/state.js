// What the page knows, and the one way in which views change things.

import { call } from "./session.js";

const DOUBLE_PRESS = 500;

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
  toast: null,
  // Set by main.js.
  draw() {},
  async refresh() {},
};

export function tell(text, failed = false) {
  const toast = (app.toast = { text, failed });
  app.draw();
  if (failed) return; // An error stays until it has been read.
  setTimeout(() => {
    if (app.toast === toast) app.toast = null;
    app.draw();
  }, 4000);
}

/** Ask for a change and say how it went. True if it was made. */
export async function change(method, path, body, done) {
  let made = true;
  try {
    await call(method, path, body);
    tell(done);
  } catch (error) {
    made = false;
    tell(error.message, true);
  }
  await app.refresh();
  return made;
}

export function choose(values) {
  Object.assign(app.local, values);
  app.draw();
  return app.refresh();
}

/** A submit handler that gets the form's fields. Two quick presses of its button are one. */
export function submitted(work) {
  return async (event) => {
    event.preventDefault();
    const { target: form, submitter: button } = event;
    if (form.ariaBusy || button?.ariaDisabled) return;
    form.ariaBusy = "true";
    // The answer can come before a second tap or key, and turn Pause into Resume.
    if (button && !document.activeElement.matches("input")) {
      button.ariaDisabled = "true";
      setTimeout(() => (button.ariaDisabled = null), DOUBLE_PRESS);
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
  addEventListener("click", (event) => event.detail > 1 && onButton && drop(event), true);
  addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && drop(event));
}
