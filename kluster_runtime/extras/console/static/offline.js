// A service worker. While the gateway is away, it stands in for the proxy's bare 502 with a page
// that waits. It stores nothing, so the console itself only ever comes from the gateway. It removes
// itself once something else answers here, such as an earlier release or another program.

const HOME = new URL(registration.scope).pathname;

async function isDown(response) {
  if (!response || [502, 503, 504].includes(response.status)) return true;
  // A proxy that has been restarted too has no routes yet.
  return response.status === 404 && (await response.clone().text()).trim() === "404 page not found";
}

function waitingPage() {
  const nonce = crypto.randomUUID();
  const policy = `default-src 'none'; script-src 'nonce-${nonce}'; style-src 'nonce-${nonce}'; `
    + "img-src data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    + "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";
  const page = `<!doctype html>
    <html lang="en">
    <meta name="viewport" content="width=device-width, initial-scale=1">
    <meta name="color-scheme" content="light dark">
    <title>Kluster</title>
    <link rel="icon" href="data:,">
    <style nonce="${nonce}">
      body { max-width: 30rem; margin: 20vh auto; padding: 1rem; font: 1rem/1.5 sans-serif }
      button { padding: 0.4rem 0.8rem; font: inherit }
    </style>
    <h1>Kluster</h1>
    <p role="status">The gateway is restarting, or cannot be reached. Trying again…</p>
    <p>A restart ends no cluster. The console comes back here by itself.</p>
    <p><button>Show the error instead</button></p>
    <script nonce="${nonce}">
      const isDown = ${isDown};
      async function look() {
        const how = { redirect: "manual", signal: AbortSignal.timeout(8000) };
        if (await isDown(await fetch("./", how).catch(() => null))) setTimeout(look, 2000);
        else location.reload();
      }
      setTimeout(look, 2000);
      // Another program's error may look just like the proxy's.
      document.querySelector("button").onclick = async () => {
        await (await navigator.serviceWorker.getRegistration())?.unregister();
        location.reload();
      };
    </script>`;
  const headers = { "Content-Type": "text/html; charset=utf-8", "Content-Security-Policy": policy };
  return new Response(page, { status: 503, headers });
}

async function pageOrWait(request) {
  const response = await fetch(request).catch(() => null);
  if (await isDown(response)) return waitingPage();
  if (!response.headers.has("Kluster-Console-Build")) registration.unregister();
  return response;
}

addEventListener("install", () => skipWaiting());
addEventListener("fetch", (event) => {
  const { request } = event;
  if (request.mode === "navigate" && new URL(request.url).pathname === HOME) {
    event.respondWith(pageOrWait(request));
  }
});
