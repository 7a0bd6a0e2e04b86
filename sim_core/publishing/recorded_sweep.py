"""What a sweep left behind, read alike from its folder and from its bundle."""

import contextlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from msgspec.structs import replace

from sim_core.dry_run.offline_run import history_at
from sim_core.errors import InputError
from sim_core.experiment.spec import Plan
from sim_core.judging.verdicts import PURPOSE
from sim_core.publishing import archive, inputs
from sim_core.store import layout
from sim_core.store.compaction import read_index
from sim_core.store.datasets import dataset
from sim_core.store.disk import Folder
from sim_core.store.frames import Damaged, read_checked
from sim_core.store.journal import is_accepted
from sim_core.store.opening import open_view
from sim_core.store.records import FIRST_RELEASE, Entry
from sim_core.store.schemas import RUNS, sharded_with
from sim_core.store.view import View

JOURNAL = "journal.jsonl"
RELEASES = "releases.json"  # Left out if the release that wrote the bundle made all its runs.
MAX_ENTRY_BYTES = 64_000_000

_ENTRY = msgspec.json.Decoder(Entry)
_CALLS = f"{layout.TABLES}/calls/"


class RecordedSweep(NamedTuple):
    """`replies` yields the journal, oldest first. `damaged` has the files known to be unsound.

    `releases` has, by run id, the release of simsweep that made the run.
    """

    plan: Plan
    tables: dict[str, ds.Dataset]
    replies: Callable[[], Iterator[Entry]]
    damaged: set[str]
    versions: dict[str, str]
    releases: dict[str, str]


def view_at_rest(folder: Folder) -> View:
    """Return the folder's view. Raises `InputError` while its sweep is running."""
    view = open_view(folder)
    if view.live:
        raise InputError(f"A sweep is running in {folder.root}. Wait for it to end.")
    return view


def from_folder(folder: Folder, view: View, scratch: Path) -> RecordedSweep:
    """Read a folder without writing to it. `damaged` is complete once the replies are read."""
    damaged: set[str] = set()
    reach: dict[str, int] = {}
    for run in view.runs:
        if run.condition.spec.models and (progress := view.progress(run)):
            last = progress.step + progress.unfinished_step
            for history in {run.trunk, run.history}:
                reach[history] = max(reach.get(history, 0), last)
    reach |= {state.progress.history: state.progress.step for _, state in view.judged()}

    def replies() -> Iterator[Entry]:
        for attempt in layout.attempts(folder, layout.JOURNAL):
            log = layout.journal_log(folder, attempt)
            yield from (
                entry
                for entry in map(_ENTRY.decode, log.read_new())
                if entry.step <= reach.get(entry.history, 0)
                and is_accepted(entry.model, entry.reply.served_by, view.given.reported)
            )
            damaged.update(log.damaged - {*view.given.reported_damage})

    # `dataset` would quietly do without a damaged file, which other readers of `tables/` get.
    for part in (part for parts in read_index(folder).parts.values() for part in parts):
        try:
            read_checked(folder, part.name, part.checksum)
        except Damaged:
            damaged.add(part.name)
    if not all(re.fullmatch(r"[\w-]+", name) for name in view.schemas):
        raise InputError(f"{folder.root} has been altered: it names a table by a path.")
    tables = {name: dataset(folder, view, name, scratch) for name in ("runs", *view.schemas)}
    releases = {run.run_id: p.release for run in view.runs if (p := view.progress(run))}
    return RecordedSweep(view.given.plan, tables, replies, damaged, {}, releases)


def checked_plan(bundle: archive.Archive) -> Plan:
    """Return the plan of a bundle that is intact, writing nothing. Raises `InputError`."""
    if altered := bundle.altered():
        where = None
        with contextlib.suppress(Exception):  # Anything may be wrong with what was altered.
            where = _first_altered_reply(bundle)
        raise InputError(
            f"{bundle.path} is damaged or altered: the checksum is wrong or missing for "
            f"{', '.join(altered[:5])}.{f' {where}' if where else ''}"
        )
    return inputs.read_plan(bundle)


def from_bundle(bundle: archive.Archive, plan: Plan, scratch: Path) -> RecordedSweep:
    """Unpack a bundle whose `checked_plan` is `plan`. Raises `InputError`."""
    bundle.unpack(scratch)
    tables = {}
    try:
        for name, schema in {"runs": RUNS, **sharded_with(plan.tables)}.items():
            files = scratch / layout.TABLES / name
            # A table that is missing has no rows, which the replay may contradict.
            tables[name] = ds.dataset(files if files.exists() else schema.empty_table())
            if name == "runs" and not all(field in tables[name].schema for field in schema):
                raise ValueError("the table runs lacks a column")
        (scratch / JOURNAL).stat()
        writer = bundle.manifest.versions.get("simsweep", FIRST_RELEASE)
        releases = {run.run_id: writer for run in plan.runs()}
        if (scratch / RELEASES).exists():
            releases = msgspec.json.decode((scratch / RELEASES).read_bytes(), type=dict[str, str])
    except (OSError, ValueError, KeyError, pa.ArrowException) as error:
        reason = str(error).replace(f"{scratch}/", "")
        raise InputError(f"{bundle.path} has been altered: cannot read {reason}.") from None

    def replies() -> Iterator[Entry]:
        for number, entry in enumerate(_entries((scratch / JOURNAL).open("rb")), 1):
            if entry is None or not re.fullmatch(r"[0-9a-f]+", entry.history) or entry.round < 0:
                raise InputError(f"{bundle.path} has been altered: {JOURNAL}:{number} is no reply.")
            if entry.step > 0:
                yield entry

    study = scratch / inputs.STUDY
    sources = {
        name: replace(s, path=str(study / s.path)) for name, s in plan.plugins.sources.items()
    }
    plan = replace(plan, plugins=replace(plan.plugins, sources=sources, folder=str(study)))
    return RecordedSweep(plan, tables, replies, set(), bundle.manifest.versions, releases)


def place(run_id: str, step: int | None, agent: int | None) -> str:
    """Return a run, step and agent in words, as far as they are known."""
    parts = {"run": run_id, "step": step, "agent": agent}
    return ", ".join(f"{noun} {value}" for noun, value in parts.items() if value is not None)


def _entries(file: IO[bytes]) -> Iterator[Entry | None]:
    with file:
        while line := file.readline(MAX_ENTRY_BYTES):
            try:
                yield _ENTRY.decode(line)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                yield None


def _first_altered_reply(bundle: archive.Archive) -> str | None:
    """Hold the bundle's two copies of every reply against each other."""
    journaled: set[int] = set()
    with contextlib.suppress(Exception):  # A wrong CRC shows only once all is read.
        for e in filter(None, _entries(bundle.open(JOURNAL))):
            made = msgspec.json.encode(e.reply.tool_calls).decode() if e.reply.tool_calls else None
            history = "" if e.purpose == PURPOSE else e.history  # A judge's is not its run's.
            journaled.add(
                hash((history, e.step, e.agent, e.purpose, e.attempt, e.reply.text, made))
            )
    runs = {run.run_id: (n, run) for n, run in enumerate(inputs.read_plan(bundle).runs())}
    columns = ["run_id", "step", "agent", "purpose", "attempt", "reply", "tool_calls"]

    def unmatched() -> Iterator[tuple[Any, ...]]:
        for name in (name for name in bundle.sizes if name.startswith(_CALLS)):
            for batch in pq.ParquetFile(bundle.open(name)).iter_batches(columns=columns):
                for run_id, step, agent, *rest in zip(*batch.to_pydict().values(), strict=True):
                    position, run = runs[run_id]
                    history = "" if rest[0] == PURPOSE else history_at(run, step)
                    if hash((history, step, agent, *rest)) not in journaled:
                        yield (position, step, -1 if agent is None else agent), run_id, step, agent

    first = min(unmatched(), default=None) if journaled else None
    return f"The first altered reply is that of {place(*first[1:])}." if first else None
