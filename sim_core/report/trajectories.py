"""Each metric over the steps, with a line for each condition or level."""

import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from sim_core.analysis.inference import Codes, Reals, half_width
from sim_core.analysis.naming import listed
from sim_core.errors import count
from sim_core.report import figures, labels
from sim_core.report.figures import MOST_LINES, Figure, Figures, Json, numbers
from sim_core.report.learning_curves import returns_by_group
from sim_core.report.means import Means, means_of
from sim_core.report.outline import MOST_METRICS, Outline, Varied
from sim_core.report.wording import spread

MOST_RUNS = 4000
MOST_STEPS = 200
MOST_SPLITS = 4


class _Split(NamedTuple):
    """One way to sort the conditions into lines. `line` is -1 for those that are in none."""

    title: str
    line: Codes
    names: list[str]
    colours: list[str]
    note: str = ""
    shared_until: int = 0


class _Series(NamedTuple):
    """`values` is by metric, run and step. `rows` are the runs' positions in the view."""

    rows: Codes
    steps: Codes
    values: Reals
    ends: Codes


def trajectories(outline: Outline, table: Callable[[str], ds.Dataset]) -> Figures:
    """Return figures of the metrics that change over time."""
    metrics = [name for name in outline.snapshot.metrics if name not in outline.snapshot.outcomes]
    shown = [name for name in outline.metrics if name in metrics] or metrics[:MOST_METRICS]
    if outline.search or not (outline.metrics and shown):
        return Figures({}, [])
    rows = _rows(outline)
    steps, stride = _steps(outline, rows)
    if len(steps) < 2:
        return Figures({}, [])
    series, carried = _read(outline, table("metrics"), shown, rows, steps)
    returns = returns_by_group(outline, table, rows, steps)
    scattered = any(varied.continuous and varied.sampled for varied in outline.factors)
    splits = _splits(outline)
    found = {
        metric: [
            _figure(outline, series, metric, values, s, scattered) for s in splits[:MOST_SPLITS]
        ]
        for metric, values in [*returns.items(), *zip(shown, series.values, strict=True)]
        if np.fmax.reduce(values, axis=None) > np.fmin.reduce(values, axis=None)
    }
    if scattered:
        notes = ["A line is the median of its runs. Its band holds the middle half of them: it is "
                 "their spread, and no confidence interval."]  # fmt: skip
    elif outline.draws.max() == 1:
        notes = ["A line is the mean of two replicates. Its band spans them, and is no interval."]
    elif outline.draws.max():
        notes = ["A line is the mean over replicates, and its band the 95% interval at each step."]
    else:
        notes = ["With one replicate, there are no intervals."]
    if _last_shared(outline):
        notes.append("The dashed rule marks the last step that the arms share.")
    if returns:
        notes.append("A return is the mean over the episodes that ended in a stretch of steps.")
    if carried and outline.snapshot.plan.ended_early == "leave_out":
        notes.append(f"The world ended {count(carried, 'run')} early. Later steps leave them out.")
    elif carried:
        notes.append(
            f"The world ended {count(carried, 'run')} early. Such a run keeps its final value, and "
            "a line is dotted once all its runs have ended."
        )
    if len(rows) < outline.done.sum():
        notes.append(f"These are a random {len(rows):,} of {outline.done.sum():,} finished runs.")
    notes += [f"One step in {stride:,} is shown."] * (stride > 1)
    notes += [f"Only the first {MOST_SPLITS} factors are shown."] * (len(splits) > MOST_SPLITS)
    caption = " ".join(notes)
    return Figures({m: [f._replace(caption=caption) for f in of] for m, of in found.items()}, notes)


def _rows(outline: Outline) -> Codes:
    """Return the finished runs, or as many whole replicates of them as fit."""
    rows = np.flatnonzero(outline.done)
    if len(rows) > MOST_RUNS:
        conditions, replicates = outline.done.shape
        rows = rows[np.argsort(rows % replicates, kind="stable")]
        if conditions * min(replicates, 4) > MOST_RUNS:
            rank = np.random.default_rng(0).permutation(conditions)[rows // replicates]
            rows = rows[np.lexsort((rank, rows % replicates // 4))]
    return np.sort(rows[:MOST_RUNS])


def _steps(outline: Outline, rows: Codes) -> tuple[Codes, int]:
    runs = [outline.view.runs[row] for row in rows]
    last = int(outline.snapshot.steps[rows].max())
    specs = {id(run.condition): run.condition.spec for run in runs}.values()
    every = math.lcm(*{spec.record_every for spec in specs})
    stride = every * math.ceil(last / every / MOST_STEPS)
    marks = {1, *(spec.fork_at - back for spec in specs if spec.fork_at for back in (0, 1))}
    steps = {
        *range(stride, last, stride),
        last,
        *(m for m in marks if 0 < m < last and not m % every),
    }
    return np.array(sorted(steps | ({0} if outline.snapshot.plan.seeds_models else set()))), stride


def _read(
    outline: Outline, table: ds.Dataset, metrics: list[str], rows: Codes, steps: Codes
) -> tuple[_Series, int]:
    """Return the runs' values, and how many runs' final values were carried forward."""
    runs = [outline.view.runs[row] for row in rows]
    keys = {
        "name": pa.array(metrics),
        "run_id": pa.array([run.run_id for run in runs]),
        "step": pa.array(steps),
    }
    values = np.full([len(known) for known in keys.values()], np.nan)
    name, run_id, step = (pc.field(key).isin(known) for key, known in keys.items())
    wanted = step & name & run_id
    for batch in table.to_batches(filter=wanted, batch_readahead=2, fragment_readahead=1):
        where = tuple(pc.index_in(batch[key], known).to_numpy() for key, known in keys.items())
        values[where] = batch["value"].to_numpy(zero_copy_only=False)
    ends = outline.snapshot.steps[rows]
    horizons = np.array([run.condition.spec.steps for run in runs])
    after = (steps > ends[:, None]) & (steps <= horizons[:, None])
    is_held = after & (outline.snapshot.plan.ended_early != "leave_out")
    for of_metric, metric in zip(values, metrics, strict=True):
        np.copyto(of_metric, outline.finals(metric).ravel()[rows, None], where=is_held)
    values[~np.isfinite(values)] = np.nan
    return _Series(rows, steps, values, ends), int((ends < horizons).sum()) * bool(after.any())


def _splits(outline: Outline) -> list[_Split]:
    if not outline.factors:
        return [_Split("", outline.setting, ["mean"], figures.colours(1, ordered=False))]
    return [_split(outline, varied) for varied in outline.factors]


def _split(outline: Outline, varied: Varied) -> _Split:
    others = outline.others(varied)
    note = f"Each line is over all values of {listed(others, 6)}." if others else ""
    if varied.continuous:
        part, names = varied.parts(3)
        return _Split(varied.title, part, names, figures.colours(len(names), ordered=True), note)
    shown = spread(varied.order, MOST_LINES)
    line = np.full(len(varied.names), -1)
    line[shown] = range(len(shown))
    if len(shown) < len(line):
        note += f" These are {len(shown)} of its {len(line):,} levels."
    colours = figures.colours(len(shown), ordered=varied.at is not None)
    if varied is outline.arms:
        colours = [figures.GREY, *colours[:-1]]
    names = [varied.names[level] for level in shown]
    shared = _last_shared(outline) if varied is outline.arms else 0
    return _Split(varied.title, line[varied.factor.codes], names, colours, note, shared)


def _figure(
    outline: Outline, series: _Series, metric: str, values: Reals, split: _Split, scattered: bool
) -> Figure:
    conditions, steps = series.rows // outline.done.shape[1], series.steps
    bands: list[Json] = []
    lines, means = [], []
    for number, (name, colour) in enumerate(zip(split.names, split.colours, strict=True)):
        own = (split.line[conditions] == number) & np.isfinite(values).any(axis=1)
        if not own.any():
            continue
        if scattered:
            middle = _quartiles(values[own])
        else:
            draws = outline.draws.ravel()[series.rows[own]]
            middle = means_of(values[own], outline.setting[conditions[own]], draws)
            if outline.draws.max() == 1:  # An interval from two would dwarf the line.
                middle = _spanning(middle)
            middle = _narrowed(middle, values[own])
        # Where arms are one run, the first band stands for all, whose colours would only mix.
        low = np.where(steps < split.shared_until, np.nan, middle.low) if bands else middle.low
        bands.append(figures.band(steps, low, middle.high, colour, str(number)))
        means.append(middle.mean)
        line: Json = {"name": labels.entry(name), "legendgroup": str(number), "legendrank": number}
        line["hovertemplate"] = "step %{x}: %{y:.4~g}"
        end = int(np.searchsorted(steps, series.ends[own].max()))
        few = len(steps) <= 12 or np.isfinite(middle.mean).sum() == 1
        marker = {"color": colour, "size": 7, "symbol": figures.MARKERS[number]}
        line |= {"mode": "lines+markers" if few else "lines", "marker": marker}
        live = {"x": numbers(steps[: end + 1]), "y": numbers(middle.mean[: end + 1])}
        lines.append(line | live | {"line": {"color": colour, "width": 2.2}})
        if end < len(steps) - 1:
            ended = {"x": numbers(steps[end:]), "y": numbers(middle.mean[end:]), "mode": "lines"}
            dotted = {"line": {"color": colour, "width": 1.8, "dash": "dot"}, "showlegend": False}
            lines.append(line | ended | dotted)
    ticks = {"dtick": 1} if steps[-1] <= 10 else {}
    layout = {"xaxis": figures.axis("step", showgrid=False, **ticks), "yaxis": figures.axis(metric)}
    layout |= _rule(_last_shared(outline)) | (figures.legend(split.title) if split.title else {})
    title = f"{metric}, by {split.title}" if split.title else metric
    note = f"{split.note} {figures.coinciding(means)}".strip()
    # The first line is drawn last, so that the steps which arms share have the control's colour.
    return Figure(title, [*bands, *reversed(lines)], layout, note)


def _spanning(middle: Means) -> Means:
    """Return means of two draws between those draws, which lie one standard error off."""
    error = (middle.high - middle.mean) / half_width(np.sqrt(2), 2)
    return Means(middle.mean, middle.mean - error, middle.mean + error)


def _narrowed(middle: Means, values: Reals) -> Means:
    """Return means whose band, if they have one, narrows to the line where all runs agree."""
    agree = (np.ptp(values, axis=0) == 0) & np.isfinite(middle.low).any()
    return Means(middle.mean, *np.where(agree, middle.mean, [middle.low, middle.high]))


def _quartiles(values: Reals) -> Means:
    quantile = np.quantile if np.isfinite(values).all() else np.nanquantile
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A step without any.
        return Means(*quantile(values, [0.5, 0.25, 0.75], axis=0))


def _last_shared(outline: Outline) -> int:
    """Return the step after which the arms' lines part, or 0."""
    if not outline.arms:
        return 0
    forks = {condition.spec.fork_at for condition in outline.view.given.plan.conditions}
    return (forks.pop() or 1) - 1 if len(forks) == 1 else 0


def _rule(step: int) -> Json:
    if not step:
        return {}
    rule = {"type": "line", "x0": step, "x1": step, "y0": 0, "y1": 1, "yref": "paper"}
    return {"shapes": [rule | {"line": {"color": figures.GREY, "width": 1, "dash": "dash"}}]}
