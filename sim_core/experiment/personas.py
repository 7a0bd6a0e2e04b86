"""The schema of personas, and the distributions from which their attributes are drawn."""

import math
from typing import Annotated, Any

import numpy as np
from numpy.random import Generator
from pydantic import Field, model_validator

from sim_core.actions import Array, Integer
from sim_core.experiment.events import Encoding, Section, Words

LEAST_SHARE_IN_BOUNDS = 0.01

_Positive = Annotated[float, Field(gt=0)]
_Spread = Annotated[float, Field(ge=0)]
_KINDS = ("choices", "integer", "uniform", "normal", "lognormal", "gamma", "beta", "poisson")


class Draw(Section):
    """How one attribute of a persona is drawn. A number outside its `bounds` is drawn again."""

    choices: Annotated[list[str | int | float], Field(min_length=1)] | None = None
    weights: list[_Spread] | None = None
    integer: tuple[int, int] | None = None
    uniform: tuple[float, float] | None = None
    normal: tuple[float, _Spread] | None = None
    lognormal: tuple[float, _Spread] | None = None
    gamma: tuple[_Positive, _Positive] | None = None
    beta: tuple[_Positive, _Positive] | None = None
    poisson: Annotated[float, Field(ge=0, le=1e12)] | None = None
    bounds: tuple[float | None, float | None] | None = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> "Draw":
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ValueError(f"give exactly one of {', '.join(_KINDS[:-1])} and {_KINDS[-1]}.")
        if self.weights is not None and (
            len(self.weights) != len(self.choices or ()) or not sum(self.weights)
        ):
            raise ValueError("give one weight for each of the choices, not all of them 0.")
        if self.integer:
            Integer(*self.integer)
        if self.uniform and self.uniform[0] > self.uniform[1]:
            raise ValueError("uniform takes the low end first.")
        if self.bounds and self.choices:
            raise ValueError("bounds are for numbers that are drawn, and not for choices.")
        if self.bounds or self.lognormal:
            drawn = self._numbers(2000, np.random.default_rng(0)).tolist()
            if (
                self._are_inside(np.array([*map(_rounded, drawn)], float)).mean()
                < LEAST_SHARE_IN_BOUNDS
            ):
                raise ValueError(
                    f"under {LEAST_SHARE_IN_BOUNDS:.0%} of the draws are finite and within bounds."
                    + " lognormal takes the mean and deviation of the logarithm."
                    * bool(self.lognormal)
                )
        return self

    def values(self, count: int, rng: Generator) -> list[str]:
        """Return `count` draws as text. Real numbers have four significant digits."""
        if self.choices:
            shares = None if self.weights is None else np.array(self.weights) / sum(self.weights)
            examples = self.examples()
            return [examples[n] for n in rng.choice(len(examples), count, p=shares)]
        found: list[str] = []
        while len(found) < count:
            numbers = self._numbers(count - len(found), rng)
            texts = np.array([*map(_rounded, numbers.tolist())])
            found += texts[self._are_inside(texts.astype(float))].tolist()
        return found

    def examples(self) -> list[str]:
        """Return the choices as text, or else a number of the kind that is drawn."""
        is_whole = self.integer is not None or self.poisson is not None
        return [
            np.format_float_positional(value, trim="-") if isinstance(value, float) else str(value)
            for value in self.choices or [0 if is_whole else 0.5]
        ]

    def _numbers(self, count: int, rng: Generator) -> Array:
        if self.integer:
            return rng.integers(*self.integer, count, endpoint=True)
        if self.poisson is not None:
            return rng.poisson(self.poisson, count)
        kind = next(kind for kind in _KINDS if getattr(self, kind))
        numbers: Array = getattr(rng, kind)(*getattr(self, kind), count)
        return numbers

    def _are_inside(self, numbers: Array) -> Array:
        low, high = self.bounds or (None, None)
        low, high = -math.inf if low is None else low, math.inf if high is None else high
        inside: Array = np.isfinite(numbers) & (low <= numbers) & (numbers <= high)
        return inside


def _rounded(number: float) -> str:
    if isinstance(number, int):
        return str(number)
    return np.format_float_positional(number, 4, fractional=False, trim="-")


class Personas(Section):
    """A table's rows, in order or `sample`d, and attributes to `draw`."""

    file: Words | None = None
    encoding: Encoding | None = None
    sample: bool = False
    draw: dict[Annotated[str, Field(pattern=r"^\w+$")], Draw] = {}

    @model_validator(mode="after")
    def _has_a_source(self) -> "Personas":
        if self.file is None and (self.sample or self.encoding or not self.draw):
            raise ValueError("give a file, or attributes to draw.")
        return self


def spell_out_personas(given: Any) -> Any:
    """Return `personas` with its short forms written in full."""
    if isinstance(given, str):
        return {"file": given}
    if isinstance(given, dict) and isinstance(given.get("draw"), dict):
        draws = given["draw"].items()
        return {
            **given,
            "draw": {k: {"choices": v} if isinstance(v, list) else v for k, v in draws},
        }
    return given
