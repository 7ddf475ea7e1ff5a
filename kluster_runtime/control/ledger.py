"""What each user's clusters hold, kept summed: a plan's cost must not grow with their number."""

from ..scaling.model import UNLIMITED, Amount
from ..spec.policy import UserLimits
from . import limits
from .cluster import Cluster
from .identity import User


class Ledger:
    """A cluster is entered before it is planned, and as soon as it has more jobs."""

    def __init__(self, per_user: UserLimits) -> None:
        self._allowance = limits.room_left(per_user, ())
        self._held: dict[Cluster, Amount] = {}
        self._room: dict[User, Amount] = {}

    def enter(self, cluster: Cluster) -> Amount:
        """Returns what its user may still add."""
        if self._allowance == UNLIMITED:
            return UNLIMITED
        self.strike(cluster)
        user, held = cluster.record.user, limits.held_by(cluster)
        self._held[cluster] = held
        self._room[user] = self._room.get(user, self._allowance).less(held)
        return self._room[user]

    def strike(self, cluster: Cluster) -> None:
        if held := self._held.pop(cluster, None):
            self._room[cluster.record.user] = self._room[cluster.record.user].less(held, -1)
