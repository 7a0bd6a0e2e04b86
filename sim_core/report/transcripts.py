"""The turns that the transcript browser holds: all of them, or a sample that fits in the page."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import pyarrow.compute as pc
import pyarrow.dataset as ds

from sim_core.analysis.naming import listed
from sim_core.analysis.transcript import call_sources, whole
from sim_core.errors import count
from sim_core.experiment.spec import Run, Spec
from sim_core.report.figures import Json, ReportTable, as_json
from sim_core.report.outline import Outline
from sim_core.report.transcript_rows import (
    COLUMNS,
    RUN,
    Columns,
    among,
    described,
    rows_of,
    without_middle,
)
from sim_core.report.wording import spread
from sim_core.store.datasets import narrowed
from sim_core.store.view import View

MOST_BYTES = 10_000_000
MOST_TURNS = 20_000
MOST_RUNS = 200
FEWEST_RUNS = 12
MOST_TROUBLED_RUNS = 50
LONGEST_TEXT = 20_000

_WHERE = "`simsweep view` shows every turn in full."


class Transcripts(NamedTuple):
    """What turns.js reads, if there is anything, and a note on what was left out."""

    sample: Json | None
    note: str


class _Window(NamedTuple):
    """Which turns are kept. None stands for all."""

    runs: list[int]
    steps: list[int] | None
    agents: list[int] | None


def transcripts(
    outline: Outline, table: Callable[[str], ds.Dataset], linking: Iterable[ReportTable]
) -> Transcripts:
    """Return as many turns as fit in `MOST_BYTES`, first of the runs that are linked or failed."""
    view = outline.view
    sizes = {name: outline.snapshot.sizes[name] for name in COLUMNS}
    tables = [name for name, size in sizes.items() if size]
    started = {
        row: progress.step + (progress.status != "done")
        for row, progress in enumerate(outline.snapshot.progress)
        if progress
    }
    unrecorded = any(
        c.spec.modules and not c.spec.record_decisions for c in view.given.plan.conditions
    )
    troubled = _troubled(outline, linking)
    if not (tables or troubled):
        why = "The experiment keeps no decisions (record: {decisions: false}), and called no model."
        return Transcripts(None, why if unrecorded else "No agent has taken a turn.")
    plan = view.given.plan
    every = [1 if c.spec.models else c.spec.record_every for c in plan.conditions]
    agents = [_agents(condition.spec) for condition in plan.conditions]
    turns = sum(
        math.ceil(steps / every[row // plan.replicates]) * agents[row // plan.replicates]
        for row, steps in started.items()
    )
    has_births = any(progress and progress.has_turnover for progress in outline.snapshot.progress)
    growth = max(table("decisions").count_rows() / max(turns, 1), 1) if has_births else 1
    turns = int(turns * growth)
    text = sum(sizes.values()) - sizes["decisions"]
    allowed = int(min(MOST_TURNS, 0.8 * MOST_BYTES * turns / max(text, 1)))
    while True:
        fits = turns <= allowed and len(started) <= MOST_RUNS
        everything = _Window([*started], None, None)
        window = everything if fits else _window(outline, started, troubled, allowed, growth)
        scan = functools.partial(_scan, view, table, window)
        sample = rows_of(outline, scan, tables, window.runs, window.agents)
        clipped = _clip(sample)
        if len(as_json(sample)) <= MOST_BYTES:
            break
        if allowed <= 1:
            return Transcripts(None, f"Even one turn is too long for this page. {_WHERE}")
        allowed = min(allowed, turns) // 3
    left_out = sorted({*troubled[:MOST_RUNS]} - {*window.runs})
    sample["runs"] += [described(outline, row) | {"is_left_out": True} for row in left_out]
    notes = [_note(window, started)]
    notes += ["Decisions were not recorded (record: {decisions: false})."] * unrecorded
    notes += [f"A text of over {LONGEST_TEXT:,} characters has lost its middle."] * clipped
    return Transcripts(sample, " ".join(notes + [_WHERE] * (clipped or not fits)))


def _troubled(outline: Outline, linking: Iterable[ReportTable]) -> list[int]:
    """Return the runs that the tables link, with each cell's first ones first, and the failed."""
    cells = [cell for of in linking for row in of.rows for cell in row if isinstance(cell, list)]
    ranked = sorted((rank, link.run_id) for cell in cells for rank, link in enumerate(cell))
    rows = {run.run_id: row for row, run in enumerate(outline.view.runs)} if ranked else {}
    failed = outline.snapshot.failed.nonzero()[0].tolist()
    return [*dict.fromkeys([*(rows[run_id] for _, run_id in ranked), *failed])]


def _agents(spec: Spec) -> int:
    return sum(group.count for group in spec.groups)


def _window(
    outline: Outline, started: dict[int, int], troubled: list[int], allowed: int, growth: float
) -> _Window:
    """Keep whole runs if a dozen fit. Otherwise give up agents first, and then steps.

    A step has on average `growth` times as many agents as the runs began with.
    """
    view, replicates = outline.view, outline.view.given.plan.replicates
    specs = [view.runs[row].condition.spec for row in spread(list(started), MOST_RUNS)]
    agents = max(int(max(map(_agents, specs)) * growth), 1)  # A function's runs have none.
    last = max(started.values())
    every = min(1 if spec.models else spec.record_every for spec in specs)
    recorded = range(every, last + 1, every) or range(last, last + 1)
    fewest = max(FEWEST_RUNS, 2 * min(len(troubled), MOST_TROUBLED_RUNS))
    fitting = max(allowed // (len(recorded) * agents), min(fewest, allowed // 20), 1)
    room = min(fitting, MOST_RUNS, len(started))

    runs = troubled[: (room + 1) // 2]
    by_replicate: dict[int, list[int]] = {}
    for row in sorted(started.keys() - {*runs}):
        by_replicate.setdefault(row % replicates, []).append(row)
    for replicate in sorted(by_replicate):
        runs += spread(by_replicate[replicate], room - len(runs))

    each = max(allowed // len(runs), 1)
    n_agents = min(agents, max(each // len(recorded), min(20, math.isqrt(each))))
    n_steps = each // n_agents
    return _Window(
        sorted(runs),
        None if n_steps >= len(recorded) else _steps(recorded, n_steps, specs),
        None if n_agents == agents else _first_of_groups(specs, n_agents),
    )


def _steps(recorded: range, most: int, specs: Sequence[Spec]) -> list[int]:
    """Return the first and last steps, and those from a fork on."""
    fork = max(spec.fork_at or 0 for spec in specs)
    later = [*recorded[len(recorded) - most // 3 :]]
    later += recorded[max(fork - 1, 0) // recorded.step :][: most // 3] if fork else []
    return sorted({*recorded[: most - len(later)], *later})


def _first_of_groups(specs: Sequence[Spec], most: int) -> list[int]:
    ranked, first = [], 0
    for group in max(specs, key=_agents).groups:
        ranked += [(rank, first + rank) for rank in range(min(group.count, most))]
        first += group.count
    return sorted(agent for _, agent in sorted(ranked)[:most])


def _scan(
    view: View,
    table: Callable[[str], ds.Dataset],
    window: _Window,
    name: str,
    columns: list[str],
    wanted: ds.Expression,
) -> Columns:
    """Return rows of the window's runs from the Parquet files, as a `Scan` does."""
    runs = [view.runs[row] for row in window.runs]
    sources = call_sources(view, runs) if name == "calls" else [[whole(run)] for run in runs]
    ids = sorted({run_id for of_run in sources for run_id, _, _ in of_run})
    if name != "agents" and window.steps is not None:
        wanted &= among("step", window.steps) | _failing_steps(view, runs)
    found = narrowed(table(name), ids).to_table(
        columns=["run_id", *columns],
        filter=among("run_id", ids) & wanted,
        batch_readahead=2,
        fragment_readahead=1,
    )
    rows = {column: found[column].to_pylist() for column in found.column_names}
    by_id: dict[str, list[int]] = {run_id: [] for run_id in ids}
    for at, run_id in enumerate(rows["run_id"]):
        by_id[run_id].append(at)
    picks = [
        (number, at)
        for number, of_run in enumerate(sources)
        for run_id, first, last in of_run
        for at in by_id[run_id]
        if name != "calls" or first <= rows["step"][at] <= last
    ]
    picked = {column: [rows[column][at] for _, at in picks] for column in columns}
    return {RUN: [number for number, _ in picks], **picked}


def _failing_steps(view: View, runs: list[Run]) -> ds.Expression:
    """Return a test for the rows of the failed runs' last steps."""
    by_step: dict[int, list[str]] = {}
    for run in runs:
        if (progress := view.progress(run)) and progress.status == "failed":
            by_step.setdefault(progress.step, []).append(run.run_id)
    tests = (
        among("step", [step, step + 1]) & among("run_id", ids) for step, ids in by_step.items()
    )
    return functools.reduce(operator.or_, tests, pc.scalar(False))


def _clip(sample: Json) -> bool:
    """Take the middle out of long texts, and return whether there were any."""
    columns = [cells for rows in sample["tables"].values() for cells in rows.values()]
    long = [
        (cells, at)
        for cells in columns
        for at, cell in enumerate(cells)
        if type(cell) is str and len(cell) > LONGEST_TEXT
    ]
    for about in (run["agents"] for run in sample["runs"]):
        long += [(about, agent) for agent, text in about.items() if len(text) > LONGEST_TEXT]
    for holder, key in long:
        holder[key] = without_middle(holder[key], LONGEST_TEXT)
    return bool(long)


def _note(window: _Window, started: dict[int, int]) -> str:
    runs = count(len(started), "run")
    if window == ([*started], None, None):
        return f"Every recorded turn of {runs} is here."
    parts = [
        runs if len(window.runs) == len(started) else f"{len(window.runs):,} of {runs}",
        "all their steps" if window.steps is None else f"steps {_ranges(window.steps)}",
        "all agents" if window.agents is None else f"agents {_ranges(window.agents)}",
    ]
    return (
        f"This is a sample, to keep the page small: {'; '.join(parts)}. It favours failed runs, "
        "with their last steps, and the first replicates. Search covers only the sample."
    )


def _ranges(numbers: list[int]) -> str:
    pieces: list[list[int]] = []
    for number in numbers:
        if pieces and pieces[-1][-1] == number - 1:
            pieces[-1][1:] = [number]
        else:
            pieces.append([number])
    return listed([" to ".join(f"{end:,}" for end in piece) for piece in pieces], 8)
