"""What the agents of one run saw, said and did."""

import contextlib
import json
import math
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.compute as pc
import pyarrow.dataset as ds

from sim_core.env.toolbox import as_json
from sim_core.errors import InputError, brief
from sim_core.experiment.spec import Run
from sim_core.store.datasets import dataset
from sim_core.store.disk import Folder
from sim_core.store.opening import open_view
from sim_core.store.view import View

_TABLES = ("calls", "tool_calls", "asks", "surveys", "decisions")


class RowSource(NamedTuple):
    """The rows of one run, from step `first` to step `last`."""

    run_id: str
    first: int
    last: float


def transcript(folder: Folder, run_id: str, step: int | None, agent: int | None) -> dict[str, Any]:
    """Return a run's conversations, and its rows by step and agent, with agent None first.

    `run_id` may be the start of an id. Raises `InputError`.
    """
    view = open_view(folder)
    run = _find(view, run_id)
    progress, agents = view.progress(run), sum(group.count for group in run.condition.spec.groups)
    people = _rows(folder, view, "agents", run.run_id, pc.scalar(True))
    people.sort(key=lambda row: row["agent"])
    if progress and progress.has_turnover:  # The living get their rows when the run ends.
        agents = people[-1]["agent"] + 1 if people and progress.status == "done" else 2**62
    reached = progress.step + (progress.status != "done") if progress else 0
    if step is not None and not 1 <= step <= reached:
        raise InputError(f"Run {run.run_id} has no step {step}. It has reached step {reached}.")
    if agent is not None and not 0 <= agent < agents:
        raise InputError(f"Run {run.run_id} has no agent {agent}. Agents are 0 to {agents - 1}.")
    of_agent = pc.scalar(True) if agent is None else pc.field("agent") == agent
    of_step = pc.scalar(True) if step is None else pc.field("step") == step

    moments: dict[tuple[int, int], dict[str, list[Any]]] = defaultdict(
        lambda: {t: [] for t in _TABLES}
    )
    for table in _TABLES:
        (sources,) = call_sources(view, [run]) if table == "calls" else [[whole(run)]]
        for owner, first, last in sources:
            within = (pc.field("step") >= first) & (pc.field("step") <= min(last, reached))
            for row in _rows(folder, view, table, owner, within & of_step & of_agent):
                who = row.pop("agent")
                moments[row.pop("step"), -1 if who is None else who][table].append(row)
    turns = _rows(folder, view, "turns", run.run_id, of_step)
    return {
        "run_id": run.run_id,
        "condition": run.condition.label,
        "replicate": run.replicate,
        "status": view.status(run),
        "error": progress and progress.error,
        "agents": [row for row in people if agent in (None, row["agent"])],
        "conversations": conversations(turns, agent),
        "moments": [
            {"step": at, "agent": None if who < 0 else who, **moments[at, who]}
            for at, who in sorted(moments)
        ],
    }


def conversations(turns: list[dict[str, Any]], agent: int | None) -> list[dict[str, Any]]:
    """Return rows of `turns` as conversations, each with its step: those with `agent`, or all.

    A thread of one turn, such as a vote, stays with the turns that are in no thread.
    """
    lengths = Counter((row["step"], row["thread"]) for row in turns)
    found: dict[tuple[int, int], list[dict[str, Any]]] = defaultdict(list)
    for row in sorted(turns, key=lambda row: (row["step"], row["turn"])):
        step, thread = key = row.pop("step"), row.pop("thread")
        found[step, thread if lengths[key] > 1 else 0].append(row)
    return [
        {"step": step, "turns": rows}
        for (step, _), rows in found.items()
        if agent is None or any(row["agent"] == agent for row in rows)
    ]


def spoken(answer: str | None) -> str:
    """Return a turn's answer for people to read: one with parts has a line for each."""
    if answer is None:
        return "(no answer)"
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(parts := json.loads(answer), dict):
            said = [parts.pop("say")] if isinstance(parts.get("say"), str) else []
            rest = ", ".join(f"{key}: {as_json(value)}" for key, value in parts.items())
            return "\n".join(filter(None, [*said, rest and f"[{rest}]"]))
    return answer


def whole(run: Run) -> RowSource:
    """Return all of a run's own steps."""
    return RowSource(run.run_id, 0, math.inf)


def call_sources(view: View, runs: Sequence[Run]) -> list[list[RowSource]]:
    """Return where each run's calls are listed: those that runs share are under one of them."""
    lister = {run.history: run.run_id for run in view.callers()}
    found = []
    for run in runs:
        progress = view.progress(run)
        last = progress.step + (progress.status != "done") if progress else 0
        shared = RowSource(lister.get(run.trunk, run.control_id), 0, min(run.own_from - 1, last))
        own = RowSource(lister.get(run.history, run.run_id), run.own_from, last)
        found.append([shared, own] if run.own_from else [own])
    return found


def _rows(
    folder: Folder, view: View, table: str, run_id: str, wanted: ds.Expression
) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory(prefix="simsweep-") as scratch:
        rows = dataset(folder, view, table, Path(scratch))
        found = rows.to_table(filter=(pc.field("run_id") == run_id) & wanted)
    listed: list[dict[str, Any]] = found.drop_columns("run_id").to_pylist()
    return listed


def _find(view: View, start: str) -> Run:
    found = [run for run in view.runs if run.run_id.startswith(start)]
    if len(found) != 1:
        some = ", ".join(run.run_id for run in (found or view.runs)[:5])
        more = " and more" * (len(view.runs) > len((found or view.runs)[:5]))
        problem = f"{len(found)} run ids start" if found else "No run id starts"
        raise InputError(f"{problem} with {brief(start)}. The table `runs` has {some}{more}.")
    return found[0]
