// Picks the view for the address, and keeps it current.

import { clusterView } from "./cluster.js";
import { h, patch } from "./dom.js";
import { home } from "./home.js";
import { title } from "./parts.js";
import { arrive, hasSession, signOut, signOuts } from "./session.js";
import { site } from "./site.js";
import { app, ignoreRepeats, tell } from "./state.js";
import { welcome } from "./welcome.js";
import { sentence } from "./words.js";

const LOOK_EVERY = 2000;
let view, timer;
let visits = 0;
let looks = 0;

function viewForAddress() {
  if (!hasSession()) return welcome;
  const id = location.hash.match(/^#\/clusters\/(\w+)$/)?.[1];
  return id ? clusterView(id) : location.hash === "#/site" ? site : home;
}

async function enter() {
  looks++;
  view = viewForAddress();
  Object.assign(app, { data: null, local: {}, trouble: null });
  if (view === welcome) app.who = null;
  const visit = ++visits;
  app.draw();
  await app.refresh();
  if (visit === visits) document.querySelector("h1")?.focus();
}

app.refresh = async () => {
  clearTimeout(timer);
  const look = ++looks;
  const outcome = await view.load(app.local).then(
    (data) => ({ data, trouble: null, who: data.who, personal: data.personal }),
    // Through an outage the last answer stays on show. After a refusal it does not.
    (trouble) => (trouble.passing ? { trouble } : { trouble, data: null }));
  if (look !== looks) return; // A later look has overtaken this one.
  if (hasSession() === (view === welcome)) {
    if (outcome.trouble?.status === 401) tell(outcome.trouble.message, true);
    return enter();
  }
  Object.assign(app, outcome);
  if (!document.hidden) timer = setTimeout(app.refresh, view.lookEvery ?? LOOK_EVERY);
  app.draw();
};

app.draw = () => {
  const { data, trouble, toast } = app;
  const outage = trouble?.passing;
  const outlook = app.personal ? "A personal console ends with its cluster." : "Trying again…";
  document.title = data ? `${view.name(data)} · Kluster` : "Kluster";
  patch(document.getElementById("app"), [
    bar(),
    h("div", { role: "status" },
      outage && h("p.outage", {}, `${sentence(trouble.message).replace(/\.?$/, ".")} ${outlook}`)),
    h("main", { key: visits },
      data ? view.draw(data, app.local)
        : trouble && !outage ? refused(trouble) : view.whileLoading?.()),
    h("div.toasts", { "aria-live": "polite" }, toast && message(toast)),
  ]);
};

function refused(trouble) {
  return h("div.card.empty", {},
    title("Nothing to show"),
    h("p", {}, sentence(trouble.message)),
    h("a", { href: "#/" }, "Back to your clusters"));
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
      h("img", { src: "icon.svg", alt: "", width: 22, height: 22 }),
      h("span", {}, "Kluster")),
    who && h("nav", {}, link("#/", "Clusters", home), who.admin && link("#/site", "Site", site)),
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
  if (refusal) tell(refusal.message, true);
}

addEventListener("hashchange", follow);
signOuts.onmessage = enter;
document.addEventListener("visibilitychange", () => view && !document.hidden && app.refresh());
ignoreRepeats();
follow();
