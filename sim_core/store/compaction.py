"""Keeps `tables/` equal to the committed rows of the experiment, rewriting as little as it can."""

import contextlib
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
from msgspec import Struct

from sim_core.errors import SimsweepError
from sim_core.store import layout
from sim_core.store.disk import Folder
from sim_core.store.frames import Damaged, checksum, load, read_checked, save
from sim_core.store.parquet import selected_rows, to_parquet
from sim_core.store.view import Selection, View

PART_BYTES = 256_000_000  # Of rows in memory, not of the file.
SMALL_BYTES = PART_BYTES // 16
THREADS = 4

_OUR_FILE = re.compile(r"part-[0-9a-f]{16}\.parquet")


class Part(Struct, frozen=True):
    """One Parquet file, with the hashes of the selections that it holds and of its columns."""

    name: str
    checksum: str
    selections: list[str]
    size: int
    columns: str


_Keep = Callable[[Part, bytes], object]


class TableIndex(Struct, frozen=True, omit_defaults=True):
    """The Parquet files that count, by table."""

    parts: dict[str, list[Part]] = {}
    was_damaged: bool = False


class Layout(NamedTuple):
    """A table's rows: the files that are still right, and the selections that they lack."""

    parts: list[Part]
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
) -> Layout:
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
    return Layout(parts, loose, damaged)


def compact(folder: Folder, view: View, scheduler: Any = None) -> list[str]:
    """Bring `tables/` up to date, and return the damaged files that it replaced.

    Dask uses threads, unless it is given a `scheduler`. Raises `Damaged` for a shard, and
    `StoreUnwritable`.
    """
    index = read_index(folder)
    try:
        index, damaged = _write_missing(folder, view, index, scheduler)
    finally:
        # Also after a failure, when new files beside the old ones would show rows twice.
        listed = {part.name for parts in index.parts.values() for part in parts}
        for table in folder.names(layout.TABLES):
            with contextlib.suppress(NotADirectoryError):
                for name in filter(_OUR_FILE.fullmatch, folder.names(f"{layout.TABLES}/{table}")):
                    if f"{layout.TABLES}/{table}/{name}" not in listed:
                        folder.delete(f"{layout.TABLES}/{table}/{name}")
    return damaged


def _write_missing(
    folder: Folder, view: View, index: TableIndex, scheduler: Any
) -> tuple[TableIndex, list[str]]:
    layouts = {table: lay_out(folder, view, index, table) for table in view.schemas}
    parts = {table: list(found.parts) for table, found in layouts.items()}
    damaged = [name for found in layouts.values() for name in found.damaged]
    damaged += [layout.TABLE_INDEX] if index.was_damaged else []
    todo = [(table, group) for table, found in layouts.items() for group in found.loose]
    if todo:
        from dask import threaded
        from dask.base import compute
        from dask.delayed import delayed

        # Encoded, so that Dask passes the selections on without searching them for tasks.
        tasks = [
            delayed(_write_rows)(folder, t, view.schemas[t], msgspec.json.encode(group))
            for t, group in todo
        ]
        scheduler = scheduler or threaded.get  # By name, it would import dask.distributed.
        written = compute(*tasks, scheduler=scheduler, num_workers=THREADS)  # type: ignore[no-untyped-call]
        pa.default_memory_pool().release_unused()  # Or each thread's share stays with the process.
        for (table, _), part in zip(todo, written, strict=True):
            if isinstance(part, Exception):
                raise part
            parts[table].append(part)

    runs = view.runs_table()
    content = to_parquet(runs.schema, runs.to_batches())
    parts["runs"] = [part := _part("runs", runs.schema, content, [])]
    if not _is_intact(folder, part):
        damaged += [part.name] if index.parts.get("runs") == [part] else []
        folder.replace(part.name, content)

    if parts != index.parts:
        save(folder, layout.TABLE_INDEX, TableIndex(parts))
    return TableIndex(parts), damaged


def _write_rows(folder: Folder, table: str, schema: pa.Schema, encoded: bytes) -> Part | Exception:
    selections = msgspec.json.decode(encoded, type=list[Selection])
    try:
        content = to_parquet(schema, selected_rows(folder, selections))
        part = _part(table, schema, content, selections)
        folder.replace(part.name, content)
    except (Damaged, SimsweepError) as error:
        return error  # If raised, Dask would return while other tasks still write.
    return part


def _part(table: str, schema: pa.Schema, content: bytes, selections: Sequence[Selection]) -> Part:
    keys, digest = list(map(_key, selections)), checksum(content)
    name = f"{layout.TABLES}/{table}/part-{digest}.parquet"
    return Part(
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


def _is_intact(folder: Folder, part: Part, keep: _Keep | None = None) -> bool:
    with contextlib.suppress(Damaged):
        content = read_checked(folder, part.name, part.checksum)
        if keep:
            keep(part, content)
        return True
    return False
