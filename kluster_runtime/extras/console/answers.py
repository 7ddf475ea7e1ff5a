"""What all of the console's answers share."""

import time
from typing import Any

from aiohttp import web

from ... import protocol
from ...control.model.cluster import Cluster
from ...control.model.description import describe
from ...control.model.identity import Caller
from ...control.service import Service
from ...spec.cluster import Group
from ...spec.effective import layered


def answer(service: Service, caller: Caller, **shown: object) -> web.Response:
    only_app = None if protocol.USER_SCOPE in caller.scopes else caller.app
    who = {"user": str(caller.user), "admin": caller.admin, "only_app": only_app}
    site = {"gateway": service.site.url, "personal": service.site.personal}
    return web.json_response({"who": who, "now": time.time(), **site, **shown})


def shape_shown(group: Group) -> dict[str, Any]:
    """The keys of a group that may be shown. `env` and `setup` may hold secrets."""
    shown = group.model_dump(include={"profile", "cores", "gpus", "gpu_type", "queue"})
    maximum = group.maximum if "maximum" in group.model_fields_set else None
    return shown | {"memory": group.memory, "maximum": maximum}


def row(cluster: Cluster) -> dict[str, Any]:
    return describe(cluster, None) | {"events": []}


def profile_shown(service: Service, name: str) -> dict[str, Any]:
    shape = layered(service.site.profiles[name], service.site.defaults.group.set_keys())
    until = service.controller.paused_profiles.get(name, 0)
    return {"name": name, "shape": shape_shown(shape), "paused_until": until}
