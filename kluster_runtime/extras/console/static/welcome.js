// What someone who is not signed in sees.

import { h } from "./dom.js";
import { snippet, title } from "./parts.js";
import { call, gatewayName, signInAt } from "./session.js";
import { tell } from "./state.js";

export const welcome = {
  name: () => "Sign in",
  load: () => call("GET", "ways"),

  whileLoading: () =>
    h("div.card.welcome.stack", {}, title("Sign in"), h("p.quiet", {}, "You are signed out.")),

  draw({ issuers, gateway, personal }) {
    // A provider sends people back to the gateway's own address, and the sign-in must start there.
    const atHome = new URL(gateway).origin === location.origin;
    const way = (issuer) => {
      const words = `Sign in with ${issuer.replace(/^https?:\/\//, "")}`;
      const go = () => signInAt(issuer).catch(tell);
      return atHome
        ? h("button.primary", { onclick: go }, words)
        : h("a.button.primary", { href: `${gateway}/console/` }, words);
    };
    const command = `console${personal ? " NAME" : ""}`;
    return h("div.card.welcome.stack", {},
      title("Sign in"),
      h("p.quiet", {}, "Start, watch and resize your Dask clusters."),
      issuers.map(way),
      h("p", {}, issuers.length ? "Or run" : "Run", " this, and open the link that it prints:"),
      snippet("the command", `kluster ${command} --gateway ${gatewayName({ gateway, personal })}`));
  },
};
