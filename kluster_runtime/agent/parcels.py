"""Pickles many values, so that each opens alone and what they share is held once."""

import io
import pickle
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import cloudpickle

_SCALARS = frozenset({int, float, complex, bool, type(None)})
_LONGEST_REPEATED = 200
# Larger buffers travel beside the pickle, and are not copied.
_LARGEST_COPIED = 2**14


class Parcel:
    """A pickle of a list. `links` are the items of other parcels that it refers to."""

    __slots__ = ("buffers", "data", "links")

    def __init__(
        self, data: bytes, buffers: Sequence[Any], links: Sequence[tuple["Parcel", int]]
    ) -> None:
        self.data, self.buffers, self.links = data, buffers, links

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel, (self.data, tuple(map(pickle.PickleBuffer, self.buffers)), self.links)

    def open(self) -> Any:
        return self._items({})[0]

    def _items(self, opened: dict["Parcel", list[Any]]) -> list[Any]:
        if self not in opened:
            unpickler = _Unpickler(io.BytesIO(self.data), buffers=self.buffers)
            unpickler.linked = [parcel._items(opened)[index] for parcel, index in self.links]
            first, rest = unpickler.load()
            opened[self] = [first, *rest]
        return opened[self]


class _Unpickler(pickle.Unpickler):
    linked: list[Any]

    def persistent_load(self, pid: int) -> Any:
        return self.linked[pid]


def pack(values: Sequence[Any]) -> list[Parcel]:
    """A parcel for each value. Within a value, objects that were identical stay identical."""
    if len(values) == 1:
        return [_Pickler(Parcel(b"", [], [])).filled(values[0], [])]
    survey = _Survey(values)
    homes: dict[int, tuple[Parcel, int]] = {}
    return [_Packer(survey, homes).filled(value, []) for value in values]


def pack_with_dask(value: Any) -> Parcel:
    """Shares nothing. Dask has serialisers for some things that pickle refuses, as HDF5 files."""
    from distributed.protocol.pickle import dumps

    return Parcel(dumps((value, [])), [], [])


class _Pickler(cloudpickle.Pickler):
    def __init__(self, parcel: Parcel) -> None:
        self.parcel = parcel
        self._file = io.BytesIO()
        buffers: list[Any] = []
        parcel.buffers = buffers

        def is_copied(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes <= _LARGEST_COPIED:
                return True
            buffers.append(buffer.raw())
            return False

        super().__init__(self._file, protocol=5, buffer_callback=is_copied)

    def filled(self, first: Any, rest: list[Any]) -> Parcel:
        self.dump((first, rest))
        parcel = self.parcel
        parcel.data, parcel.buffers = self._file.getvalue(), tuple(parcel.buffers)
        parcel.links = tuple(parcel.links)
        return parcel


class Nowhere(io.RawIOBase):
    def write(self, data: Any) -> int:
        return 0


class _Survey(cloudpickle.Pickler):
    """Finds the objects that are referred to more than once."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.shared: dict[int, object] = {}
        self.importable: dict[int, object] = {}
        self._met: set[int] = set()
        self.dispatch_table: Any = dict(self.dispatch_table)  # A chain of tables is slow.
        super().__init__(Nowhere(), protocol=5, buffer_callback=lambda buffer: None)
        self.dump(list(values))
        self.clear_memo()

    def persistent_id(self, obj: object) -> None:
        if type(obj) in _SCALARS:
            return
        if (name := id(obj)) not in self._met:
            self._met.add(name)
        elif not (name in self.importable or name in self.shared or _is_worth_repeating(obj)):
            self.shared[name] = obj

    def reducer_override(self, obj: object) -> Any:
        reduced = super().reducer_override(obj)
        if reduced is NotImplemented and isinstance(obj, type | FunctionType):
            self.importable[id(obj)] = obj
        return reduced


def _is_worth_repeating(value: Any) -> bool:
    kind = type(value)
    if kind is str or kind is bytes:
        return len(value) <= _LONGEST_REPEATED
    if kind is tuple or kind is frozenset:
        return len(value) <= 8 and all(map(_is_worth_repeating, value))
    return kind in _SCALARS


class _Cycle(BaseException):
    """Parcels cannot link to each other in a ring, so those that would are given up."""

    def __init__(self, start: Parcel) -> None:
        self.start = start
        self.homeless: list[object] = []


class _Packer(_Pickler):
    """Gives each shared object a parcel of its own, and links to it."""

    def __init__(self, survey: _Survey, homes: dict[int, tuple[Parcel, int]]) -> None:
        self._links: list[tuple[Parcel, int]] = []
        self.dispatch_table = survey.dispatch_table
        super().__init__(Parcel(b"", [], self._links))
        # Functions of one script share their globals only if these stay the same objects.
        self.globals_ref = survey.globals_ref
        self._survey, self._shared, self._homes = survey, survey.shared, homes
        self._rest: list[object] = []
        self._link_numbers: dict[int, int] = {}

    def persistent_id(self, obj: object) -> int | None:
        if (name := id(obj)) not in self._shared:
            return None
        if name not in self._homes:
            self._house(obj)
        parcel, _ = home = self._homes[name]
        if parcel is self.parcel:
            return None
        if not parcel.data:
            raise _Cycle(parcel)
        if name not in self._link_numbers:
            self._link_numbers[name] = len(self._links)
            self._links.append(home)
        return self._link_numbers[name]

    def reducer_override(self, obj: object) -> Any:
        """Saves cloudpickle from working out again that a name will do."""
        is_known = id(obj) in self._survey.importable
        return NotImplemented if is_known else super().reducer_override(obj)

    def _house(self, obj: object) -> None:
        inner = _Packer(self._survey, self._homes)
        self._homes[id(obj)] = inner.parcel, 0
        try:
            inner.filled(obj, inner._rest)
        except _Cycle as cycle:
            cycle.homeless += [obj, *inner._rest]
            if cycle.start is not self.parcel:
                raise
            for member in cycle.homeless:
                self._rest.append(member)
                self._homes[id(member)] = self.parcel, len(self._rest)
