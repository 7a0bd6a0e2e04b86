"""Keeps `tables/` equal to the committed rows of the experiment, rewriting as little as it can."""

import contextlib
import re
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
from msgspec import Struct

from sim_core.errors import SimsweepError
from sim_core.store import layout
from sim_core.store.disk import SCRATCH, Folder
from sim_core.store.frames import Damaged, checksum, load, read_checked, save
from sim_core.store.parquet import selected_rows, to_parquet
from sim_core.store.view import Selection, View

PART_BYTES = 256_000_000  # Of rows in memory, not of the file.
SMALL_BYTES = PART_BYTES // 16
THREADS = 4

_OUR_FILE = re.compile(r"part-[0-9a-f]{16}\.parquet")
_WAITING_FILE = re.compile(rf"{layout.TABLES}-.+\.parquet")


class ParquetPart(Struct, frozen=True):
    """One Parquet file, with the hashes of the selections that it holds and of its columns."""

    name: str
    checksum: str
    selections: list[str]
    size: int
    columns: str


_Keep = Callable[[ParquetPart, bytes], object]


class TableIndex(Struct, frozen=True, omit_defaults=True):
    """The Parquet files that count, by table."""

    parts: dict[str, list[ParquetPart]] = {}
    was_damaged: bool = False


class TableLayout(NamedTuple):
    """A table's rows: the files that are still right, and the selections that they lack."""

    parts: list[ParquetPart]
    loose: list[list[Selection]]
    damaged: list[str]


def read_index(folder: Folder) -> TableIndex:
    """Return the index of `tables/`, or an empty one if it is lost."""
    try:
        return load(folder, layout.TABLE_INDEX, TableIndex)
    except (FileNotFoundError, Damaged) as error:
        return TableIndex(was_damaged=isinstance(error, Damaged))


def lay_out(
    folder: Folder, view: View, index: TableIndex, table: str, keep: _Keep | None = None
) -> TableLayout:
    """Compare one of the tables in `view.schemas` with the commits.

    `keep` is given the bytes of each part that was read and found intact.
    """
    wanted = {_key(selection): selection for selection in view.selections(table)}
    parts, damaged = [], []
    columns = _columns_hash(view.schemas[table])
    for part in (part for part in index.parts.get(table, []) if part.columns == columns):
        if all(key in wanted for key in part.selections) and (part.selections or not wanted):
            if _is_intact(folder, part, keep):
                parts.append(part)
            else:
                damaged.append(part.name)
    if sum(len(part.selections) for part in parts) < len(wanted):
        parts = [part for part in parts if part.size >= SMALL_BYTES]
    for part in parts:
        for key in part.selections:
            del wanted[key]
    # Even a table without rows has a file, so that readers find its columns.
    loose: list[list[Selection]] = [[]] if wanted or not parts else []
    # Files of one size, and enough of them to share out, as long as they are not small.
    size, total = 0, sum(selection.shard.size for selection in wanted.values())
    files = max(-(-total // PART_BYTES), min(THREADS, total // (4 * SMALL_BYTES)), 1)
    for selection in wanted.values():
        if size and size >= total / files:
            loose.append([])
            size = 0
        loose[-1].append(selection)
        size += selection.shard.size
    return TableLayout(parts, loose, damaged)


def compact(folder: Folder, view: View, scheduler: Any = None) -> list[str]:
    """Bring `tables/` up to date, and return the damaged files that it replaced.

    Dask uses threads, unless it is given a `scheduler`. Raises `Damaged` for a shard, and
    `StoreUnwritable`.
    """
    index = read_index(folder)
    layouts = {table: lay_out(folder, view, index, table) for table in view.schemas}
    kept = {table: found.parts for table, found in layouts.items()}
    damaged = [name for found in layouts.values() for name in found.damaged]
    damaged += [layout.TABLE_INDEX] if index.was_damaged else []
    runs = view.runs_table()
    content = to_parquet(runs.schema, runs.to_batches())
    runs_part = _part("runs", runs.schema, content, [])
    kept["runs"] = [runs_part] if _is_intact(folder, runs_part) else []
    if not kept["runs"] and index.parts.get("runs") == [runs_part]:
        damaged.append(runs_part.name)

    # Other readers take every file of a table. New rows therefore wait outside it until the
    # files that they replace are gone.
    stale = _stale_files(folder, kept)
    try:
        new = _write_missing(folder, view, layouts, stale, scheduler)
        if not kept["runs"]:
            folder.replace(_first_name(runs_part, "runs" in stale), content)
            new["runs"] = [runs_part]
        if stale:  # Or, after a kill, the files that were removed would count as damaged.
            save(folder, layout.TABLE_INDEX, TableIndex(kept))
        for table in sorted(stale, key=lambda table: table == "runs"):
            waiting = {_first_name(part, True): part.name for part in new.get(table, [])}
            folder.swap(stale[table], waiting)
    except BaseException:
        with contextlib.suppress(SimsweepError):  # A full disk needs the room.
            for name in filter(_WAITING_FILE.fullmatch, folder.names(SCRATCH)):
                folder.delete(f"{SCRATCH}/{name}")
        raise
    parts = {table: [*kept[table], *new.get(table, [])] for table in kept}
    if stale or parts != index.parts:
        save(folder, layout.TABLE_INDEX, TableIndex(parts))
    return damaged


def _stale_files(folder: Folder, kept: Mapping[str, list[ParquetPart]]) -> dict[str, list[str]]:
    """Return our files that are not `kept`, for each table that has any."""
    listed = {part.name for parts in kept.values() for part in parts}
    stale: dict[str, list[str]] = {}
    for table in folder.names(layout.TABLES):
        with contextlib.suppress(NotADirectoryError):
            for name in filter(_OUR_FILE.fullmatch, folder.names(f"{layout.TABLES}/{table}")):
                if (path := f"{layout.TABLES}/{table}/{name}") not in listed:
                    stale.setdefault(table, []).append(path)
    return stale


def _first_name(part: ParquetPart, waits: bool) -> str:
    """Return where a new file is written: in its table, unless it `waits` for others to go."""
    return f"{SCRATCH}/{part.name.replace('/', '-')}" if waits else part.name


def _write_missing(
    folder: Folder,
    view: View,
    layouts: Mapping[str, TableLayout],
    stale: Container[str],
    scheduler: Any,
) -> dict[str, list[ParquetPart]]:
    parts: dict[str, list[ParquetPart]] = {}
    todo = [(table, group) for table, found in layouts.items() for group in found.loose]
    if todo:
        from dask import threaded
        from dask.base import compute
        from dask.delayed import delayed

        # Encoded, so that Dask passes the selections on without searching them for tasks.
        tasks = [
            delayed(_write_rows)(folder, t, view.schemas[t], msgspec.json.encode(group), t in stale)
            for t, group in todo
        ]
        scheduler = scheduler or threaded.get  # By name, it would import dask.distributed.
        written = compute(*tasks, scheduler=scheduler, num_workers=THREADS)  # type: ignore[no-untyped-call]
        pa.default_memory_pool().release_unused()  # Or each thread's share stays with the process.
        for (table, _), part in zip(todo, written, strict=True):
            if isinstance(part, Exception):
                raise part
            parts.setdefault(table, []).append(part)
    return parts


def _write_rows(
    folder: Folder, table: str, schema: pa.Schema, encoded: bytes, waits: bool
) -> ParquetPart | Exception:
    selections = msgspec.json.decode(encoded, type=list[Selection])
    try:
        content = to_parquet(schema, selected_rows(folder, selections))
        part = _part(table, schema, content, selections)
        folder.replace(_first_name(part, waits), content)
    except (Damaged, SimsweepError) as error:
        return error  # If raised, Dask would return while other tasks still write.
    return part


def _part(
    table: str, schema: pa.Schema, content: bytes, selections: Sequence[Selection]
) -> ParquetPart:
    keys, digest = list(map(_key, selections)), checksum(content)
    name = f"{layout.TABLES}/{table}/part-{digest}.parquet"
    return ParquetPart(
        name,
        digest,
        keys,
        sum(selection.shard.size for selection in selections),
        _columns_hash(schema),
    )


def _columns_hash(schema: pa.Schema) -> str:
    return checksum(
        repr([(field.name, str(field.type), field.metadata) for field in schema]).encode()
    )


def _key(selection: Selection) -> str:
    return checksum(msgspec.json.encode(selection, order="deterministic"))


def _is_intact(folder: Folder, part: ParquetPart, keep: _Keep | None = None) -> bool:
    with contextlib.suppress(Damaged):
        content = read_checked(folder, part.name, part.checksum)
        if keep:
            keep(part, content)
        return True
    return False
