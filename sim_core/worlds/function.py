"""A plain function as a world."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

from sim_core.env.wrapping import TEXTS, WrappedModel, keywords_in, load
from sim_core.errors import RunFailed, brief

MAX_STEPS = 10_000_000
MAX_DEPTH = 10

_AT_THE_END = -1
_ITSELF = ""  # The key of a series' values, beside its steps.


class Function(WrappedModel):
    """A function that is called once in a run. The run has as many steps as its series have."""

    code_in = "call"
    fixed = ("call", "kwargs", "steps")
    tables = {"texts": TEXTS}

    call: str
    steps: int | None = None

    descriptions = {
        "call": "The function, as FILE.py:NAME or MODULE:NAME",
        "steps": "Given to the function as its argument `steps`, if it has one",
    }

    def supplied(self) -> Mapping[str, Any]:
        takes_steps = self.steps is not None and "steps" in keywords_in(load(self.call))
        return {"steps": self.steps, **self.kwargs} if takes_steps else self.kwargs

    def setup(self) -> None:
        function, seed = load(self.call), self.take_seed()
        seeds = {"seed": seed, "rng": np.random.default_rng(seed)}
        given = {name: seeds[name] for name in keywords_in(function) if name in seeds}
        if (result := function(**self.supplied(), **given)) is None or type(result) is tuple:
            raise RunFailed(f"{self.call} returned {brief(result)}. Return a dict of its results.")
        self._by_step: dict[int, dict[str, Any]] = defaultdict(dict)
        for step, name, value in _values_in(result, ()):
            if name in self._by_step[step]:
                raise RunFailed(f"{self.call} returned two values of {name!r} for one step.")
            self._by_step[step][name] = value
        self.last_step = max([1, *self._by_step])
        self._by_step[self.last_step] |= self._by_step.pop(_AT_THE_END, {})
        self.advance()

    def advance(self) -> None:
        self._numbers = self.numbers_in(self._by_step.get(self.now.step, {}))

    def metrics(self) -> Mapping[str, Any]:
        return self._numbers

    def done(self) -> bool:
        return self.now.step >= self.last_step

    def get_state(self) -> dict[str, Any]:
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        pass


def _values_in(result: Any, path: tuple[str, ...]) -> Iterator[tuple[int, str, Any]]:
    """Yield each value with its step and name. The keys of nested dicts are joined by `_`."""
    if len(path) > MAX_DEPTH:
        raise RunFailed(f"The result is nested more deeply than the limit of {MAX_DEPTH}.")
    result = _plain(result)
    parts = {str(k): _plain(v) for k, v in result.items()} if isinstance(result, dict) else None
    if parts is None:
        yield from _series("_".join(path) or "value", result, None)
        return
    timed = [key for key, value in parts.items() if key.lower() == "step" and type(value) is list]
    steps = parts.pop(timed[0]) if timed else None
    for key, value in parts.items():
        if isinstance(value, dict):
            yield from _values_in(value, (*path, key))
        else:
            yield from _series("_".join(filter(None, (*path, key))) or "value", value, steps)


def _series(name: str, values: Any, steps: list[Any] | None) -> Iterator[tuple[int, str, Any]]:
    if not isinstance(values, list):
        yield _AT_THE_END, name, values
        return
    if steps is not None and len(steps) != len(values):
        raise RunFailed(f"{name} has {len(values):,} values, for {len(steps):,} steps.")
    for step, value in zip(steps or range(1, len(values) + 1), values, strict=True):
        if not (
            isinstance(step, Real) and 0 <= float(step) <= MAX_STEPS and step == math.floor(step)
        ):
            raise RunFailed(f"A step is a whole number from 0 to {MAX_STEPS:,}, not {brief(step)}.")
        yield int(float(step)), name, value


def _plain(value: Any) -> Any:
    """Return a frame or record as a dict, and a series as a list. A list of records is a frame."""
    if hasattr(value, "to_pydict"):  # Arrow's.
        return value.to_pydict()
    if hasattr(value, "get_columns"):  # Polars'.
        return value.to_dict(as_series=False)
    if hasattr(value, "reset_index"):  # pandas'.
        if hasattr(value, "columns"):
            return (value.reset_index() if any(value.index.names) else value).to_dict("list")
        if str(value.index.name).lower() == "step":
            return {"step": value.index.tolist(), _ITSELF: value.tolist()}
        return value.tolist() if value.index.dtype.kind in "iuf" else value.to_dict()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if hasattr(value, "_asdict") or isinstance(value, Mapping):
        return dict(value._asdict() if hasattr(value, "_asdict") else value)
    for method in ("to_list", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    if not isinstance(value, list | tuple | range | Iterator):
        return value
    items: list[Any] = list(value)
    if not (items and all(isinstance(item, Mapping) for item in items)):
        return items
    keys = {key: None for item in items for key in item}
    return {key: [item.get(key) for item in items] for key in keys}
