"""Turns rows into the bytes of one Parquet file."""

import base64
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sim_core.errors import InputError
from sim_core.store.disk import Folder
from sim_core.store.view import Selection
from sim_core.store.writer import has_short_rows, read_shard

GROUP_ROWS = 120_000
GROUP_BYTES = 16_000_000


def selected_rows(folder: Folder, selections: Sequence[Selection]) -> Iterator[pa.RecordBatch]:
    """Yield the rows that count, with few shards in memory at a time. Raises `Damaged`."""
    shards = folder.each(lambda selection: read_shard(folder, selection.shard), selections)
    for selection, batches in zip(selections, shards, strict=True):
        last_step = dict.fromkeys(selection.runs, np.iinfo(np.int64).max) | selection.until
        for batch in batches:
            runs = batch["run_id"]
            limits = np.array([last_step.get(run, -1) for run in runs.dictionary.to_pylist()])
            if selection.until:
                yield batch.filter(batch["step"].to_numpy() <= limits[runs.indices.to_numpy()])
            elif limits.min() < 0:
                yield batch.filter((limits >= 0)[runs.indices.to_numpy()])
            else:
                yield batch


def conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Return `batch` with the columns of `schema`, which may have changed since it was written."""
    columns = []
    for field in schema:
        stored = batch[field.name] if field.name in batch.schema.names else None
        if stored is None:
            columns.append(pa.nulls(len(batch), field.type))
        elif stored.type == field.type or pa.types.is_dictionary(stored.type):
            columns.append(stored)  # The first `cast` would import all of `pyarrow.compute`.
        else:
            try:
                columns.append(stored.cast(field.type))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                raise InputError(
                    f"Stored rows do not fit the column {field.name!r}, which is now {field.type}. "
                    "Add --changed-plugins redo."
                ) from None
    return pa.record_batch(columns, names=schema.names)


def to_parquet(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> bytes:
    """Return a Parquet file with `schema`. Text columns may arrive dictionary-encoded."""
    sink, writer = pa.BufferOutputStream(), None
    for group in _row_groups(schema, (conform(batch, schema) for batch in batches)):
        # Short rows are a third quicker in long batches. Long rows would make pages too large.
        rows = 65_536 if has_short_rows(group) else 1024
        writer = writer or pq.ParquetWriter(
            sink,
            group.schema,
            compression="zstd",
            store_schema=False,
            write_batch_size=rows,
            max_rows_per_page=2 * GROUP_ROWS,
        )
        writer.write_table(group, row_group_size=2 * GROUP_ROWS)
    assert writer is not None
    # Dictionaries are written as they are, which is quick, but readers should see plain text.
    writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(schema.serialize())})
    writer.close()
    content: bytes = sink.getvalue().to_pybytes()
    return content


def _row_groups(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Yield the batches joined into well-sized tables, and an empty one if there are none."""
    waiting: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in filter(len, batches):
        if rows >= GROUP_ROWS or size >= GROUP_BYTES:
            yield pa.Table.from_batches(waiting).unify_dictionaries()
            waiting, rows, size = [], 0, 0
        waiting.append(batch)
        rows, size = rows + len(batch), size + batch.nbytes
    yield pa.Table.from_batches(waiting).unify_dictionaries() if waiting else schema.empty_table()
