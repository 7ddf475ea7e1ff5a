"""Moves what a process holds from its unloaded modules to the ones that replace them.

A value is pickled and loaded again, just as if it had come from a worker with the old code.
"""

import importlib
import io
import pickle
import pkgutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle
from distributed.core import Server

from ..parcels import Nowhere

# Weak, so that an old module's data is freed with the last task that uses it.
_old: WeakValueDictionary[int, Any] = WeakValueDictionary()


def retire(modules: Mapping[str, Any]) -> None:
    """Note these unloaded modules, with all that a pickle would have known by its name there."""

    def note(owner: Any, module: str, prefix: str) -> None:
        _old[id(owner)] = owner
        for name in list(getattr(owner, "__dict__", ())):
            with suppress(Exception):
                it = getattr(owner, name)
                if (it.__module__, it.__qualname__) == (module, prefix + name):
                    note(it, module, f"{prefix}{name}.")

    for name, module in modules.items():
        with suppress(TypeError):  # Anything may be in `sys.modules`.
            note(module, name, "")


def renewed(value: Any) -> Any:
    """The value itself if it has none of the old code. Raises if it does not fit the new."""
    if not _old:
        return value
    # Most values have none, and this way their arrays are not even copied.
    search = _Pickler(Nowhere(), protocol=5, buffer_callback=lambda buffer: None)
    with suppress(Exception):
        search.dump(value)
    if not search.found_old:
        return value
    file, buffers = io.BytesIO(), list[Any]()
    _Pickler(file, protocol=5, buffer_callback=buffers.append).dump(value)
    return pickle.loads(file.getbuffer(), buffers=buffers)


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
        try:
            if (kind := renewed(type(holder))) is not type(holder):
                object.__setattr__(holder, "__class__", kind)
            attributes = getattr(holder, "__dict__", {})
            attributes.update(renew_all(dict(attributes))[0])
        except Exception as error:
            unfit.append(f"{key} ({error})")
    return unfit


class _Pickler(cloudpickle.Pickler):
    found_old = False

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Server):  # A plugin may hold its worker, and so all else.
            raise pickle.PicklingError("it holds a worker or the scheduler")
        if id(obj) not in _old:
            return super().reducer_override(obj)
        self.found_old = True
        if hasattr(obj, "__qualname__"):
            return pkgutil.resolve_name, (f"{obj.__module__}:{obj.__qualname__}",)
        return importlib.import_module, (obj.__name__,)
