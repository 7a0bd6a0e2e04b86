"""Sets simulated answers beside a file of people's."""

import contextlib
import json
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sim_core.analysis.answers import options_of
from sim_core.analysis.inference import Reals
from sim_core.errors import InputError, brief, suggest
from sim_core.experiment.events import Question
from sim_core.experiment.headers import is_no_answer
from sim_core.experiment.paths import show
from sim_core.experiment.tables import MAX_BYTES, column_name, read_table

_NUMBER_AND_LABEL = re.compile(r"([-+]?\d{1,9})\W+(.+)")  # As in "7 - surely".


class Beside(NamedTuple):
    """One level beside the people of that level. `human_diff` is theirs from the baseline's.

    `sd_ratio` is the simulated spread over theirs, and `distance` is Wasserstein's.
    """

    human_n: int
    human_mean: float | None = None
    human_diff: float | None = None
    sd_ratio: float | None = None
    distance: float | None = None


class People:
    """A file with a row for each person. It, and each method, raises `InputError`."""

    def __init__(self, file: Path, weight: str | None) -> None:
        self._name = str(file)
        try:
            with file.expanduser().open("rb") as opened:
                content = opened.read(MAX_BYTES + 1)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {file}: {getattr(error, 'strerror', error)}.") from None
        self._table, self.notices = read_table(content, self._name)
        self._weight = weight

    def has(self, column: str) -> bool:
        """Return whether the file has a column."""
        return column_name(column) in self._table.columns

    def answers(self, column: str, option: str | None, forms: Sequence[Question]) -> Reals:
        """Return each person's number, or NaN. `forms` are the question's, if it is one."""
        if option is None:
            return self._read(column, lambda cell: _number(cell, forms))
        return self._read(column, lambda cell: float(option in _chosen(cell, forms)))

    def matching(self, wanted: Mapping[str, Any]) -> Any:
        """Return for each person whether they have these values."""
        matches = np.ones(len(self._table.rows), bool)
        for column, value in wanted.items():
            cells = self._cells(column)
            is_it = {cell: _is_level(cell, value) for cell in {*cells}}
            matches &= np.array([is_it[cell] for cell in cells])
        return matches

    def beside(
        self, answers: Reals, levels: Sequence[tuple[Any, Reals]], baseline: int | None
    ) -> list[Beside]:
        """Return each level's figures, from its `matching` people and its simulated values."""
        from scipy.stats import wasserstein_distance

        weights, found = self._weights(answers), []
        for matches, ours in levels:
            own = matches & np.isfinite(answers) & (weights > 0)
            if not own.any():
                found.append(Beside(0))
                continue
            theirs, weight = answers[own], weights[own] / weights[own].sum()
            mean, share = float(weight @ theirs), 1 - float(weight @ weight)
            sd = math.sqrt(weight @ (theirs - mean) ** 2 / share) if np.ptp(theirs) else 0
            ratio = float(ours.std(ddof=1)) / sd if sd and len(ours) > 1 else None
            distance = (
                float(wasserstein_distance(ours, theirs, None, weight)) if len(ours) else None
            )
            found.append(Beside(int(own.sum()), mean, None, ratio, distance))
        base = None if baseline is None else found[baseline].human_mean
        return [
            one
            if base is None or one.human_mean is None or at == baseline
            else one._replace(human_diff=one.human_mean - base)
            for at, one in enumerate(found)
        ]

    def _weights(self, answers: Reals) -> Reals:
        if self._weight is None:
            return np.ones(len(answers))
        weights = self._read(self._weight, lambda cell: _number(cell, ()))
        for row in np.flatnonzero(np.isfinite(answers) & ~(weights >= 0))[:1]:
            raise InputError(
                f"{self._name}: person {row + 1:,} has no {self._weight} of 0 or more."
            )
        return weights

    def _cells(self, column: str) -> list[str]:
        if (name := column_name(column)) not in (columns := self._table.columns):
            raise InputError(
                f"{self._name} has no column {brief(column)}. {suggest(name, columns)}"
            )
        return [row[columns.index(name)] for row in self._table.rows]

    def _read(self, column: str, read: Callable[[str], float]) -> Reals:
        cells, values = self._cells(column), {}
        for cell in dict.fromkeys(cells):
            try:
                values[cell] = read(cell)
            except ValueError as error:
                if not is_no_answer(cell):
                    raise InputError(
                        f"{self._name}: person {cells.index(cell) + 1:,} has {brief(cell)} in "
                        f"{column}, which is not {error}. Correct it, or leave the cell empty."
                    ) from None
                values[cell] = math.nan
        return np.array([values[cell] for cell in cells])


def people_in(file: str | os.PathLike[str] | None, weight: str | None) -> People | None:
    """Return the people of `--against` and `--weight`, if there are any. Raises `InputError`."""
    if file is None and weight is not None:
        raise InputError("--weight names a column of the file of people. Give that as --against.")
    return None if file is None else People(Path(file), weight)


def _number(cell: str, forms: Sequence[Question]) -> float:
    """Return a number that some form allows, or a point by its label. Raises `ValueError`."""
    points = {label.casefold(): n for form in forms for n, label in form.labels.items()}
    kinds = [kind for form in forms if not form.options and (kind := form.answer_type())]
    both = _NUMBER_AND_LABEL.fullmatch(cell.casefold())
    if both and both[0] not in points and points.get(both[2]) == int(both[1]):
        cell = both[2]
    with contextlib.suppress(ValueError):
        value = float(points.get(cell.casefold(), cell))
        if not kinds and math.isfinite(value):
            return value
        for kind in kinds:
            with contextlib.suppress(ValueError):
                return float(kind.encode(value))
    raise ValueError(kinds[0].describe() if kinds else "a number")


def _chosen(cell: str, forms: Sequence[Question]) -> list[str]:
    """Return the options in a cell. Several are a JSON list, or stand between separators."""
    options = {option.casefold(): option for option in options_of(list(forms))}
    parts = [cell]
    if cell.casefold() not in options and any(form.several for form in forms):
        parts = json.loads(cell) if re.fullmatch(r'\[(".*")?\]', cell) else re.split("[;,|]", cell)
    if not all(str(part).strip().casefold() in options for part in parts):
        raise ValueError(f"among {', '.join(options.values())}")
    return [options[part.strip().casefold()] for part in parts]


def _is_level(cell: str, level: Any) -> bool:
    with contextlib.suppress(ValueError):
        if type(level) in (int, float):
            return bool(float(cell) == level)
    return cell.casefold() == show(level).casefold()
