"""Turns each design of a sweep into an axis: paths whose values move together."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from sim_core.errors import InputError, brief
from sim_core.experiment import sampling
from sim_core.experiment.cells import cell_values, path_text
from sim_core.experiment.document import KeyPath
from sim_core.experiment.mistakes import dotted
from sim_core.experiment.paths import ABSENT, show, value_at, value_key
from sim_core.experiment.spec import Table
from sim_core.experiment.sweeps import MAX_CONDITIONS, MAX_PATHS, Sample, SampleRange

# No key of the file: it names the rows of a zip or table, and is a column of `runs` like a path.
LABEL: KeyPath = ("label",)
_LABEL_HEADERS = ("label", "condition")
_LIKE_STEP = re.compile("ste?ps?|setp|step_?size|by", re.I)
_NOTE_HEADERS = ("note", "notes", "comment", "comments", "remark", "remarks", "description")


class Swept(NamedTuple):
    """One path, and its value in each row of its axis. `place_of` says where a row was written."""

    path: KeyPath
    values: Sequence[Any]
    place: str
    place_of: Callable[[int], str]
    range: SampleRange | None = None


class Axis(NamedTuple):
    """`kind` is grid, zip, table, sample, or flag for a `--sweep`."""

    kind: str
    columns: list[Swept]

    @property
    def size(self) -> int:
        """The number of its rows."""
        return len(self.columns[0].values)


class AxisReader:
    """Reads the designs of the file `data`. Raises `InputError`.

    `place` says where a key is written. `claim` turns a dotted path and its place into keys, or
    into None if the command line has taken the path over.
    """

    def __init__(
        self,
        data: dict[str, Any],
        place: Callable[[KeyPath], str],
        claim: Callable[[str, str], KeyPath | None],
    ) -> None:
        self._data = data
        self._place = place
        self._claim = claim
        self.notices: list[str] = []

    def grid(self, text: str, given: Any) -> Axis:
        """Return the axis of one path of the grid."""
        return Axis("grid", self._listed("grid", text, given))

    def zip(self, lists: dict[str, Any]) -> Axis:
        """Return the axis of lists that move together."""
        _refuse_labels_alone(lists, self._place(("sweep", "zip")))
        columns = [c for text, given in lists.items() for c in self._listed("zip", text, given)]
        for column in columns:
            if len(column.values) != len(columns[0].values):
                raise InputError(
                    f"{column.place}: the lists of a zip must be equally long, but "
                    f"{dotted(columns[0].path)} has {len(columns[0].values)} values and "
                    f"{dotted(column.path)} has {len(column.values)}."
                )
        return _labelled("zip", columns)

    def rows(self, rows: list[dict[str, Any]]) -> Axis:
        """Return the axis of a table that is written in the file."""
        at, columns = ("sweep", "table"), []
        texts = {text: n for n, row in reversed(list(enumerate(rows))) for text in row}
        refuse_excess(self._place(at), [len(rows)], len(texts))
        _refuse_labels_alone(texts, self._place(at))
        for text in dict.fromkeys(text for row in rows for text in row):
            place = self._place((*at, texts[text], text))
            if path := self._path(text, place):
                values = [row.get(text, ABSENT) for row in rows]
                columns.append(Swept(path, values, place, lambda n: self._place((*at, n))))
        return _labelled("table", columns)

    def table(self, name: str, table: Table) -> Axis:
        """Return the axis of a table in a file of its own."""
        refuse_excess(name, [len(table.rows)], len(table.columns))
        _refuse_labels_alone(table.columns, name)
        columns = []
        for at, header in enumerate(table.columns):
            place = f"{name}, column {brief(header, 100)}"
            if header in _NOTE_HEADERS:
                self.notices.append(f"{place} is taken for notes, and changes no condition.")
            elif path := self._path(path_text(header, self._data), place):
                usual = "" if path == LABEL else 0 if _is_count(path) else None
                values = cell_values(
                    [row[at] for row in table.rows], value_at(self._data, path, usual)
                )
                columns.append(
                    Swept(path, values, place, lambda n: f"{name}, row {n + 1} below the header")
                )
        if gappy := [dotted(c.path) for c in columns if c.path != LABEL and ABSENT in c.values]:
            self.notices.append(f"{name}: empty cells leave {', '.join(gappy)} as in the file.")
        return _labelled("table", columns)

    def sample(self, sample: Sample, beside: Sequence[int]) -> Axis:
        """Return the axis of a sample, unless it is too large to cross with axes of these sizes."""
        at, found = ("sweep", "sample"), {}
        for text, of in sample.ranges.items():
            if path := self._claim(text, place := self._place((*at, "ranges", text))):
                whole = _is_count(path) and not any(end % 1 for end in (of.low or 0, of.high or 0))
                found[path] = (place, of.model_copy(update={"integer": True}) if whole else of)
        if not found:
            return Axis("sample", [])
        if sample.method in ("sobol", "saltelli") and sample.n.bit_count() > 1:
            self.notices.append(f"A {sample.method} sample is most even if n is a power of 2.")
        size = sampling.size_of(sample.method, sample.n, len(found))
        refuse_excess(self._place((*at, "n")), [size, *beside], len(found))
        seed = self._data.get("seed") if sample.seed is None else sample.seed
        seed = seed if type(seed) is int and seed >= 0 else 0  # A bad one is refused later.
        paths = sorted(found, key=dotted)  # The order of keys must change no run.
        drawn = sampling.draw(sample.method, sample.n, [found[path][1] for path in paths], seed)
        return Axis(
            "sample",
            [
                Swept(path, drawn[paths.index(path)], place, always(place), of)
                for path, (place, of) in found.items()
            ],
        )

    def _path(self, text: str, place: str) -> KeyPath | None:
        return LABEL if text in _LABEL_HEADERS else self._claim(text, place)

    def _listed(self, kind: str, text: str, given: Any) -> list[Swept]:
        at = ("sweep", kind, text)
        place, values = self._place(at), given if isinstance(given, list) else [given]
        values = with_ranges(values, place)
        if kind == "grid" and text in _LABEL_HEADERS:
            raise InputError(f"{place}: labels go in a zip or table, beside the values they name.")
        path = self._path(text, place)
        if path and len(path) == 1 and len(values) == 1 and isinstance(values[0], dict):
            raise InputError(f"{place}: the {kind} takes dotted paths with lists, not nested keys.")
        if path and isinstance(given, str) and len(pieces := re.split(r"\s*[,;]\s*", given)) > 1:
            self.notices.append(
                f"{place}: {brief(given)} is one value, and so one condition. "
                f"To sweep its parts, write [{show(', '.join(pieces), 100)}]."
            )
        if not values:
            raise InputError(f"{place}: the list of values for {text} is empty.")
        return [Swept(path, values, place, lambda n: self._place((*at, n)))] if path else []


def with_ranges(values: list[Any], place: str) -> list[Any]:
    """Return `values` with each `{from, to, step}` written out. Raises `InputError`."""
    return [one for v in values for one in (_range(v, place) if _is_range(v) else [v])]


def _is_range(value: Any) -> bool:
    """Return whether it is one, even with `step` misspelt. Any other key makes it a plain value."""
    return (
        isinstance(value, dict)
        and {"from", "to"} <= value.keys()
        and all(_LIKE_STEP.fullmatch(str(key)) for key in value.keys() - {"from", "to"})
    )


def _range(given: dict[str, Any], place: str) -> list[Any]:
    """Count in exact fractions of the decimals as written, so that 0.1 + 0.2 is 0.3."""
    for key in given.keys() - {"from", "to", "step"}:
        raise InputError(f"{place}: a range has no {brief(key)}. Did you mean 'step'?")
    numbers = given["from"], given["to"], given.get("step", 1)
    if not all(type(number) in (int, float) for number in numbers):
        raise InputError(f"{place}: from, to and step are numbers. Write decimals with a point.")
    first, last, step = (Fraction(repr(number)) for number in numbers)
    if not step or (count := (last - first) / step) < 0 or count.denominator > 1:
        raise InputError(
            f"{place}: steps of {numbers[2]} do not lead from {numbers[0]} to {numbers[1]}. "
            "Both ends are included."
        )
    refuse_excess(place, [int(count) + 1], 1)
    kind = int if {*map(type, numbers)} == {int} else float
    return [kind(first + n * step) for n in range(int(count) + 1)]


def always(place: str) -> Callable[[int], str]:
    """Return a `place_of` for values that were all written in one place."""
    return lambda _: place


def refuse_excess(place: str, sizes: Iterable[int], paths: int) -> None:
    """Raise `InputError` if axes of these sizes, or so many paths, pass the limits."""
    if (n := math.prod(sizes)) > MAX_CONDITIONS:
        roughly = f"{n:,}" if n < 10**18 else f"over 10^{int(math.log10(n))}"
        raise InputError(
            f"{place}: the sweep has {roughly} conditions, "
            f"more than the limit of {MAX_CONDITIONS:,}."
        )
    if paths > MAX_PATHS:
        raise InputError(f"{place}: {paths:,} paths are swept, more than the limit of {MAX_PATHS}.")


def _refuse_labels_alone(texts: Iterable[str], place: str) -> None:
    if {*texts} <= {*_LABEL_HEADERS, *_NOTE_HEADERS}:
        raise InputError(f"{place}: labels alone change nothing. Add dotted paths beside them.")


def _labelled(kind: str, columns: list[Swept]) -> Axis:
    """Return the axis with its labels first and as text, once each is known to name one thing."""
    named = [column for column in columns if column.path == LABEL]
    rest = [column for column in columns if column.path != LABEL]
    if not (named and rest):
        return Axis(kind, rest)
    if len(named) > 1:
        raise InputError(f"{named[1].place}: give either label or condition, not both.")
    meanings: dict[str, list[Any]] = {}
    for row, label in enumerate(named[0].values):
        if label is ABSENT or label in (None, ""):
            raise InputError(f"{named[0].place_of(row)}: this condition has no label.")
        meaning = [value_key(column.values[row]) for column in rest]
        if meanings.setdefault(show(label), meaning) != meaning:
            raise InputError(
                f"{named[0].place_of(row)}: two different conditions have the label {brief(label)}."
            )
    return Axis(kind, [named[0]._replace(values=list(map(show, named[0].values))), *rest])


def _is_count(path: KeyPath) -> bool:
    return path in (("seed",), ("steps",)) or (path[0], *path[2:]) == ("agents", "count")
