"""SQL over a folder's tables. It follows the commits, so it is consistent even during a sweep."""

import contextlib
import re
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import duckdb
import pyarrow as pa

from sim_core.analysis.binding import (
    WITH_SWEPT,
    joined_within_folders,
    swept_columns,
    with_swept_columns,
)
from sim_core.analysis.naming import listed
from sim_core.errors import InputError, brief
from sim_core.experiment.paths import choices
from sim_core.experiment.spec import Plan
from sim_core.store import layout
from sim_core.store.datasets import dataset
from sim_core.store.disk import Folder
from sim_core.store.opening import dated_in, open_view
from sim_core.store.view import View

MAX_SQL = 1_000_000
BATCH_ROWS = 65_536

# DuckDB would otherwise download an extension for a query that names an address.
_OFFLINE: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
_NO_COLUMN = re.compile(r'(?:Referenced column|column named|Column) "?([^"\s]+)"?')

# By the name of each dated folder, or under None for a folder that is read by itself.
_Sources = dict[str | None, tuple[Folder, View]]


@contextlib.contextmanager
def table_rows(
    folder: Folder, name: str, notify: Callable[[str], None], plan: Plan | None = None
) -> Iterator[pa.RecordBatchReader]:
    """Give one whole table, a batch at a time. `plan` is as for `open_view`."""
    sources = _sources(folder, plan)
    if name not in (tables := _tables(sources)):
        raise _no_table(name, tables)
    _mention_unfinished(folder, sources, notify)
    if None in sources:  # Not through SQL, which would drop the columns' descriptions.
        with _scratch() as scratch:
            yield dataset(*sources[None], name, scratch).scanner().to_reader()
    else:
        with _selected(sources, f"FROM {_quoted(name)}", notify) as rows:
            yield rows


def query_rows(
    folder: Folder,
    sql: str,
    notify: Callable[[str], None] = warnings.warn,
    plan: Plan | None = None,
    frames: Mapping[str, pa.Table] | None = None,
) -> contextlib.AbstractContextManager[pa.RecordBatchReader]:
    """Give the result of one SELECT statement, a batch at a time. Raises `InputError`.

    A folder of a schedule's dated folders is read as one, with the column `folder`. `frames` are
    the caller's own tables, by name.
    """
    if len(sql) > MAX_SQL:
        raise InputError(f"The query is longer than the limit of {MAX_SQL:,} characters.")
    if re.search(r"[\ud800-\udfff\0]", sql):
        raise InputError("The query is not valid UTF-8 text.")
    sources = _sources(folder, plan)
    _mention_unfinished(folder, sources, notify)
    return _selected(sources, sql, notify, frames)


def view_rows(
    folder: Folder, view: View, sql: str
) -> contextlib.AbstractContextManager[pa.RecordBatchReader]:
    """Do as `query_rows` does for a view. It uses one thread, so that sums are always the same."""
    return _selected({None: (folder, view)}, sql, lambda _: None, threads=1)


def _mention_unfinished(folder: Folder, sources: _Sources, notify: Callable[[str], None]) -> None:
    counts = Counter(status for _, view in sources.values() for status in view.statuses())
    if kinds := [f"{counts[s]:,} {s}" for s in ("failed", "paused", "pending") if counts[s]]:
        notify(
            f"{counts['done']:,} of the {counts.total():,} runs in {folder.root} are done, "
            f"with {listed(kinds)}. The others have partial rows or none, and no final values. "
            "To leave them out, `join runs using (run_id) where runs.status = 'done'`."
        )


def _sources(folder: Folder, plan: Plan | None) -> _Sources:
    try:
        return {None: (folder, open_view(folder, plan))}
    except InputError:
        found: _Sources = {}
        with contextlib.suppress(NotADirectoryError, PermissionError):
            for name in dated_in(folder):
                child = layout.open_folder(folder.root / name)
                if "experiment" in child.names("store"):  # Or its sweep is only just starting.
                    found[name] = (child, open_view(child))
        if not found:
            raise
        return found


def _tables(sources: _Sources) -> list[str]:
    return list({name: None for _, view in sources.values() for name in ["runs", *view.schemas]})


@contextlib.contextmanager
def _selected(
    sources: _Sources,
    sql: str,
    notify: Callable[[str], None],
    frames: Mapping[str, pa.Table] | None = None,
    **settings: int,
) -> Iterator[pa.RecordBatchReader]:
    config = _OFFLINE | settings
    with (
        _scratch() as scratch,
        duckdb.connect(config=config | {"temp_directory": str(scratch / "spill")}) as connection,
    ):
        # Even a SELECT can write, as through the function that makes DuckDB log to a file.
        connection.execute(
            "SET enable_progress_bar = false; SET TimeZone = 'UTC';"
            "SET enable_external_access = false; SET lock_configuration = true"
        )
        tables = _Tables(connection, sources, scratch)
        for name, frame in (frames or {}).items():
            if name.lower() in tables.names:
                raise InputError(f"{name} is a table of the sweep. Give your frame another name.")
            connection.register(name, frame)
        with _explained([*tables.names, *(frames or ())]):
            try:
                statements = connection.extract_statements(sql)
            except duckdb.ParserException as error:
                hints = [f'The column "{c}" needs its quotes.' for c in tables.keywords_in(sql)]
                raise InputError("\n".join([str(error), *hints])) from None
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise InputError(
                    "A query is one SELECT statement. A PIVOT in it must list its values."
                )
            reader = tables.bind(sql, notify).to_arrow_reader(BATCH_ROWS)

        def batches() -> Iterator[pa.RecordBatch]:
            with _explained(tables.names):
                yield from reader

        yield pa.RecordBatchReader.from_batches(reader.schema, batches())


class _Tables:
    """Shows a connection the tables that a query names."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, sources: _Sources, scratch: Path
    ) -> None:
        self._connection = connection
        self._sources = sources
        self._scratch = scratch
        self._selects: dict[str, str] = {}
        self.names = _tables(sources)
        self._plans = [view.given.plan for _, view in sources.values()]
        self._swept = swept_columns(self._plans)

    def bind(self, sql: str, notify: Callable[[str], None]) -> duckdb.DuckDBPyRelation:
        """Return the query. A table of which it uses a swept column gets those from `runs`."""
        named = [name for name in self.names if re.search(rf"\b{name}\b", sql, re.I)] or self.names
        columns = {n: self._connection.sql(self._select(n)).columns for n in {"runs", *named}}
        self._connection.execute(f"CREATE SCHEMA {WITH_SWEPT}")
        for name in named:
            self._show("main", name, self._select(name))
            self._show(WITH_SWEPT, name, self._select_with_swept(name, columns[name]))
        if len(self._sources) > 1:
            sql = joined_within_folders(self._connection, sql, notify)
        exact = with_swept_columns(self._connection, sql, self._plans, columns, notify)
        try:
            return self._connection.sql(exact)
        except duckdb.BinderException as error:
            missing = _NO_COLUMN.search(str(error))
            if missing and missing[1].lower() not in map(str.lower, self._swept):
                swept = ", ".join(self._swept)
                raise InputError(f"{error}\nEvery table also has the columns {swept}.") from None
            if exact == sql and not missing:
                raise
        # USING, EXCLUDE and PIVOT also name columns, and both sides of a UNION need the same.
        for name in named:
            self._show("main", name, self._select_with_swept(name, columns[name]))
        return self._connection.sql(sql)

    def keywords_in(self, sql: str) -> list[str]:
        """Return the columns that a query names without quotes, though SQL reserves the word."""
        words = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category != 'unreserved'"
        reserved = {word for (word,) in self._connection.execute(words).fetchall()}
        schemas = (schema for _, view in self._sources.values() for schema in view.schemas.values())
        columns = {*self._swept, *(name for schema in schemas for name in schema.names)}
        return [
            name
            for name in sorted(columns)
            if name.lower() in reserved
            and re.search(rf"""(?i)(?<!["'])\b{name}\b(?!\s+by\b)""", sql)
        ]

    def _show(self, schema: str, name: str, select: str) -> None:
        self._connection.execute(f"CREATE OR REPLACE VIEW {schema}.{_quoted(name)} AS {select}")

    def _select_with_swept(self, name: str, columns: list[str]) -> str:
        own = {column.lower() for column in columns}
        added = [f"r.{_quoted(column)}" for column in self._swept if column.lower() not in own]
        if not added:
            return self._select(name)
        keys = "run_id" if None in self._sources else "folder, run_id"
        return (
            f"SELECT t.*, {', '.join(added)} FROM ({self._select(name)}) t "
            f"JOIN ({self._select('runs')}) r USING ({keys})"
        )

    def _select(self, name: str) -> str:
        if name not in self._selects:
            parts = []
            for date, (folder, view) in self._sources.items():
                if name == "runs" or name in view.schemas:
                    (scratch := self._scratch / (date or "rows")).mkdir(exist_ok=True)
                    stored = f"stored {name} {date or ''}".strip()
                    self._connection.register(stored, dataset(folder, view, name, scratch))
                    dated = f"'{date}' AS folder, " if date else ""
                    parts.append(f"SELECT {dated}* FROM {_quoted(stored)}")
            self._selects[name] = " UNION ALL BY NAME ".join(parts)
        return self._selects[name]


@contextlib.contextmanager
def _explained(tables: list[str]) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise InputError("The query is nested too deeply: keep it under 200 levels.") from None
    except (duckdb.Error, pa.ArrowException, OSError, RuntimeError) as error:
        message = str(error)
        if re.match(r"(Query interrupted|INTERRUPT Error)", message):
            raise KeyboardInterrupt from None
        if missing := re.search(r"Table with name (\S+) does not exist", message):
            raise _no_table(missing[1].strip('"'), tables) from None
        if message.startswith("Permission Error"):
            message = "A query reads the sweep's tables, and no other file or address."
        raise InputError(message) from None


def _no_table(name: str, tables: list[str]) -> InputError:
    return InputError(f"There is no table {brief(name)}. {choices(name, tables)}")


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="simsweep-") as scratch:
        yield Path(scratch)
