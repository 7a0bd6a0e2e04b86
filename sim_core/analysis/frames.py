"""Turns a result into the data frame of a user's library."""

import atexit
import shutil
import tempfile
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import pyarrow as pa

from sim_core.analysis.exports import distinct, save
from sim_core.errors import InputError, brief
from sim_core.experiment.paths import choices

LIBRARIES = ["arrow", "pandas", "polars", "dask"]


def converted(rows: pa.RecordBatchReader, to: str) -> Any:
    """Return the rows as a table of one of the `LIBRARIES`. Raises `InputError`."""
    if to not in LIBRARIES:
        raise InputError(f"Results cannot be converted to {brief(to)}. {choices(to, LIBRARIES)}")
    if to == "arrow":
        return rows.read_all()
    if to == "dask":
        # From a file that lasts as long as this process, so the rows need not fit in memory.
        dask = _library("dask.dataframe", "'dask[dataframe]'")
        folder = tempfile.mkdtemp(prefix="simsweep-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        save(rows, file := Path(folder, "rows.parquet"))
        return dask.read_parquet(file)
    library = _library(to, to)
    table = rows.read_all().rename_columns(distinct(rows.schema.names))
    if to == "polars":
        return library.from_arrow(table)
    # DuckDB sums whole numbers as decimals, which pandas would hold as objects.
    columns = [_as_number(c) if pa.types.is_decimal(c.type) else c for c in table.columns]
    return pa.table(columns, table.column_names).to_pandas()


def as_tables(frames: Mapping[str, Any]) -> dict[str, pa.Table]:
    """Return a user's data frames as Arrow tables. Raises `InputError`."""
    tables = {}
    for name, frame in frames.items():
        is_indexed = any(getattr(getattr(frame, "index", None), "names", ()))
        try:
            tables[name] = pa.table(frame.reset_index() if is_indexed else frame)
        except (TypeError, ValueError, pa.ArrowException) as error:
            raise InputError(f"{name} cannot be used as a table: {error}") from None
    return tables


def _as_number(decimals: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        return decimals.cast(pa.float64() if decimals.type.scale else pa.int64())
    except pa.ArrowInvalid:
        return decimals


def _library(module: str, package: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f"This needs a package: pip install {package}") from None
