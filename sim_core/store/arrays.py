"""Makes Arrow arrays from buffers.

`pyarrow.array` imports pandas wherever that is installed, which takes as long as a small job.
A cast imports `pyarrow.compute`, which takes a quarter of that.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def from_numpy(values: NDArray[Any], valid: NDArray[Any] | None = None) -> pa.Array:
    """Return numbers without copying them, and null where they are not `valid`."""
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [_bitmap(valid), pa.py_buffer(values)])


def from_list(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Return text, bytes, numbers, flags or times in microseconds, and null for None."""
    valid = np.array([value is not None for value in values], bool) if None in values else None
    if kind in (pa.string(), pa.large_binary()):
        data = _ends_and_bytes(values, np.int32 if kind == pa.string() else np.int64)
    else:
        given = values if valid is None else [0 if value is None else value for value in values]
        numbers = np.array(given, np.float64 if kind == pa.float64() else np.int64)
        data = [np.packbits(numbers != 0, bitorder="little") if kind == pa.bool_() else numbers]
    return pa.Array.from_buffers(kind, len(values), [_bitmap(valid), *map(pa.py_buffer, data)])


def _ends_and_bytes(values: Sequence[Any], dtype: type) -> list[Any]:
    parts: list[Any] = [value or "" for value in values]
    if {*map(type, parts)} == {str} and (joined := "".join(parts)).isascii():
        content = joined.encode()  # Whose characters are each a byte.
    else:
        parts = [part.encode() if isinstance(part, str) else part for part in parts]
        content = b"".join(parts)
    return [np.fromiter(itertools.accumulate(map(len, parts), initial=0), dtype), content]


def _bitmap(valid: NDArray[Any] | None) -> pa.Buffer | None:
    if valid is None or valid.all():
        return None
    return pa.py_buffer(np.packbits(valid, bitorder="little"))
