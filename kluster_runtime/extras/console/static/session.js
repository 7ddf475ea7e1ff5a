// Calls to the gateway, the two ways to sign in, and signing out.

const KEY = `kluster key ${location.pathname}`;
const FLOW = `kluster sign-in ${location.pathname}`;
const VIA = `kluster gateway ${location.pathname}`;
const BUILD = import.meta.url.split("/").at(-2);
const PATIENCE = 30000;
// This cookie stays until the gateway has been told. Dashboards refuse a browser that has it.
const SIGNED_OUT = "kluster-signed-out=1";
const SIGNED_OUT_SECONDS = 24 * 3600;
const TELL_EVERY = 2000;

/** Tells this browser's other tabs, of the console and of dashboards. */
export const signOuts = new BroadcastChannel("kluster sign-out");
let telling, tellAgain, proof, hasSeenBuild;

class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
    /** Whether asking again may help. */
    this.passing = status >= 500 || status === 429;
  }
}

/** The gateway gave no answer, so a change may have been made or not. */
export class Outage extends Refusal {
  constructor(message) {
    super(message, 503);
    this.outage = true;
    this.time = Date.now();
  }
}

export const hasSession = () => localStorage.getItem(KEY) !== null;

/** The gateway as this user's programs name it. A head cannot know that they come over SSH. */
export const gatewayName = ({ gateway, personal }) =>
  personal ? localStorage.getItem(VIA) ?? "personal" : gateway;

export async function call(method, path, body, headers = {}, patience = PATIENCE) {
  const key = localStorage.getItem(KEY);
  let response;
  try {
    response = await fetch(`api/${path}`, {
      method,
      headers: {
        "Kluster-Console-Key": key ?? "none", "Content-Type": "application/json", ...headers,
      },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(patience),
    });
  } catch {
    throw new Outage("The gateway cannot be reached.");
  }
  // A reload would lose a link that waits.
  if (isForAnotherPage(response) && method === "GET" && !proof) location.reload();
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  // Where many requests from this address are refused, a session that has ended gets 429.
  const status = answer?.kind === "AuthError" ? 401 : response.status;
  // Another tab may have signed in meanwhile, and a spent link ends no session.
  if (status === 401 && path !== "session" && localStorage.getItem(KEY) === key) {
    localStorage.removeItem(KEY);
  }
  if (!answer?.error) throw new Outage("The gateway is down or restarting.");
  throw new Refusal(answer.error, status);
}

/** So it is after an upgrade, or a rollback to a release that names no build. */
function isForAnotherPage({ ok, headers }) {
  const build = headers.get("Kluster-Console-Build");
  hasSeenBuild ||= build === BUILD;
  // Behind a proxy that drops the header, the page must not reload for ever.
  return build ? build !== BUILD : ok && hasSeenBuild;
}

export async function signInAt(issuer) {
  const { url, state, verifier } = await call("POST", "authorize", { issuer });
  const flow = { issuer, state, verifier, place: location.hash, seen: history.state };
  sessionStorage.setItem(FLOW, JSON.stringify(flow));
  location.assign(url);
}

/** Sign out at once, whether or not the gateway answers. */
export function signOut() {
  proof = null;
  localStorage.removeItem(KEY);
  markSignedOut(SIGNED_OUT_SECONDS);
  signOuts.postMessage(null);
  history.replaceState(null, "", location.pathname);
  tellInBackground();
}

function markSignedOut(seconds) {
  const path = new URL("..", location).pathname;
  document.cookie = `${SIGNED_OUT}; path=${path}; max-age=${seconds}; samesite=lax`;
}

/** Tell the gateway of a sign-out that it has not heard of, and keep trying while it is down. */
async function tellGateway() {
  clearTimeout(tellAgain);
  if (!document.cookie.split("; ").includes(SIGNED_OUT)) return;
  try {
    await (telling ??= call("DELETE", "session"));
    markSignedOut(0);
  } catch (error) {
    tellAgain = setTimeout(tellInBackground, TELL_EVERY);
    throw error;
  } finally {
    telling = null;
  }
}

function tellInBackground() {
  tellGateway().catch(() => {});
}

/** Sign in with what the address holds, if anything, and take that out of the browser's history. */
export async function arrive() {
  proof = fromLink() ?? fromProvider() ?? proof;
  if (!proof) return tellInBackground();
  const { via, ...sent } = proof;
  proof = null;
  try {
    await tellGateway(); // First, or the last sign-out would end the new session.
    localStorage.setItem(KEY, (await call("POST", "session", sent)).key);
  } catch (error) {
    if (error.outage) proof ??= { via, ...sent };
    throw error;
  }
  // It is shown in commands to copy, so it holds nothing that a shell would act on.
  if (/^ssh:\/\/[\w.@:+[\]-]+$/.test(via)) localStorage.setItem(VIA, via);
  else localStorage.removeItem(VIA);
}

/** Whether a sign-in is waiting for the gateway to be back. */
export const isArriving = () => Boolean(proof);

function fromLink() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const { ticket, cluster, via } = Object.fromEntries(fields);
  if (ticket === undefined) return null;
  history.replaceState(null, "", location.pathname + (cluster ? `#/clusters/${cluster}` : ""));
  return { ticket, via };
}

function fromProvider() {
  const query = new URLSearchParams(location.search);
  if (!query.has("state")) return null;
  const flow = JSON.parse(sessionStorage.getItem(FLOW));
  sessionStorage.removeItem(FLOW);
  history.replaceState(flow?.seen, "", location.pathname + (flow?.place ?? ""));
  if (flow?.state !== query.get("state") || (query.get("iss") ?? flow.issuer) !== flow.issuer) {
    throw new Refusal("This sign-in was not started in this tab. Sign in again.", 401);
  }
  if (!query.has("code")) {
    const cause = query.get("error_description") ?? query.get("error");
    throw new Refusal(`The provider refused: ${cause}`, 401);
  }
  return { issuer: flow.issuer, code: query.get("code"), verifier: flow.verifier };
}
