"""Turns the rows of many runs into a few Arrow batches, with text dictionary-encoded."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter, itemgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from sim_core.actions import ActionType, Array, Choice, Structured, as_columns, from_items, has_text
from sim_core.engine.active_agents import ActiveAgents
from sim_core.engine.recorder import NO_VALUE_BITS, Rows, common_type
from sim_core.env.census import NO_PARENT, Lives
from sim_core.env.rows import Chunk
from sim_core.experiment.spec import Column
from sim_core.llm.calls import as_text
from sim_core.llm.keys import redact
from sim_core.policies.policy import Status
from sim_core.resolve.personas import column_name
from sim_core.store.arrays import from_list, from_numpy
from sim_core.store.schemas import LIFE, SHARDED, TEXT, sharded_with

# Small enough that the next batch reuses its memory: faulting in more costs as much as filling it.
BATCH_ROWS = 60_000

_ROWS_IN: dict[str, Callable[[Any], int]] = {
    "metrics": lambda entry: len(entry[1]),
    "decisions": lambda entry: len(entry[1].agents),
    "agents": lambda entry: len(entry.agents),
    "calls": lambda _: 20,  # With its prompt, a call is as large as many other rows.
}
_STATUS_WORDS = ["ok", "repaired", "fallback", "invalid"]
_WORD_OF_STATUS = np.array([0, 1, 2, 3, 0, 1], np.int32)  # Being idle is a decision like any other.


def to_batches(
    runs: Sequence[Rows], added: Mapping[str, list[Column]]
) -> dict[str, Iterable[pa.RecordBatch]]:
    """Return each table's batches, made on demand. `added` has the experiment's own columns."""
    schemas = sharded_with(added)
    alike: dict[Any, list[Rows]] = defaultdict(list)
    for rows in runs:
        alike[rows.action_types, rows.groups].append(rows)

    def built(
        table: str, build: Callable[[list[Rows]], list[pa.Array]], sets: Iterable[Sequence[Rows]]
    ) -> Iterator[pa.RecordBatch]:
        for together in sets:
            for piece in _pieces(together, table):
                if batch := pa.record_batch(build(piece), names=schemas[table].names):
                    yield batch

    personas = added.get("agents", [])
    batches: dict[str, Iterable[pa.RecordBatch]] = {
        "metrics": built("metrics", _metrics, [runs]),
        "decisions": built("decisions", _decisions, alike.values()),
        "agents": built("agents", lambda having: _agents(having, personas), alike.values()),
        "calls": built("calls", _calls, [runs]),
    }
    chunks: dict[str, list[tuple[int, Chunk]]] = defaultdict(list)
    for position, rows in enumerate(runs):
        for chunk in rows.chunks:
            chunks[chunk.table].append((position, chunk))
    wanted = chunks.keys() & schemas.keys()  # A replayed plan has the tables of its own release.
    return batches | {t: [_chunks(runs, chunks[t], schemas[t])] for t in chunks if t in wanted}


def _pieces(runs: Sequence[Rows], table: str) -> Iterator[list[Rows]]:
    """Yield the runs that have rows in `table`, cut so as to hold about `BATCH_ROWS` of them."""
    piece: list[Rows] = []
    count, rows_in = 0, _ROWS_IN[table]
    for rows in runs:
        entries = getattr(rows, table)
        while entries:
            each = rows_in(entries[0]) or 1
            fit = -(-(BATCH_ROWS - count) // each)
            taken, entries = entries[:fit], entries[fit:]
            whole = len(taken) == len(getattr(rows, table))
            piece.append(rows if whole else rows._replace(**{table: taken}))
            if (count := count + each * len(taken)) >= BATCH_ROWS:
                yield piece
                piece, count = [], 0
    if piece:
        yield piece


def _chunks(
    runs: Sequence[Rows], chunks: list[tuple[int, Chunk]], schema: pa.Schema
) -> pa.RecordBatch:
    sizes = [chunk.size for _, chunk in chunks]
    positions = np.array([position for position, _ in chunks], np.int32).repeat(sizes)
    columns = [
        _words(positions, [rows.run_id for rows in runs]),
        from_numpy(np.array([chunk.step for _, chunk in chunks], np.int64).repeat(sizes)),
    ]
    for field in list(schema)[2:]:
        values: list[Any] = []
        for _, chunk in chunks:
            column = chunk.columns.get(field.name, [None] * chunk.size)
            values += column.tolist() if isinstance(column, np.ndarray) else column
        if field.type == TEXT:
            values = [value and redact(value) for value in values]
        columns.append(from_list(values, field.type))
    return pa.record_batch(columns, names=schema.names)


def _metrics(runs: list[Rows]) -> list[pa.Array]:
    steps, names, packed = _fields(rows.metrics for rows in runs)
    counts = np.fromiter(map(len, names), np.intp)
    codes: dict[str, int] = {}
    coded = [
        code
        for of, same in itertools.groupby(names)
        for code in [codes.setdefault(name, len(codes)) for name in of] * len([*same])
    ]
    values = np.frombuffer(b"".join(packed), "<f8")
    return [
        _run_ids(runs, [len(rows.metrics) for rows in runs], counts),
        from_numpy(np.repeat(np.array(steps, np.int64), counts)),
        _words(np.array(coded, np.int32), list(codes)),
        from_numpy(values, values.view("<u8") != NO_VALUE_BITS),
    ]


def _decisions(runs: list[Rows]) -> list[pa.Array]:
    steps, members, done, *packed = _fields(rows.decisions for rows in runs)
    kinds = runs[0].action_types
    counts = np.fromiter(map(len, packed[0]), np.intp)  # A status is a byte.
    status, rewards = (
        np.frombuffer(b"".join(parts), dtype)
        for parts, dtype in zip(packed, ("u1", "<f8"), strict=True)
    )
    acted, (agents, group) = status < Status.INVALID, _agents_and_groups(members)
    if common := common_type(kinds):
        codes = np.frombuffer(b"".join(done), common.dtype).reshape(-1, *common.shape)
        words, numbers = _actions(common, codes, acted)
    else:
        items = np.fromiter((item for step in done for item in msgspec.json.decode(step)), object)
        words, numbers = _actions_by_group(kinds, items, group, acted)
    return [
        _run_ids(runs, [len(rows.decisions) for rows in runs], counts),
        from_numpy(np.repeat(np.array(steps, np.int64), counts)),
        from_numpy(agents),
        _words(group, runs[0].groups),
        words,
        numbers,
        from_numpy(rewards, ~np.isnan(rewards)),
        _words(_WORD_OF_STATUS[status], _STATUS_WORDS),
    ]


def _actions(kind: ActionType, codes: Array, acted: Array) -> tuple[pa.Array, pa.Array]:
    """Return the columns `action` and `action_value`."""
    if has_text(kind):
        pairs = zip(codes.tolist(), acted.tolist(), strict=True)
        cells = [as_columns(kind, code) if did else (None, None) for code, did in pairs]
        words = from_list([words and redact(words) for words, _ in cells], TEXT)
        return words.dictionary_encode(), from_list([number for _, number in cells], pa.float64())
    if isinstance(kind, Choice):
        nothing = from_numpy(np.zeros(len(codes)), np.zeros(len(codes), bool))
        return _words(codes.astype(np.int32), kind.labels, acted), nothing
    if isinstance(kind, Structured):
        return _structured(kind, codes, acted)
    distinct = from_numpy(codes, acted).dictionary_encode()
    words = pa.DictionaryArray.from_arrays(distinct.indices, distinct.dictionary.cast("string"))
    return words, from_numpy(codes.astype(np.float64), acted)


def _actions_by_group(
    kinds: Sequence[ActionType], items: Array, group: Array, acted: Array
) -> tuple[pa.Array, pa.Array]:
    own = [(kind, group == place) for place, kind in enumerate(kinds)]
    parts = [
        _actions(kind, from_items(kind, items[rows], acted[rows]), acted[rows])
        for kind, rows in own
    ]
    back = from_numpy(group.argsort(kind="stable").argsort())
    words = pa.concat_arrays([words.cast(TEXT) for words, _ in parts]).take(back)
    return words.dictionary_encode(), pa.concat_arrays([n for _, n in parts]).take(back)


def _structured(action_type: Structured, rows: Array, acted: Array) -> tuple[pa.Array, pa.Array]:
    """Return the actions as JSON, and as numbers if they hold just one."""
    distinct, positions = np.unique(rows[acted], axis=0, return_inverse=True)
    texts = [msgspec.json.encode(action_type.decode(row)).decode() for row in distinct.tolist()]
    codes = np.zeros(len(rows), np.int32)
    codes[acted] = positions.ravel()
    one_number = action_type.shape == (1,) and not isinstance(action_type.leaves[0], Choice)
    return _words(codes, texts, acted), from_numpy(rows[:, 0].copy(), acted & one_number)


def _agents(runs: list[Rows], added: list[Column]) -> list[pa.Array]:
    lives = [some for rows in runs for some in rows.agents]
    life = {column.description: column.name for column in LIFE}
    personas = [
        {column_name(attribute): value for attribute, value in persona.items()}
        for some in (lives if any(c.description not in life for c in added) else ())
        for persona in some.personas or [{}] * len(some.agents)
    ]
    counts = [len(some.agents) for some in lives]
    return [
        _run_ids(runs, [len(rows.agents) for rows in runs], counts),
        from_numpy(np.concatenate([some.agents for some in lives])),
        _words(np.concatenate([some.group for some in lives]), runs[0].groups),
        *(
            _life(lives, counts, life[column.description])
            if column.description in life
            # As text, since a later condition's personas may make a column of numbers one of text.
            else from_list([one.get(column.name) or None for one in personas], TEXT)
            for column in added
        ),
    ]


def _life(lives: list[Lives], counts: list[int], field: str) -> pa.Array:
    """Return the column `born`, `died` or `parent`."""
    values, end = np.full(sum(counts), 0 if field == "born" else NO_PARENT), 0
    for some, count in zip(lives, counts, strict=True):
        end += count
        if (own := getattr(some, field)) is not None:
            values[end - count : end] = own
    return from_numpy(values, values != NO_PARENT)


def _agents_and_groups(members: Sequence[ActiveAgents]) -> list[Array]:
    repeats = [(active, len([*same])) for active, same in itertools.groupby(members)]
    return [
        np.frombuffer(b"".join(of(active).tobytes() * n for active, n in repeats), dtype)
        for of, dtype in ((attrgetter("agents"), np.intp), (attrgetter("group"), np.int32))
    ]


def _calls(runs: list[Rows]) -> list[pa.Array]:
    entries = [entry for rows in runs for entry in rows.calls]
    columns = [_run_ids(runs, [len(rows.calls) for rows in runs], 1)]
    for field in list(SHARDED["calls"])[1:]:
        if field.name == "prompt":
            values: list[Any] = [as_text(entry.messages) for entry in entries]
        elif field.name == "reply":
            values = [entry.reply.text for entry in entries]
        elif field.name == "tool_calls":
            made = [entry.reply.tool_calls for entry in entries]
            values = [msgspec.json.encode(calls).decode() if calls else None for calls in made]
        else:
            holders = entries if hasattr(entries[0], field.name) else [e.reply for e in entries]
            values = [getattr(holder, field.name) for holder in holders]
        columns.append(from_list(values, field.type))
    return columns


def _fields(entries: Iterable[Sequence[tuple[Any, ...]]]) -> list[list[Any]]:
    """Return the runs' entries, field by field."""
    joined = [*itertools.chain.from_iterable(entries)]
    return [[*map(itemgetter(field), joined)] for field in range(len(joined[0]))]


def _run_ids(runs: list[Rows], per_run: list[int], per_entry: Array | list[int] | int) -> pa.Array:
    positions = np.arange(len(runs), dtype=np.int32).repeat(per_run).repeat(per_entry)
    return _words(positions, [rows.run_id for rows in runs])


def _words(positions: Array, words: Sequence[str], valid: Array | None = None) -> pa.Array:
    dictionary = from_list(words, pa.string())
    return pa.DictionaryArray.from_arrays(from_numpy(positions, valid), dictionary, safe=False)
