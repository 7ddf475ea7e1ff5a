"""What a function's own code names, to tell whether it submits tasks."""

import dis
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from types import CodeType, FunctionType


def names_in(function: FunctionType) -> set[str]:
    """The globals and attributes that the function uses."""
    return {name for code in _parts(function.__code__) for name in code.co_names}


def owners_of(attribute: str, function: FunctionType) -> Iterator[object]:
    """The value of each `x` in `x.attribute`, where `x` is a variable from outside the function."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    for code in _parts(function.__code__):
        steps = (it for it in dis.get_instructions(code) if it.opname != "EXTENDED_ARG")
        for first, then in pairwise(steps):
            if then.opname in ("LOAD_ATTR", "LOAD_METHOD") and then.argval == attribute:
                if first.opname == "LOAD_GLOBAL":
                    yield function.__globals__.get(first.argval)
                elif first.opname == "LOAD_DEREF" and first.argval in cells:
                    with suppress(ValueError):  # It has no value yet.
                        yield cells[first.argval].cell_contents


def _parts(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of its comprehensions and lambdas, which Python keeps apart."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType) and constant.co_name.startswith("<"):
            yield from _parts(constant)
