"""Gives each agent of a group its persona, and the table `agents` its columns."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.random import Generator

from sim_core.experiment.events import Draw, Personas
from sim_core.experiment.spec import Column, Table

_WHOLE = re.compile(r"0|-?[1-9]\d{0,14}")
_DECIMAL = re.compile(r"-?(0|[1-9]\d{0,14})\.\d{1,17}")


def cast(
    personas: Personas, data: Mapping[str, Table], count: int, rng: Generator
) -> list[dict[str, str]]:
    """Return one persona per agent. Rows are sampled without replacement while they last."""
    found: list[dict[str, str]] = [{} for _ in range(count)]
    if personas.file:
        table = data[personas.file]
        size = len(table.rows)
        rows: Iterable[int] = range(count)
        if personas.sample:
            rows = (
                rng.permutation(size)[:count] if count <= size else rng.integers(size, size=count)
            )
        found = [dict(zip(table.columns, table.rows[row], strict=True)) for row in rows]
    for name, draw in sorted(personas.draw.items()):
        for persona, value in zip(found, _drawn(draw, count, rng), strict=True):
            persona[name] = value
    return found


def column_name(attribute: str) -> str:
    """Return an attribute's name in the table `agents`."""
    name = attribute.lower()
    return f"persona_{name}" if name in ("run_id", "agent", "group") else name


def columns_of(
    all_personas: Iterable[Personas], data: Mapping[str, Table], named: Iterable[Column] = ()
) -> list[Column]:
    """Return the `named` columns, then those of the personas: numbers only where all values are."""
    kinds: dict[str, set[str]] = {}
    for personas in all_personas:
        table = data[personas.file] if personas.file else Table([], [])
        given = dict(zip(table.columns, zip(*table.rows, strict=True), strict=True))
        for name, draw in personas.draw.items():
            given[name] = tuple(map(_spelled, draw.choices or ([0] if draw.integer else [0.5])))
        for name, values in given.items():
            kinds.setdefault(column_name(name), set()).update(map(_kind, filter(None, {*values})))
    return [column for column in named if column.name not in kinds] + [
        Column(
            name, next((k for k in ("str", "float", "int") if k in of), "str"), "From the persona"
        )
        for name, of in kinds.items()
    ]


def _kind(value: str) -> str:
    return "int" if _WHOLE.fullmatch(value) else "float" if _DECIMAL.fullmatch(value) else "str"


def _spelled(value: Any) -> str:
    return np.format_float_positional(value, trim="-") if isinstance(value, float) else str(value)


def _drawn(draw: Draw, count: int, rng: Generator) -> list[str]:
    if draw.choices:
        shares = None if draw.weights is None else np.array(draw.weights) / sum(draw.weights)
        return [_spelled(draw.choices[i]) for i in rng.choice(len(draw.choices), count, p=shares)]
    if draw.integer:
        return list(map(str, rng.integers(*draw.integer, count, endpoint=True)))
    if draw.normal:
        values = rng.normal(draw.normal[0], draw.normal[1], count)
    else:
        assert draw.uniform
        values = rng.uniform(draw.uniform[0], draw.uniform[1], count)
    return [np.format_float_positional(v, 4, fractional=False, trim="-") for v in values]
