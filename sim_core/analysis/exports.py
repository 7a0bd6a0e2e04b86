"""Writes a result as JSON, CSV or Parquet, a batch at a time, or as a spreadsheet."""

import base64
import json
import math
import uuid
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from sim_core.analysis.naming import listed
from sim_core.analysis.spreadsheets import write_dta, write_sav, write_xlsx
from sim_core.errors import InputError
from sim_core.store import layout

# What a spreadsheet would run, and of that, what it reads as a plain number.
_FORMULA = r"^[\t\r]|^\s*[-=+@]"
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def as_json(value: Any) -> Any:
    """Return a value as JSON can hold it: NaN and infinity as null, and bytes as Base64."""
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def plain_rows(batch: pa.RecordBatch | pa.Table) -> Iterator[tuple[Any, ...]]:
    """Yield the rows as Python values."""
    return zip(*map(_plain, batch.columns), strict=True)


def write_json(rows: pa.RecordBatchReader, sink: IO[bytes]) -> int:
    """Write a list of objects, and return their number."""
    names, written = distinct(rows.schema.names), 0
    sink.write(b"[")
    for batch in filter(len, rows):
        objects = [dict(zip(names, map(as_json, row), strict=True)) for row in plain_rows(batch)]
        sink.write(b", " * bool(written) + json.dumps(objects)[1:-1].encode())
        written += len(batch)
    sink.write(b"]\n")
    return written


def write_csv(rows: pa.RecordBatchReader, sink: IO[bytes]) -> int:
    """Write CSV, with `'` before any text that a spreadsheet would run. Return the row count."""
    from pyarrow import csv

    names, written = _inert(pa.array(distinct(rows.schema.names))).to_pylist(), 0

    def write(columns: list[pa.Array], header: bool) -> None:
        text = pa.BufferOutputStream()
        csv.write_csv(pa.table(columns, names), text, csv.WriteOptions(include_header=header))
        sink.write(text.getvalue().to_pybytes())

    for batch in filter(len, rows):
        write(list(map(_for_csv, batch.columns)), header=not written)
        written += len(batch)
    if not written:
        write([pa.array([], pa.string())] * len(names), header=True)
    return written


def write_parquet(rows: pa.RecordBatchReader, sink: IO[bytes]) -> int:
    """Write a Parquet file, and return its number of rows."""
    from pyarrow import parquet

    names, written = distinct(rows.schema.names), 0
    schema = pa.schema(map(pa.Field.with_name, rows.schema, names))
    try:
        writer = parquet.ParquetWriter(sink, schema, compression="zstd")
    except pa.ArrowException as error:
        raise InputError(f"Parquet cannot hold one of these columns. Cast it: {error}") from None
    with writer:
        for batch in filter(len, rows):
            writer.write_batch(batch.rename_columns(names))
            written += len(batch)
    return written


WRITERS = {".parquet": write_parquet, ".csv": write_csv, ".json": write_json}
WRITERS |= {".xlsx": write_xlsx, ".dta": write_dta, ".sav": write_sav}


def target_of(name: str, endings: Sequence[str] = (".parquet", ".csv", ".json")) -> Path:
    """Return the file that a result may be saved as. Raises `InputError`."""
    file = Path(name).expanduser()
    if "://" in name or file.suffix.lower() not in endings:
        raise InputError(
            f"{name}: give a local file whose name ends in {listed(endings, joint='or')}."
        )
    for above in file.parent.resolve().joinpath(file.name).parents:
        if above.name in ("store", layout.TABLES) and (above.parent / layout.MARKER).exists():
            raise InputError(f"{name} is inside {above}, which only `simsweep run` writes to.")
    return file


def save(rows: pa.RecordBatchReader, file: Path) -> int:
    """Write a file whole or not at all, in the format of its ending. Return the number of rows."""
    partial = file.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        try:
            with partial.open("wb") as sink:
                written = WRITERS[file.suffix.lower()](rows, sink)
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror or error}.") from None
    return written


def distinct(names: list[str]) -> list[str]:
    """Return column names with `_1` added to any that is taken."""
    found: dict[str, None] = {}
    for name in names:
        while name in found:
            name += "_1"
        found[name] = None
    return list(found)


def _plain(column: pa.Array) -> list[Any]:
    if getattr(column.type, "unit", None) == "ns":  # Finer than Python's own times.
        column = column.cast(pa.string())
    try:
        return list(column.to_pylist())
    except (OverflowError, ValueError):  # A date that Python cannot hold.
        raise InputError(
            f"A value of type {column.type} is out of range. Cast it to text."
        ) from None


def _for_csv(column: pa.Array) -> pa.Array:
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    kind, types = column.type, pa.types
    plain = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)
    if any(is_kind(kind) for is_kind in plain):
        return column
    if not (types.is_string(kind) or types.is_large_string(kind)):
        values = map(as_json, _plain(column))
        texts = [
            v if isinstance(v, str | None) else json.dumps(v, ensure_ascii=False) for v in values
        ]
        column = pa.array(texts, pa.string())
    return _inert(column)


def _inert(texts: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    runs = pc.and_not(*(pc.match_substring_regex(texts, like) for like in (_FORMULA, _NUMBER)))
    if not pc.any(runs).as_py():
        return texts
    return pc.if_else(runs, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)
