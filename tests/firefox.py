"""The system's own Firefox, driven over WebDriver BiDi. Playwright needs a build of its own."""

import base64
import json
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import websocket
from playwright.sync_api import Error as PlaywrightError

from .conftest import need
from .harness import eventually

ENTER = "\ue007"
# The middle of the control that has this label or text, once a click there would reach it.
_FIND = """(name) => {
  const scope = document.querySelector("dialog[open]") ?? document;
  const found = [...scope.querySelectorAll("a, button, input, label, select, summary")]
    .find((it) => (it.ariaLabel ?? it.innerText).trim() === name && it.checkVisibility());
  if (!found || found.ariaDisabled) return null;
  found.scrollIntoView({block: "center"});
  const {x, y, width, height} = found.getClientRects()[0];
  const middle = [x + width / 2, y + height / 2].map(Math.round);
  return found.contains(document.elementFromPoint(...middle)) && middle;
}"""


@contextmanager
def firefox(width=1280, height=800):
    """A page in a new profile. It must raise nothing, and break no rule of its security policy."""
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    need(program, "Firefox")
    with tempfile.TemporaryDirectory() as home, (log := Path(home, "log")).open("w") as output:
        command = [program, "--headless", "--profile", home, "--remote-debugging-port=0"]
        env = os.environ | {"HOME": home}
        with subprocess.Popen(command, env=env, stdout=output, stderr=output) as process:
            try:
                url = eventually(lambda: re.search(r"ws://\S+", log.read_text()), 120)[0]
                options = {"suppress_origin": True, "timeout": 120, "http_no_proxy": ["*"]}
                with closing(websocket.create_connection(f"{url}/session", **options)) as socket:
                    page = FirefoxPage(socket)
                    page.set_viewport_size({"width": width, "height": height})
                    yield page
                    assert page.faults == [], page.faults
            finally:
                process.terminate()


class FirefoxPage:
    """One tab. A method that has the name of one of Playwright's does the same."""

    def __init__(self, socket):
        self._socket, self._sent, self.faults = socket, 0, []
        self._send("session.new", capabilities={"alwaysMatch": {"acceptInsecureCerts": True}})
        self._send("session.subscribe", events=["log.entryAdded"])
        self._tab = self._send("browsingContext.create", type="tab")["context"]

    def _send(self, method, **params):
        self._sent += 1
        self._socket.send(json.dumps({"id": self._sent, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv())).get("id") != self._sent:
            entry = message.get("params", {})
            if entry.get("type") == "javascript" and entry["level"] == "error":
                self.faults.append(entry["text"])
        assert message["type"] == "success", message
        return message["result"]

    def _browse(self, command, **params):
        return self._send(f"browsingContext.{command}", context=self._tab, **params)

    def goto(self, url):
        self._browse("navigate", url=url, wait="complete")

    def reload(self):
        self._browse("reload", wait="complete")

    def go_back(self):
        self._browse("traverseHistory", delta=-1)

    def set_viewport_size(self, size):
        self._browse("setViewport", viewport=size)

    def screenshot(self, path, full_page=False):
        shot = self._browse("captureScreenshot", origin="document" if full_page else "viewport")
        Path(path).write_bytes(base64.b64decode(shot["data"]))

    def evaluate(self, expression, argument=None):
        call = f"(async (it) => (typeof it === 'function' ? it({json.dumps(argument)}) : it))"
        code = f"{call}({expression}).then((it) => JSON.stringify(it ?? null))"
        target = {"context": self._tab}
        done = self._send("script.evaluate", expression=code, target=target, awaitPromise=True)
        assert done["type"] == "success", done["exceptionDetails"]["text"]
        return json.loads(done["result"]["value"])

    def press(self, name):
        """Click the control that has this label or text."""
        x, y = eventually(lambda: self.evaluate(_FIND, name))
        click = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._act("pointer", [{"type": "pointerMove", "x": x, "y": y}, *click])

    def type(self, text):
        kinds = "keyDown", "keyUp"
        self._act("key", [{"type": kind, "value": key} for key in text for kind in kinds])

    def _act(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self._send("input.performActions", context=self._tab, actions=[source])
        self._send("input.releaseActions", context=self._tab)


def shows(page, text, within="body"):
    """Wait until a page of either browser shows the text."""
    read = "(within) => document.querySelector(within)?.innerText ?? ''"

    def is_there():
        with suppress(AssertionError, PlaywrightError):  # The page may be reloading itself.
            return text in page.evaluate(read, within)

    try:
        eventually(is_there)
    except AssertionError:
        raise AssertionError(f"no {text!r} in {page.evaluate(read, within)!r}") from None
