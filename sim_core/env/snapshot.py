"""A deep copy that is cheap to take and is built only if it is needed.

Plain data is pickled, in memory, which is several times quicker than `copy.deepcopy`.
"""

import copy
import dataclasses
import io
import pickle
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from enum import Enum
from types import BuiltinFunctionType, FunctionType
from typing import Any, TypeVar

import numpy as np

Value = TypeVar("Value")

_NEVER_COPIED = (type, FunctionType, BuiltinFunctionType, Enum)  # As with `copy.deepcopy`.
_PLAIN = {np.ndarray, Counter, OrderedDict, defaultdict, deque, range}


def snapshot(value: Value, shared: Sequence[object]) -> Callable[[], Value]:
    """Return a function that gives a deep copy of `value` as it is now.

    The objects in `shared` are not copied. They must not be built-in containers or arrays.
    """
    kept, file = {id(one): one for one in shared}, io.BytesIO()
    try:
        _Writer(file, kept).dump(value)
    except _NotPlain:
        copied = copy.deepcopy(value, {id(one): one for one in shared})
        return lambda: copied
    return lambda: _Reader(file.getvalue(), kept).load()


class _NotPlain(Exception):
    """An object whose class may have its own idea of being copied."""


def _kept(key: int) -> object:
    """Stands in a pickle for the look-up of an object that is shared. See `_Reader`."""
    raise NotImplementedError


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, kept: dict[int, object]) -> None:
        super().__init__(file, 4)  # With 5, a read-only array would come back read-only.
        self._kept = kept

    def reducer_override(self, value: Any) -> Any:
        """Called for all but numbers, texts, and the built-in containers."""
        if value is _kept or type(value) in _PLAIN:
            return NotImplemented
        if id(value) in self._kept or isinstance(value, _NEVER_COPIED):
            self._kept[id(value)] = value
            return _kept, (id(value),)
        is_record = dataclasses.is_dataclass(value) and not hasattr(value, "__deepcopy__")
        if is_record or isinstance(value, np.dtype | np.generic | tuple):
            return NotImplemented
        raise _NotPlain


class _Reader(pickle.Unpickler):
    def __init__(self, content: bytes, kept: dict[int, object]) -> None:
        super().__init__(io.BytesIO(content))
        self._kept = kept

    def find_class(self, module: str, name: str) -> Callable[[int], object]:
        """Return what replaces `_kept`, the only name that the pickle holds."""
        return self._kept.__getitem__
