"""Sorts agents into kinds, so that what is the same for many is worked out once."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from sim_core.actions import Array

_MOST_LEVELS = 2**31


class Kinds(NamedTuple):
    """The kind `of` each row, and each kind's `first` row and size. They are in order of those."""

    of: Array
    first: Array
    sizes: Array


def kinds_by(columns: Iterable[Array], count: int) -> Kinds:
    """Return the kinds of `count` rows, where those of a kind agree in all `columns`."""
    key = np.zeros(count, np.int64)
    for column in columns if count else ():
        if key.max() >= _MOST_LEVELS:  # The product below must fit 64 bits.
            key = np.unique(key, return_inverse=True)[1]
        codes = _as_codes(column)
        key = key * (codes.max() + 1) + codes
    _, first, of, sizes = np.unique(key, return_index=True, return_inverse=True, return_counts=True)
    order = first.argsort()
    return Kinds(order.argsort()[of], first[order], sizes[order])


def numbered(values: Iterable[Hashable]) -> Array:
    """Return a column in which equal values have the same number."""
    numbers: dict[Hashable, int] = {}
    return np.fromiter((numbers.setdefault(value, len(numbers)) for value in values), np.int64)


def _as_codes(column: Array) -> Array:
    """Return numbers from 0, equal where the values are. Small whole ones need no sorting."""
    if column.dtype.kind in "biu" and int(column.max()) - int(column.min()) < _MOST_LEVELS:
        whole = column.astype(np.int64)
        codes: Array = whole - whole.min()
        return codes
    return np.unique(column, return_inverse=True)[1]
