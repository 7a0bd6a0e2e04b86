"""The rows of a step that are not decisions or metrics: modules' own, asks, surveys and spans."""

import re
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from sim_core.errors import RunFailed, brief, suggest
from sim_core.experiment.spec import Column

_KINDS: dict[Any, tuple[str, Any, str]] = {
    int: ("int", Integral, "iu"),
    float: ("float", Real, "iuf"),
    str: ("str", str, "U"),
    bool: ("bool", bool, "b"),
}
_NAME = re.compile(r"[a-z][a-z0-9_]{0,59}")


@dataclass
class Now:
    """The step in progress, which is 0 during set-up, and the simulated time."""

    step: int = 0
    start: datetime | None = None
    tick: timedelta = timedelta()

    @property
    def time(self) -> datetime | None:
        """The time of this step, or None without a clock."""
        return self.start and self.start + self.tick * max(self.step - 1, 0)


class Chunk(NamedTuple):
    """Some rows of one table and step, by column."""

    table: str
    step: int
    size: int
    columns: dict[str, Any]


class Sink:
    """`recorded` holds modules' rows, which a failed ask takes back. `logged` rows always stay."""

    def __init__(self, now: Now) -> None:
        self._now = now
        self.recorded: list[Chunk] = []
        self.logged: list[Chunk] = []

    def log(self, table: str, step: int | None = None, **row: Any) -> None:
        """Add one row to a table of simsweep's own, by default for the step in progress."""
        step = self._now.step if step is None else step
        self.logged.append(Chunk(table, step, 1, {k: [v] for k, v in row.items()}))

    def log_many(self, table: str, size: int, **columns: Any) -> None:
        """Add rows to such a table. A value that is no list or array stands for a whole column."""
        whole = {
            k: v if isinstance(v, list | np.ndarray) else [v] * size for k, v in columns.items()
        }
        if size:
            self.logged.append(Chunk(table, self._now.step, size, whole))

    def record(self, module: Any, table: str, values: Mapping[str, Any]) -> None:
        """Add rows to a module's table. Raises `RunFailed` if they are not as it declared."""
        where = f"{type(module).__name__}.record({table!r})"
        if table not in module.tables:
            raise RunFailed(f"{where}: `tables` has no such table. {suggest(table, module.tables)}")
        declared = module.tables[table]
        for name in sorted(values.keys() - declared.keys()):
            raise RunFailed(f"{where}: there is no column {name!r}. {suggest(name, declared)}")
        values = {k: v.item() if isinstance(v, np.generic) else v for k, v in values.items()}
        several = {k for k, v in values.items() if isinstance(v, list | tuple | range | np.ndarray)}
        if len(sizes := {len(values[name]) for name in several} or {1}) > 1:
            raise RunFailed(f"{where}: the columns differ in length.")
        (size,), columns = sizes, {}
        for name, given in values.items():
            column = given if name in several else [given] * size
            columns[name] = _checked(column, _kind_of(declared[name]), f"{where}: {name}")
        if size:
            self.recorded.append(Chunk(f"{module.name}_{table}", self._now.step, size, columns))

    def take(self) -> list[Chunk]:
        """Return all rows so far, and start anew."""
        chunks = self.recorded + self.logged
        self.recorded.clear()
        self.logged.clear()
        return chunks


def columns_of(module: Any) -> dict[str, list[Column]]:
    """Return the tables that a module class declares, by full name. Raises `TypeError`."""
    found = {}
    for table, columns in module.tables.items():
        name = f"{module.name}_{table}"
        if not all(map(_NAME.fullmatch, [name, *columns])) or {"run_id", "step"} & {*columns}:
            raise TypeError(
                f"the table {name!r} and its columns need lower-case names, without run_id and step"
            )
        found[name] = [
            Column(key, _KINDS[_kind_of(hint)][0], str(getattr(hint, "__metadata__", [key])[0]))
            for key, hint in columns.items()
        ]
    return found


def _kind_of(hint: Any) -> Any:
    kind = typing.get_args(hint)[0] if typing.get_origin(hint) is typing.Annotated else hint
    if kind not in _KINDS:
        raise TypeError(f"a column is int, float, str or bool, not {kind}")
    return kind


def _checked(values: Any, kind: Any, where: str) -> Any:
    name, scalar, dtypes = _KINDS[kind]
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in dtypes != "U":
        return values.astype(kind)
    values = [v.item() if isinstance(v, np.generic) else v for v in values]
    for value in values:
        fits = isinstance(value, scalar) and (kind is not int or abs(value) < 2**63)
        if value is not None and not fits:
            raise RunFailed(f"{where} is declared as {name}, which {brief(value)} is not.")
    if kind is str:
        return [value and value.encode(errors="replace").decode() for value in values]
    return [None if value is None else kind(value) for value in values]
