"""Writes tables for Excel, Stata and SPSS.

A column's metadata may have its `description` and, as JSON, the `labels` of its numbers.
"""

import json
import re
import tempfile
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from sim_core.errors import InputError

MOST_CHARACTERS = 32_767  # In a cell of Excel, and in bytes a text of SPSS.
MOST_ROWS, MOST_COLUMNS = 1_048_575, 16_384
LONGEST_NAME = 28  # Stata takes 32, and a column's labels go by its name and a number.
LONGEST_LABEL = 80

_RESERVED = re.compile(
    r"_.*|str\d*|strl|byte|double|float|if|in|int|long|using|with|all|and|by|eq|ge|gt|le|lt|ne"
    r"|not|or|to",
    re.I,
)
# What XML cannot hold, and what Excel would take for the escape of such a character.
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def write_xlsx(rows: pa.RecordBatchReader, sink: IO[bytes]) -> int:
    """Write a workbook with the sheets data and codebook. No text becomes a formula."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    table = rows.read_all()
    if len(table) > MOST_ROWS or table.num_columns > MOST_COLUMNS:
        raise InputError(f"Excel takes {MOST_ROWS:,} rows of {MOST_COLUMNS:,} columns. Write .csv.")
    _refuse_long_texts(table, "Excel", "utf-16-le", 2)
    book = Workbook(write_only=True)

    def add(sheet: Any, values: Any) -> None:
        sheet.append([text_cell(sheet, v) if isinstance(v, str) else _plain(v) for v in values])

    def text_cell(sheet: Any, text: str) -> Any:
        cell = WriteOnlyCell(sheet, _NEEDS_ESCAPE.sub(lambda c: f"_x{ord(c[0]):04X}_", text))
        cell.data_type = "s"
        return cell

    add(data := book.create_sheet("data"), table.column_names)
    for batch in table.to_batches(10_000):
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            add(data, row)
    if any(field.metadata for field in table.schema):
        add(codebook := book.create_sheet("codebook"), ["Columns of the sheet data"])
        for field in table.schema:  # One cell to a row, so that a reader takes the other sheet.
            labels = "; ".join(f"{n} = {label}" for n, label in _labels(field).items())
            add(codebook, [f"{field.name}: {_description(field)}" + f" ({labels})" * bool(labels)])
    book.save(sink)
    return len(table)


def write_dta(rows: pa.RecordBatchReader, sink: IO[bytes]) -> int:
    """Write a file for Stata."""
    return _write_labelled(rows.read_all(), sink, "write_dta")


def write_sav(rows: pa.RecordBatchReader, sink: IO[bytes]) -> int:
    """Write a file for SPSS."""
    _refuse_long_texts(table := rows.read_all(), "SPSS", "utf-8", 1)
    return _write_labelled(table, sink, "write_sav")


def _write_labelled(table: pa.Table, sink: IO[bytes], writer: str) -> int:
    """Write with names that both programs take, and categories as numbers with labels."""
    try:
        import pandas as pd
        import pyreadstat
    except ImportError:
        raise InputError("This needs two packages: pip install 'simsweep[export]'") from None
    columns, descriptions, value_labels = dict[str, Any](), {}, {}
    for field, column in zip(table.schema, table.columns, strict=True):
        name, labels = _free_name(field.name, columns), _labels(field)
        if pa.types.is_dictionary(field.type):
            whole = column.combine_chunks()
            column, labels = whole.indices, dict(enumerate(whole.dictionary.to_pylist(), 1))
            columns[name] = column.cast(pa.float64()).to_pandas() + 1
        elif pa.types.is_string(field.type):
            columns[name] = pd.Series([text or "" for text in column.to_pylist()], dtype=object)
        else:
            columns[name] = column.cast(pa.float64(), safe=False).to_pandas()
        descriptions[name] = _cut(_description(field) or field.name, LONGEST_LABEL)
        if labels:
            value_labels[name] = {n: _cut(label, 120) for n, label in labels.items()}
    with tempfile.TemporaryDirectory(prefix="simsweep-") as scratch:
        file = Path(scratch, "table")
        try:
            getattr(pyreadstat, writer)(
                pd.DataFrame(columns),
                file,
                column_labels=descriptions,
                variable_value_labels=value_labels,
            )
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
            raise InputError(f"This table cannot be written in that format: {error}") from None
        sink.write(file.read_bytes())
    return len(table)


def _free_name(wanted: str, taken: Any) -> str:
    stem = re.sub(r"[^A-Za-z0-9]+", "_", wanted).strip("_")
    stem = f"v_{stem}".rstrip("_") if not stem[:1].isalpha() or _RESERVED.fullmatch(stem) else stem
    name, number, used = stem[:LONGEST_NAME].rstrip("_"), 1, {other.lower() for other in taken}
    while name.lower() in used:
        number += 1
        name = f"{stem[: LONGEST_NAME - len(str(number)) - 1]}_{number}"
    return name


def _refuse_long_texts(table: pa.Table, program: str, encoding: str, width: int) -> None:
    for field in (field for field in table.schema if pa.types.is_string(field.type)):
        sizes = (len(text.encode(encoding)) for text in table[field.name].to_pylist() if text)
        if max(sizes, default=0) > width * MOST_CHARACTERS:
            raise InputError(f"A text in {field.name} is too long for {program}. Write .parquet.")


def _plain(value: Any) -> Any:
    return None if isinstance(value, float) and not abs(value) < float("inf") else value


def _cut(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")


def _description(field: pa.Field) -> str:
    return str((field.metadata or {}).get(b"description", b"").decode())


def _labels(field: pa.Field) -> dict[int, str]:
    given = json.loads((field.metadata or {}).get(b"labels", b"{}"))
    return {int(number): label for number, label in given.items()}
