"""Reduces each run's series of a metric to one number, minding the runs that ended early."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sim_core.analysis.inference import Codes, Reals
from sim_core.experiment.outcomes import NO_END, Spans, spans_in
from sim_core.experiment.schema import MAX_STEPS
from sim_core.experiment.spec import OutcomeSpec, Run
from sim_core.store.disk import Folder
from sim_core.store.view import View

STEPS_AT_ONCE = 10_000_000


class Series(NamedTuple):
    """One run's values of a metric, in the order of their steps. It ended in step `end`."""

    run: Run
    steps: Codes
    values: Reals
    end: int


class Reduced(NamedTuple):
    """A run's number, or NaN. It comes from so many `steps`, and `is_short` if it lacked some."""

    value: float
    steps: int
    is_short: bool


def series_of(folder: Folder, view: View, metric: str, runs: Sequence[Run]) -> Iterator[Series]:
    """Yield the series of these runs, in order. Only some are in memory at a time."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from sim_core.store.datasets import dataset

    with tempfile.TemporaryDirectory(prefix="simsweep-") as scratch:
        table = dataset(folder, view.narrowed(runs), "metrics", Path(scratch))
        for some in in_groups(view, runs, STEPS_AT_ONCE):
            ids = pa.array([run.run_id for run in some], pa.string())
            wanted = (pc.field("name") == metric) & pc.field("run_id").isin(ids)
            columns = {"run": pc.field("run_id"), "step": pc.field("step"), "x": pc.field("value")}
            batches = table.to_batches(columns, filter=wanted & pc.field("value").is_valid())
            parts = [
                [c.to_numpy() for c in (pc.index_in(b["run"], ids), b["step"], b["x"])]
                for b in batches
            ] or [[np.empty(0, np.intp)] * 3]
            rows, steps, values = map(np.concatenate, zip(*parts, strict=True))
            order = np.lexsort((steps, rows))
            edges = np.searchsorted(rows[order], np.arange(len(some) + 1))
            for run, start, stop in zip(some, edges, edges[1:], strict=False):
                own = order[start:stop]
                yield Series(run, steps[own], values[own], _end_of(view, run))


def in_groups(view: View, runs: Sequence[Run], steps: int) -> Iterator[Sequence[Run]]:
    """Yield the runs in groups of about so many steps in all."""
    first = total = 0
    for stop, run in enumerate(runs, 1):
        total += _end_of(view, run)
        if total >= steps or stop == len(runs):
            yield runs[first:stop]
            first, total = stop, 0


def reduce(series: Series, outcome: OutcomeSpec, ended_early: str | None) -> Reduced:
    """Return a run's outcome. If it lacks steps, it may `hold` its value, or be left out.

    With neither, the steps that it has are all that count.
    """
    spec, steps, values = series.run.condition.spec, series.steps, series.values
    is_open = spec.steps == MAX_STEPS or ended_early is None
    horizon = series.end if is_open else spec.steps
    spans = _within(spans_in(outcome.steps) if outcome.steps else [(0, NO_END)], horizon)
    # A metric that had no value when the run ended has none to hold.
    last = float(values[-1]) if len(steps) and steps[-1] == series.end else math.nan
    if outcome.target:
        return _distance(series, outcome, last if ended_early == "hold" else math.nan, horizon)
    inside = np.zeros(len(steps), bool)
    for first, end in spans:
        inside |= (steps >= first) & (steps <= end)
    steps, values = steps[inside], values[inside]
    lacking = [(max(first, series.end + 1), end) for first, end in spans if end > series.end]
    if lacking and ended_early == "leave_out":
        return Reduced(math.nan, 0, True)
    held = (
        0 if math.isnan(last) else sum(_recorded(*s, spec.record_every, horizon) for s in lacking)
    )
    if held:
        steps, values = np.append(steps, lacking[0][0]), np.append(values, last)
    if not (count := len(values) + max(held - 1, 0)) or np.isnan(values).any():
        return Reduced(math.nan, count, bool(lacking))
    if outcome.kind in ("sum", "mean"):
        with np.errstate(all="ignore"):
            total = float(values.sum()) + (last * (held - 1) if held > 1 else 0)
        return Reduced(total / (count if outcome.kind == "mean" else 1), count, bool(lacking))
    place = values.argmax() if outcome.kind.endswith("max") else values.argmin()
    found = (steps if outcome.kind.startswith("arg") else values)[place]
    return Reduced(float(found), count, bool(lacking))


def _distance(series: Series, outcome: OutcomeSpec, last: float, horizon: int) -> Reduced:
    """Return the root mean square error, which is NaN if any step of the target has no value."""
    spans = spans_in(outcome.steps) if outcome.steps else [(0, NO_END)]
    spans = _within(spans, max(horizon, outcome.target[-1][0]))
    target = [(at, value) for at, value in outcome.target if any(a <= at <= b for a, b in spans)]
    own = dict(zip(series.steps.tolist(), series.values.tolist(), strict=True))
    errors = [own.get(at, last if at > series.end else math.nan) - value for at, value in target]
    distance = math.hypot(*errors) / math.sqrt(len(errors)) if errors else math.nan
    return Reduced(distance, len(errors), bool(target) and target[-1][0] > series.end)


def _within(spans: Spans, horizon: int) -> Spans:
    """Return the spans as steps up to `horizon`, in order and without overlap."""
    found: Spans = []
    for first, end in sorted(spans):
        first = max(horizon + first + 1, 1) if first < 0 else first
        first = max(first, found[-1][1] + 1) if found else first
        if first <= min(end, horizon):
            found.append((first, min(end, horizon)))
    return found


def _recorded(first: int, end: int, every: int, horizon: int) -> int:
    """Return how many of these steps a run that had gone on would have recorded."""
    return end // every - (first - 1) // every + (end == horizon and horizon % every > 0)


def _end_of(view: View, run: Run) -> int:
    progress = view.progress(run)
    return progress.step if progress else 0
