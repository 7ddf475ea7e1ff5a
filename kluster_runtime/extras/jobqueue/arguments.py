"""The spec that stands for a call of one of dask-jobqueue's cluster classes."""

import json
import math
import os
import re
import shlex
import socket
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import dask.config
import psutil
from distributed import Scheduler

from ...agent.startup import workdir
from ...backends import make_backend
from ...errors import SpecError
from ...spec.cluster import DEFAULT_GROUP, ClusterSpec, Group
from ...spec.effective import layered
from .config import own_settings, with_jobqueue
from .defaults import doubt_about_walltime, group_keys, is_plain_path
from .dialects import DIALECTS
from .header import request_keys
from .resolving import THEIRS, resolve

_OF_THE_FIRST_GROUP = ("processes", "threads", "job_cpu", "resources", "worker_port", "nanny_port")
_BASH = re.compile(r"#! *\S*(/| )(bash|sh|condor_submit)( +(-l|--login))? *")
_IN_DASKS_CONFIG = ("allowed_failures", "preload", "preload_argv", "worker_ttl")
_SANDBOXED = re.compile(r"(?i)transfer_?input_?files|should_transfer_files = yes")
_GRID_ENGINES_GPUS = re.compile(r"(?i)(?:-l |,)(?:num_|n|nvidia_)?(?:gpus?|gpu_card|cuda)=(\d+)")


class Arguments:
    """`left` says what cannot be followed. Errors are dask-jobqueue's own, or `SpecError`s."""

    def __init__(self, job_cls: Any, arguments: dict[str, Any]) -> None:
        self.backend = _backend_of(job_cls)
        dialect, arguments = DIALECTS[self.backend], arguments | {"job_cls": job_cls}
        self.left: list[str] = []
        chosen = {key: it for key, it in arguments.items() if it is not None}
        section = chosen.get("config_name", job_cls.config_name)
        if "config_name" in chosen and not dask.config.get(f"jobqueue.{section}", None):
            raise SpecError(f"config_name: Dask's config has no section jobqueue.{section}")
        self.given = given = own_settings(section) | chosen
        arguments["security"] = None  # With one, dask-jobqueue would write keys to files.
        self.resolved = resolve(dialect, section, arguments, given)
        if (gpus := self._gpus()) % self.job.worker_processes and "processes" not in given:
            processes = math.gcd(gpus, self.job.worker_processes)
            self.left.append(f"the usual processes (a job has {processes}, each with its own GPUs)")
            self.resolved = resolve(dialect, section, arguments | {"processes": processes}, given)
        self._shared = self._keys([], whole=False)
        self._first_group = self._as_dask_jobqueue_asks(self._keys(self.left, whole=True))
        # A clock time of an hour or more would be a number this large.
        doubt = doubt_about_walltime(given.get("walltime"), self._first_group)
        if doubt and "walltime" not in chosen and given["walltime"] >= 3600:
            self.left.append(doubt)
        self._note_unfollowed()

    @property
    def job(self) -> Any:
        return self.resolved.job

    def spec(self, name: str | None, groups: dict[str, Any]) -> dict[str, Any]:
        """The spec's own keys. The arguments lie beneath them: see `beneath`."""
        options = dict(self.resolved.scheduler_options)
        idle_timeout = options.pop("idle_timeout", None) or "never"
        # Jobs' names in the queue start with the cluster's.
        named = re.sub(r"[^A-Za-z0-9_.-]+", "-", str(name or self.job.job_name))
        return {
            "name": named.strip(".-")[:56] or None,
            "backend": self.backend,
            "head": "here",
            "scheduler": self._scheduler(options),
            "groups": groups,
            "idle_timeout": re.sub(r"^[\d.]+$", r"\g<0>s", str(idle_timeout)),
            "match_versions": False,  # Dask warns of other versions, as it does for dask-jobqueue.
        }

    def beneath(self, spec: ClusterSpec) -> tuple[ClusterSpec, list[str]]:
        """Lay the arguments beneath the groups, where `Cluster` would lay jobqueue.yaml."""
        if spec.backend != self.backend:
            return with_jobqueue(spec)
        groups = {
            name: layered(it, self._first_group if name == DEFAULT_GROUP else self._shared_by(it))
            for name, it in spec.groups.items()
        }
        return spec.changed(groups=groups), []

    def _shared_by(self, group: Group) -> dict[str, Any]:
        """Another group's job holds one of the same workers, unless its own keys say otherwise."""

        def suits(directive: str) -> bool:
            directed = self._directed([directive])
            is_size = re.match(self.resolved.dialect.workers_only, directive)
            is_wanted = "walltime" in directed or not is_size
            return is_wanted and not directed.keys() & group.model_fields_set

        keys = {key: it for key, it in self._shared.items() if key not in _OF_THE_FIRST_GROUP}
        return keys | {"directives": list(filter(suits, keys["directives"]))}

    def _directed(self, directives: list[str]) -> dict[str, Any]:
        """The keys that these set, in a job of one worker. What is malformed is refused later."""
        try:
            return make_backend(self.backend).directed_keys(Group().changed(directives=directives))
        except SpecError:
            return {}

    def _gpus(self) -> int:
        """The GPUs that the header asks for, on a system where Kluster divides them."""
        directives = request_keys(self.resolved, [], whole=True)["directives"]
        if self.backend == "gridengine":
            return sum(map(int, _GRID_ENGINES_GPUS.findall(" ".join(directives))[-1:]))
        return int(self._directed(directives).get("gpus", 0))

    def _keys(self, left: list[str], *, whole: bool) -> dict[str, Any]:
        python, keys = group_keys(self.resolved, left, whole=whole)
        if python != sys.executable and is_plain_path(python):
            path = shlex.split(python)[0]
            is_relative = "/" in path and not path.startswith("~")
            keys["python"] = str(Path(path).absolute()) if is_relative else path
        elif python != sys.executable:
            keys["python"] = str(Path(__file__).with_name("python"))
            keys["env"] = keys.get("env", {}) | {"KLUSTER_PYTHON": python}
        keys = Group.parse(keys).set_keys()
        return keys | {"setup": self._opening(keys) + keys["setup"]}

    def _opening(self, keys: dict[str, Any]) -> list[str]:
        """Lines that make the shell like that of dask-jobqueue's script, for the prologue."""
        is_login = bool(re.search(r" (-l|--login) *$", str(self.job.shebang)))
        if not (keys["setup"] or keys.get("local_directory") or is_login):
            return []
        lines = ["trap - ERR  # A line that fails does not end the job."]
        if not is_login:  # Kluster's is a login shell, whose profile has put its own PATH first.
            lines.append(f'export PATH={shlex.quote(os.environ.get("PATH", os.defpath))}:"$PATH"')
        if "KLUSTER_PYTHON" in keys.get("env", ()):
            lines.append("set -a  # The command for Python may use the prologue's variables.")
        extra = self.job.job_extra_directives  # HTCondor's is a mapping.
        commands = [f"{key} = {it}" for key, it in extra.items()] if isinstance(extra, dict) else []
        if keys["setup"] and not any(map(_SANDBOXED.match, commands)):
            lines.append(f"cd {shlex.quote(str(Path.cwd()))}")
        return lines

    def _as_dask_jobqueue_asks(self, keys: dict[str, Any]) -> dict[str, Any]:
        """Keep Kluster from asking for what dask-jobqueue's header leaves open."""
        keys["gpu_check"] = False
        if self.backend == "gridengine":
            keys["job_cpu"] = 1  # Slots come only by a directive.
            keys["directives"].append("-cwd")  # Without any directive, GPUs would be hidden.
            keys["gpus"], unshared = divmod(self._gpus(), keys["processes"])
            if unshared:
                raise SpecError("processes: each needs GPUs of its own; make it divide the job's")
        directed = make_backend(self.backend).directed_keys(Group().changed(**keys))
        if "walltime" not in keys | directed:
            time = (it.skip for it in self.resolved.dialect.lines if it.argument == "walltime")
            keys |= Group.parse({"walltime": "never"}).set_keys()
            keys["skip_directives"] += next(time, ())
        # A directive replaces these. That is worth a notice only if the user has chosen both.
        return {key: it for key, it in keys.items() if key in self.given or key not in directed}

    def _scheduler(self, options: dict[str, Any]) -> dict[str, Any]:
        # dask-jobqueue's is in this very process, and can import whatever that can.
        env = {workdir.VARIABLE: json.dumps([str(Path.cwd()), *filter(None, sys.path)])}
        keys = {"backend": "local", "interface": options.pop("interface", None), "env": env}
        host = urlsplit("//" + str(options.pop("host", None) or "").rpartition("//")[2])
        if host.hostname not in (None, "0.0.0.0"):
            keys["interface"] = _interface_of(str(host.hostname))
        if port := options.pop("port", None) or host.port:
            env["KLUSTER_SCHEDULER_PORT"] = str(port)
        for key in options.keys() & _IN_DASKS_CONFIG:
            value = options.pop(key)
            value = [value] if key == "preload" and isinstance(value, str) else value
            env[f"DASK_DISTRIBUTED__SCHEDULER__{key.upper()}"] = repr(value)
        if options.pop("protocol", None) not in (None, "tcp", "tcp://", "tls", "tls://"):
            self.left.append("the scheduler's protocol (it is TLS)")
        options.pop("dashboard_address", None)  # dask-jobqueue has filled in its default.
        if self.given.get("scheduler_options", {}).get("dashboard_address") not in (None, ":0", 0):
            self.left.append("dashboard_address (open cluster.dashboard_link)")
        options.pop("dashboard", None)
        self.left += [f"scheduler_options: {key}" for key, it in options.items() if it is not None]
        return keys

    def _note_unfollowed(self) -> None:
        given, job = self.given, self.job
        usual = type(job).__module__.startswith("dask_jobqueue.") and not any(
            " " in getattr(type(job), it) or "/" in getattr(type(job), it)
            for it in ("submit_command", "cancel_command")
        )
        unfollowed = {
            "a job_cls of your own, beyond its header (Kluster submits and cancels)": not usual,
            "scheduler_cls": given.get("scheduler_cls", Scheduler) is not Scheduler,
            "security (each cluster has TLS keys of its own; use Client(cluster))": (
                not isinstance(given.get("security", True), bool)
            ),
            f"shebang: {job.shebang} (jobs run in bash)": not _BASH.fullmatch(str(job.shebang)),
            "silence_logs (the scheduler's log is in cluster.get_logs())": (
                str(given.get("silence_logs")).lower() in ("false", "debug", "info", "10", "20")
            ),
            "distributed.dashboard.link (open cluster.dashboard_link as it is)": (
                not dask.config.get("distributed.dashboard.link").startswith("{scheme}://{host}")
            ),
            "submit_command_extra": given.get("submit_command_extra"),
            "cancel_command_extra": given.get("cancel_command_extra"),
        }
        self.left += [text for text, holds in unfollowed.items() if holds]


def _backend_of(job_cls: Any) -> str:
    for backend, dialect in DIALECTS.items():
        if job_cls and issubclass(job_cls, THEIRS[dialect.cluster_class].job_cls):
            return backend
    raise SpecError("job_cls: give dask-jobqueue's class for Slurm, PBS, HTCondor, SGE or LSF")


def _interface_of(host: str) -> str | None:
    try:
        address = socket.gethostbyname(host)
    except OSError as error:
        raise SpecError(f"scheduler_options: the host {host!r} is unknown ({error})") from None
    for name, addresses in psutil.net_if_addrs().items():
        if any(it.address == address for it in addresses):
            return name
    if address.startswith("127."):  # Debian gives a host's own name to 127.0.1.1.
        return None
    raise SpecError(f"scheduler_options: the host {host!r} is not this one; remove the option")
