"""Who is asking, and what they may do to a cluster."""

from dataclasses import dataclass
from enum import StrEnum

from ...protocol import USER_SCOPE

DEFAULT_APP = "default"
"""The app of a token that names none."""


class Verb(StrEnum):
    SEE = "see"
    READ_LOGS = "read the logs of"
    CONNECT = "connect to"
    CHANGE = "change"
    STOP = "stop"


_OF_ADMINS = (Verb.SEE, Verb.STOP)


@dataclass(frozen=True)
class User:
    name: str
    issuer: str = ""
    """The outside issuer that knows the user by this name. Empty for a user of the site."""

    def __str__(self) -> str:
        return f"{self.name} of {self.issuer}" if self.issuer else self.name


@dataclass(frozen=True)
class Caller:
    user: User
    app: str
    scopes: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    """The groups that the token names."""
    admin: bool = False
    former_app: str | None = None
    """A name that the app had before an upgrade, and that running clusters still bear."""
    on_host: bool = False
    """Whether this admin can read the gateway's keys, and so could act as any user anyway."""

    def may(self, verb: Verb, user: User, app: str) -> bool:
        """Whether the caller may do `verb` to a cluster of this user and app, given its id."""
        if user != self.user:
            return self.on_host if verb is Verb.READ_LOGS else self.admin and verb in _OF_ADMINS
        own = app in (self.app, self.former_app) or USER_SCOPE in self.scopes
        # Any of the user's apps may connect: that is how one hands a cluster to another.
        return own or verb in (Verb.SEE, Verb.READ_LOGS, Verb.CONNECT)
