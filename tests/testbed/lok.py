"""A stand-in for Lok, Arkitekt's issuer: its keys, and tokens of its older form.

A client's id is SUB-APP, and any secret will do.
"""

import base64
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

TOKEN_SECONDS = 3


class Lok(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Routes)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.key = rsa.generate_private_key(65537, 2048)

    def token(self, header=None, **claims):
        usual = {
            "iss": self.url,
            "preferred_username": "root",
            "roles": ["admin"],
            "scope": "openid read",
            "exp": time.time() + 60,
        }
        return jwt.encode(usual | claims, self.key, "RS256", header)


class _Routes(BaseHTTPRequestHandler):
    def do_GET(self):
        assert self.path == "/lok/o/jwks/"
        key = jwt.algorithms.RSAAlgorithm.to_jwk(self.server.key.public_key(), as_dict=True)
        self.answer(keys=[key | {"kid": "1"}])

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        client = base64.b64decode(self.headers["Authorization"][6:]).decode().split(":")[0]
        claims = {"sub": int(client.split("-")[0]), "exp": time.time() + TOKEN_SECONDS}
        self.answer(access_token=self.server.token(client_id=client, **claims), token_type="Bearer")

    def answer(self, **body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@contextmanager
def serving():
    with Lok() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
