"""The site config: how the gateway runs, whom it trusts, and its `Policy`."""

import os
import re
import socket
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from ..protocol import is_loopback, is_protected
from .files import read_yaml
from .model import Model, refuse
from .policy import Policy
from .units import NEVER
from .values import Line, Listed, OrEmpty, People, Period, Variables, Walltime, matching, requiring

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def _as_sent(typed: str) -> str:
    found = re.fullmatch(
        r"([a-z][a-z0-9+.-]*)://([a-z0-9._-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?/?", typed.lower()
    )
    if not found:
        raise ValueError(
            "is not an origin; write it as in https://app.example.org, with no path or wildcard"
        )
    scheme, host, port = found.groups("")
    return f"{scheme}://{host}{'' if port == _DEFAULT_PORTS.get(scheme) else port}"


Origin = Annotated[Line, AfterValidator(_as_sent)]


BUILT_IN_ISSUER = "kluster"


def _beside_config(value: object, info: ValidationInfo) -> Path:
    if not isinstance(value, str | Path) or not re.fullmatch(r'[^\x00-\x1f"\\]+', str(value)):
        raise ValueError("must be a path, with no line break, double quote or backslash")
    folder = (info.context or {}).get("folder", Path.cwd())
    return Path(os.path.normpath(folder / Path(value).expanduser()))


_check_port = requiring(
    lambda address: 0 < int(address.rpartition(":")[2]) < 65536,
    "has no such port; choose one from 1 to 65535",
)
_check_url = requiring(
    is_protected, "must be an https:// URL, since plain HTTP is for loopback only"
)

File = Annotated[Path, BeforeValidator(_beside_config)]
Address = Annotated[
    str,
    matching(r"[\w.-]*:\d{1,5}", "is not HOST:PORT; write it as in 127.0.0.1:8000"),
    AfterValidator(_check_port),
]
Url = Annotated[
    str,
    matching(r"https?://[^\s/?#@]+[^\s?#]*", "is not a URL; write it as in https://host:8000"),
    AfterValidator(_check_url),
    AfterValidator(lambda url: url.rstrip("/")),
]


class Tls(Model):
    cert_file: File
    key_file: File
    ca_file: File | None = None


class Sudo(Model):
    group: Line
    launcher: File = Path("/usr/local/libexec/kluster-launcher")
    python: File = Path("/usr/bin/python3")
    min_uid: Annotated[int, Field(ge=1)] = 1000
    jobs_dir: Annotated[
        str, matching(r'(~/|/.*\{user\})[^\x00-\x1f"\\]*', "must start with ~/, or hold {user}")
    ] = "~/.local/state/kluster/clusters"
    builds: bool = False
    """Whether users' environments are built on this host, which runs their code as themselves."""


class Login(Model):
    """How `kluster login` asks the issuer for a token."""

    client_id: Line
    scope: Line = "openid offline_access"
    parameters: Annotated[dict[Line, Line], OrEmpty] = {}


class Issuer(Model):
    issuer: Line
    audience: Line | None
    public_key_file: File | None = None
    jwks_url: Annotated[Line, AfterValidator(_check_url)] | None = None
    user_claim: Line = "sub"
    app_claim: Line | None = None
    groups_claim: Line | None = "groups"
    accounts: Annotated[dict[Line, Line], OrEmpty] = {}
    same_names: bool = False
    login: Login | None = None

    @model_validator(mode="after")
    def _one_source_of_keys(self) -> Self:
        if self.public_key_file and self.jwks_url:
            raise refuse("jwks_url", "is given beside public_key_file; keep one")
        if not (self.public_key_file or self.jwks_url or is_protected(self.issuer)):
            raise refuse(
                "issuer",
                f"{self.issuer!r} is no https:// URL to discover keys at; "
                "give public_key_file or jwks_url",
            )
        return self

    @classmethod
    def expand(cls, data: dict[object, object]) -> dict[object, object]:
        if data.get("accounts") == "same":
            return data | {"accounts": {}, "same_names": True}
        return data


class JupyterHub(Model):
    api_url: Url
    accounts: Annotated[dict[Line, Line] | Literal["same"], OrEmpty] = {}
    ca_file: File | None = None


class Auth(Model):
    issuers: Annotated[list[Issuer], Listed] = []
    jupyterhub: JupyterHub | None = None
    munge: bool = True
    admins: People = []
    barred: People = []
    origins: Annotated[list[Origin], Listed] = []

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        names = [BUILT_IN_ISSUER]
        for entry in self.issuers:
            if entry.issuer in names:
                raise refuse("issuers", f"{entry.issuer!r} is there already; list each issuer once")
            names.append(entry.issuer)
        return self


class Timers(Model):
    poll_soonest: Period = 0.5
    poll_waiting: Period = 10
    poll_quiet: Period = 30
    command: Period = 60
    lost_submit: Period = 30
    submit_gap: Period = 1
    first_retry: Period = 2
    longest_retry: Period = 300
    start: Period = 600
    drain: Period = 120
    no_worker_group: Period = 10
    keys_soonest: Period = 5
    keys_latest: Period = 600
    reach_gateway: Period = 30
    without_gateway: Period = 3600
    without_account: Period = 60


class Retention(Model):
    records: Walltime = NEVER
    logs: Walltime = NEVER
    audit: Walltime = NEVER


class SiteConfig(Policy):
    listen: Address
    state_dir: File
    run_as: Literal["self", "sudo"]
    sudo: Sudo | None = None
    trust_all_users: bool = False
    tls: Tls | None = None
    public_url: Url | None = None
    job_url: Url | None = None
    proxy_address: Address | None = None
    proxy_key_file: File | None = None
    """Given where the proxy runs on another host. The gateway itself then serves `listen`."""
    jobs_dir: File | None = None
    command_env: Variables = {}
    auth: Annotated[Auth, OrEmpty] = Auth()
    timers: Annotated[Timers, OrEmpty] = Timers()
    retention: Annotated[Retention, OrEmpty] = Retention()

    personal: ClassVar[bool] = False
    """Whether this is a personal head: a gateway with one user and one cluster."""

    @property
    def host(self) -> str:
        return self.listen.rpartition(":")[0] or "0.0.0.0"

    @property
    def port(self) -> int:
        return int(self.listen.rpartition(":")[2])

    @property
    def shared_dir(self) -> Path:
        """Where what is learned of the queues is kept. A user's heads share their state folder."""
        return self.jobs_dir.parent if self.personal and self.jobs_dir else self.state_dir

    @property
    def url(self) -> str:
        """Where users find the gateway, and jobs unless `job_url` is set."""
        host = socket.getfqdn() if self.host == "0.0.0.0" else self.host
        return self.public_url or f"{'https' if self.tls else 'http'}://{host}:{self.port}"

    @model_validator(mode="after")
    def _check_exposure(self) -> Self:
        if not self.tls and not is_loopback(self.host):
            raise refuse(
                "listen",
                f"{self.listen!r} is not on loopback, so tokens would cross the network in the "
                "clear; add tls: {cert_file: ..., key_file: ...}, or listen on 127.0.0.1",
            )
        if (self.run_as == "sudo") != bool(self.sudo):
            raise refuse("sudo", "goes with run_as: sudo, which needs it: sudo: {group: GROUP}")
        if self.proxy_key_file and not (self.tls and self.job_url):
            raise refuse("proxy_key_file", "needs tls, and the job_url at which the proxy finds us")
        return self


def load_site(path: str | os.PathLike[str], *, converted: bool = False) -> SiteConfig:
    """Read a site config. Relative paths in it start from its folder."""
    folder = Path(path).expanduser().absolute().parent
    data = read_yaml(path, converted=converted)
    return SiteConfig.parse(data, os.fspath(path), folder=folder, converted=converted)
