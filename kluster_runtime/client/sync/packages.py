"""What a running cluster's jobs must build to have today's packages."""

import secrets
from contextlib import suppress
from typing import Any

from ...errors import GatewayError
from ...spec.installed import read_installed
from ..api import Api


def todays_build(api: Api, cluster_id: str, *, sync: bool) -> dict[str, Any]:
    """The keys to lay over each job's request. What the login node builds is there on return.

    With a new `revision`, a build looks at local projects again.
    """
    changes = {"revision": secrets.token_hex(8)} | ({"installed": read_installed()} if sync else {})
    with suppress(GatewayError):  # An earlier release leaves all building to the jobs.
        while api.mode.on_cluster(cluster_id, "POST", "/builds", changes)["building"]:
            pass
    return changes
