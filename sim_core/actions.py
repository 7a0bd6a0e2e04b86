"""Typed actions. One object gives an action's wording, its JSON schema and its validation.

In arrays an action is a number: itself for `Integer` and `Number`, its position for `Choice`.
"""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from sim_core.errors import brief

Array = NDArray[Any]

# Tables hold numbers as doubles, which are exact for whole numbers up to here.
LARGEST_EXACT = 2**53


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


@dataclass(frozen=True)
class Integer:
    """A whole number from `low` to `high`, both included."""

    low: int
    high: int
    dtype: ClassVar[np.dtype[Any]] = np.dtype("<i8")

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


@dataclass(frozen=True, init=False)
class Choice:
    """One of several labels."""

    labels: tuple[str, ...]
    dtype: ClassVar[np.dtype[Any]] = np.dtype("<i8")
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


ActionType = Integer | Number | Choice

# Stands in where no module takes actions.
NO_ACTION: ActionType = Integer(0, 0)
