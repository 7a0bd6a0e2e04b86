"""Finds the first row in which recomputed tables differ from the recorded ones."""

import contextlib
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds

from sim_core.errors import InputError, brief

FEW_ROWS = 20_000

# Timings, and what says how a run was carried out rather than what came of it.
_NOT_COMPARED = {
    "spans": None,
    "runs": ("error", "plugin_hash"),
    "agents": ("env_agent", "born"),  # Results of release 0.1.0 lack these.
    "judgements": ("error",),
}
# Within a step, causes come before their effects.
_ORDER = ("agents", "calls", "asks", "surveys", "tool_calls", "turns", "decisions")
_NAMING = ("turn", "name", "purpose", "attempt", "question", "group", "module", "outcome")
_LAST = 2**62


class Difference(NamedTuple):
    """`step` and `agent` are None where the rows do not tell them."""

    run_id: str
    step: int | None
    agent: int | None
    table: str
    detail: str


class TableComparison(NamedTuple):
    """How many recorded rows were compared, the runs that differ, and where the first does."""

    rows: int
    differing: int
    first: Difference | None


def compare(
    recorded: Mapping[str, ds.Dataset],
    recomputed: Mapping[str, ds.Dataset],
    reach: Mapping[str, int | None],
    scratch: Path,
) -> TableComparison:
    """Compare all rows but those past the step that `reach` gives for an unfinished run.

    `reach` has every run, in order. Raises `InputError` if a recorded table cannot be read.
    """
    rows, differing, firsts = 0, set[str](), []
    with contextlib.ExitStack() as stack:
        connection = functools.cache(lambda: stack.enter_context(_connect(reach, scratch)))
        for name in recomputed:
            if (left_out := _NOT_COMPARED.get(name, ())) is None:
                continue
            try:
                if _plainly_equal(recorded[name], recomputed[name], left_out):
                    rows += recorded[name].count_rows()
                    continue
                table = _UnmatchedRows(
                    connection(), name, recorded[name], recomputed[name], left_out
                )
                rows += table.rows
                differing |= table.differing()
                firsts += table.first()
            except (duckdb.Error, pa.ArrowException, OSError) as error:
                cause = str(error).partition("\n")[0]
                raise InputError(f"The table {name} cannot be compared: {cause}") from None
    return TableComparison(rows, len(differing), min(firsts)[1] if firsts else None)


def _plainly_equal(recorded: ds.Dataset, recomputed: ds.Dataset, left_out: tuple[str, ...]) -> bool:
    """Spare a small table the SQL, which takes longer to plan than to run."""
    if recorded.schema != recomputed.schema or recorded.count_rows() > FEW_ROWS:
        return False
    columns = [name for name in recomputed.schema.names if name not in left_out]
    one, other = (table.to_table(columns).sort_by("run_id") for table in (recorded, recomputed))
    return bool(one.equals(other))


def _connect(reach: Mapping[str, int | None], scratch: Path) -> duckdb.DuckDBPyConnection:
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    connection = duckdb.connect(config={**offline, "temp_directory": str(scratch)})
    connection.execute("SET enable_progress_bar = false")
    runs = {
        "id": pa.array(list(reach), pa.string()),
        "position": pa.array(range(len(reach)), pa.int64()),
        "until": pa.array(list(reach.values()), pa.int64()),
    }
    connection.register("reach", pa.table(runs))
    return connection


class _UnmatchedRows:
    """One table's unmatched rows. Its own columns go by number, so that no name is SQL."""

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        name: str,
        recorded: ds.Dataset,
        recomputed: ds.Dataset,
        left_out: tuple[str, ...],
    ) -> None:
        self._connection, self._name = connection, name
        names = dict.fromkeys([*recomputed.schema.names, *recorded.schema.names])
        self._columns = [column for column in names if column not in left_out]
        for side, table in (("recorded", recorded), ("recomputed", recomputed)):
            connection.register(f"all_{side}", table)
            connection.execute(f"CREATE OR REPLACE VIEW {side} AS {self._select(side, table)}")
        connection.execute(
            "CREATE OR REPLACE TABLE unmatched AS "
            "SELECT *, 0 AS side FROM (FROM recorded EXCEPT ALL FROM recomputed) UNION ALL "
            "SELECT *, 1 FROM (FROM recomputed EXCEPT ALL FROM recorded)"
        )
        self.rows: int = connection.execute("SELECT count(*) FROM recorded").fetchall()[0][0]

    def differing(self) -> set[str]:
        found = self._connection.execute("SELECT DISTINCT run FROM unmatched").fetchall()
        return {run_id for (run_id,) in found}

    def first(self) -> list[tuple[tuple[Any, ...], Difference]]:
        naming = [f"c{n}" for n, column in enumerate(self._columns) if column in _NAMING]
        order = ["position", "run", "step", "agent NULLS FIRST", *naming, "side"]
        if self._name == "decisions":
            # One agent's action can change everyone's reward, so changed actions come first.
            choice = (f"c{self._columns.index(column)}" for column in ("action", "status"))
            order.insert(3, f"count(*) OVER (PARTITION BY run, step, agent, {', '.join(choice)})")
        query = f"FROM unmatched ORDER BY {', '.join(order)} LIMIT 2"
        rows = self._connection.sql(query).to_arrow_table().to_pylist()
        if not rows:
            return []
        row, other = rows[0], rows[-1]
        values = [{c: r[f"c{n}"] for n, c in enumerate(self._columns)} for r in (row, other)]
        paired = row["side"] < other["side"] and all(
            row[key] == other[key] for key in ("run", "step", "agent", *naming)
        )
        if paired:
            old, new = values
            column = next((c for c in old if repr(old[c]) != repr(new[c])), "run_id")
            of = f" of {old['name']}" if self._name == "metrics" else ""
            was, now = _from_where_they_part(old[column], new[column])
            detail = f"{self._name}.{column}{of} was {was}, and is now {now}."
        elif row["side"]:
            detail = f"The table {self._name} lacks a row that the replay gives."
        else:
            detail = f"The table {self._name} has a row that the replay does not give."
        rank = _ORDER.index(self._name) if self._name in _ORDER else len(_ORDER)
        step = {"agents": 0, "runs": _LAST}.get(self._name, row["step"] or 0)
        key = (row["position"], str(row["run"]), step, rank, self._name)
        return [(key, Difference(row["run"], row["step"], row["agent"], self._name, detail))]

    def _select(self, side: str, table: ds.Dataset) -> str:
        names = table.schema.names

        def column(name: str, absent: bool = False) -> str:
            return f"t.a{names.index(name)}" if name in names and not absent else "NULL"

        # `runs` may have a swept parameter or a metric of these names.
        step, agent = (column(name, self._name == "runs") for name in ("step", "agent"))
        own = ", ".join(f"{column(name)} AS c{n}" for n, name in enumerate(self._columns))
        reached = "false" if self._name == "runs" else f"until > 0 AND coalesce({step}, 0) <= until"
        return (
            f"SELECT coalesce(position, {_LAST}) AS position, {column('run_id')} AS run, "
            f"{step}::BIGINT AS step, TRY_CAST({agent} AS BIGINT) AS agent, {own} "
            f"FROM all_{side} t({', '.join(f'a{n}' for n in range(len(names)))}) "
            f"LEFT JOIN reach ON id = {column('run_id')} WHERE until IS NULL OR ({reached})"
        )


def _from_where_they_part(old: Any, new: Any) -> tuple[str, str]:
    if isinstance(old, str) and isinstance(new, str):
        same = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), None)
        if (start := (min(len(old), len(new)) if same is None else same) - 30) > 0:
            old, new = f"...{old[start:]}", f"...{new[start:]}"
    return brief(old, 100), brief(new, 100)
