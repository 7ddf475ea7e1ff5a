"""Which Unix account a user's jobs run in."""

from ..backends.account import Account
from ..spec.site import SiteConfig
from .identity import User


class Accounts:
    def __init__(self, site: SiteConfig) -> None:
        jobs_dir = site.jobs_dir or site.state_dir / "clusters"
        self.own = Account(jobs_dir, site.command_env, site.timers.command)

    def of(self, user: User) -> Account:
        return self.own
