"""Finds and reads any run's turns, a few at a time, from its shards and the journal.

A run's commits name its shards step by step, so a page of turns costs the same in any folder. The
search here only narrows the rows down. turns.js decides what matches, as it does in the file.
"""

import bisect
import functools
import json
import math
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from msgspec import Meta, Struct

from sim_core.analysis.inference import Codes
from sim_core.errors import InputError, brief
from sim_core.experiment.spec import Run
from sim_core.llm.calls import as_text
from sim_core.report.figures import Json
from sim_core.report.outline import Outline
from sim_core.report.transcript_rows import COLUMNS, RUN, Columns, among, described, rows_of
from sim_core.store.catalog import State
from sim_core.store.parquet import conform
from sim_core.store.records import Entry, Shard
from sim_core.store.writer import read_shard
from sim_core.viewing.following import FreshReplies

# An answer ends after so many turns or seconds, and says where to go on.
TURNS_AT_ONCE = 60
SECONDS_AT_ONCE = 0.3
STEPS_AT_ONCE = 20
MOST_CACHED_PLACES = 5_000_000

# A place is a turn's step and agent as one number. The experimenter is agent -1.
_STEP = 2**32
_TROUBLE = "repaired|fallback|invalid|error|refused|not_reached"
_PROMPTS = frozenset({"prompt", "wording"})
_SAID = frozenset(
    {"reasoning", "reply", "tool_calls", "provider_error", "answer", "action"}
    | {"tool", "arguments", "result", "error", "instruction", "code"}
)
# What may lie between two words, also as JSON spells it.
_GAP = r"(?:[^a-z0-9]|\\[nrt]|\\u[0-9a-f]{4})*"


class Query(Struct, frozen=True):
    """What the reader has chosen. `row` and `place` are where the last answer stopped."""

    run: str = ""
    step: Annotated[int, Meta(ge=0, lt=2**30)] | None = None
    agent: Annotated[int, Meta(ge=-1, lt=2**31)] | None = None
    search: Annotated[str, Meta(max_length=1000)] = ""
    prompts: bool = False
    trouble: bool = False
    row: Annotated[int, Meta(ge=0)] = 0
    place: Annotated[int, Meta(ge=0, lt=2**63 - 1)] = 0


class _Filter(NamedTuple):
    """A row passes if it is the agent's, and has each pattern in some `searched` column."""

    agent: int | None
    patterns: tuple[str, ...]
    searched: frozenset[str]

    def places(self, rows: pa.RecordBatch) -> tuple[Codes, Codes]:
        """Return the positions of the rows that pass, and their places."""
        agents = rows["agent"].fill_null(-1).to_numpy()
        passes = np.full(len(rows), True) if self.agent is None else agents == self.agent
        texts = [rows[name] for name in self.searched if name in rows.schema.names]
        for pattern in self.patterns:
            if passes.any():
                passes &= np.any([_matches(text, pattern) for text in texts], axis=0)
        at = np.flatnonzero(passes)
        return at, rows["step"].to_numpy()[at] * _STEP + agents[at] + 1


class _Source(NamedTuple):
    """A shard, of which the rows of `run_id` count from step `first` to step `last`."""

    shard: Shard
    run_id: str
    first: float
    last: float


class TranscriptReader:
    """Answers queries about an outline's view. It is not thread-safe."""

    def __init__(self, outline: Outline, fresh: FreshReplies) -> None:
        self._outline, self._fresh = outline, fresh
        self._folder, self._view = outline.snapshot.folder, outline.view
        self._rows = {run.run_id: row for row, run in enumerate(self._view.runs)}
        self._filters: list[_Filter] = []
        self._places: dict[tuple[Shard, _Filter], dict[str, Codes]] = {}
        self._cached = 0

    def read(self, query: Query) -> Json:
        """Return `samples` with the next turns that may match, and where to go on if there is more.

        Raises `InputError` for an unknown run, and `Damaged`.
        """
        if query.run and query.run not in self._rows:
            raise InputError(f"This experiment has no run {brief(query.run)}.")
        if (filters := _filters(query)) != self._filters or self._cached > MOST_CACHED_PLACES:
            self._filters, self._places, self._cached = filters, {}, 0
        rows = [self._rows[query.run]] if query.run else range(query.row, len(self._view.runs))
        named = described(self._outline, rows[0]) if query.run else None
        answer: Json = {"run": named, "samples": [], "next": None}
        if not (self._view.catalog.tables & COLUMNS.keys() or self._fresh.latest):
            return answer
        turns, until = 0, time.monotonic() + SECONDS_AT_ONCE
        for row in rows:
            start = query.place if row == rows[0] else 0
            for places, following in self._batches(self._view.runs[row], query.step, start):
                if len(places):
                    answer["samples"].append(self._sample(row, places))
                if (turns := turns + len(places)) >= TURNS_AT_ONCE or time.monotonic() > until:
                    return answer | {"next": {"row": row, "place": following}}
        return answer

    def latest(self) -> list[Json]:
        """Return the latest replies as rows of `calls` without prompts, with their runs."""
        return [
            _as_call(entry)
            | {"prompt": "", "run": run.run_id}
            | {"name": described(self._outline, self._rows[run.run_id])["name"]}
            for run, entry in self._fresh.latest
        ]

    def _batches(self, run: Run, step: int | None, start: int) -> Iterator[tuple[Codes, int]]:
        """Yield the places that pass from `start` on, a few at a time, each with the next."""
        state, fresh = self._view.state(run), self._fresh.of(run)
        ends = [piece.end for piece in state.pieces] if state else []
        # The last stretch also has a step that was cut short, and those that are under way.
        reach = max([end + 1 for end in ends[-1:]] + [entry.step for entry in fresh], default=-1)
        first = max(start // _STEP, step or 0)
        for last in (
            [*ends[bisect.bisect_left(ends, first) : -1], reach] if step is None else [step]
        ):
            if last < first or start >= (last + 1) * _STEP:
                continue
            passing = (self._passing(run, first, last, one) for one in self._filters)
            places = functools.reduce(np.intersect1d, passing)
            places = places[places >= start]
            while (few := _first_few(places)) < len(places):
                yield places[:few], int(places[few])
                places = places[few:]
            first = last + 1
            yield places, first * _STEP

    def _passing(self, run: Run, first: int, last: int, test: _Filter) -> Codes:
        """Return, in order, the places in these steps that have a row which passes."""
        found = [np.empty(0, np.int64)]
        for table in self._view.catalog.tables & COLUMNS.keys():
            for source in self._sources(run, table, first, last):
                if (places := self._places_in(source.shard, test).get(source.run_id)) is not None:
                    steps = places // _STEP
                    found.append(places[(steps >= source.first) & (steps <= source.last)])
        if entries := [entry for entry in self._fresh.of(run) if first <= entry.step <= last]:
            found.append(test.places(self._as_calls(entries))[1])
        return np.unique(np.concatenate(found))

    def _places_in(self, shard: Shard, test: _Filter) -> dict[str, Codes]:
        """Return a shard's places that pass, by run. Many runs share a shard, so they are kept."""
        if (shard, test) not in self._places:
            parts, columns = defaultdict(list), [RUN, "step", "agent", *test.searched]
            for batch in read_shard(self._folder, shard, columns):
                at, places = test.places(batch)
                ids, runs = batch[RUN].dictionary.to_pylist(), batch[RUN].indices.to_numpy()[at]
                starts = np.flatnonzero(np.diff(runs, prepend=-1))
                for run, some in zip(runs[starts], np.split(places, starts)[1:], strict=True):
                    parts[ids[run]].append(some)
                self._cached += len(places)
            self._places[shard, test] = {run_id: np.concatenate(of) for run_id, of in parts.items()}
        return self._places[shard, test]

    def _sources(self, run: Run, table: str, first: float, last: float) -> list[_Source]:
        """Return the shards that may have a run's rows of these steps."""
        view, own_from = self._view, run.own_from if table == "calls" else 0
        state = view.state(run)
        owners = [(state, run.run_id, max(first, own_from), last)]
        if own_from and state and run.control_id in self._rows:
            control = view.state(view.runs[self._rows[run.control_id]])
            owners.append((control, run.control_id, first, min(last, own_from - 1)))
        if table == "calls" and view.status(run) == "done":
            for outcome, _ in view.given.plan.judges:
                judged = view.catalog.states.get(view.judgement_id(run, outcome))
                owners.append((judged, run.run_id, first, last))
        return [
            _Source(shard, run_id, since, until)
            for of, run_id, since, until in owners
            if of and since <= until
            for shard in _shards(of, table, since, until)
        ]

    def _sample(self, row: int, places: Codes) -> Json:
        steps, agents = np.unique(places // _STEP), np.unique(places % _STEP - 1)
        scan = functools.partial(self._scan, self._view.runs[row], steps.tolist())
        tables = [*self._view.catalog.tables, "calls"]
        return rows_of(self._outline, scan, tables, [row], agents.tolist())

    def _scan(
        self, run: Run, steps: list[int], table: str, columns: list[str], wanted: ds.Expression
    ) -> Columns:
        """Return a run's rows in these steps, as a `Scan` does."""
        schema = pa.schema(map(self._view.schemas[table].field, columns))
        span = (0, math.inf) if table == "agents" else (steps[0], steps[-1])
        batches = []
        for source in self._sources(run, table, *span):
            for batch in read_shard(self._folder, source.shard, [RUN, *columns]):
                if (code := batch[RUN].dictionary.index(source.run_id).as_py()) >= 0:
                    is_ours = batch[RUN].indices.to_numpy() == code
                    if table != "agents":
                        at = batch["step"].to_numpy()
                        is_ours &= (at >= source.first) & (at <= source.last)
                    batches.append(batch.filter(is_ours))
        if table == "calls":
            batches.append(self._as_calls([e for e in self._fresh.of(run) if e.step in steps]))
        if table != "agents":
            wanted &= among("step", steps)
        kept = (conform(batch, schema).filter(wanted) for batch in batches if len(batch))
        rows = [row for batch in kept for row in batch.to_pylist()]
        if table == "calls":  # A step that was cut short is listed again when it is taken up.
            places = (
                (r["step"], r["agent"], r["purpose"], r["attempt"], r["prompt"]) for r in rows
            )
            rows = [*dict(zip(places, rows, strict=True)).values()]
        return {RUN: [0] * len(rows)} | {name: [row[name] for row in rows] for name in columns}

    def _as_calls(self, entries: list[Entry]) -> pa.RecordBatch:
        rows = [_as_call(entry) for entry in sorted(entries, key=lambda e: (e.step, e.round))]
        fields = map(self._view.schemas["calls"].field, ["step", "agent", *COLUMNS["calls"]])
        return pa.RecordBatch.from_pylist(rows, pa.schema(fields))


def _as_call(entry: Entry) -> Json:
    """Return a reply in the journal as a row of `calls`, with the columns that are shown."""
    reply = entry.reply
    return {name: getattr(entry, name) for name in ("step", "agent", "purpose", "attempt")} | {
        "prompt": as_text(entry.messages),
        "reasoning": reply.reasoning,
        "reply": reply.text,
        "tool_calls": msgspec.json.encode(reply.tool_calls).decode() if reply.tool_calls else None,
        "provider_error": reply.provider_error,
    }


def _shards(state: State, table: str, first: float, last: float) -> Iterator[Shard]:
    """Yield the shards that may have a run's rows of these steps."""
    pieces = state.pieces
    for at in range(bisect.bisect_left(pieces, first - 1, key=lambda p: p.end), len(pieces)):
        piece = pieces[at]
        if at and pieces[at - 1].end >= last + (piece.end == pieces[at - 1].end):
            return
        reaches = piece.end >= first or piece.unfinished_step or piece is pieces[-1]
        if reaches and table in piece.shards:
            yield piece.shards[table]


def _first_few(places: Codes) -> int:
    """Return how many places to read together: a few whole steps, or a part of a large one."""
    steps = places[: TURNS_AT_ONCE + 1] // _STEP
    whole = np.unique(steps)[: -1 if len(steps) > TURNS_AT_ONCE else None][:STEPS_AT_ONCE]
    return int(np.isin(steps, whole).sum()) or TURNS_AT_ONCE


def _filters(query: Query) -> list[_Filter]:
    """Return the filters of which each must pass some row of a turn."""
    # The page puts these signs between texts that are apart in the rows.
    parts = re.split("[(:\u2192]", query.search[:200])
    phrases = (re.findall(r"[^\W_]+", part) for part in parts)
    patterns = tuple(
        _GAP.join("".join(map(_in_json_too, word)) for word in words[:8])
        for words in phrases
        if words
    )[:4]
    searched = _SAID | _PROMPTS if query.prompts else _SAID
    filters = [_Filter(query.agent, patterns, searched)] * bool(patterns)
    filters += [_Filter(query.agent, (_TROUBLE,), frozenset({"status"}))] * query.trouble
    return filters or [_Filter(query.agent, (), frozenset())]


def _in_json_too(letter: str) -> str:
    if letter.isascii():
        return letter
    cases = {letter, letter.lower()[0], letter.upper()[0]}
    return f"(?:{'|'.join([letter, *sorted(re.escape(json.dumps(c)[1:-1]) for c in cases)])})"


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    if pa.types.is_dictionary(texts.type):
        of_words = np.append(_matches(texts.dictionary, pattern), False)
        return np.asarray(of_words[texts.indices.fill_null(-1).to_numpy()])
    found = pc.match_substring_regex(texts, pattern, ignore_case=True).fill_null(False)
    return np.asarray(found.to_numpy(zero_copy_only=False))
