"""Changes to other libraries' classes, which hold only for the objects that use Kluster."""

import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def override(
    owner: type, name: str, replacement: Callable[..., Any], *, where: Callable[[Any], bool]
) -> None:
    """Call `replacement(instance, original, ...)` in place of a method, `where` that holds."""
    setattr(owner, name, _Override(vars(owner)[name], replacement, where))


class _Override:
    """A descriptor and no wrapper, so that other instances get the very method that they had."""

    def __init__(
        self, original: Any, replacement: Callable[..., Any], where: Callable[[Any], bool]
    ) -> None:
        self.original, self.replacement, self.where = original, replacement, where

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        method = self.original.__get__(instance, owner)
        if instance is None or not self.where(instance):
            return method
        return partial(self.replacement, instance, method)


def after_import(name: str, change: Callable[[ModuleType], None]) -> None:
    """Call `change` with a module: now if it has been imported, and else when it is, if ever."""
    if module := sys.modules.get(name):
        change(module)
    else:
        sys.meta_path.insert(0, _ImportHook(name, change))


def spec_from_later_finders(hook: Any, name: str, path: Any, target: Any) -> ModuleSpec | None:
    """What Python would find if this import hook found nothing."""
    for finder in sys.meta_path[sys.meta_path.index(hook) + 1 :]:
        # Up to Python 3.11, another library's finder may have only `find_module`.
        if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
            return spec
    return None


class _ImportHook:
    """Finds one module as Python would, and stands in for its loader while it is loaded."""

    def __init__(self, name: str, change: Callable[[ModuleType], None]) -> None:
        self.name, self.change = name, change

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name == self.name and (spec := spec_from_later_finders(self, name, path, target)):
            self._loader: Any = spec.loader
            spec.loader = self  # type: ignore[assignment]
            return spec
        return None

    def create_module(self, spec: ModuleSpec) -> Any:
        return self._loader.create_module(spec)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self.change(module)
