"""The turns that the transcript browser holds: all of them, or a sample that fits in the page."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pyarrow.compute as pc
import pyarrow.dataset as ds

from sim_core.analysis.naming import listed
from sim_core.analysis.transcript import call_sources, spoken, whole
from sim_core.experiment.spec import Run, Spec
from sim_core.report.figures import Json, as_json
from sim_core.report.outline import Outline
from sim_core.report.wording import count, spread
from sim_core.store.datasets import narrowed
from sim_core.store.schemas import LIFE

MOST_BYTES = 10_000_000
MOST_TURNS = 20_000
MOST_RUNS = 200
FEWEST_RUNS = 12
LONGEST_TEXT = 20_000

_COLUMNS = {
    "calls": ["prompt", "reply", "tool_calls"],
    "tool_calls": ["tool", "arguments", "status", "result", "error"],
    "asks": ["instruction", "code", "status", "result", "error"],
    "surveys": ["question", "answer", "status"],
    "turns": ["turn", "thread", "name", "prompt", "answer", "status"],
    "decisions": ["action", "reward", "status"],
}
_WHERE = "`simsweep show` prints any turn in full."


class Transcripts(NamedTuple):
    """What transcripts.js reads, if there is anything, and a note on what was left out."""

    sample: Json | None
    note: str


class _Window(NamedTuple):
    """Which turns are kept. None stands for all."""

    runs: list[int]
    steps: list[int] | None
    agents: list[int] | None


def transcripts(outline: Outline, table: Callable[[str], ds.Dataset]) -> Transcripts:
    """Return as many turns as fit in `MOST_BYTES`."""
    view = outline.view
    sizes = {name: outline.snapshot.sizes[name] for name in _COLUMNS}
    tables = [name for name, size in sizes.items() if size]
    started = {
        row: progress.step + (progress.status != "done")
        for row, progress in enumerate(outline.snapshot.progress)
        if progress
    }
    unrecorded = any(
        c.spec.modules and not c.spec.record_decisions for c in view.given.plan.conditions
    )
    if not tables:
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
        window = everything if fits else _window(outline, started, allowed, growth)
        sample, clipped = _read(outline, table, tables, window)
        if len(as_json(sample)) <= MOST_BYTES:
            break
        if allowed <= 1:
            return Transcripts(None, f"Even one turn is too long for this page. {_WHERE}")
        allowed = min(allowed, turns) // 3
    notes = [_note(window, started)]
    notes += ["Decisions were not recorded (record: {decisions: false})."] * unrecorded
    notes += [f"A text of over {LONGEST_TEXT:,} characters has lost its middle."] * clipped
    return Transcripts(sample, " ".join(notes + [_WHERE] * (clipped or not fits)))


def _agents(spec: Spec) -> int:
    return sum(group.count for group in spec.groups)


def _window(outline: Outline, started: dict[int, int], allowed: int, growth: float) -> _Window:
    """Keep whole runs if a dozen fit. Otherwise give up agents first, and then steps.

    A step has on average `growth` times as many agents as the runs began with.
    """
    view, replicates = outline.view, outline.view.given.plan.replicates
    specs = [view.runs[row].condition.spec for row in spread(list(started), MOST_RUNS)]
    agents, last = int(max(map(_agents, specs)) * growth), max(started.values())
    every = min(1 if spec.models else spec.record_every for spec in specs)
    recorded = range(every, last + 1, every) or range(last, last + 1)
    fitting = max(allowed // (len(recorded) * agents), min(FEWEST_RUNS, allowed // 20), 1)
    room = min(fitting, MOST_RUNS, len(started))

    failed = [row for row in started if outline.snapshot.failed[row]]
    runs = spread(failed, room // 4)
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


def _read(
    outline: Outline, table: Callable[[str], ds.Dataset], tables: list[str], window: _Window
) -> tuple[Json, bool]:
    """Return the window's rows, column by column, and whether any text was clipped."""
    runs = [outline.view.runs[row] for row in window.runs]
    who = _among("agent", window.agents)
    wanted = _among("step", window.steps) & (who | pc.field("agent").is_null())
    own = [[whole(run)] for run in runs]
    found, clipped, agents = {}, False, window.agents
    for name in tables:
        sources = call_sources(outline.view, runs) if name == "calls" else own
        ids = sorted({run_id for of_run in sources for run_id, _, _ in of_run})
        columns = ["step", "agent", *_COLUMNS[name]]
        rows = _scan(table(name), ["run_id", *columns], ids, wanted)
        if name == "turns" and agents:
            rows = _whole_threads(table(name), rows, ids)
            agents = sorted({*agents, *rows["agent"]} - {None})
        by_id: dict[str, list[tuple[int, int]]] = {run_id: [] for run_id in ids}
        for at, (run_id, step) in enumerate(zip(rows["run_id"], rows["step"], strict=True)):
            by_id[run_id].append((at, step))
        picks = [
            (number, at)
            for number, of_run in enumerate(sources)
            for run_id, first, last in of_run
            for at, step in by_id[run_id]
            if first <= step <= last
        ]
        found[name] = {"run": [number for number, _ in picks]}
        for column in columns:
            cells = [rows[column][at] for _, at in picks]
            if (name, column) == ("turns", "answer"):
                cells = list(map(spoken, cells))
            if column == "error":
                cells = [cell and outline.public(cell) for cell in cells]
            if any(type(cell) is str and len(cell) > LONGEST_TEXT for cell in cells):
                cells, clipped = [cell and _clip(cell) for cell in cells], True
            found[name][column] = cells
    about = _about(outline, table, runs, agents)
    replicates = outline.view.given.plan.replicates
    entries = [
        {"id": run.run_id, "name": _name(outline, run, row // replicates), "agents": agents}
        for row, run, agents in zip(window.runs, runs, about, strict=True)
    ]
    return {"runs": entries, "tables": found}, clipped


def _whole_threads(
    turns: ds.Dataset, some: dict[str, list[Any]], run_ids: list[str]
) -> dict[str, list[Any]]:
    """Return `some` turns together with the others of their threads."""

    def keys(rows: dict[str, list[Any]]) -> list[tuple[Any, ...]]:
        # A turn in no thread stands alone.
        places = zip(rows["run_id"], rows["step"], rows["thread"], rows["turn"], strict=True)
        return [(run_id, step, thread or -turn) for run_id, step, thread, turn in places]

    if not any(some["thread"]):
        return some
    near = _among("step", [*{*some["step"]}]) & _among("thread", [*{*some["thread"]}])
    rows, wanted = _scan(turns, list(some), run_ids, near), {*keys(some)}
    kept = [key in wanted for key in keys(rows)]
    return {column: [*itertools.compress(cells, kept)] for column, cells in rows.items()}


def _among(column: str, values: Sequence[Any] | None) -> ds.Expression:
    if values is None:
        return pc.scalar(True)
    # With the bounds, row groups are skipped by their statistics.
    field = pc.field(column)
    return (field >= min(values)) & (field <= max(values)) & field.isin(values)


def _scan(
    rows: ds.Dataset, columns: list[str], run_ids: list[str], wanted: ds.Expression
) -> dict[str, list[Any]]:
    rows, wanted = narrowed(rows, run_ids), _among("run_id", run_ids) & wanted
    found = rows.to_table(columns=columns, filter=wanted, batch_readahead=2, fragment_readahead=1)
    return {column: found[column].to_pylist() for column in columns}


def _clip(text: str) -> str:
    half, lost = LONGEST_TEXT // 2, len(text) - LONGEST_TEXT
    return f"{text[:half]}\n[{lost:,} characters left out]\n{text[-half:]}" if lost > 0 else text


def _about(
    outline: Outline, table: Callable[[str], ds.Dataset], runs: list[Run], agents: list[int] | None
) -> list[dict[int, str]]:
    """Return each run's agents' groups, with their personas on the lines below."""
    about: dict[str, dict[int, str]] = {run.run_id: {} for run in runs}
    life = {column.description for column in LIFE}
    added = outline.view.given.plan.tables.get("agents", [])
    columns = ["run_id", "agent", "group", *(c.name for c in added if c.description not in life)]
    rows = _scan(table("agents"), columns, list(about), _among("agent", agents))
    for run_id, agent, group, *persona in zip(*rows.values(), strict=True):
        traits = zip(columns[3:], persona, strict=True)
        lines = [f"{trait}: {value}" for trait, value in traits if value is not None]
        about[run_id][agent] = _clip("\n".join([group, *lines]))
    return list(about.values())


def _name(outline: Outline, run: Run, condition: int) -> str:
    name = f"replicate {run.replicate}"
    if len(outline.view.given.plan.conditions) > 1:
        name = f"{outline.name_of(condition)}, {name}"
    return name if (status := outline.view.status(run)) == "done" else f"{name} ({status})"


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
        f"This is a sample, to keep the page small: {'; '.join(parts)}. It favours failed runs "
        "and the first replicates, across the conditions. Search covers only the sample."
    )


def _ranges(numbers: list[int]) -> str:
    pieces: list[list[int]] = []
    for number in numbers:
        if pieces and pieces[-1][-1] == number - 1:
            pieces[-1][1:] = [number]
        else:
            pieces.append([number])
    return listed([" to ".join(f"{end:,}" for end in piece) for piece in pieces], 8)
