"""Typed actions. One object gives an action's wording, its JSON schema and its validation.

In arrays an action is a number: itself for `Integer` and `Number`, its position for `Choice`.
A `Text` is itself, in an array of objects. A `Structured` action is a row of such values.
"""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from sim_core.errors import brief

Array = NDArray[Any]
"""A NumPy array, for annotations."""

# Tables hold numbers as doubles, which are exact for whole numbers up to here.
LARGEST_EXACT = 2**53
LARGEST_SINGLE = float(np.finfo(np.float32).max)
MAX_PARTS = 10_000
MAX_DEPTH = 8


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


@dataclass(frozen=True)
class Integer:
    """A whole number from `low` to `high`, both included."""

    low: int
    high: int
    dtype: ClassVar[np.dtype[Any]] = np.dtype("<i8")
    shape: ClassVar[tuple[int, ...]] = ()

    def __post_init__(self) -> None:
        for name in ("low", "high"):
            bound = getattr(self, name)
            if not _is_number(bound) or abs(bound) > LARGEST_EXACT or bound != int(bound):
                raise ValueError(f"an Integer's bounds are whole numbers up to 2**53, not {bound}")
            object.__setattr__(self, name, int(bound))
        if self.low > self.high:
            raise ValueError(f"there is no whole number from {self.low} to {self.high}")

    def describe(self) -> str:
        """Return the legal actions in words."""
        return f"a whole number from {self.low} to {self.high}"

    def schema(self) -> dict[str, Any]:
        """Return the JSON schema of one action."""
        return {"type": "integer", "minimum": self.low, "maximum": self.high}

    def encode(self, value: Any) -> int:
        """Return the array form of `value`, or raise `ValueError` if it is not legal."""
        if not (_is_number(value) and self.low <= value <= self.high and value == int(value)):
            raise ValueError(f"{brief(value)} is not {self.describe()}")
        return int(value)

    def decode(self, code: float) -> int:
        """Return the action that `code` stands for."""
        return int(code)

    def sample(self, count: int, rng: Generator) -> Array:
        """Return `count` uniformly drawn actions in array form."""
        return rng.integers(self.low, self.high + 1, count)


@dataclass(frozen=True)
class Number:
    """A real number from `low` to `high`, both included."""

    low: float
    high: float
    dtype: ClassVar[np.dtype[Any]] = np.dtype("<f8")
    shape: ClassVar[tuple[int, ...]] = ()

    def __post_init__(self) -> None:
        if not (math.isfinite(self.low) and math.isfinite(self.high) and self.low <= self.high):
            raise ValueError(f"{self.low} to {self.high} is not a finite range")
        object.__setattr__(self, "low", float(self.low))
        object.__setattr__(self, "high", float(self.high))

    def describe(self) -> str:
        """Return the legal actions in words."""
        return f"a number from {self.low:.15g} to {self.high:.15g}"

    def schema(self) -> dict[str, Any]:
        """Return the JSON schema of one action."""
        return {"type": "number", "minimum": self.low, "maximum": self.high}

    def encode(self, value: Any) -> float:
        """Return the array form of `value`, or raise `ValueError` if it is not legal."""
        if not (_is_number(value) and self.low <= value <= self.high):
            raise ValueError(f"{brief(value)} is not {self.describe()}")
        return float(value)

    def decode(self, code: float) -> float:
        """Return the action that `code` stands for."""
        return float(code)

    def sample(self, count: int, rng: Generator) -> Array:
        """Return `count` uniformly drawn actions in array form."""
        return rng.uniform(self.low, self.high, count)


@dataclass(frozen=True)
class OpenNumber(Number):
    """A real number with one bound or none. `LARGEST_SINGLE` stands for a missing bound."""

    low: float = -LARGEST_SINGLE
    high: float = LARGEST_SINGLE

    def describe(self) -> str:
        """Return the legal actions in words."""
        if self.low > -LARGEST_SINGLE:
            return f"a number of at least {self.low:.15g}"
        return f"a number of at most {self.high:.15g}" if self.high < LARGEST_SINGLE else "a number"

    def schema(self) -> dict[str, Any]:
        """Return the JSON schema of one action."""
        return {k: v for k, v in super().schema().items() if k == "type" or abs(v) < LARGEST_SINGLE}

    def sample(self, count: int, rng: Generator) -> Array:
        """Return `count` actions: exponential from the bound, or normal if there is none."""
        if self.low > -LARGEST_SINGLE:
            return self.low + rng.exponential(size=count)
        if self.high < LARGEST_SINGLE:
            return self.high - rng.exponential(size=count)
        return rng.normal(size=count)


@dataclass(frozen=True, init=False)
class Choice:
    """One of several labels."""

    labels: tuple[str, ...]
    dtype: ClassVar[np.dtype[Any]] = np.dtype("<i8")
    shape: ClassVar[tuple[int, ...]] = ()
    low: ClassVar[int] = 0

    def __init__(self, labels: Iterable[str]) -> None:
        given = tuple(labels)
        texts = all(isinstance(label, str) and label.strip() for label in given)
        if isinstance(labels, str) or not given or not texts or len(set(given)) < len(given):
            raise ValueError(f"labels must be a list of distinct texts, not {brief(labels)}")
        object.__setattr__(self, "labels", tuple(map(str, given)))

    @property
    def high(self) -> int:
        """The last label's position."""
        return len(self.labels) - 1

    def describe(self) -> str:
        """Return the legal actions in words."""
        return "one of " + ", ".join(json.dumps(x, ensure_ascii=False) for x in self.labels)

    def schema(self) -> dict[str, Any]:
        """Return the JSON schema of one action."""
        return {"type": "string", "enum": list(self.labels)}

    def encode(self, value: Any) -> int:
        """Return the position of the label `value`, or raise `ValueError` if it is none."""
        if not isinstance(value, str) or value not in self.labels:
            raise ValueError(f"{brief(value)} is not {self.describe()}")
        return self.labels.index(value)

    def decode(self, code: float) -> str:
        """Return the label at position `code`."""
        return self.labels[int(code)]

    def sample(self, count: int, rng: Generator) -> Array:
        """Return `count` uniformly drawn positions."""
        return rng.integers(0, len(self.labels), count)


@dataclass(frozen=True)
class Text:
    """Free text, of at most `max_length` characters if that is given."""

    max_length: int | None = None
    dtype: ClassVar[np.dtype[Any]] = np.dtype(object)
    shape: ClassVar[tuple[int, ...]] = ()
    low: ClassVar[int] = 0
    high: ClassVar[int] = 0

    def __post_init__(self) -> None:
        most = self.max_length
        if most is not None and not (_is_number(most) and most == int(most) > 0):
            raise ValueError(f"max_length is a whole number from 1, not {brief(most)}")

    def describe(self) -> str:
        """Return the legal answers in words."""
        most = f" of at most {self.max_length} characters" if self.max_length else ""
        return f"a text{most}, in quotes"

    def schema(self) -> dict[str, Any]:
        """Return the JSON schema of one answer."""
        return {
            "type": "string",
            **({"maxLength": int(self.max_length)} if self.max_length else {}),
        }

    def encode(self, value: Any) -> Any:
        """Return `value`, or raise `ValueError` if it is not legal."""
        if not isinstance(value, str) or len(value) > (self.max_length or math.inf):
            raise ValueError(f"{brief(value)} is not {self.describe()}")
        return str(value)

    def decode(self, code: Any) -> str:
        """Return the text."""
        return str(code)

    def sample(self, count: int, rng: Generator) -> Array:
        """Return `count` words of random letters."""
        letters = rng.integers(ord("a"), ord("z") + 1, (count, min(self.max_length or 6, 6)))
        return np.array(["".join(map(chr, word)) for word in letters.tolist()], object)


Scalar = Integer | Number | Choice | Text


class Structured:
    """Scalar types in lists and mappings, as in `{"to": Integer(0, 9), "at": [Number(0, 1)] * 2}`.

    Its array form has one value for each of its `leaves`, in the order written.
    """

    def __init__(self, parts: Any) -> None:
        self.leaves: list[Scalar] = []
        self.parts = self._adopt(parts, 0)
        self.shape: tuple[int, ...] = (len(self.leaves),)
        has_text = any(isinstance(leaf, Text) for leaf in self.leaves)
        self.dtype: np.dtype[Any] = np.dtype(object if has_text else "<f8")
        self.low: Any = np.array([leaf.low for leaf in self.leaves], float)
        self.high: Any = np.array([leaf.high for leaf in self.leaves], float)
        self.real = np.array([isinstance(leaf, Number) for leaf in self.leaves])
        self._key = repr(self.parts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Structured) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"Structured({self._key})"

    def describe(self) -> str:
        """Return the legal actions in words."""
        return _describe(self.parts)

    def schema(self) -> dict[str, Any]:
        """Return the JSON schema of one action."""
        return _schema(self.parts)

    def split(self, value: Any) -> list[Any]:
        """Return the value of each leaf. Raises `ValueError` if `value` has another layout."""
        if len(self.leaves) == 1 and not isinstance(value, Mapping | list | tuple | np.ndarray):
            return [value]
        return list(_split(self.parts, value))

    def encode(self, value: Any) -> Any:
        """Return the array form of `value`, or raise `ValueError` if it is not legal."""
        return [leaf.encode(of) for leaf, of in zip(self.leaves, self.split(value), strict=True)]

    def decode(self, code: Any) -> Any:
        """Return, as plain lists and dicts, the action that the row `code` stands for."""
        return _join(self.parts, iter(code))

    def sample(self, count: int, rng: Generator) -> Array:
        """Return `count` rows, with each leaf drawn on its own."""
        return np.stack([leaf.sample(count, rng) for leaf in self.leaves], 1, dtype=self.dtype)

    def _adopt(self, parts: Any, depth: int) -> Any:
        if depth > MAX_DEPTH or len(self.leaves) >= MAX_PARTS:
            raise ValueError(f"an action has at most {MAX_PARTS:,} parts, {MAX_DEPTH} levels deep")
        if isinstance(parts, Scalar):
            self.leaves.append(parts)
            return parts
        if isinstance(parts, list | tuple) and parts:
            return [self._adopt(part, depth + 1) for part in parts]
        if isinstance(parts, Mapping) and parts and all(isinstance(key, str) for key in parts):
            return {key: self._adopt(part, depth + 1) for key, part in parts.items()}
        raise ValueError(f"{brief(parts)} is no action type, list of them, or mapping of names")


def _describe(parts: Any) -> str:
    if isinstance(parts, dict):
        members = (
            f"{json.dumps(k, ensure_ascii=False)} ({_describe(v)})" for k, v in parts.items()
        )
        return f"an object with {', '.join(members)}"
    if not isinstance(parts, list):
        return str(parts.describe())
    if parts.count(parts[0]) < len(parts):
        return f"a list of {len(parts)} items ({'; '.join(map(_describe, parts))})"
    items = "1 item, which is" if len(parts) == 1 else f"{len(parts)} items, each"
    return f"a list of {items} {_describe(parts[0])}"


def _schema(parts: Any) -> dict[str, Any]:
    if isinstance(parts, dict):
        members = {"properties": {k: _schema(v) for k, v in parts.items()}, "required": [*parts]}
        return {"type": "object", **members, "additionalProperties": False}
    if not isinstance(parts, list):
        return dict(parts.schema())
    alike = parts.count(parts[0]) == len(parts)
    items = {"items": _schema(parts[0])} if alike else {"prefixItems": [*map(_schema, parts)]}
    return {"type": "array", **items, "minItems": len(parts), "maxItems": len(parts)}


def _split(parts: Any, value: Any) -> Iterator[Any]:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if isinstance(parts, Scalar):
        yield value
    elif isinstance(parts, dict) and isinstance(value, Mapping) and value.keys() == parts.keys():
        for key, part in parts.items():
            yield from _split(part, value[key])
    elif isinstance(parts, list) and isinstance(value, list | tuple) and len(value) == len(parts):
        for part, item in zip(parts, value, strict=True):
            yield from _split(part, item)
    else:
        raise ValueError(f"{brief(value)} is not {_describe(parts)}")


def _join(parts: Any, codes: Iterator[float]) -> Any:
    if isinstance(parts, dict):
        return {key: _join(part, codes) for key, part in parts.items()}
    if isinstance(parts, list):
        return [_join(part, codes) for part in parts]
    return parts.decode(next(codes))


ActionType = Scalar | Structured
"""Any of the action types, for annotations."""

# Stands in where no module takes actions.
NO_ACTION: ActionType = Integer(0, 0)


def are_legal(actions: Array, action_type: ActionType) -> Array:
    """Return one truth value for each of `actions`, which have the type's dtype and shape."""
    if has_text(action_type):
        return np.array([_is_legal(code, action_type) for code in actions.tolist()], bool)
    within: Array = (actions >= action_type.low) & (actions <= action_type.high)
    if isinstance(action_type, Structured):
        within = np.all(within & (action_type.real | (actions == np.rint(actions))), axis=1)
    return within


def _is_legal(code: Any, action_type: ActionType) -> bool:
    try:
        return bool(action_type.encode(action_type.decode(code)) == code)
    except (ValueError, TypeError, IndexError):
        return False


def has_text(action_type: ActionType) -> bool:
    """Return whether an action is a `Text`, or holds one."""
    return action_type.dtype.kind == "O"


def as_columns(action_type: ActionType, code: Any) -> tuple[str, float | None]:
    """Return one action as the tables hold it: in words, and its number if it has just one."""
    value = action_type.decode(code)
    if not isinstance(action_type, Structured):
        return (value, None) if isinstance(value, str) else (repr(value).removesuffix(".0"), value)
    pairs = zip(action_type.leaves, code, strict=True)
    numbers = [float(part) for leaf, part in pairs if isinstance(leaf, Integer | Number)]
    words = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return words, numbers[0] if len(numbers) == 1 else None


def from_items(action_type: ActionType, items: Array, acted: Array) -> Array:
    """Return in a type's own array form what one group has in a batch of several types."""
    own = np.zeros((len(items), *action_type.shape), action_type.dtype)
    if acted.any():
        own[acted] = items[acted].tolist()
    return own
