"""Where the optional parts plug into the core, which imports none of them.

Backends have a table of their own, in `backends/__init__.py`.
"""

import pkgutil
from pathlib import Path
from typing import Any

from .errors import KlusterError

PLUGINS = {
    # Each is called with the gateway's aiohttp application.
    "routes": ("extras.console:attach", "extras.graphql:attach"),
    # Each is called with the `kluster` command's click group.
    "commands": ("personal.commands:attach", "extras.workflow.cli:attach"),
    # Each turns a file of its format into a spec's keys, and leaves other files as they are.
    "spec formats": ("extras.workflow.reana:to_spec",),
    # Each names a user's own settings for a backend, which a site's gateway does not read.
    "user settings": ("personal.user_defaults:settings_for", "extras.jobqueue.config:settings_for"),
    # Each lays such settings beneath a personal cluster's spec.
    "user defaults": ("extras.jobqueue.config:with_jobqueue",),
    # Is given a cluster that JupyterLab's Dask panel has made, and returns what the panel keeps.
    "JupyterLab panel": ("extras.jupyterlab.panel:for_panel",),
    "personal mode": ("personal.clusters:Personal",),
    "SSH mode": ("personal.ssh.mode:OverSsh",),
    "offline validation": ("personal.spec:validate_offline",),
}


def load(slot: str) -> list[Any]:
    """Import the plugins for a slot. One whose folder has been deleted is left out."""
    found = []
    for target in PLUGINS[slot]:
        path = Path(__file__).parent.joinpath(*target.partition(":")[0].split("."))
        if path.is_dir() or path.with_suffix(".py").exists():
            found.append(pkgutil.resolve_name(f"{__package__}.{target}"))
    return found


def require(slot: str) -> Any:
    """Import the one plugin for a slot that the caller cannot do without."""
    for plugin in load(slot):
        return plugin
    raise KlusterError(f"this installation of Kluster has no {slot}; use a site's gateway")
