"""Expands a file and its command-line changes into one variant of the file per condition."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sim_core.errors import InputError, suggest
from sim_core.experiment import exclusions, secrets
from sim_core.experiment.axes import (
    LABEL,
    Axis,
    AxisReader,
    Swept,
    always,
    refuse_excess,
    with_ranges,
)
from sim_core.experiment.document import KeyPath, Node
from sim_core.experiment.mistakes import ConfigError, dotted, validate
from sim_core.experiment.outcomes import Replicates
from sim_core.experiment.outline import outline_of
from sim_core.experiment.paths import (
    ABSENT,
    MOST_LISTED,
    column_names,
    read_value,
    read_values,
    show,
    split_assignment,
    split_path,
    value_at,
    with_value,
)
from sim_core.experiment.schema import (
    MAX_RUNS,
    OPERATIONAL,
    OPERATIONAL_OF_MODEL,
    Experiment,
    Operation,
    spell_out,
)
from sim_core.experiment.spec import Table
from sim_core.experiment.sweeps import Sweep

_NOT_OF_A_CONDITION = ("sweep", "outcomes", "variants", "hypotheses")

ParametersIn = Callable[[dict[str, Any]], Iterable[KeyPath]]
"""Lists the paths that an experiment's modules and policies take, written or not."""


@dataclass(frozen=True)
class Variant:
    """The file with one row of each axis filled in. `picks` are the rows' positions."""

    data: dict[str, Any]
    picks: tuple[int, ...]
    label: str | None = None


class Design:
    """An experiment before its worlds and policies are known. Raises `InputError`.

    With `unnarrowed`, a path that the file sweeps keeps its values, whatever the flags give it.
    """

    def __init__(
        self,
        root: Node,
        source: str,
        sets: Sequence[str] = (),
        sweeps: Sequence[str] = (),
        *,
        unnarrowed: bool = False,
    ) -> None:
        self._unnarrowed = unnarrowed
        self._root = root
        self._source = source
        self._set_paths: list[KeyPath] = []
        self._axes: list[Axis] = []
        self._kept: list[bool] = [True]
        self._flags: dict[KeyPath, Axis] = {}
        self.notices: list[str] = []
        if not isinstance(root.value, dict):
            raise InputError(
                f"{source}:{root.line}: an experiment is a mapping with the keys steps, "
                "environment and agents. `simsweep new` writes one to start from."
            )
        self._data = spell_out(root.value)
        self._parameters: Callable[[], list[KeyPath]] | None = None
        self._sweeps = [_assigned(text, "--sweep", read_values) for text in sweeps]
        self._later_sets = []  # Those by a last part, which only the world can complete.
        self.replicates: Replicates | None = None
        try:
            for text, value in (_assigned(text, "--set", read_value) for text in sets):
                if text.partition(".")[0] in Experiment.model_fields:
                    self._set(text, value)
                else:
                    self._later_sets.append((text, value))
            if isinstance(self._data.get("replicates"), dict):
                self.replicates = validate(Replicates, self._data["replicates"], ("replicates",))
                self._data["replicates"] = self.replicates.max
            fixed = {key: self._data[key] for key in OPERATIONAL if key in self._data}
            self.operation = validate(Operation, fixed, ())
        except ConfigError as mistake:
            raise self.locate(mistake) from None

    def texts(self) -> Iterator[tuple[KeyPath, str]]:
        """Yield every text in the file and the flags. One in a flag is as if in `sweep.grid`."""
        yield from _texts_in(self._data, ())
        for text, value in (*self._later_sets, *self._sweeps):
            yield from _texts_in(value, ("sweep", "grid", text))

    def expand(
        self, table_of: Callable[[Any, KeyPath], Table], parameters_in: ParametersIn
    ) -> None:
        """Read the designs. Call this once, before anything but `operation` and `texts` is used."""
        self._parameters = functools.cache(lambda: list(parameters_in(self._data)))
        for text, value in self._later_sets:
            self._set(text, value)
        for text, values in self._sweeps:
            place = f"--sweep {text}"
            if (path := self._sweepable(text, place, from_file=False)) in self._flags:
                raise InputError(f"{place} is given twice.")
            column = Swept(path, with_ranges(values, place), place, always(place))
            self._flags[path] = Axis("flag", [column])
        sweep = self.operation.sweep or Sweep.model_construct()
        reader = AxisReader(self._data, self._place, self._claim)
        for text, values in (sweep.grid or {}).items():
            self._add(reader.grid(text, values))
        if sweep.zip:
            self._add(reader.zip(sweep.zip))
        if isinstance(sweep.table, str | dict):
            name = sweep.table if isinstance(sweep.table, str) else sweep.table["file"]
            self._add(reader.table(name, table_of(sweep.table, ("sweep", "table"))))
        elif sweep.table:
            self._add(reader.rows(sweep.table))
        for axis in self._flags.values():
            self._add(axis)
        if sample := sweep.sample:
            self._add(reader.sample(sample, [axis.size for axis in self._axes]))
        self.notices += reader.notices
        refuse_excess(self.place, (axis.size for axis in self._axes), len(self.paths))
        self._exclude(sweep.exclude)
        for name, changes in self.operation.variants.items():
            for text in changes:
                place = f"{self._place(('variants', name))}: variants.{name}"
                if _is_operational(self._resolved(text, place)):
                    raise InputError(f"{place}: {text} changes no run's result.")
        if (runs := sum(self._kept) * self.operation.replicates) > MAX_RUNS:
            raise InputError(
                f"{self._place(('replicates',))}: the sweep has {runs:,} runs, "
                f"more than the limit of {MAX_RUNS:,}."
            )

    @property
    def data(self) -> dict[str, Any]:
        """The file with `--set` applied, and no swept value."""
        return self._data

    @property
    def paths(self) -> list[KeyPath]:
        """The swept paths, in the order of `swept_values`. Labels count as one."""
        return [column.path for axis in self._axes for column in axis.columns]

    @property
    def place(self) -> str:
        """Where the sweep was written."""
        return self._axes[0].columns[0].place if self._axes else self._source

    def outline(self, labels: Sequence[str]) -> dict[str, Any]:
        """Return what analyses need to know. `labels` names each variant's condition, in order."""
        sample = self.operation.sweep.sample if self.operation.sweep else None
        return outline_of(self._axes, sample, self._kept, labels)

    def variants(self) -> Iterator[Variant]:
        """Yield every condition, the last axis changing fastest."""
        base = {key: value for key, value in self._data.items() if key not in _NOT_OF_A_CONDITION}
        columns = [(at, column) for at, axis in enumerate(self._axes) for column in axis.columns]
        outermost_first = sorted(columns, key=lambda pair: len(pair[1].path))
        names = column_names(self.paths, ())
        # A label stands for the values of its own axis, and not for those it is crossed with.
        named = next((at for at, column in columns if column.path == LABEL), None)
        combinations = itertools.product(*(range(axis.size) for axis in self._axes))
        for picks in itertools.compress(combinations, self._kept):
            data = base
            for at, column in outermost_first:
                if column.path != LABEL and (value := column.values[picks[at]]) is not ABSENT:
                    try:
                        data = spell_out(with_value(data, column.path, value))
                    except ConfigError as mistake:
                        raise InputError(f"{column.place}: {mistake.message}") from None
            if named is None:
                yield Variant(data, picks)
                continue
            given = zip(names, columns, self.swept_values(Variant(data, picks)), strict=True)
            crossed = [f"{name}={show(value)}" for name, (at, _), value in given if at != named]
            label = self._axes[named].columns[0].values[picks[named]]
            yield Variant(data, picks, ", ".join([label, *crossed]))

    def swept_values(self, variant: Variant) -> list[Any]:
        """Return the value that each path has in `variant`: the file's, where a table has none."""
        return [
            value_at(variant.data, c.path) if c.values[row] is ABSENT else c.values[row]
            for c, row in self._picked(variant)
        ]

    def refuse_keys(self, known: list[str]) -> None:
        """Raise `InputError` if the file or a flag holds one of the `known` keys, or another."""
        try:
            secrets.refuse_keys(self._data, known)
        except ConfigError as mistake:
            raise self.locate(mistake) from None
        for column in (column for axis in self._flags.values() for column in axis.columns):
            try:
                secrets.refuse_keys({dotted(column.path): list(column.values)}, known)
            except ConfigError as mistake:
                raise InputError(f"{column.place}: {mistake.message}") from None

    def locate(self, mistake: ConfigError, variant: Variant | None = None) -> InputError:
        """Return `mistake` as an error that starts with where its value was written."""
        picked = self._picked(variant) if variant else []
        picked = [(c, row) for c, row in picked if c.values[row] is not ABSENT]
        for column, row in sorted(picked, key=lambda pair: -len(pair[0].path)):
            if _within(mistake.path, column.path):
                fraction = column.range and "must be a whole number" in mistake.message
                hint = " Give its range as {low: ..., high: ..., integer: true}." * bool(fraction)
                return InputError(f"{column.place_of(row)}: {mistake.message}{hint}")
            unwritten = value_at(self._data, mistake.path, ABSENT) is ABSENT
            if _within(column.path, mistake.path) and unwritten:
                return InputError(f"{column.place}: {mistake.message}")
        given = ", ".join(f"{dotted(c.path)}={show(c.values[row], 60)}" for c, row in picked)
        related = any(_within(column.path, mistake.path) for column, _ in picked)
        context = f" (With {given}.)" if related and "models" not in mistake.path[:1] else ""
        return InputError(f"{self._place(mistake.path)}: {mistake.message}{context}")

    def _picked(self, variant: Variant) -> list[tuple[Swept, int]]:
        picks = zip(self._axes, variant.picks, strict=True)
        return [(column, row) for axis, row in picks for column in axis.columns]

    def _place(self, path: KeyPath) -> str:
        for set_path in reversed(self._set_paths):
            added = _within(set_path, path) and path[:1] and path[0] not in self._root.parts
            if _within(path, set_path) or added:
                return f"--set {dotted(set_path)}"
        line = self._root.line_of(path)
        return f"{self._source}:{line}" if line else self._source

    def _path(self, text: str) -> KeyPath:
        """Return the keys of a dotted path, of which the last parts do where they are unique."""
        path = split_path(text, self._data)
        if path[0] in Experiment.model_fields or self._parameters is None:
            return path
        taken = self._parameters()
        found = [p for p in taken if p[-len(path) :] == path]
        found = found or [p for p in _paths_in(self._data) if p[-len(path) :] == path]
        if len(found) > 1:
            listed = ", ".join(map(dotted, found[:MOST_LISTED]))
            raise ConfigError(path, f"{text} may be any of {listed}. Give more of its path.")
        if not found:
            ends = [dotted(p[-len(path) :]) for p in taken]
            if not (hint := suggest(str(path[0]), Experiment.model_fields)).startswith("Did"):
                hint = suggest(text, [*ends, *Experiment.model_fields])
                raise ConfigError(path, f"the experiment has no key or parameter {text!r}. {hint}")
            # A slip in a parameter's name may resemble a key too.
            near = suggest(text, ends) if len(path) == 1 else ""
            hint += f" Or {near.removeprefix('Did you mean ')}" * near.startswith("Did")
            raise ConfigError(path, f"the experiment has no key {path[0]!r}. {hint}")
        return found[0]

    def _set(self, text: str, value: Any) -> None:
        try:
            path = self._path(text)
            self._data = spell_out(with_value(self._data, path, value))
        except ConfigError as mistake:
            raise InputError(f"--set {text}: {mistake.message}") from None
        self._set_paths.append(path)

    def _resolved(self, text: str, place: str) -> KeyPath:
        try:
            return self._path(text)
        except ConfigError as mistake:
            raise InputError(f"{place}: {mistake.message}") from None

    def _sweepable(self, text: str, place: str, *, from_file: bool) -> KeyPath:
        if _is_operational(path := self._resolved(text, place)):
            raise InputError(f"{place}: {text} cannot be swept, as it changes no run's result.")
        for set_path in () if from_file and path in self._set_paths else self._set_paths:
            if _within(set_path, path):
                raise InputError(f"{place}: sweeping {text} would undo --set {dotted(set_path)}.")
        return path

    def _claim(self, text: str, place: str) -> KeyPath | None:
        """Return the keys of a path that the file sweeps, or None if a flag has taken it over."""
        path = self._sweepable(text, place, from_file=True)
        if self._unnarrowed:
            self._flags.pop(path, None)
            return path
        if path in self._set_paths:
            self.notices.append(f"--set fixes {text}, so it is not swept.")
        elif path in self._flags:
            self._add(self._flags[path])
        else:
            return path
        return None

    def _add(self, axis: Axis) -> None:
        if axis.columns and not any(axis is earlier for earlier in self._axes):
            paths = self.paths
            for column in axis.columns:
                if column.path in paths:
                    raise InputError(f"{column.place}: {dotted(column.path)} is swept twice.")
                paths.append(column.path)
            self._axes.append(axis)

    def _exclude(self, given: list[dict[str, Any]]) -> None:
        at = ("sweep", "exclude")

        def term(rule: int, text: str, wanted: Any) -> exclusions.Term:
            place = self._place((*at, rule, text))
            path = LABEL if (text,) == LABEL else self._sweepable(text, place, from_file=True)
            return exclusions.Term(path, wanted, place)

        rules = [[term(n, *pair) for pair in rule.items()] for n, rule in enumerate(given)]
        fixed = {path: value_at(self._data, path) for path in self._set_paths}
        self._kept = exclusions.kept(self._axes, rules, fixed).tolist()
        if not any(self._kept):
            raise InputError(f"{self._place(at)}: exclude leaves no condition to run.")


def _is_operational(path: KeyPath) -> bool:
    of_model = path[0] == "models" and len(path) > 2 and path[2] in OPERATIONAL_OF_MODEL
    return path[0] in OPERATIONAL or of_model or (path[0], *path[2:]) == ("agents", "isolation")


def _paths_in(data: dict[str, Any]) -> Iterator[KeyPath]:
    for key, value in data.items():
        yield (key,)
        if isinstance(value, dict) and key not in OPERATIONAL:
            yield from ((key, *inner) for inner in _paths_in(value))


def _texts_in(value: Any, at: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, str):
        yield at, value
    elif isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts_in(part, (*at, key))


def _assigned(assignment: str, flag: str, read: Callable[[str, str], Any]) -> tuple[str, Any]:
    text, given = split_assignment(assignment, flag)
    return text, read(given, f"{flag} {text}")


def _within(path: KeyPath, outer: KeyPath) -> bool:
    return path[: len(outer)] == outer
