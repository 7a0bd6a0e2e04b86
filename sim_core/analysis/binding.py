"""Makes each name in a query mean the column that its writer means, or refuses the query."""

import json
import re
from collections.abc import Callable, Mapping, Sequence

import duckdb

from sim_core.analysis.scopes import Mention, Reference, Scopes
from sim_core.errors import InputError
from sim_core.experiment.spec import Plan

# The SQL schema that has each table with the swept columns added.
WITH_SWEPT = "with_swept"

_TABLE_PATH = re.compile(rb'(?:"?(?:memory|main)"?\s*\.\s*){0,2}', re.I)
_USING_RUN = re.compile(rb"using\s*\((?=[^()]{0,200}\brun_id\b)", re.I)
_RENAMED = re.compile(r"(?:metric_|swept_)+(.+)")


def swept_columns(plans: Sequence[Plan]) -> list[str]:
    """Return the columns of `runs` that a query can use in any table."""
    swept = (name for plan in plans for name in plan.columns)
    return list(dict.fromkeys(["condition", "replicate", "arm", *swept]))


def with_swept_columns(
    connection: duckdb.DuckDBPyConnection,
    sql: str,
    plans: Sequence[Plan],
    columns: Mapping[str, Sequence[str]],
    notify: Callable[[str], None],
) -> str:
    """Return `sql`, reading from `WITH_SWEPT` each table of which it uses a swept column.

    `columns` has those of `runs`, and of the other tables that it names. Raises `InputError`.
    """
    swept = {name.lower() for name in swept_columns(plans)}
    # SQL ignores case, so `runs` renames the second of two names that differ only in that.
    renamed = {m[1]: m[0] for m in map(_RENAMED.fullmatch, columns["runs"]) if m}
    wanted = swept | {name.lower() for name in renamed}
    if not any(name in sql.lower() for name in wanted):
        return sql
    scopes = _scopes(connection, sql, columns)
    lacking: set[Mention] = set()
    for reference in scopes.references(lambda name: name.lower() in wanted):
        name, tables = reference.spelling, {mention.table for mention in reference.tables}
        is_swept = name.lower() in swept
        if is_swept and reference.skips_a_subquery:
            raise InputError(
                f"{name} is no column of the subquery's own source, so it would mean the outer "
                f"query's. Select {name} in that source, or put the outer table's name before it."
            )
        if is_swept and not reference.is_own:
            lacking |= reference.tables
        elif is_swept and not reference.is_qualified:
            _mind_own_column(reference, plans, notify)
        if name in renamed and ("runs" in tables or not reference.is_own):
            _mind_renamed_column(name, renamed[name], columns["runs"], notify)
    if lacking and any(join["ref_type"] == "NATURAL" for join in scopes.nodes("JOIN")):
        raise InputError(
            "A NATURAL JOIN would also match the swept columns, and lose rows. Name the keys, "
            "as in `join agents using (run_id, agent)`."
        )
    text = sql.encode()
    for offset in sorted((mention.offset for mention in lacking), reverse=True):
        text = text[:offset] + _TABLE_PATH.sub(f"{WITH_SWEPT}.".encode(), text[offset:], count=1)
    return text.decode()


def joined_within_folders(
    connection: duckdb.DuckDBPyConnection, sql: str, notify: Callable[[str], None]
) -> str:
    """Return a query over dated folders, with `folder` added to its joins on `run_id`.

    One that compares or filters by `folder` is left as it is. Raises `InputError`.
    """
    if "run_id" not in sql.lower():
        return sql
    scopes = _scopes(connection, sql, {})

    def compares(name: str, least: int) -> bool:
        sides = (
            [node[side].get("column_names", [""])[-1].lower() for side in ("left", "right")]
            for kind in ("EQUAL", "NOTEQUAL", "LESSTHAN", "GREATERTHAN")
            for node in scopes.nodes(f"COMPARE_{kind}")
        )
        return any(names.count(name) >= least for names in sides)

    keys = [{key.lower() for key in join["using_columns"]} for join in scopes.nodes("JOIN")]
    is_joined = compares("run_id", 2) or any("run_id" in of and "folder" not in of for of in keys)
    is_by_folder = re.search(r'\.\s*"?folder\b', sql, re.I) or compares("folder", 1)
    if is_by_folder or not is_joined:
        return sql
    if compares("run_id", 2):
        raise InputError("Dated folders share their run ids, so join `using (folder, run_id)`.")
    notify("Dated folders share their run ids, so they are joined `using (folder, run_id)`.")
    text = sql.encode()
    for offset, kind in reversed(duckdb.tokenize(sql)):
        if kind == duckdb.token_type.keyword and (using := _USING_RUN.match(text, offset)):
            listed = text[using.end() : text.index(b")", using.end())].lower()
            added = b"" if re.search(rb"\bfolder\b", listed) else b"folder, "
            text = text[: using.end()] + added + text[using.end() :]
    return text.decode()


def _scopes(
    connection: duckdb.DuckDBPyConnection, sql: str, columns: Mapping[str, Sequence[str]]
) -> Scopes:
    ((tree,),) = connection.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
    lowered = {table: {name.lower() for name in names} for table, names in columns.items()}
    return Scopes(json.loads(tree), lowered)


def _mind_own_column(
    reference: Reference, plans: Sequence[Plan], notify: Callable[[str], None]
) -> None:
    """Deal with a table's own column that has the name of a swept one."""
    name = reference.spelling
    for table in sorted({mention.table for mention in reference.tables} - {"runs"}):
        advice = f"write {table}.{name}, or `join runs using (run_id)` and write runs.{name}."
        added = (column.name for plan in plans for column in plan.tables.get(table, []))
        if name.lower() in added:
            raise InputError(f"Both {table} and runs have a column {name}. To say which, {advice}")
        if (table, name.lower()) != ("calls", "model"):  # There, the two hold the same.
            notify(f"{name} is here the column of {table}, not the swept one. To choose, {advice}")


def _mind_renamed_column(
    name: str, renamed: str, of_runs: Sequence[str], notify: Callable[[str], None]
) -> None:
    """Deal with the name of a metric or swept path that `runs` holds under another."""
    for taken in (column for column in of_runs if column.lower() == name.lower()):
        if taken != name:
            raise InputError(
                f"SQL ignores case, so {name} would be the column {taken}. Write {renamed} for "
                f"{name}, or {taken} for {taken}."
            )
        notify(f"Two columns of runs are named {name}. This is the first; the other is {renamed}.")
