"""Finds old functions in this process. One that is pickled whole takes its old code to workers."""

import ast
import inspect
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from operator import attrgetter
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from dask.delayed import Delayed

from ...agent.reloading.modules import NEVER_RELOADED, imported_with, is_installed, top_of

# Neither Python 3.11's parser nor its filters of warnings may be used by two threads at once.
_parsing = threading.Lock()


def own_modules() -> dict[str, str]:
    """The file of each of the user's modules that this process has imported."""
    names = (it for it in list(sys.modules) if top_of(it) not in {"__main__", *NEVER_RELOADED})
    files = {name: imported_with(name, "__file__") for name in names}
    sources = {name: it for name, it in files.items() if isinstance(it, str) and it.endswith(".py")}
    return {name: it for name, it in sources.items() if not is_installed(it)}


def parsed(file: str) -> tuple[ast.Module, CodeType]:
    with _parsing, warnings.catch_warnings(action="ignore"):
        tree = ast.parse(Path(file).read_bytes(), file)
        return tree, compile(tree, file, "exec", dont_inherit=True)


def is_superseded(function: Any) -> bool:
    """Whether its module has been imported anew, and has other code under the function's name."""
    if not isinstance(function, FunctionType) or function.__module__ == "__main__":
        return False
    both = function, _namesake(function)
    old, new = (getattr(inspect.unwrap(it), "__code__", None) for it in both)
    return bool(old and new and old != new and old.co_name == new.co_name)


def older_than_their_files() -> Iterator[str]:
    """The names of modules' functions that are pickled whole, and have since been edited."""
    for module, file in own_modules().items():
        values = dict(imported_with(module, "__dict__"))
        found = ((name, it) for name, value in values.items() for it in _pickled_whole(value))
        whole = [(name, it.__code__) for name, it in found if it.__code__.co_filename == file]
        # Another loader, such as pytest's, may have rewritten the code.
        if whole and type(values.get("__loader__")) is SourceFileLoader:
            with suppress(OSError, SyntaxError):
                tree, code = parsed(file)
                todays, edited = set(_within(code)), set(_edited_constants(tree, values))
                for name, old in whole:
                    if old not in todays or any(edited & {*it.co_names} for it in _within(old)):
                        yield f"{module}.{name}"


def _namesake(function: FunctionType) -> Any:
    """What the function's module now has under the function's name."""
    with suppress(KeyError, AttributeError):
        return attrgetter(function.__qualname__)(sys.modules[function.__module__])
    return None


def _pickled_whole(value: Any) -> Iterator[FunctionType]:
    """Pickle names a function only if that name leads to it. After a decorator it may not."""
    if issubclass(type(value), Delayed):
        value = getattr(value, "__wrapped__", None)
    found = [value]
    for it in found:
        if type(it) is FunctionType and _namesake(it) is not it:
            yield it
            for cell in it.__closure__ or ():
                with suppress(ValueError):  # It is empty.
                    if not any(cell.cell_contents is known for known in found):
                        found.append(cell.cell_contents)


def _within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in (it for it in code.co_consts if isinstance(it, CodeType)):
        yield from _within(inner)


def _edited_constants(tree: ast.Module, values: dict[str, Any]) -> Iterator[str]:
    """The globals that the file sets to another number or text than this process has."""
    for line in tree.body:
        match line:
            case ast.Assign([ast.Name(name)], ast.Constant(new)) if new is not None:
                if type(values.get(name)) is type(new) and values[name] != new:
                    yield name
