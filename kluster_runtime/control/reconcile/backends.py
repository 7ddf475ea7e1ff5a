"""The site's backends by name, each with the accounts and folders that its jobs use."""

import grp
import os
import pwd
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...backends import make_backend
from ...backends.account import Account, OwnAccount, launcher
from ...backends.account.sudo import SudoAccount
from ...backends.base import Backend
from ...errors import Forbidden
from ...spec.cluster import SCHEDULER
from ...spec.policy import BackendSettings
from ...spec.site import SiteConfig
from ..accounting.throttles import PerUserSemaphore
from ..model.identity import User
from ..model.records import ClusterRecord, Job

_SUDO_PATH = "/usr/local/bin:/usr/bin:/bin"


class BackendInstance:
    """One named backend. It shares nothing with the others, so its outage holds up none of them."""

    def __init__(self, name: str, kind: Backend, site: SiteConfig) -> None:
        self.name = name
        self.kind = kind
        self.site = site.for_backend(name)
        self.transport = kind.transport
        self.env = site.command_env | site.backends.get(name, BackendSettings()).command_env
        self.own = OwnAccount(self.env, site.timers.command)
        """The gateway's account."""
        self.turns = PerUserSemaphore(4)
        """Limits the commands and file operations that run for one user at a time."""
        self.submits = PerUserSemaphore(4)
        """The same for submits, so that submits that hang hold up no cancel."""
        self.trouble, self.polled_at = "", 0.0
        """Why the gateway's latest poll failed, if it did, and when that poll ended."""
        self._is_default = name == site.backend
        self._users: dict[int, Account] = {}

    def account(self, record: ClusterRecord) -> Account:
        """The account that submits the cluster's jobs here. A pod needs no Unix account."""
        sudo, uid = self.site.sudo, record.uid
        if not sudo or self.transport or uid == self.own.uid:
            return self.own
        if uid not in self._users:
            env, name = {"PATH": _SUDO_PATH} | self.env, None if self._is_default else self.name
            self._users[uid] = SudoAccount(uid, sudo.launcher, env, self.own.timeout, name)
        return self._users[uid]

    def folder(self, record: ClusterRecord) -> Path:
        """The cluster's folder here. A transport works as the gateway, and so not in a home."""
        in_state = self.site.sudo and self.transport
        return _own_jobs_dir(self.site) / record.id if in_state else record.folder


class Backends:
    def __init__(self, site: SiteConfig, kinds: Mapping[str, Backend] | None = None) -> None:
        """`kinds` has backends that are made already, by name. The others are made here."""
        self.site = site
        self.kinds = {
            name: (kinds or {}).get(name) or make_backend(kind)
            for name, kind in site.backend_kinds().items()
        }
        self.named = {name: BackendInstance(name, it, site) for name, it in self.kinds.items()}
        self.of_schedulers: BackendInstance | None = None
        """Set by a personal head that runs the scheduler itself, in place of a job."""

    def of(self, record: ClusterRecord, group: str) -> BackendInstance:
        """Where a group's jobs run. The default backend stands in for one that was removed."""
        if group == SCHEDULER and self.of_schedulers:
            return self.of_schedulers
        return self.named.get(record.spec.backend_of(group)) or self.named[self.site.backend]

    def used_by(self, record: ClusterRecord) -> list[BackendInstance]:
        return list(dict.fromkeys(self.of(record, group) for group in record.groups))

    def jobs_by_backend(self, record: ClusterRecord) -> dict[BackendInstance, list[Job]]:
        found: dict[BackendInstance, list[Job]] = {}
        for job in record.jobs.values():
            if not job.external:
                found.setdefault(self.of(record, job.group), []).append(job)
        return found

    def folders(self, record: ClusterRecord) -> dict[Path, Account]:
        """Each of the cluster's folders, with the account that may write there."""
        return {it.folder(record): it.account(record) for it in self.used_by(record)}

    def launcher_rules(self) -> dict[str, Any]:
        """Whom the launcher runs as, and which commands with which variables for each backend."""
        assert self.site.sudo
        for_builds = make_backend("local").commands if self.site.sudo.builds else ()
        default, *others = (
            {
                "commands": [*it.kind.commands, *it.kind.optional_commands, *for_builds],
                "env": {"PATH": _SUDO_PATH} | it.env,
            }
            for it in self.named.values()
        )
        users = self.site.sudo.model_dump(include={"group", "min_uid", "jobs_dir"})
        return users | default | {"backends": dict(zip([*self.named][1:], others, strict=True))}

    def home_for(self, user: User) -> tuple[int, Path]:
        """The uid and the folder for a user's new cluster. It may wait on the user directory."""
        if not self.site.sudo:
            return os.getuid(), _own_jobs_dir(self.site)
        entry, rules = _passwd_entry(user), self.launcher_rules()
        if entry is None:
            fix = "map it under the issuer's accounts" if user.issuer else "make one"
            raise Forbidden(f"{user} has no Unix account here; ask the admin to {fix}")
        # The launcher decides; asking here as well only makes for an earlier, clearer error.
        if reason := launcher.refusal(entry, rules):
            raise Forbidden(f"jobs cannot run as you: {reason}")
        return entry.pw_uid, launcher.jobs_dir(entry, rules)


def _own_jobs_dir(site: SiteConfig) -> Path:
    return site.jobs_dir or site.state_dir / "clusters"


def unix_groups(user: User) -> frozenset[str]:
    names = set()
    if entry := _passwd_entry(user):
        for gid in os.getgrouplist(entry.pw_name, entry.pw_gid):
            with suppress(KeyError):
                names.add(grp.getgrgid(gid).gr_name)
    return frozenset(names)


def _passwd_entry(user: User) -> pwd.struct_passwd | None:
    with suppress(KeyError):
        # Some directories answer to several spellings, and each would get limits of its own.
        if not user.issuer and (entry := pwd.getpwnam(user.name)).pw_name == user.name:
            return entry
    return None
