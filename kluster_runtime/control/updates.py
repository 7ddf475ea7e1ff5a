"""Changes the groups of a cluster that runs."""

from collections.abc import Callable

from ..errors import LimitError, SpecError
from ..protocol import is_loopback
from ..spec.cluster import MAX_GROUPS, ClusterSpec, Group
from ..spec.effective import check_bounds, has_default_walltime, under
from ..spec.environments import check_agreement
from ..spec.site import SiteConfig
from ..spec.update import SCALING_KEYS, Update, asked_for, needs_new_workers
from .accounting import limits
from .model import grants
from .model.records import ClusterRecord, FormerShape, GroupState
from .reconcile.backends import Backends
from .reconcile.environments import pin_environment

# What a group has learned about its jobs' fate, and which does not hold for jobs of another shape.
_LEARNED = (
    "submit_after", "largest_batch", "failures", "trouble", "failing", "queue_delay", "size",
)  # fmt: skip


class CheckedUpdate:
    """An update that has passed every check. `record` is a copy of the cluster's, with it applied.

    `in_effect` checks a spec and fills it in, as for a new cluster of this user.
    """

    def __init__(
        self,
        before: ClusterRecord,
        update: Update,
        backends: Backends,
        in_effect: Callable[[ClusterSpec], ClusterSpec],
    ) -> None:
        self.replaced: dict[str, FormerShape] = {}
        """The groups whose jobs are to go, and the shape that those jobs have."""
        self._backends, site = backends, backends.site
        current = before.spec.changed(groups=before.live_groups)
        was = ClusterSpec.parse(before.asked) if before.asked else asked_for(current, in_effect)
        was = was.changed(groups=was.groups or dict.fromkeys(current.groups, Group()))
        self.asked = update.applied_to(was, current)
        self.given = update.groups_for(list(was.groups))
        for name, group in self.given.items():
            if site.personal and group.backend not in (None, *backends.named):
                raise SpecError(
                    f"groups.{name}.backend: a personal cluster keeps the backends that it started "
                    f"with, {' and '.join(backends.named)}; start a new cluster"
                )
        filled = in_effect(self.asked).groups
        self.record = record = before.model_copy(update={"asked": self.asked.given()})
        record.groups, record.environments = dict(before.groups), dict(before.environments)
        for name in self.given:
            with under(f"groups.{name}"):
                self._set(name, was.groups.get(name), filled[name])
        for name in update.removed:
            self.replaced[name] = FormerShape.of(record.spec.groups[name])
            record.groups = record.groups_with(name, minimum=0, maximum=0, removed=True)

        changed = {name: record.spec.groups[name] for name in self.given}
        if record.spec.match_versions:
            check_agreement(record.spec.scheduler, changed, site)
        limits.admit_groups(record.spec.changed(groups=changed), site.limits.per_user)
        if len(record.spec.groups) > MAX_GROUPS:
            raise SpecError(
                f"groups: a cluster may have had {MAX_GROUPS} at most; use a removed one's name"
            )

    def _set(self, name: str, was_asked: Group | None, shape: Group) -> None:
        record, asked = self.record, self.asked.groups[name]
        if before := record.spec.groups.get(name):
            before = before.changed(backend=record.spec.backend_of(name))
        self._check_backend(before.backend if before else None, shape)
        if before and was_asked and not needs_new_workers(was_asked, asked):
            # The site's defaults may have changed since, and that is no reason for new workers.
            shape = before.changed(**{key: getattr(shape, key) for key in SCALING_KEYS})
        state = record.groups.get(name, GroupState(minimum=0, maximum=0)).model_copy()
        state.paused_until = 0 if state.removed else state.paused_until
        record.spec = record.spec.changed(groups=record.spec.groups | {name: shape})
        record.groups[name] = state

        # Bounds from `scale` or `adapt` hold, unless the update has bounds of its own.
        is_scaled = before and (state.minimum, state.maximum) != (before.minimum, before.maximum)
        if (
            state.removed
            or not is_scaled
            or {"minimum", "maximum"} & {*self.given[name].set_keys()}
        ):
            state.minimum, state.maximum, state.removed = shape.minimum, shape.maximum, False
        check_size(shape, state.minimum, state.maximum, self._backends.site)
        if before and not needs_new_workers(before, shape):
            return
        if before:
            self.replaced[name] = FormerShape.of(before)
            grants.rebase(state, before, shape)
            for field in _LEARNED:
                setattr(state, field, GroupState.model_fields[field].get_default())
        rules = self._backends.of(record, name).kind
        state.fit_walltime = has_default_walltime(self.asked, name, shape, rules)
        if not before or before.environment != shape.environment:
            pin_environment(record, name, self._backends.site)

    def _check_backend(self, before: str | None, shape: Group) -> None:
        if before not in (None, shape.backend):
            raise SpecError(
                f"backend: a group stays on {before}; add one with another name, and remove this"
            )
        scheduler, backend = self.record.scheduler, self._backends.named[str(shape.backend)]
        is_new = backend.name not in self.record.spec.backends()
        if is_new and not backend.kind.shares_files and scheduler and is_loopback(scheduler.host):
            raise SpecError(
                f"backend: jobs on {backend.name} cannot reach this cluster's scheduler, which "
                "listens on loopback; start a new cluster with this group"
            )


def check_size(shape: Group, minimum: int, maximum: int, site: SiteConfig) -> None:
    """Refuse bounds that the group's jobs, or its profile, do not allow."""
    check_bounds(minimum, maximum, shape.per_job)
    profile = site.profiles.get(shape.profile or "")
    if profile and "maximum" in profile.model_fields_set and maximum > profile.maximum:
        raise LimitError(f"the profile {shape.profile!r} allows {profile.maximum} workers")
