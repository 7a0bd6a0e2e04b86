"""Gives each agent of a group its persona, and the table `agents` its columns."""

import functools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from numpy.random import Generator

from sim_core.env.streams import stream
from sim_core.experiment.personas import FLAGS, Personas
from sim_core.experiment.spec import Column, Table
from sim_core.store.schemas import LIFE

_WHOLE = re.compile(r"0|-?[1-9]\d{0,14}")
_DECIMAL = re.compile(r"-?(0|[1-9]\d{0,14})\.\d{1,17}")
_REAL = re.compile(r"-?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][-+]?\d{1,3})?")


class Casting:
    """Makes one run's personas, from what is `given` for each group that has any."""

    def __init__(
        self,
        given: Mapping[str, Personas],
        groups: Collection[str],
        data: Mapping[str, Table],
        seed: int,
        replicate: int,
    ) -> None:
        self._given, self._groups, self._data = given, groups, data
        self._seed, self._replicate = seed, replicate

    def cast(self, group: str, count: int, earlier: int) -> list[dict[str, str]]:
        """Return a persona for each of `count` agents of a group that has had `earlier` ones."""
        if (personas := self._given.get(group)) is None:
            return []
        rng = self._stream("personas", group, earlier)
        found: list[dict[str, str]] = [{} for _ in range(count)]
        if personas.file:
            table, rows = self._data[personas.file], self._rows(personas, count, earlier, rng)
            found = [dict(zip(table.columns, table.rows[row], strict=True)) for row in rows]
        columns = {name: draw.values(count, rng) for name, draw in sorted(personas.draw.items())}
        if personas.assign:
            columns |= personas.assigned(count, self._stream("assignment", group, earlier))
        for attribute, values in columns.items():
            for persona, value in zip(found, values, strict=True):
                persona[attribute] = value
        return found

    def rows_of_founders(self, group: str, count: int) -> list[int]:
        """Return which row of its file each of a group's first agents is."""
        return self._rows(self._given[group], count, 0, self._stream("personas", group, 0))

    def hidden(self, group: str) -> frozenset[str]:
        """Return the attributes that a group's prompts do not list."""
        if (personas := self._given.get(group)) is None:
            return frozenset()
        names = [*(self._data[personas.file].columns if personas.file else ()), *personas.draw]
        return frozenset(n for n in (*names, *personas.assign) if not personas.is_shown(n))

    def _stream(self, what: str, group: str, earlier: int) -> Generator:
        name = f"{what} {group}" + f" from {earlier}" * bool(earlier)
        return stream(self._seed, self._replicate, name)

    def _rows(self, personas: Personas, count: int, earlier: int, rng: Generator) -> list[int]:
        """A file's rows are taken in order, or sampled without replacement, while they last."""
        size = len(self._data[str(personas.file)].rows)
        if personas.sample:
            drawn = (
                rng.permutation(size)[:count] if count <= size else rng.integers(size, size=count)
            )
            return list(drawn.tolist())
        rows = [*range(earlier, min(earlier + count, size))]
        more = count - len(rows)
        return rows + (rng.integers(size, size=more).tolist() if more else [])

    @functools.cached_property
    def kinds(self) -> dict[str, type]:
        """The type that holds each attribute of all agents. Whole numbers with gaps are floats."""
        of_groups = [_possible_values(personas, self._data) for personas in self._given.values()]
        of_groups += [{}] * (len(self._groups) - len(self._given))
        kinds: dict[str, type] = {}
        for name in dict.fromkeys(name for of_group in of_groups for name in of_group):
            values = {value for of_group in of_groups for value in of_group.get(name, [""])}
            given = values - {""}
            if given and {value.lower() for value in given} <= FLAGS.keys():
                kinds[name] = bool
            elif given and all(map(_REAL.fullmatch, given)):
                kinds[name] = int if all(map(_WHOLE.fullmatch, values)) else float
            else:
                kinds[name] = str
        return kinds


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
        for name, values in _possible_values(personas, data).items():
            kinds.setdefault(column_name(name), set()).update(map(_kind, filter(None, {*values})))
    return [column for column in named if column.name not in kinds] + [
        Column(
            name, next((k for k in ("str", "float", "int") if k in of), "str"), "From the persona"
        )
        for name, of in kinds.items()
    ]


def with_life(columns: list[Column], swept: Collection[str]) -> list[Column]:
    """Return the columns, and after them `born`, `died` and `parent` under names that are free."""
    columns = list(columns)
    for own in LIFE:
        name = own.name
        while name in (*map(str.lower, swept), *(column.name for column in columns)):
            name = f"agent_{name}"
        columns.append(Column(name, own.kind, own.description))
    return columns


def _possible_values(personas: Personas, data: Mapping[str, Table]) -> dict[str, Sequence[str]]:
    """Return, by attribute, all values of a file, and values that are typical of a draw."""
    table = data[personas.file] if personas.file else Table([], [])
    given = dict(zip(table.columns, zip(*table.rows, strict=True), strict=True))
    drawn = {name: draw.examples() for name, draw in personas.draw.items()}
    return {**given, **drawn, **personas.levels}


def _kind(value: str) -> str:
    return "int" if _WHOLE.fullmatch(value) else "float" if _DECIMAL.fullmatch(value) else "str"
