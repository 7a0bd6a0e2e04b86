"""Restores a set with the order that it has, and the orders that it will have as it changes.

A loop over a set that draws random numbers depends on that order, which follows from where the
members lie in CPython's hash table and where removed ones lay. No public API shows that, so this
file reads the table's header, and is the only one that does. It builds sets by ordinary means.
"""

import ctypes
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_SMALLEST = 8
_GROWS_SLOWLY_ABOVE = 50_000
# A whole number lies in the slot of its low bits. No member is likely to have these high ones.
_PLACEHOLDER = 0x15A5_5A5A << 30


class _Header(ctypes.Structure):
    """`PySetObject`, after what every object starts with."""

    _fields_ = [
        (name, ctypes.c_ssize_t) for name in ("fill", "used", "mask", "table", "hash", "finger")
    ]


class SetLayout(NamedTuple):
    """A table of `size` slots: those of the `members` in their order, and those of `removed` ones.

    `pop` goes on from the slot `finger`.
    """

    size: int
    members: list[int]
    removed: list[int]
    finger: int


def layout_of(value: set[Any] | frozenset[Any]) -> SetLayout | None:
    """Return the set's layout, or None if this Python keeps its sets in another way."""
    if sys.implementation.name != "cpython":
        return None
    header = _Header.from_address(id(value) + object.__basicsize__)
    size, entry = header.mask + 1, 2 * ctypes.sizeof(ctypes.c_ssize_t)
    allocated = value.__sizeof__() - type(value).__basicsize__
    if header.used != len(value) or size != max(allocated // entry, _SMALLEST):
        return None
    entries = np.frombuffer(ctypes.string_at(header.table, size * entry), np.intp)
    taken, removed = entries[::2] != 0, entries[1::2] == -1
    members = (taken & ~removed).nonzero()[0].tolist()
    return SetLayout(size, members, removed.nonzero()[0].tolist(), header.finger)


def fill(built: set[Any], members: Sequence[Any], layout: SetLayout) -> None:
    """Put `members` in a new set: with this layout, or with any if their hashes have changed."""
    built.update(range(layout.finger))
    while built:
        built.pop()
    built.clear()  # Which leaves the finger.
    placeholders = [_PLACEHOLDER + slot for slot in layout.members + layout.removed]
    if (size := layout.size) > _SMALLEST:
        # After many removals, a table is made anew in a size that follows from what is left.
        left = placeholders[: size // (8 if size // 8 <= _GROWS_SLOWLY_ABOVE else 4)]
        spare = range(size - 1 - len(left))
        built.update(dict.fromkeys([*left, *spare]))
        built.difference_update(spare)
    built.update(placeholders)
    for member, slot in zip(members, layout.members, strict=True):
        built.discard(_PLACEHOLDER + slot)
        built.add(member)  # It takes the one slot that is vacant.
    for slot in layout.removed:
        built.discard(_PLACEHOLDER + slot)
    built.update(members)  # In case one was equal to a placeholder.


def frozenset_with(members: list[Any], layout: SetLayout) -> frozenset[Any]:
    """Return a frozenset of `members`, in their order if any way of making it gives that."""
    if [*(built := frozenset(members))] == members and layout_of(built) == layout:
        return built
    model: set[Any] = set()
    fill(model, members, layout)
    if [*(built := frozenset(model))] == members:
        return built
    # Those that lie in the slot of their hash came before those that had to go further.
    slots = dict(zip(members, layout.members, strict=True))
    return frozenset(sorted(members, key=lambda one: (slots[one] - hash(one)) % layout.size))
