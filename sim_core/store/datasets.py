"""A table as an Arrow dataset. It follows the commits, so it is consistent even during a sweep."""

from collections.abc import Collection
from pathlib import Path

import pyarrow.dataset as ds
import pyarrow.parquet as pq

from sim_core.errors import InputError
from sim_core.store.compaction import ParquetPart, lay_out, read_index
from sim_core.store.disk import Folder
from sim_core.store.frames import Damaged
from sim_core.store.parquet import selected_rows, to_parquet
from sim_core.store.view import View


def dataset(folder: Folder, view: View, table: str, scratch: Path) -> ds.Dataset:
    """Return a table. It needs `scratch`, which gets the rows that are in no local Parquet file."""
    for name in sorted(view.catalog.damaged - {*view.given.reported_damage}):
        raise _damaged(folder, name)
    if table == "runs":
        return ds.dataset(view.runs_table())

    def path_of(part: ParquetPart) -> Path:
        if isinstance(folder.root, Path):
            return folder.root / part.name
        return scratch / f"{table}-{part.checksum}.parquet"

    # Arrow and DuckDB get only local files, so neither looks for credentials or extensions.
    def download(part: ParquetPart, content: bytes) -> None:
        path_of(part).write_bytes(content)

    found = lay_out(folder, view, read_index(folder), table, download if folder.is_remote else None)
    files = list(map(path_of, found.parts))
    for number, selections in enumerate(found.loose):
        files.append(scratch / f"{table}-{number}.parquet")
        try:
            files[-1].write_bytes(
                to_parquet(view.schemas[table], selected_rows(folder, selections))
            )
        except Damaged as damage:
            raise _damaged(folder, damage.name) from None
    return ds.dataset(list(map(str, files)), schema=view.schemas[table], format="parquet")


def narrowed(rows: ds.FileSystemDataset, run_ids: Collection[str]) -> ds.Dataset:
    """Return the row groups of a stored table that may hold these runs, which is quick to tell."""
    kept, wanted = [], {*run_ids}
    for fragment in rows.get_fragments():
        with pq.ParquetFile(fragment.path, read_dictionary=["run_id"]) as file:
            groups = [
                group
                for group in range(file.num_row_groups)
                for ids in [file.read_row_group(group, ["run_id"])["run_id"]]
                if any(not wanted.isdisjoint(part.dictionary.to_pylist()) for part in ids.chunks)
            ]
        kept += [fragment.subset(row_group_ids=groups)] if groups else []
    return ds.FileSystemDataset(kept, rows.schema, rows.format, rows.filesystem)


def _damaged(folder: Folder, name: str) -> InputError:
    return InputError(
        f"{folder.root / name} is damaged or missing. "
        "`simsweep run` computes its rows again, from the journal."
    )
