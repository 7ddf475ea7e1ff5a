// Picks the view for the address, and keeps it current.

import { clusterView } from "./cluster.js";
import { h, patch } from "./dom.js";
import { awaitEnding, ending } from "./ending.js";
import { home } from "./home.js";
import { title } from "./parts.js";
import { Outage, arrive, call, hasSession, isArriving, signOut, signOuts } from "./session.js";
import { site } from "./site.js";
import { app, ignoreRepeats, stillHolds, tell } from "./state.js";
import { welcome } from "./welcome.js";
import { clock, sentence } from "./words.js";

const LOOK_EVERY = 2000;
const TOO_SLOW = 8000;
const ICON = new URL("icon.svg", import.meta.url).href;
/** How far each address was scrolled when it was left. */
const scrolled = new Map();
let view, timer, prepared;
let visits = 0;
let looks = 0;

function viewForAddress() {
  if (!hasSession()) return welcome;
  if (ending.data) return ending;
  const path = location.hash.split("?")[0];
  const id = path.match(/^#\/clusters\/(\w[\w.-]*)$/)?.[1];
  return id ? clusterView(id) : path === "#/site" ? site : home;
}

async function enter() {
  looks++;
  view = viewForAddress();
  // An outage is not over because the view has changed.
  Object.assign(app, { data: null, local: {}, trouble: app.trouble?.outage ? app.trouble : null });
  if (view === welcome) app.who = null;
  const visit = ++visits;
  // Back returns to a page that is still empty, so the browser cannot find the place itself.
  const top = history.state && scrolled.get(location.href);
  app.draw();
  await app.refresh();
  if (visit !== visits) return;
  document.querySelector("h1")?.focus();
  if (top) scrollTo({ top });
}

async function load() {
  const known = ({ who, personal }) => ({ who, personal, answeredAt: Date.now() });
  try {
    const data = await view.load(app.local);
    return { data, trouble: null, ...known(data) };
  } catch (trouble) {
    // Through an outage the last answer stays on show. After a refusal it does not.
    if (trouble.passing) return { trouble };
    const asker = hasSession() && (await call("GET", "who").then(known, () => null));
    return { trouble, data: null, ...asker };
  }
}

app.refresh = async () => {
  clearTimeout(timer);
  const look = ++looks;
  timer = setTimeout(() => {
    app.trouble = new Outage("The gateway is not answering.");
    app.draw();
  }, TOO_SLOW);
  const outcome = await load();
  if (look !== looks) return; // A later look has overtaken this one.
  clearTimeout(timer);
  if (hasSession() === (view === welcome)) {
    if (outcome.trouble?.status === 401) tell(outcome.trouble);
    return enter();
  }
  if (outcome.answeredAt && isArriving()) return follow();
  if (outcome.who && wasAnothers(outcome.who.user)) return enter();
  Object.assign(app, outcome);
  if (app.who) prepared ??= app.personal ? awaitEnding(follow) : prepareForOutages();
  if (!document.hidden) timer = setTimeout(app.refresh, view.lookEvery ?? LOOK_EVERY);
  app.draw();
};

/** Mark the address as this user's. If someone else had left it open, go to the list instead. */
function wasAnothers(user) {
  const last = history.state?.user;
  if (last !== user) history.replaceState({ user }, "", last ? location.pathname : undefined);
  return last && last !== user;
}

/** Install offline.js. Where the browser has no service workers, a reload shows the proxy's 502. */
async function prepareForOutages() {
  const rules = { createScriptURL: () => "offline.js" };
  const policy = globalThis.trustedTypes?.createPolicy("service-worker", rules) ?? rules;
  await navigator.serviceWorker?.register(policy.createScriptURL("")).catch(() => {});
}

app.draw = () => {
  const { data, trouble, toast } = app;
  const outage = trouble?.passing;
  document.title = data ? `${view.name(data)} · Kluster` : "Kluster";
  patch(document.getElementById("app"), [
    bar(),
    h("div.notice", { role: "status" }, outage && h("p.outage", {}, notice(trouble))),
    h("main", { key: visits },
      data ? view.draw(data, app.local)
        : trouble && !outage ? refused(trouble) : view.whileLoading?.()),
    h("div.toasts", { "aria-live": "polite" }, stillHolds(toast?.error) && message(toast)),
  ]);
};

function notice({ message, outage }) {
  const what = outage && app.personal
    ? "The cluster's head cannot be reached, so the cluster may be running or not."
    : sentence(message).replace(/\.?$/, ".");
  const age = app.who && app.data ? ` This page is as of ${clock(app.answeredAt / 1000)}.` : "";
  return `${what}${age} Trying again…`;
}

function refused({ status, message }) {
  const unknown = "You have no cluster at this address. It is someone else's, or has been deleted.";
  return h("div.card.empty", {},
    title(status === 404 ? "No such cluster" : "Nothing to show"),
    h("p", {}, status === 404 ? unknown : sentence(message)),
    app.who && h("p.quiet", {}, `You are signed in as ${app.who.user}.`),
    h("p.way-out", {}, h("a.button.primary", { href: "#/" }, "Back to your clusters")));
}

function message({ text, failed }) {
  function dismiss() {
    app.toast = null;
    app.draw();
  }
  return h(failed ? "div.toast.failed" : "div.toast", { role: failed && "alert" },
    h("span", {}, sentence(text)),
    failed && h("button", { onclick: dismiss }, "Dismiss"));
}

function bar() {
  const { who } = app;
  const link = (href, words, target) =>
    h("a", { href, "aria-current": view === target && "page" }, words);
  return h("header", {},
    h("span.brand", {},
      h("img", { src: ICON, alt: "", width: 22, height: 22 }),
      h("span", {}, "Kluster")),
    who && view !== ending && h("nav", {},
      link("#/", "Clusters", home), who.admin && link("#/site", "Site", site)),
    who && h("div.account", {},
      h("span.quiet", { title: who.user }, who.user),
      h("button", { onclick: leave }, "Sign out")));
}

function leave() {
  app.toast = null;
  signOut();
  enter();
}

async function follow() {
  clearTimeout(timer);
  looks++;
  app.toast = null;
  const refusal = await arrive().catch((error) => error);
  await enter();
  if (refusal && !refusal.outage) tell(refusal);
}

/** A change after the address's `?` keeps the view on show. */
function navigate({ oldURL, newURL }) {
  scrolled.set(oldURL, scrollY);
  if (oldURL.split("?")[0] !== newURL.split("?")[0] || !view?.moved) return follow();
  view.moved(app.local);
}

addEventListener("hashchange", navigate);
signOuts.onmessage = enter;
document.addEventListener("visibilitychange", () => view && !document.hidden && app.refresh());
ignoreRepeats();
follow();
