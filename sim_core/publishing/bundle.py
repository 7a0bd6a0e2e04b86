"""Writes a folder's experiment, journal and tables as one file that is fit to publish."""

import contextlib
import platform
import tempfile
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from msgspec.structs import replace

from sim_core.analysis.snapshot import Snapshot
from sim_core.analysis.status import summarise
from sim_core.errors import InputError, StoreUnwritable
from sim_core.publishing import archive, methods, recorded_sweep
from sim_core.publishing.inputs import Inputs
from sim_core.publishing.privacy import Privacy
from sim_core.publishing.recorded_sweep import JOURNAL, RELEASES, RecordedSweep
from sim_core.store import layout
from sim_core.store.disk import Folder
from sim_core.store.records import Entry

# What a result may depend on, besides a plug-in's own imports.
_PACKAGES = "simsweep numpy scipy networkx jinja2 pydantic-monty gymnasium pettingzoo litellm"
# What a server reports beside a reply. A local one may name its files there.
_REPORTED = ("served_by", "provider_error")


class Bundled(NamedTuple):
    """What was written, and what its author should know before publishing it."""

    file: str
    bytes: int
    runs: dict[str, int]
    replies: int
    notices: list[str]


def versions() -> dict[str, str]:
    """Return the versions of this environment."""
    found = {"python": platform.python_version(), "system": platform.system()}
    found["processor"] = platform.machine()
    for name in _PACKAGES.split():
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def write_bundle(folder: Folder, file: Path, *, keep_paths: bool = False) -> Bundled:
    """Write the experiment last given in `folder` to `file`, running none of its code.

    Raises `InputError` or `StoreUnwritable`, and then leaves `file` as it was.
    """
    view = recorded_sweep.view_at_rest(folder)
    if file.is_dir() or (file.exists() and not archive.is_bundle(file)):
        raise InputError(f"{file} exists and is no bundle. Give a new name, such as study.zip.")
    if not file.parent.is_dir():
        raise InputError(f"Cannot write {file}: there is no folder {file.parent}.")
    summary = summarise(folder, view)
    privacy = Privacy(view.given.plan, str(folder.root), keep_paths=keep_paths)
    inputs = Inputs(view.given.plan, privacy)
    try:
        with tempfile.TemporaryDirectory(prefix="simsweep-") as scratch:
            found = recorded_sweep.from_folder(folder, view, Path(scratch))
            (staged := Path(scratch, "bundle")).mkdir()
            inputs.write(staged)
            asked = methods.Asked(view.given.plan)
            with (staged / JOURNAL).open("wb") as journal:
                for entry in _replies(found, privacy):
                    asked.add(entry)
                    journal.write(msgspec.json.encode(entry) + b"\n")
            for name in sorted(found.damaged):
                raise InputError(f"{folder.root}/{name} is damaged. `simsweep run` mends it.")
            # No result depends on these columns, so they can be changed.
            inert: dict[str, dict[str, Callable[[str], str]]] = {
                "runs": dict.fromkeys(found.tables["runs"].schema.names, inputs.cleaned)
                | {"error": privacy.cleaned_report},
                "calls": dict.fromkeys(_REPORTED, privacy.cleaned_report),
            }
            for name, table in found.tables.items():
                _write_table(table, staged / layout.TABLES / name, inert.get(name, {}), privacy)
            calls = ds.dataset(staged / layout.TABLES / "calls")
            caveats = methods.caveats(view, summary, privacy.cleaned_report)
            page = methods.page(
                inputs.plan,
                Snapshot(folder, view),
                summary,
                calls,
                asked,
                caveats,
                versions(),
                inputs.cleaned,
            )
            if summary.losses.other_releases:
                (staged / RELEASES).write_bytes(msgspec.json.encode(found.releases))
            (staged / methods.PAGE).write_bytes(page.encode())
            archive.pack(staged, file, versions())
    except OSError as error:
        raise StoreUnwritable(f"Cannot write {file}: {error.strerror or error}.") from None
    runs = {key: number for key, number in summary.runs.items() if key != "reused"}
    return Bundled(str(file), file.stat().st_size, runs, asked.replies, inputs.notices + caveats)


def _replies(found: RecordedSweep, privacy: Privacy) -> Iterator[Entry]:
    for entry in found.replies():
        texts = {name: getattr(entry.reply, name) for name in _REPORTED}
        cleaned = {name: privacy.cleaned_report(text) for name, text in texts.items() if text}
        entry = replace(entry, reply=replace(entry.reply, **cleaned))
        privacy.require_clean(msgspec.to_builtins(entry), f"a prompt or reply of step {entry.step}")
        yield entry


def _write_table(
    table: ds.Dataset, folder: Path, inert: dict[str, Callable[[str], str]], privacy: Privacy
) -> None:
    def column(name: str, values: pa.Array) -> Any:
        if values.type != pa.string():
            return values
        distinct = pc.unique(values)
        if name not in inert:
            privacy.require_clean(distinct.to_pylist(), f"the column {folder.name}.{name}")
            return values
        cleaned = [text and inert[name](text) for text in distinct.to_pylist()]
        return pa.array(cleaned, pa.string()).take(pc.index_in(values, distinct))

    folder.mkdir(parents=True)
    with pq.ParquetWriter(folder / "part-0.parquet", table.schema, compression="zstd") as writer:
        for batch in table.to_batches(batch_readahead=1, fragment_readahead=1):
            columns = list(map(column, table.schema.names, batch.columns))
            writer.write_batch(pa.record_batch(columns, schema=table.schema))
