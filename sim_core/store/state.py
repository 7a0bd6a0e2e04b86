"""A checkpoint's encoding: one line of JSON, then the bytes of its arrays. Never pickle.

Decoding gives back exactly what was encoded: the same types, the same order, and one object where
two names shared it. Whatever could not come back exactly is refused with `NotData`.

A dataclass, named tuple or enum is written with its class's name. Decoding looks for that among
the modules that are loaded, and calls no constructor.
"""

import dataclasses
import enum
import functools
import importlib
import json
import random
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import PCG64, Generator

from sim_core.errors import RunFailed
from sim_core.store.frames import FORMAT, require_known
from sim_core.store.sets import SetLayout, fill, frozenset_with, layout_of

_PLAIN = frozenset({type(None), bool, int, float, str})
_FACTORIES = {kind.__name__: kind for kind in (bool, int, float, str, list, dict, set)}
_MAPPINGS: dict[str, Any] = {
    kind.__name__: kind for kind in (dict, Counter, OrderedDict, defaultdict)
}


class NotData(Exception):
    """The state holds something that a checkpoint cannot restore exactly."""


class UnknownClass(RunFailed):
    """The state holds an object of a class that is not loaded."""


def encode_state(state: object) -> bytes:
    """Return `state` as bytes. Raises `NotData`."""
    encoder = _Encoder()
    try:
        tree = encoder.encode(state)
        head = json.dumps([FORMAT, tree], separators=(",", ":"))
    except (RecursionError, ValueError) as error:
        raise NotData("a value that is too deep or too large") from error
    return b"".join([head.encode(), b"\n", *encoder.buffers])


def decode_state(content: bytes, generators: Sequence[Generator] = ()) -> Any:
    """Return the state that `encode_state` was given, with `generators` for its first ones."""
    end = content.index(b"\n")
    version, tree = json.loads(content[:end])
    require_known(version, "A checkpoint")
    return _Decoder(memoryview(content)[end + 1 :], generators).decode(tree)


class _Encoder:
    """Writes a plain value as itself and any other as `[tag, ...]`."""

    def __init__(self) -> None:
        self.buffers: list[bytes] = []
        self._seen: dict[int, tuple[int, object]] = {}
        self._memory: dict[int, list[np.ndarray[Any, Any]]] = defaultdict(list)

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is tuple:
            return ["tuple", self._each(value)]
        if kind is range:
            return ["range", value.start, value.stop, value.step]
        if kind is bytes:
            return ["bytes", value.hex()]
        if isinstance(value, enum.Enum):
            named = kind.__members__.get(value.name) is value  # Combined flags are not.
            return ["enum", _name_of(kind), value.name if named else self.encode(value.value)]
        if _is_named_tuple(kind) and not getattr(value, "__dict__", None):
            return ["namedtuple", _name_of(kind), self._each(value)]
        if kind is frozenset:
            return self._set(value)
        if isinstance(value, np.generic):
            return ["scalar", *self._array(np.asarray(value))]
        if id(value) in self._seen:
            return ["same", self._seen[id(value)][0]]
        self._seen[id(value)] = (len(self._seen), value)
        return self._mutable(value, kind)

    def _mutable(self, value: Any, kind: type) -> list[Any]:
        if kind is list:
            return ["list", self._each(value)]
        if kind is deque:
            return ["deque", self._each(value), value.maxlen]
        if kind in _MAPPINGS.values():
            factory = getattr(value, "default_factory", None)
            if factory is not None and factory not in _FACTORIES.values():
                raise NotData("a defaultdict with a function of its own")
            items = self._each(part for pair in value.items() for part in pair)
            return [kind.__name__, items, factory and factory.__name__]
        if kind is np.ndarray:
            self._refuse_overlap(value)
            return ["array", *self._array(value)]
        if kind is Generator and type(value.bit_generator) is PCG64:
            seeds: Any = value.bit_generator.seed_seq  # What `spawn` continues from.
            return ["generator", value.bit_generator.state, seeds.state]
        if kind is random.Random:
            return ["random", *value.getstate()]
        if kind is set:
            return self._set(value)
        if _is_record(kind):
            attributes = _attributes(value)
            return ["object", _name_of(kind), list(attributes), self._each(attributes.values())]
        raise NotData(f"an object of type {kind.__name__}")

    def _set(self, value: set[Any] | frozenset[Any]) -> list[Any]:
        layout = layout_of(value)
        if layout is None or (
            type(value) is frozenset and [*frozenset_with([*value], layout)] != [*value]
        ):
            raise NotData(f"a {type(value).__name__} whose order cannot be restored")
        return [type(value).__name__, self._each(value), layout]

    def _each(self, values: Any) -> list[Any]:
        return [item if type(item) in _PLAIN else self.encode(item) for item in values]

    def _array(self, array: np.ndarray[Any, Any]) -> list[Any]:
        if array.dtype.kind not in "biufcUSMm":
            raise NotData(f"an array of dtype {array.dtype}")
        order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
        self.buffers.append(array.tobytes("F" if order == "F" else "C"))
        return [array.dtype.str, array.shape, order, len(self.buffers[-1])]

    def _refuse_overlap(self, array: np.ndarray[Any, Any]) -> None:
        sharing = self._memory[id(array if array.base is None else array.base)]
        if any(np.may_share_memory(array, other) for other in sharing):
            raise NotData("two arrays that are views of the same memory")
        sharing.append(array)


class _Decoder:
    def __init__(self, buffers: memoryview, generators: Sequence[Generator]) -> None:
        self._generators = iter(generators)
        self._buffers = buffers
        self._seen: list[Any] = []

    def decode(self, tree: Any) -> Any:
        match tree:
            case ["tuple", items]:
                return tuple(map(self.decode, items))
            case ["range", *bounds]:
                return range(*bounds)
            case ["bytes", text]:
                return bytes.fromhex(text)
            case ["scalar", *layout]:
                return self._array(*layout)[()]
            case ["same", position]:
                return self._seen[position]
            case ["array", *layout]:
                return self._kept(self._array(*layout))
            case ["generator", state, seeds]:
                bits = PCG64(np.random.SeedSequence(**seeds))
                bits.state = state
                return self._kept(next(self._generators, None) or Generator(bits))
            case ["random", version, words, gauss]:
                stream = self._kept(random.Random(0))
                stream.setstate((version, tuple(words), gauss))
                return stream
            case ["list" | "deque" as tag, items, *maxlen]:
                sequence = self._kept([] if tag == "list" else deque(maxlen=maxlen[0]))
                sequence.extend(map(self.decode, items))
                return sequence
            case ["set", items, layout]:
                members = self._kept(set())
                fill(members, list(map(self.decode, items)), SetLayout(*layout))
                return members
            case ["frozenset", items, layout]:
                return frozenset_with(list(map(self.decode, items)), SetLayout(*layout))
            case ["enum", name, member]:
                kind = _class_named(name, lambda found: issubclass(found, enum.Enum))
                return kind[member] if isinstance(member, str) else kind(self.decode(member))
            case ["namedtuple", name, items]:
                return tuple.__new__(_class_named(name, _is_named_tuple), map(self.decode, items))
            case ["object", name, keys, items]:
                record = self._kept(object.__new__(_class_named(name, _is_record)))
                for key, item in zip(keys, items, strict=True):
                    object.__setattr__(record, key, self.decode(item))
                return record
            case [tag, items, factory]:
                mapping = self._kept(_MAPPINGS[tag](*([_FACTORIES[factory]] if factory else [])))
                parts = list(map(self.decode, items))
                for key, value in zip(parts[::2], parts[1::2], strict=True):
                    mapping[key] = value
                return mapping
        return tree

    def _kept(self, value: Any) -> Any:
        self._seen.append(value)
        return value

    def _array(self, dtype: str, shape: list[int], order: Any, size: int) -> np.ndarray[Any, Any]:
        content, self._buffers = self._buffers[:size], self._buffers[size:]
        return np.ndarray(shape, dtype, bytearray(content), order=order)


def _is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def _is_record(kind: Any) -> bool:
    """Return whether the class's attributes are all that there is to its objects."""
    if kind.__module__.startswith("networkx.classes."):
        return kind.__name__ in ("Graph", "DiGraph", "MultiGraph", "MultiDiGraph")
    return dataclasses.is_dataclass(kind) and kind.__new__ is object.__new__


def _attributes(record: Any) -> dict[str, Any]:
    own = getattr(record, "__dict__", {})
    if dataclasses.is_dataclass(record):
        slots = (field.name for field in dataclasses.fields(record) if field.name not in own)
        return {key: getattr(record, key) for key in slots if hasattr(record, key)} | own
    # A graph's nodes and neighbours are dicts, in order. It makes its views and its cache anew.
    return {
        key: {} if key == "__networkx_cache__" else value
        for key, value in own.items()
        if not isinstance(getattr(type(record), key, None), functools.cached_property)
    }


def _name_of(kind: type) -> str:
    name = f"{kind.__module__}:{kind.__qualname__}"
    if _loaded(name) is not kind:
        raise NotData(f"a {kind.__name__}, whose class is not defined at the top of its file")
    return name


def _class_named(name: str, is_expected: Callable[[type], bool]) -> Any:
    if name.startswith("networkx."):
        importlib.import_module("networkx")
    if not (isinstance(found := _loaded(name), type) and is_expected(found)):
        raise UnknownClass(f"A saved state holds a {name}, which no plug-in here defines.")
    return found


def _loaded(name: str) -> object:
    module, _, path = name.partition(":")
    found = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found
