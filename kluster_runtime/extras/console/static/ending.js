// The last page of a personal console, whose head exits with its cluster.

import { h } from "./dom.js";
import { snippet, status, title } from "./parts.js";
import { call, gatewayName, hasSession } from "./session.js";
import { date, reason } from "./tables.js";

const NAME = `kluster ending ${location.pathname}`;
const PATIENCE = 180000;
const AGAIN_AFTER = 1000;

export const ending = {
  /** The head's last answer. Nothing else says that the cluster has ended: silence may be a cut. */
  data: null,
  name: (data) => data.cluster.name,
  load: async () => ending.data,

  draw({ cluster, ...head }) {
    const command = (verb) => `kluster ${verb} ${cluster.id} --gateway ${gatewayName(head)}`;
    return [
      h("div", {},
        h("div.inline", {}, title(cluster.name), status(cluster)),
        h("p.quiet", {}, "From ", date(cluster.start_time), " to ", date(cluster.stop_time))),
      h("div.card", {}, reason(cluster)),
      h("section.stack", {},
        h("p", {}, "This console has closed with its cluster. The logs and the report are kept:"),
        snippet("the commands", ["logs", "report"].map(command).join("\n"))),
    ];
  },
};

/** Keep a request open, also in a hidden tab, that the head answers as it exits. */
export async function awaitEnding(show) {
  const tabs = new BroadcastChannel(NAME);
  tabs.onmessage = ({ data }) => {
    ending.data = data;
    show();
  };
  const ask = () => call("GET", "ending", undefined, {}, PATIENCE).catch(() => null);
  async function wait() {
    while (!ending.data) {
      const data = hasSession() && (await ask());
      if (!data) await new Promise((wake) => setTimeout(wake, AGAIN_AFTER));
      if (!data?.cluster) continue;
      tabs.postMessage(data);
      tabs.onmessage({ data });
    }
  }
  // One tab waits for all, since a browser opens only six connections to a server.
  await (navigator.locks?.request(NAME, wait) ?? wait());
}
