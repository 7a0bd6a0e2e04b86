"""What differs between an experiment's conditions, and how a user names it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from sim_core.analysis.inference import Codes
from sim_core.errors import InputError, brief
from sim_core.experiment.paths import choices, read_value, show, value_key
from sim_core.experiment.spec import Plan

CONDITION, ARM, LABEL = "condition", "arm", "label"


class Factor(NamedTuple):
    """A swept column, `condition` or `arm`. `codes` has each condition's position in `levels`."""

    name: str
    path: str | None
    levels: list[Any]
    codes: Codes

    def position(self, given: Any) -> int:
        """Return where a value is in `levels`. Raises `InputError`."""
        return position_in(self.levels, given, self.name)


def position_in(levels: list[Any], given: Any, name: str) -> int:
    """Return where a value is among a factor's levels. Text is also read as on the command line."""
    readings = [given.tolist() if hasattr(given, "tolist") else given]
    if isinstance(given, str) and given not in levels:
        readings.append(read_value(given, name))
    keys = [value_key(level) for level in levels]
    for key in map(value_key, readings):
        if key in keys:
            return keys.index(key)
    texts = list(map(show, levels))
    if (text := show(readings[0])) in texts:
        return texts.index(text)
    raise InputError(f"{name} has no level {brief(given)}. {choices(text, texts)}")


def factors_of(plan: Plan) -> list[Factor]:
    """Return the swept columns, then `arm` if there is a fork, and last `condition`."""
    conditions = plan.conditions
    factors = [
        _factor(name, path, (condition.values[at] for condition in conditions))
        for at, (name, path) in enumerate(zip(plan.columns, plan.paths, strict=True))
    ]
    if any(condition.arm for condition in conditions):
        factors.append(_factor(ARM, None, (condition.arm for condition in conditions)))
    return [*factors, _factor(CONDITION, None, (condition.label for condition in conditions))]


def find_factor(factors: list[Factor], name: str) -> Factor:
    """Return the factor that has this name or dotted path. Raises `InputError`."""
    for factor in factors:
        if name.lower() == factor.name.lower() or name == factor.path:
            return factor
    problem = "The experiment has no fork" if name == ARM else f"{brief(name)} is not swept"
    raise InputError(f"{problem}. {choices(name, [factor.name for factor in factors])}")


def chosen(factors: list[Factor], where: Mapping[str, Any]) -> Codes:
    """Return the positions of the conditions that have these values. Raises `InputError`."""
    matches = np.ones(len(factors[0].codes), bool)
    for name, value in where.items():
        factor = find_factor(factors, name)
        matches &= factor.codes == factor.position(value)
    if not matches.any():
        given = " and ".join(f"{name}={show(value, 60)}" for name, value in where.items())
        raise InputError(f"No condition has {given}.")
    return np.flatnonzero(matches)


def _factor(name: str, path: str | None, values: Iterable[Any]) -> Factor:
    seen: dict[Any, tuple[int, Any]] = {}
    found = [seen.setdefault(value_key(value), (len(seen), value))[0] for value in values]
    return Factor(name, path, [value for _, value in seen.values()], np.array(found, np.intp))
