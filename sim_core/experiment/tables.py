"""Reads a user's table, from CSV, `.xlsx` or JSON, as people save it. Cells stay text."""

import csv
import datetime
import io
import re
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from sim_core.errors import InputError, brief
from sim_core.experiment.headers import Rows, header_and_body, header_position
from sim_core.experiment.json_rows import is_json, json_records
from sim_core.experiment.spec import Table
from sim_core.experiment.text import read_text

MAX_BYTES = 50_000_000
MAX_CELLS = 5_000_000

_DELIMITERS = ",;\t|"
_WITH_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+)?")
_GROUPED = re.compile(r"[-+]?([1-9]\d{0,2}(\.\d{3})*|0)|")


def read_table(content: bytes, source: str, encoding: str | None = None) -> tuple[Table, list[str]]:
    """Return the table and any notices. Raises `InputError` naming `source` and the line."""
    if is_workbook(content, source):
        notices: list[str] = []
        rows, delimiter = workbook_rows(content, source, notices), ","
    else:
        text, notices = read_text(content, source, encoding)
        if is_json(text, source):
            (_, names), *body = json_rows(text, source)
            return Table(names, [cells for _, cells in body]), notices
        rows, delimiter = text_rows(text, source)
    line, header, body = header_and_body(rows, source, notices)
    names = list(map(column_name, header))
    for name, times in Counter(filter(None, names)).items():
        if times > 1:
            raise InputError(f"{source}:{line}: two columns are named {name!r}.")
    columns, has_decimal_commas, grouped = {}, False, []
    for position in range(max(len(header), *(len(cells) for _, cells in body))):
        values = [cells[position] if position < len(cells) else "" for _, cells in body]
        if position < len(names) and names[position]:
            columns[names[position]] = _with_decimal_points(values, delimiter)
            has_decimal_commas |= columns[names[position]] != values
            if delimiter == ";" and _may_group_thousands(values):
                grouped.append(names[position])
        elif any(values) and not (position == 0 and _counts_rows(values)):
            at, value = next((at, v) for (at, _), v in zip(body, values, strict=True) if v)
            raise InputError(
                f"{source}:{at}: {brief(value)} is in column {position + 1}, which has no name. "
                f"Name it, or put quotes round text that holds {delimiter!r}."
            )
    for name in grouped:
        example = next(value for value in columns[name] if "." in value)
        if has_decimal_commas:
            columns[name] = [value.replace(".", "") for value in columns[name]]
        meaning = "separate thousands" if has_decimal_commas else "be the decimal mark"
        notices.append(f"{source}: in {name}, the point of {example} is taken to {meaning}.")
    return Table(list(columns), [list(row) for row in zip(*columns.values(), strict=True)]), notices


def column_name(header: str) -> str:
    """Return a header in lower case, with underscores for its spaces."""
    return re.sub(r"\s+", "_", unicodedata.normalize("NFKC", header).lower())


def is_workbook(content: bytes, source: str) -> bool:
    """Return whether a file is `.xlsx`. Raises `InputError` if it is too large, or `.xls`."""
    if len(content) > MAX_BYTES:
        raise InputError(f"{source}: the file is larger than the limit of {MAX_BYTES:,} bytes.")
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{source} is an old or encrypted workbook. Save it as .xlsx or CSV.")
    return content.startswith(b"PK\x03\x04")


def json_rows(text: str, source: str) -> Rows:
    """Return a header with every key of a JSON file, and a full row for each of its objects."""
    names: dict[str, None] = {}
    records = []
    for line, cells in json_records(text, source):
        record = {column_name(name.strip()): _trimmed(cell) for name, cell in cells}
        if len(record) < len(cells) or "" in record:
            keys = brief([name for name, _ in cells], 100)
            raise InputError(f"{source}:{line}: of the keys {keys}, one is empty or two are alike.")
        names |= dict.fromkeys(record)
        records.append((line, record))
        if len(records) * len(names) > MAX_CELLS:
            raise InputError(f"{source}:{line}: this is past the limit of {MAX_CELLS:,} cells.")
    if not names:
        raise InputError(f"{source}: a table needs at least one row.")
    rows = [(line, [record.get(name, "") for name in names]) for line, record in records]
    return [(1, list(names)), *rows]


def text_rows(text: str, source: str) -> tuple[Rows, str]:
    """Return the rows of a CSV file that are not empty, and its delimiter."""
    if declared := re.match(r"sep=(.)\n", text):
        return split("\n" + text[declared.end() :], declared[1], source, strict=True), declared[1]

    def fit(delimiter: str) -> tuple[bool, int]:
        rows = split(text[:50_000], delimiter, source, strict=False)
        widths = [len(cells) for _, cells in rows[header_position(rows) :]]
        return len(widths) > 1 and widths[0] > 1, sum(w > 1 and w == widths[0] for w in widths)

    # Within a row, a decimal comma splits cells evenly too, but it leaves the header whole.
    delimiter = max(_DELIMITERS, key=fit)
    return split(text, delimiter, source, strict=True), delimiter


def split(text: str, delimiter: str, source: str, *, strict: bool) -> Rows:
    """Return the rows that are not empty. If `strict`, stray quotes raise `InputError`."""

    def numbered() -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(
            io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
        )
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{source}:{line}: {error}. Check the quotes in this row.") from None

    return _filled(numbered(), source)


def _filled(rows: Iterator[tuple[int, list[str]]], source: str) -> Rows:
    kept, cells_so_far = [], 0
    for line, cells in rows:
        if (cells_so_far := cells_so_far + len(cells) + 1) > MAX_CELLS:
            raise InputError(f"{source}:{line}: this is past the limit of {MAX_CELLS:,} cells.")
        if any(cells := list(map(_trimmed, cells))):
            kept.append((line, cells))
    return kept


def _trimmed(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip())


def _counts_rows(values: list[str]) -> bool:
    """Return whether an unnamed column is the row numbers that pandas and R write."""
    return any(values == [str(first + n) for n in range(len(values))] for first in (0, 1))


def _with_decimal_points(values: list[str], delimiter: str) -> list[str]:
    if delimiter == "," or not all(map(_WITH_DECIMAL_COMMA.fullmatch, filter(None, values))):
        return values
    # 1,234 may be a thousand, unless semicolons show that the comma is the decimal mark.
    sure = delimiter == ";" or any(len(v.partition(",")[2]) not in (0, 3) for v in values)
    return [value.replace(",", ".") for value in values] if sure else values


def _may_group_thousands(values: list[str]) -> bool:
    return any("." in value for value in values) and all(map(_GROUPED.fullmatch, values))


def workbook_rows(content: bytes, source: str, notices: list[str]) -> Rows:
    """Return the rows of the one sheet that has a table."""
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > 4 * MAX_BYTES:
                raise InputError(f"{source} unpacks to over the limit of {4 * MAX_BYTES:,} bytes.")
        with warnings.catch_warnings(action="ignore"):
            books = [
                openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=computed)
                for computed in (True, False)
            ]
            filled = {}
            for values, formulas in zip(*(book.worksheets for book in books), strict=True):
                values.reset_dimensions()
                formulas.reset_dimensions()
                texts = (
                    list(map(_cell_text, *pair)) for pair in zip(values, formulas, strict=True)
                )
                if values.sheet_state == "visible" and (
                    rows := _filled(enumerate(texts, 1), source)
                ):
                    filled[values.title] = rows
    except InputError:
        raise
    except Exception as error:  # openpyxl has no one error for a file that it cannot read.
        raise InputError(f"{source} is not a workbook that can be read: {error}") from None
    # A sheet of notes has one cell to a row.
    wide = [title for title, rows in filled.items() if sum(map(bool, rows[-1][1])) > 1]
    tables = wide or list(filled)
    if len(tables) > 1:
        raise InputError(f"{source} has several sheets with rows: {', '.join(tables)}. Keep one.")
    if len(filled) > 1:
        notices.append(f"{source}: the table is taken from the sheet {tables[0]!r}.")
    return filled[tables[0]] if tables else []


def _cell_text(cell: Any, written: Any) -> str:
    value = written.value if cell.value is None else cell.value
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        text = f"{Decimal(f'{value:.15g}'):f}"
        # A postcode is often a number that its format pads with zeros.
        return text.zfill(len(cell.number_format)) if {*cell.number_format} == {"0"} else text
    return "" if value is None else str(value)
