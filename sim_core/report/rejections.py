"""Why replies were unusable and tool calls refused, from a sample of the runs that had the most.

The reader's words for a reply are in the next prompt, where the model was asked again. A last
reply has no next prompt, and is told by how it ended and by the same text elsewhere.
"""

import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sim_core.analysis.inference import Reals
from sim_core.analysis.losses import Losses, label_of
from sim_core.experiment.spec import Run
from sim_core.llm import replies
from sim_core.policies.prompts import UNUSABLE
from sim_core.report.outline import Outline
from sim_core.report.wording import spread
from sim_core.store.disk import Folder
from sim_core.store.frames import Damaged
from sim_core.store.parquet import selected_rows
from sim_core.store.records import Reply
from sim_core.store.view import View

MOST_RUNS = 12
MOST_CALLS = 3000
MOST_BYTES = 64_000_000

_LOST = ("invalid", "fallback", "refused")
_UNASKED = ("skipped", "not_reached")
_CORRECTION = re.compile(rf"\[user\]\n{UNUSABLE} (.*?)\. Reply with (?!.*\n\n\[\w+\]\n)", re.S)
_PARTICULARS = re.compile(r"^('.*'|\".*\"|[-+\d.e]+|\[.*\]|\{.*\}) (?=is |was |has )|[\d.]+", re.S)

_Key = tuple[str, int, int | None, str]  # A run, a step, an agent and a purpose.


class Rejected(NamedTuple):
    """An unusable reply or a refused call. A reply `was_last` if the model was not asked again."""

    run: Run
    step: int
    text: str
    why: str
    was_last: bool = False


_Reader = Callable[[Folder, View, dict[str, Run]], Iterator[Rejected]]


def rejected_replies(outline: Outline, losses: Losses) -> list[list[Rejected]]:
    """Return the sample's unusable replies by their kind of fault, the most common first."""
    snapshot = outline.snapshot
    _, invalid, repaired = snapshot.replies.T
    weight = invalid + repaired / (repaired.max() + 2)
    if troubled := {of.condition for of in losses.surveys if of.invalid + of.refused + of.repaired}:
        labels = (label_of(run) in troubled for run in outline.view.runs)
        weight = weight + np.fromiter(labels, bool) * (snapshot.done | snapshot.failed)
    return _by_kind(outline, weight, _rejected)


def refused_calls(outline: Outline, losses: Losses) -> list[list[Rejected]]:
    """Return the sample's refused tool calls by their kind of fault, the most common first."""
    if not losses.counts.refused_tool_calls:
        return []
    counts = (progress and progress.counts for progress in outline.snapshot.progress)
    weight = np.array([of.refused_tool_calls if of else 0 for of in counts], float)
    return _by_kind(outline, weight, _refused)


def _by_kind(outline: Outline, weight: Reals, read: _Reader) -> list[list[Rejected]]:
    if not (runs := _worst_runs(outline, weight)):
        return []
    folder, view = outline.snapshot.folder, outline.view.narrowed(runs)
    by_kind: dict[str, list[Rejected]] = defaultdict(list)
    with contextlib.suppress(Damaged):  # The next sweep names the file, and mends it.
        for one in read(folder, view, {run.run_id: run for run in runs}):
            by_kind[_PARTICULARS.sub("", one.why)].append(one)
    return sorted(by_kind.values(), key=len, reverse=True)


def _worst_runs(outline: Outline, weight: Reals) -> list[Run]:
    """Return the runs that weigh the most, of as many conditions as there are."""
    weight = weight.reshape(outline.done.shape)
    rank = np.argsort(np.argsort(-weight, axis=1, kind="stable"), axis=1).ravel()
    rows = np.lexsort((-weight.ravel(), rank))
    return [outline.view.runs[row] for row in rows[weight.ravel()[rows] > 0][:MOST_RUNS]]


def _batches(folder: Folder, view: View, table: str, wanted: pc.Expression) -> Iterator[pa.Table]:
    """Yield rows of a table. Of a large one, they are from some of its shards, early and late."""
    every = view.selections(table)
    size = sum(selection.shard.size for selection in every)
    for batch in selected_rows(folder, spread(every, 1 + len(every) * MOST_BYTES // (size or 1))):
        yield pa.table(batch).filter(wanted)


def _cells(rows: pa.Table, *names: str) -> Iterator[Any]:
    return zip(*(rows[name].to_pylist() for name in names), strict=True)


def _rows(
    folder: Folder, view: View, table: str, wanted: pc.Expression, *names: str
) -> Iterator[Any]:
    for batch in _batches(folder, view, table, wanted):
        yield from _cells(batch, *names)


def _refused(folder: Folder, view: View, runs: dict[str, Run]) -> Iterator[Rejected]:
    wanted = pc.field("run_id").isin(list(runs)) & pc.field("error").is_valid()
    names = "run_id", "step", "tool", "arguments", "error"
    rows = _rows(folder, view, "tool_calls", wanted, *names)
    for run_id, step, tool, arguments, error in islice(rows, MOST_CALLS):
        yield Rejected(runs[run_id], step, f"{tool} {arguments}", error)


def _statuses(folder: Folder, view: View, ours: pc.Expression) -> dict[_Key, list[str]]:
    """Return how each answer came about, in turn. Decisions that went well are left out."""
    status, found = pc.field("status"), defaultdict[_Key, list[str]](list)
    for table, purpose, wanted in (
        ("decisions", "decide", status != "ok"),
        ("surveys", "survey", ~status.isin(_UNASKED)),
        ("turns", None, status.is_valid()),
    ):
        names = "run_id", "step", "agent", "status" if purpose else "name", "status"
        rows = _rows(folder, view, table, ours & wanted, *names)
        for run_id, step, agent, name, how in islice(rows, 20 * MOST_CALLS):
            found[run_id, step, agent, purpose or name].append(how)
    return found


def _rejected(folder: Folder, view: View, runs: dict[str, Run]) -> Iterator[Rejected]:
    ours = pc.field("run_id").isin(list(runs))
    statuses = _statuses(folder, view, ours)
    troubled = {key[:3] for key, own in statuses.items() if {*own} != {"ok"}}
    unrecorded = runs.keys() - {run_id for run_id, *_ in troubled}
    # A chain is the calls for one answer: the first, and those that ask again.
    chains: dict[_Key, list[list[tuple[Reply, str]]]] = defaultdict(list)
    taken = Counter[str]()
    for calls in _batches(folder, view, "calls", ours):
        for at, key in enumerate(_cells(calls, "run_id", "step", "agent", "purpose")):
            has_room = key in chains or taken[key[0]] < MOST_CALLS // len(runs)
            if has_room and (key[:3] in troubled or key[0] in unrecorded):
                taken[key[0]] += 1
                _extend(chains[key], *calls.slice(at, 1).to_pylist())
    known = {reply.text: why for of in chains.values() for c in of for reply, why in c if why}
    for key, own in chains.items():
        lost = [status in _LOST for status in statuses.get(key, ())]
        if len(lost) != len(own):  # Uses of tools begin chains too, and the answer's is the last.
            lost = [False] * (len(own) - 1) + [any(lost[-1:])]
        for chain, is_lost in zip(own, lost, strict=True):
            for reply, why in chain:
                if fault := why or _fault_of(reply, known if is_lost else None):
                    yield Rejected(runs[key[0]], key[1], reply.text or "", fault, not why)


def _extend(chains: list[list[tuple[Reply, str]]], call: dict[str, Any]) -> None:
    """Add a call's reply. If the call asks again, the reply before it gains its fault."""
    prompt = call["prompt"]
    again = _CORRECTION.match(prompt, max(prompt.rfind(f"[user]\n{UNUSABLE}"), 0))
    if again and chains:
        chains[-1][-1] = chains[-1][-1][0], again[1]
    else:
        chains.append([])
    chains[-1].append((Reply(call["reply"], call["finish_reason"]), ""))


def _fault_of(reply: Reply, known: dict[str | None, str] | None) -> str:
    """Return why a chain's last reply was unusable. Without `known` faults, it may not be."""
    try:
        replies.require_whole(reply)
        if known is None:
            return ""
        text = replies.usable_text(reply)
    except replies.Unusable as fault:
        return str(fault)
    unread = (
        "its JSON held no legal answer" if "{" in text else "it had no JSON object or legal answer"
    )
    return known.get(reply.text, unread)
