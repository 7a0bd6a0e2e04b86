"""The schema of personas, and the distributions from which their attributes are drawn."""

import math
from typing import Annotated, Any

import numpy as np
from numpy.random import Generator
from pydantic import Field, model_validator

from sim_core.actions import Array, Integer
from sim_core.experiment.events import Encoding, Section, Words
from sim_core.experiment.tables import column_name

LEAST_SHARE_IN_BOUNDS = 0.01
MAX_CELLS = 10**12
# The cells, in lower case, that stand for truth values.
FLAGS = {"true": True, "yes": True, "y": True, "false": False, "no": False, "n": False}

_Name = Annotated[str, Field(pattern=r"^\w+$")]
_Positive = Annotated[float, Field(gt=0)]
_Spread = Annotated[float, Field(ge=0)]
_KINDS = ("choices", "integer", "uniform", "normal", "lognormal", "gamma", "beta", "poisson")


class Draw(Section):
    """How one attribute of a persona is drawn. A number outside its `bounds` is drawn again."""

    choices: Annotated[list[str | int | float], Field(min_length=1)] | None = None
    """One of these. A plain list is short for this."""
    weights: list[_Spread] | None = None
    """With `choices`: how likely each is."""
    integer: tuple[int, int] | None = None
    """A whole number in `[low, high]`."""
    uniform: tuple[float, float] | None = None
    """A real number in `[low, high]`."""
    normal: tuple[float, _Spread] | None = None
    """A normal distribution's `[mean, sd]`."""
    lognormal: tuple[float, _Spread] | None = None
    """The `[mean, sd]` of the logarithm."""
    gamma: tuple[_Positive, _Positive] | None = None
    """A gamma distribution's `[shape, scale]`."""
    beta: tuple[_Positive, _Positive] | None = None
    """A beta distribution's `[a, b]`."""
    poisson: Annotated[float, Field(ge=0, le=1e12)] | None = None
    """A Poisson distribution's mean."""
    bounds: tuple[float | None, float | None] | None = None
    """A number is drawn again until it lies in `[low, high]`. Either end may be `null`, and at
    least 1% of draws must fit."""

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
        return [_as_cell(value) for value in self.choices or [0 if is_whole else 0.5]]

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
    """The attributes of a group's agents: from a table, drawn at random, or assigned."""

    file: Words | None = None
    """A table with a row for each agent."""
    encoding: Encoding | None = None
    """The file's encoding, if it is not to be detected."""
    sample: bool = False
    """Whether each replicate draws its own rows. They are drawn with replacement only if there are
    too few."""
    draw: dict[_Name, Draw] = {}
    """Attributes that are drawn at random, each from a list or a distribution."""
    assign: dict[_Name, Annotated[list[str | int | float | bool], Field(min_length=1)]] = {}
    """Treatments, each with its levels. Agents are assigned to their combinations at random."""
    show: list[str] | None = None
    """The attributes that a prompt lists under "About you". By default, all but the assigned
    ones."""

    @model_validator(mode="after")
    def _has_a_source(self) -> "Personas":
        if self.file is None and (self.sample or self.encoding or not (self.draw or self.assign)):
            raise ValueError("give a file, or attributes to draw or assign.")
        for name, levels in self.levels.items():
            if name.lower() in map(str.lower, self.draw):
                raise ValueError(f"{name} is both drawn and assigned.")
            if len({*levels}) < len(levels) or "" in levels:
                raise ValueError(f"the levels of {name} must differ, and none may be empty.")
        if math.prod(map(len, self.assign.values())) > MAX_CELLS:
            raise ValueError(f"assign has more than the limit of {MAX_CELLS:,} combinations.")
        return self

    @property
    def levels(self) -> dict[str, list[str]]:
        """The assigned attributes' values, as text."""
        return {name: list(map(_as_cell, self.assign[name])) for name in sorted(self.assign)}

    def assigned(self, count: int, rng: Generator) -> dict[str, list[str]]:
        """Return the values of `count` agents. The sizes of the cells differ by one at most."""
        sizes = [len(levels) for levels in self.levels.values()]
        cells = rng.choice(math.prod(sizes), min(count, math.prod(sizes)), replace=False)
        places = np.unravel_index(rng.permutation(np.resize(cells, count)), sizes)
        return {
            name: [levels[place] for place in of_all.tolist()]
            for (name, levels), of_all in zip(self.levels.items(), places, strict=True)
        }

    def is_shown(self, attribute: str) -> bool:
        """Return whether a prompt lists an attribute."""
        if self.show is None:
            return attribute not in self.assign
        return column_name(attribute) in map(column_name, self.show)


def _as_cell(value: str | float) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return np.format_float_positional(value, trim="-") if isinstance(value, float) else str(value)


def spell_out_personas(given: Any) -> Any:
    """Return `personas` with its short forms written in full."""
    if isinstance(given, str):
        return {"file": given}
    if isinstance(given, dict) and isinstance(given.get("show"), str):
        given = {**given, "show": [given["show"]]}
    if isinstance(given, dict) and isinstance(given.get("draw"), dict):
        draws = given["draw"].items()
        return {
            **given,
            "draw": {k: {"choices": v} if isinstance(v, list) else v for k, v in draws},
        }
    return given
