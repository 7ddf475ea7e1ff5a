"""Imports Dask quickly. That is most of a job's start."""

import gc
import importlib
from types import ModuleType


def load(module: str) -> ModuleType:
    """`module` imports distributed. A name with a leading dot is one of the agent's."""
    # What an import makes stays. Searching it for garbage takes time, and unshares forked pages.
    gc.disable()
    importlib.import_module("dask")  # First, so that an environment without it is told so.
    import yaml

    # With the parser that is written in Python, distributed's defaults take a tenth of the time.
    slow = yaml.SafeLoader
    vars(yaml)["SafeLoader"] = getattr(yaml, "CSafeLoader", slow)
    loaded = importlib.import_module(module, __package__)
    vars(yaml)["SafeLoader"] = slow
    gc.freeze()
    gc.enable()
    return loaded


def load_authorities() -> None:
    """From Tornado 6.6, a process's first TLS connection loads all of the system's."""
    from tornado import netutil

    if callable(defaults := getattr(netutil, "_client_ssl_defaults", None)):
        defaults()
