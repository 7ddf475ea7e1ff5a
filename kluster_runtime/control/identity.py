"""Who is asking, and what they may do to a cluster."""

from dataclasses import dataclass

from ..protocol import USER_SCOPE


@dataclass(frozen=True)
class User:
    name: str
    issuer: str = ""
    """Empty for a user of the site. Else the outside issuer, whose names are its own."""

    def __str__(self) -> str:
        return f"{self.name} of {self.issuer}" if self.issuer else self.name


@dataclass(frozen=True)
class Caller:
    user: User
    app: str
    scopes: frozenset[str] = frozenset()

    def may_connect(self, user: User) -> bool:
        """Given its id: that is how one app hands a cluster to another."""
        return user == self.user

    def may_manage(self, user: User, app: str) -> bool:
        return user == self.user and (app == self.app or USER_SCOPE in self.scopes)
