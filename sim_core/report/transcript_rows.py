"""Some runs' rows in the form that turns.js reads, for the file and the live view alike."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow.compute as pc
import pyarrow.dataset as ds

from sim_core.report.figures import Json
from sim_core.report.outline import Outline
from sim_core.store.schemas import LIFE

LONGEST_ERROR = 4000
RUN = "run_id"  # As a position among the runs that were read.

# By table, the columns that are shown besides the step and the agent.
COLUMNS = {
    "turns": ["turn", "thread", "name", "prompt", "answer", "status"],
    "calls": ["purpose", "attempt", "prompt", "reasoning", "reply", "tool_calls", "provider_error"],
    "tool_calls": ["tool", "arguments", "status", "result", "error"],
    "asks": ["instruction", "code", "status", "result", "error"],
    "surveys": ["question", "wording", "answer", "status"],
    "decisions": ["action", "reward", "status"],
}

Columns = dict[str, list[Any]]
# Takes a table, its columns and a filter. Gives those columns, and under `RUN` each row's run.
Scan = Callable[[str, list[str], ds.Expression], Columns]


def rows_of(
    outline: Outline, scan: Scan, tables: list[str], runs: list[int], agents: list[int] | None
) -> Json:
    """Return the rows of these agents, or of all, with the whole of their conversations.

    `runs` are positions in the view. `scan` reads those runs, and chooses the steps.
    """
    found, speakers = {}, agents
    for name in filter(tables.__contains__, COLUMNS):
        wanted = (
            among("agent", speakers if name == "calls" else agents) | pc.field("agent").is_null()
        )
        rows = scan(name, ["step", "agent", *COLUMNS[name]], wanted)
        if name == "turns" and agents:
            rows = _whole_threads(scan, rows)
            speakers = sorted({*agents, *rows["agent"]} - {None})
        if "error" in rows:
            rows["error"] = [error and outline.public(error) for error in rows["error"]]
        found[name] = rows
    about = _about(outline, scan, len(runs), speakers)
    entries = [described(outline, row) | {"agents": about[at]} for at, row in enumerate(runs)]
    return {"runs": entries, "agents": agents, "tables": found}


def described(outline: Outline, row: int) -> Json:
    """Return the id, name, status and error of the run at this position in the view."""
    view = outline.view
    run, plan = view.runs[row], view.given.plan
    name, progress = f"replicate {run.replicate}", view.progress(run)
    if len(plan.conditions) > 1:
        name = f"{outline.name_of(row // plan.replicates)}, {name}"
    status = "unfinished" if view.status(run) == "pending" else view.status(run)
    entry = {"id": run.run_id, "name": name, "status": status}
    if progress and progress.error:
        entry["error"] = without_middle(outline.public(progress.error), LONGEST_ERROR)
    return entry


def among(column: str, values: Sequence[Any] | None) -> ds.Expression:
    """Return a test for the rows that have one of these values. None stands for any."""
    if values is None:
        return pc.scalar(True)
    # With the bounds, row groups are skipped by their statistics.
    field = pc.field(column)
    return (field >= min(values)) & (field <= max(values)) & field.isin(values)


def without_middle(text: str, most: int) -> str:
    """Return `text`, or its two ends if it has more than `most` characters."""
    half, lost = most // 2, len(text) - most
    return f"{text[:half]}\n[{lost:,} characters left out]\n{text[-half:]}" if lost > 0 else text


def _whole_threads(scan: Scan, some: Columns) -> Columns:
    """Return `some` turns together with the others of their threads."""

    def keys(rows: Columns) -> list[tuple[Any, ...]]:
        # A turn in no thread stands alone.
        places = zip(rows[RUN], rows["step"], rows["thread"], rows["turn"], strict=True)
        return [(run, step, thread or -turn) for run, step, thread, turn in places]

    if not any(some["thread"]):
        return some
    near = among("step", [*{*some["step"]}]) & among("thread", [*{*some["thread"]}])
    rows, wanted = scan("turns", ["step", "agent", *COLUMNS["turns"]], near), {*keys(some)}
    kept = [key in wanted for key in keys(rows)]
    return {column: [*itertools.compress(cells, kept)] for column, cells in rows.items()}


def _about(
    outline: Outline, scan: Scan, runs: int, agents: list[int] | None
) -> list[dict[int, str]]:
    """Return each run's agents' groups, with their personas on the lines below."""
    about: list[dict[int, str]] = [{} for _ in range(runs)]
    life = {column.description for column in LIFE}
    added = outline.view.given.plan.tables.get("agents", [])
    traits = [column.name for column in added if column.description not in life]
    rows = scan("agents", ["agent", "group", *traits], among("agent", agents))
    for at, run in enumerate(rows[RUN]):
        lines = [f"{name}: {rows[name][at]}" for name in traits if rows[name][at] is not None]
        about[run][rows["agent"][at]] = "\n".join([rows["group"][at], *lines])
    return about
