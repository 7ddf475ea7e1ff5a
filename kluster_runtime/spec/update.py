"""An update of a cluster's groups: reading one, and laying it over the spec that was asked for."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

from ..errors import SpecError
from .cluster import (
    DEFAULT_GROUP,
    INHERITED,
    SCHEDULER,
    ClusterSpec,
    Environment,
    Group,
    JobShape,
    SpecSource,
    read_spec,
)
from .effective import derived_keys
from .model import nearest

SCALING_KEYS = ("minimum", "maximum", "idle_timeout", "ahead", "cost", "reserved")
"""The keys that say how many workers there are. A change of any other key replaces the workers."""


class Update(NamedTuple):
    spec: ClusterSpec
    """The keys that were given."""
    removed: list[str]
    is_unnamed: bool
    """Whether a group's keys were given at the top, for the cluster's only group."""

    @classmethod
    def load(cls, spec: SpecSource = None, /, **keys: Any) -> Self:
        """Read a spec in which a group may be None, to remove it. Only for a client."""
        return cls.parse(*read_spec(spec, **keys))

    @classmethod
    def parse(cls, keys: Mapping[str, Any], source: str = "") -> Self:
        """Like `load`, for keys that someone else has sent: no file that they name is read."""
        data = dict(keys)
        groups, removed = data.get("groups"), []
        if isinstance(groups, Mapping):
            removed = [str(name) for name, it in groups.items() if it is None]
            data["groups"] = {name: it for name, it in groups.items() if it is not None}
        given = ClusterSpec.parse(data, source)
        return cls(given, removed, is_unnamed=bool(given.groups and not data.get("groups")))

    def given(self) -> dict[str, Any]:
        """JSON that `load` reads back."""
        keys = self.spec.given()
        groups = keys.pop("groups", {})
        if self.is_unnamed:
            keys, groups = keys | groups[DEFAULT_GROUP], {}
        return keys | {"groups": groups | dict.fromkeys(self.removed)}

    def groups_for(self, present: list[str]) -> dict[str, Group]:
        """The groups to add or change, in a cluster that has these."""
        if not self.is_unnamed:
            return self.spec.groups
        if len(present) > 1:
            raise SpecError(f"groups: say which of them to change: {', '.join(present)}")
        return {present[0]: self.spec.groups[DEFAULT_GROUP]}

    def applied_to(self, asked: ClusterSpec, effective: ClusterSpec) -> ClusterSpec:
        """The spec that is asked for after this update."""
        self._check_only_groups_change(asked, effective)
        if not (self.spec.groups or self.removed):
            raise SpecError('groups: name one to change, as in groups={"big": {"memory": "8GiB"}}')
        groups = dict(asked.groups)
        env = next(iter(groups.values())).env
        shared = {it: env[it] for it in (INHERITED, *env.get(INHERITED, "").split()) if it in env}
        for name, given in self.groups_for(list(groups)).items():
            keys = given.set_keys()
            if "env" in keys or name not in groups:
                keys["env"] = shared | given.env
            groups[name] = groups.get(name, Group()).changed(**keys)
        for name in self.removed:
            if groups.pop(name, None) is None:
                raise SpecError(f"groups: the cluster has no {name!r}; {nearest(name, groups)}")
        if not groups:
            raise SpecError("groups: a cluster needs one; add another, or stop the cluster")
        return asked.changed(groups=groups)

    def _check_only_groups_change(self, *current: ClusterSpec) -> None:
        """A whole spec may be given again, as long as its other keys are as they were."""
        for key, value in self.spec.set_keys().items():
            if key == SCHEDULER:
                for inner, given in value.set_keys().items():
                    values = [getattr(it.scheduler, inner) for it in current]
                    _check_unchanged(f"{key}.{inner}", given, values, "")
            elif key not in ("groups", "client"):
                hint = ", or set it under groups.NAME" if key in Group.model_fields else ""
                _check_unchanged(key, value, [getattr(it, key) for it in current], hint)


def _check_unchanged(key: str, given: Any, values: list[Any], hint: str) -> None:
    def is_in(value: Any) -> bool:  # Lists and mappings have had defaults added.
        if isinstance(given, Environment) and value:  # New packages are for `reload()` to bring.
            return bool(given.changed(installed=value.installed) == value)
        if isinstance(given, dict):
            return bool(given.items() <= value.items())
        return all(it in value for it in given) if isinstance(given, list) else given == value

    if given is not None and not any(map(is_in, values)):
        raise SpecError(f"{key}: only groups can change while a cluster runs; remove the key{hint}")


def needs_new_workers(before: Group, after: Group) -> bool:
    return any(key not in SCALING_KEYS and it != getattr(before, key) for key, it in after)


def asked_for(spec: ClusterSpec, in_effect: Callable[[ClusterSpec], ClusterSpec]) -> ClusterSpec:
    """The migration for clusters whose records hold only the spec in effect.

    Their users are taken to have asked for the keys that neither the site's defaults nor other
    keys account for. `in_effect` fills in a spec as the site does.
    """
    blank = {
        name: Group().changed(profile=it.profile, backend=it.backend)
        for name, it in spec.groups.items()
    }
    beside = {"backend": spec.scheduler.backend, "environment": spec.scheduler.environment}
    bare = spec.changed(scheduler=JobShape().changed(**beside), groups=blank)
    if spec.environment != spec.scheduler.environment:  # The site's default, which did not suit.
        bare = bare.changed(environment=None)
    defaults = in_effect(bare).groups
    groups = {
        name: it.changed(**_own_keys(spec.groups[name], defaults[name]))
        for name, it in blank.items()
    }
    return bare.changed(groups=groups)


def _own_keys(group: Group, defaults: Group) -> dict[str, Any]:
    # The default maximum may follow from the size that is about to change.
    keys: dict[str, Any] = {"maximum": group.maximum}
    derived = derived_keys(group)
    for key, value in group:
        default = getattr(defaults, key)
        if value in (default, derived.get(key, default)):
            continue
        if isinstance(value, list) and value[: len(default)] == default:
            keys[key] = value[len(default) :]
        else:
            keys[key] = value
    return keys
