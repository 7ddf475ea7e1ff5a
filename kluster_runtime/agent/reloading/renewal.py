"""Moves what a process holds from its unloaded modules to the ones that replace them.

A value is pickled and loaded again, just as if it had come from a worker with the old code.
"""

import importlib
import pickle
import pkgutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle
from distributed.core import Server

from ..parcels import Nowhere
from .modules import NEVER_RELOADED, top_of

# Weak, so that an old module's data is freed with the last task that uses it.
_old: WeakValueDictionary[int, Any] = WeakValueDictionary()


def retire(modules: Mapping[str, Any]) -> None:
    """Note these unloaded modules, with all that a pickle knows by its name there."""

    def note(owner: Any, module: str, prefix: str) -> None:
        _old[id(owner)] = owner
        _pickle_old_code_by_name()
        for name in list(getattr(owner, "__dict__", ())):
            with suppress(Exception):
                it = getattr(owner, name)
                if (it.__module__, it.__qualname__) == (module, prefix + name):
                    note(it, module, f"{prefix}{name}.")

    for name, module in modules.items():
        with suppress(TypeError):  # Anything may be in `sys.modules`.
            note(module, name, "")


@cache
def _pickle_old_code_by_name() -> None:
    """cloudpickle would copy an old function or class, and so spread the old code."""
    usual = cloudpickle.CloudPickler.reducer_override

    def reducer_override(pickler: Any, obj: Any) -> Any:
        if id(obj) in _old:
            with suppress(Exception):  # Today's code has nothing of that name.
                if _todays(obj) is not obj:
                    return _by_name(obj)
        return usual(pickler, obj)

    cloudpickle.CloudPickler.reducer_override = reducer_override


def _by_name(old: Any) -> tuple[Any, tuple[str]]:
    if hasattr(old, "__qualname__"):
        return pkgutil.resolve_name, (f"{old.__module__}:{old.__qualname__}",)
    return importlib.import_module, (old.__name__,)


def _todays(old: Any) -> Any:
    find, name = _by_name(old)
    return find(*name)


def renewed(value: Any) -> Any:
    """The value itself if it has none of the old code. Raises if it does not fit the new."""
    # Most values have none, and this way their arrays are not even copied.
    search = _Search()
    with suppress(Exception):
        search.dump(value if _old else None)
    if not [it for it in search.found if _todays(it) is not it]:
        return value
    buffers: list[Any] = []
    return pickle.loads(cloudpickle.dumps(value, 5, buffers.append), buffers=buffers)


def renew_all(values: Mapping[Any, Any]) -> tuple[dict[Any, Any], list[str]]:
    """Those of the values that change, and what is wrong with each that does not fit."""
    changed, unfit = {}, []
    for key, value in values.items():
        try:
            if (new := renewed(value)) is not value:
                changed[key] = new
        except Exception as error:
            unfit.append(f"{key} ({error})")
    return changed, unfit


def renew_in_place(holders: Iterable[tuple[object, Any]]) -> list[str]:
    """For actors and plugins, which must stay the objects that they are, and may not pickle."""
    unfit = []
    for key, holder in holders:
        if top_of(type(holder).__module__) in NEVER_RELOADED:  # Its state must not be copied.
            continue
        try:
            if (kind := renewed(type(holder))) is not type(holder):
                object.__setattr__(holder, "__class__", kind)
            attributes = getattr(holder, "__dict__", {})
            changed, troubles = renew_all(dict(attributes))
            attributes.update(changed)
            unfit += [f"{key}.{it}" for it in troubles]
        except Exception as error:
            unfit.append(f"{key} ({error})")
    return unfit


class _Search(cloudpickle.CloudPickler):
    def __init__(self) -> None:
        super().__init__(Nowhere(), protocol=5, buffer_callback=lambda buffer: None)
        self.found: list[Any] = []

    def reducer_override(self, obj: Any) -> Any:
        if id(obj) in _old:
            self.found.append(obj)
        # A plugin may hold its worker or a task's state, and through that all else.
        elif not isinstance(obj, Server) and top_of(type(obj).__module__) != "distributed":
            return super().reducer_override(obj)
        return str, ()
