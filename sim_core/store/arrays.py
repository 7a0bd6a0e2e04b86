"""Makes Arrow arrays from buffers.

`pyarrow.array` imports pandas wherever that is installed, which takes as long as a small job.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_DTYPES = {pa.int64(): np.int64, pa.float64(): np.float64, pa.bool_(): np.uint8}


def from_numpy(values: NDArray[Any], valid: NDArray[Any] | None = None) -> pa.Array:
    """Return numbers without copying them, and null where they are not `valid`."""
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [_bitmap(valid), pa.py_buffer(values)])


def from_list(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Return text, bytes, numbers, flags or times in microseconds, and null for None."""
    valid = np.array([value is not None for value in values], bool)
    if kind not in (pa.string(), pa.large_binary()):
        numbers = [0 if value is None else value for value in values]
        return from_numpy(np.array(numbers, _DTYPES.get(kind, np.int64)), valid).cast(kind)
    parts = [value.encode() if isinstance(value, str) else value or b"" for value in values]
    ends = np.cumsum([0, *map(len, parts)], dtype=np.int64)
    buffers = [_bitmap(valid), pa.py_buffer(ends), pa.py_buffer(b"".join(parts))]
    return pa.Array.from_buffers(pa.large_binary(), len(parts), buffers).cast(kind)


def _bitmap(valid: NDArray[Any] | None) -> pa.Buffer | None:
    if valid is None or valid.all():
        return None
    return pa.py_buffer(np.packbits(valid, bitorder="little"))
