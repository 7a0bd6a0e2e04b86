"""Writes one job attempt's progress: data files first, then the commit that makes them count."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence

import msgspec
import pyarrow as pa

from sim_core.store import layout
from sim_core.store.disk import Folder
from sim_core.store.frames import FORMAT, checksum, read_checked, require_known
from sim_core.store.records import Checkpoint, Commit, Progress, Shard

SHORT_ROW_BYTES = 100

_FORMAT_KEY = b"simsweep_format"


class CommitWriter:
    """The only writer of an attempt's commits, shards and checkpoints."""

    def __init__(self, folder: Folder, attempt: str) -> None:
        self._folder = folder
        self.attempt = attempt
        self._log = layout.commit_log(folder, attempt)
        self._commits = 0
        self._file_of_run: dict[str, str] = {}
        self._users: Counter[str] = Counter()

    def commit(
        self,
        runs: Sequence[Progress],
        states: Mapping[str, bytes],
        rows: Mapping[str, Iterable[pa.RecordBatch]],
    ) -> None:
        """Store progress, checkpoints (by run id) and rows (by table), all or none.

        Raises `Fenced` if the attempt was sealed, and `StoreUnwritable`.
        """
        self._commits += 1
        stem = f"{self.attempt}-{self._commits:06}"
        written = self._folder.each(
            lambda table: self._write_shard(f"{layout.SHARDS}/{stem}.{table}.arrows", rows[table]),
            rows,
        )
        shards = {table: shard for table, shard in zip(rows, written, strict=True) if shard}
        saved = self._write_states(f"{layout.CHECKPOINTS}/{stem}", states)
        runs = [
            msgspec.structs.replace(run, checkpoint=saved[run.run_id])
            if run.run_id in saved
            else run
            for run in runs
        ]
        self._log.append([Commit(runs, shards)])
        self._drop_superseded(runs)

    def close(self) -> None:
        """Say that no commit follows. Raises `StoreUnwritable`."""
        self._log.close()

    def _write_shard(self, name: str, batches: Iterable[pa.RecordBatch]) -> Shard | None:
        batches = iter(batches)
        if (batch := next(batches, None)) is None:
            return None
        sink, rows, size = pa.BufferOutputStream(), 0, 0
        schema = batch.schema.with_metadata({_FORMAT_KEY: str(FORMAT)})
        # On columns of numbers, the quick level takes half the time and packs about as well.
        codec = pa.Codec("zstd", -5 if has_short_rows(batch) else 1)
        options = pa.ipc.IpcWriteOptions(compression=codec, use_threads=False)
        with pa.ipc.new_stream(sink, schema, options=options) as stream:
            while batch is not None:
                stream.write_batch(batch)
                rows, size = rows + len(batch), size + batch.nbytes
                batch = next(batches, None)
        content = sink.getvalue().to_pybytes()
        self._folder.replace(name, content)
        return Shard(name, checksum(content), rows, size)

    def _write_states(self, name: str, states: Mapping[str, bytes]) -> dict[str, Checkpoint]:
        saved, offset = {}, 0
        for run_id, state in states.items():
            saved[run_id] = Checkpoint(name, checksum(state), offset, len(state))
            offset += len(state)
        if states:
            self._folder.replace(name, b"".join(states.values()))
        return saved

    def _drop_superseded(self, runs: Sequence[Progress]) -> None:
        for run in runs:
            if run.checkpoint:
                self._users[run.checkpoint.name] += 1
            if before := self._file_of_run.pop(run.run_id, None):
                self._users[before] -= 1
                if not self._users[before]:
                    del self._users[before]
                    self._folder.delete(before)
            if run.checkpoint:
                self._file_of_run[run.run_id] = run.checkpoint.name


def has_short_rows(rows: pa.RecordBatch | pa.Table) -> bool:
    """Return whether the rows hold numbers and labels, rather than long text."""
    return bool(rows.nbytes < SHORT_ROW_BYTES * len(rows))


def read_shard(
    folder: Folder, shard: Shard, columns: Container[str] | None = None
) -> pa.RecordBatchReader:
    """Return a shard's batches, with all columns or those of them named. Raises `Damaged`."""
    content = read_checked(folder, shard.name, shard.checksum)
    reader = pa.ipc.open_stream(content, options=pa.ipc.IpcReadOptions(use_threads=False))
    require_known(int(reader.schema.metadata[_FORMAT_KEY]), shard.name)
    if columns is None:
        return reader
    wanted = [at for at, name in enumerate(reader.schema.names) if name in columns]
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=wanted)
    return pa.ipc.open_stream(content, options=options)


def read_checkpoint(folder: Folder, saved: Checkpoint) -> bytes:
    """Return a run's encoded state. Raises `Damaged`."""
    return read_checked(folder, saved.name, saved.checksum, saved.offset, saved.size)
