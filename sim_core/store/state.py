"""A checkpoint's encoding: one line of JSON, then the bytes of its arrays. Never pickle.

Decoding gives back exactly what was encoded: the same types, the same order, and one object where
two names shared it. Whatever could not come back exactly is refused with `NotData`.
"""

import json
import random
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

import numpy as np
from numpy.random import PCG64, Generator

from sim_core.store.frames import FORMAT, require_known

_PLAIN = frozenset({type(None), bool, int, float, str})
_FACTORIES = {kind.__name__: kind for kind in (bool, int, float, str, list, dict, set)}
_MAPPINGS: dict[str, Any] = {
    kind.__name__: kind for kind in (dict, Counter, OrderedDict, defaultdict)
}


class NotData(Exception):
    """The state holds something that a checkpoint cannot restore exactly."""


def encode_state(state: object) -> bytes:
    """Return `state` as bytes. Raises `NotData`."""
    encoder = _Encoder()
    try:
        tree = encoder.encode(state)
        head = json.dumps([FORMAT, tree], separators=(",", ":"))
    except (RecursionError, ValueError) as error:
        raise NotData("a value that is too deep or too large") from error
    return b"".join([head.encode(), b"\n", *encoder.buffers])


def decode_state(content: bytes) -> Any:
    """Return the state that `encode_state` was given."""
    end = content.index(b"\n")
    version, tree = json.loads(content[:end])
    require_known(version, "A checkpoint")
    return _Decoder(memoryview(content)[end + 1 :]).decode(tree)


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
        if kind in (set, frozenset):
            raise NotData("a set, whose order cannot be restored (the keys of a dict can)")
        raise NotData(f"an object of type {kind.__name__}")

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
    def __init__(self, buffers: memoryview) -> None:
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
                return self._kept(Generator(bits))
            case ["random", version, words, gauss]:
                stream = self._kept(random.Random(0))
                stream.setstate((version, tuple(words), gauss))
                return stream
            case ["list" | "deque" as tag, items, *maxlen]:
                sequence = self._kept([] if tag == "list" else deque(maxlen=maxlen[0]))
                sequence.extend(map(self.decode, items))
                return sequence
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
