"""The spec in effect where there is no gateway to ask."""

import logging
from typing import Any, ClassVar

from ..backends import backend_here, make_backend
from ..errors import SpecError
from ..spec.cluster import ClusterSpec
from ..spec.effective import effective_spec
from ..spec.pods import POD_KEYS
from ..spec.policy import EVERYTHING, Policy, SiteEnvironment
from ..spec.site import SiteConfig
from ..spec.update import Update
from .user_defaults import UserDefaults, with_user_defaults


class HeadConfig(SiteConfig):
    personal: ClassVar[bool] = True


def validate_offline(spec: ClusterSpec) -> ClusterSpec:
    """The spec in effect with Kluster's defaults, without a site's profiles and environments."""
    shapes = spec.scheduler, *spec.groups.values()
    # A spec for a site need not name the backend.
    likely = "local"
    if not spec.backend and any(it.directives or it.job_nodes > 1 for it in shapes):
        likely = backend_here(otherwise="slurm")
    elif any(getattr(shape, key) for shape in shapes for key in POD_KEYS):
        likely = "kubernetes"
    spec = personal_spec(spec.changed(backend=spec.backend or likely))
    chosen = [spec.environment, *(it.environment for it in shapes)]
    offered = {it.name: SiteEnvironment(python="python") for it in chosen if it and it.name}
    plain = {name: it.changed(profile=None) for name, it in spec.groups.items()}
    return validate_personal(spec.changed(groups=plain), environments=offered)


def personal_spec(
    spec: ClusterSpec, user_defaults: UserDefaults = None, *, quiet: bool = False
) -> ClusterSpec:
    """The spec with its backend named, its head placed, and the user's own defaults beneath it."""
    spec = spec.changed(backend=spec.backend or "local")
    spec = make_backend(str(spec.backend)).for_personal_use(spec)
    spec, notices = with_user_defaults(spec, user_defaults)
    # A job may be unable to reach another backend, and `local` is to mean this host.
    if len(spec.backends()) > 1 and spec.head == "job":
        if "head" in spec.model_fields_set:
            raise SpecError("head: with several backends it runs here; remove the key")
        spec = spec.changed(head="here")
    for notice in () if quiet else notices:
        logging.getLogger("kluster").warning("%s", notice)
    return spec


def personal_update(update: Update, cluster: dict[str, Any], user_defaults: UserDefaults) -> Update:
    """The update with the user's own defaults beneath it, as a new cluster would have them."""
    present = cluster["groups"]
    given = update.groups_for(list(present))
    groups = dict(given)
    for name, group in given.items():
        backend = group.backend or present.get(name, cluster).get("backend")
        alone = ClusterSpec().changed(backend=backend or cluster["backend"], groups={name: group})
        alone = make_backend(str(alone.backend)).for_personal_use(alone)
        keys = with_user_defaults(alone, user_defaults)[0].groups[name].set_keys()
        if name in present:  # It has its defaults, except in the lists and mappings given anew.
            anew = group.model_fields_set
            keys = {k: it for k, it in keys.items() if k in anew and isinstance(it, list | dict)}
        groups[name] = group.changed(**keys)
    return Update(update.spec.changed(groups=groups), update.removed, is_unnamed=False)


def policy_keys(spec: ClusterSpec) -> dict[str, Any]:
    """The policy of a user who is their own admin: the spec's backends, with no restrictions."""
    backends = {name: {"allow": EVERYTHING} for name in spec.backends()}
    return {"backend": spec.backend or "local", "backends": backends, "allow": EVERYTHING}


def validate_personal(spec: ClusterSpec, **more: object) -> ClusterSpec:
    policy = Policy.parse(policy_keys(spec) | more)
    return effective_spec(spec, policy, {it: make_backend(it) for it in policy.backend_kinds()})
