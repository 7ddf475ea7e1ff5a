// A real OIDC provider on loopback: node oidc_provider.mjs PORT KEY.pem TOKEN_SECONDS
// Its development pages sign in any name, with any password.
import { createHash, createPrivateKey } from "node:crypto";
import { readFileSync } from "node:fs";
import Provider from "oidc-provider";

const [port, keyFile, tokenSeconds] = process.argv.slice(2);
const pem = readFileSync(keyFile);
const signingKey = createPrivateKey(pem).export({ format: "jwk" });
signingKey.kid = createHash("sha256").update(pem).digest("hex").slice(0, 12);

function client(id, grants, more) {
  return { client_id: id, grant_types: grants, response_types: [], redirect_uris: [], ...more };
}

const gateway = {
  audience: "kluster",
  scope: "compute",
  accessTokenFormat: "jwt",
  accessTokenTTL: Number(tokenSeconds),
};

const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [signingKey] },
  clients: [
    client("kluster-cli", ["urn:ietf:params:oauth:grant-type:device_code", "refresh_token"], {
      token_endpoint_auth_method: "none",
    }),
    client("pipeline", ["client_credentials"], { client_secret: "a secret: 100%" }),
  ],
  features: {
    deviceFlow: { enabled: true },
    clientCredentials: { enabled: true },
    resourceIndicators: { enabled: true, useGrantedResource: () => true, getResourceServerInfo: () => gateway },
  },
  rotateRefreshToken: true,
});
provider.listen(Number(port), "127.0.0.1");
