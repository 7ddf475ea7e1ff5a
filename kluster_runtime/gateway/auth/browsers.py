"""Which browsers each dashboard is open in, so that signing out closes it in just that one."""

import json
import secrets
from contextlib import suppress

from ... import protocol
from ...control.model.cluster import Cluster
from ...control.reconcile.controller import Controller
from ...errors import GatewayError
from ...private_files import write_private

_VISIT_SECONDS = 12 * 3600
_MOST_EACH = 50
MOST_ENDED = 1000
"""For so many ended clusters, a dashboard's page can still say why."""


class Browsers:
    """A browser is a random id. A dashboard's cookie and its pass both hold that id."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._file = controller.site.state_dir / "dashboards.json"
        self._of_cluster: dict[str, list[str]] = {}
        with suppress(FileNotFoundError, ValueError):
            self._of_cluster = json.loads(self._file.read_bytes())

    def admit(self, cluster: Cluster, browser: str) -> str:
        """Open the dashboard in a browser. Return its id, which is new unless it has one."""
        if not any(browser in browsers for browsers in self._of_cluster.values()):
            browser = secrets.token_hex(16)
        if browser not in (admitted := self._of_cluster.get(cluster.record.id, [])):
            self._of_cluster[cluster.record.id] = [*admitted, browser][-_MOST_EACH:]
            self._save()
        return browser

    def sign_out(self, browser: str) -> None:
        if holding := [it for it in self._of_cluster.values() if browser in it]:
            for browsers in holding:
                browsers.remove(browser)
            self._save()

    def sign(self, cluster: Cluster, purpose: str, browser: str) -> str:
        signed = protocol.sign(cluster.record.tls_key, f"{purpose} {browser}", _VISIT_SECONDS)
        return f"{browser}-{signed}"

    def holder(self, cluster: Cluster, purpose: str, text: str) -> str:
        """The browser that `sign` wrote this for. Empty unless the dashboard is open in it."""
        browser, _, signed = text.partition("-")
        key, admitted = cluster.record.tls_key, self._of_cluster.get(cluster.record.id, ())
        good = browser in admitted and protocol.is_signed(key, f"{purpose} {browser}", signed)
        return browser if good else ""

    def _save(self) -> None:
        # A browser that had a dashboard open is told why its cluster has ended.
        ended = [it for it in self._of_cluster if it not in self._controller.clusters]
        for cluster_id in ended[:-MOST_ENDED]:
            del self._of_cluster[cluster_id]
        try:
            write_private(self._file, json.dumps(self._of_cluster))
        except OSError as error:
            raise GatewayError(f"the gateway cannot write {self._file}: {error}") from None
