"""What a folder's finished runs took of each model, against what dry runs have them take."""

import math
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.dataset as ds

from sim_core.experiment.spec import Run
from sim_core.forecast.estimator import Estimator, StepRange
from sim_core.forecast.measuring import Size
from sim_core.forecast.pilot import Pair, correction
from sim_core.forecast.workload import ONE, Range
from sim_core.judging.verdicts import PURPOSE
from sim_core.store.datasets import dataset
from sim_core.store.disk import Folder
from sim_core.store.view import View

MOST_RUNS = 500
LATENCY = Range(0.5, 1, 2)

_SUMMED = ("input_tokens", "output_tokens", "cached_tokens", "latency_s")


class ObservedUsage(NamedTuple):
    """Factors for a model's estimated `calls` and tokens, which it may not have reported.

    `cached` is the share of input tokens that were, and `at_once` the most calls in flight.
    """

    calls: Range
    read: Range | None
    written: Range | None
    cached: float
    latency: Range
    at_once: int


def observed_usage(
    folder: Folder, view: View, estimator: Estimator, runs_left: int
) -> tuple[dict[str, ObservedUsage], int]:
    """Return what each model was seen to use, by its provider's name, and in how many runs."""
    runs = [run for run in view.callers() if view.status(run) == "done"]
    runs = runs[:: math.ceil(len(runs) / MOST_RUNS) or 1]
    actual = _totals(folder, view, runs) if runs else {}
    seen: dict[str, list[tuple[dict[str, Any], Size]]] = defaultdict(list)
    for run in runs:
        estimated: dict[str, Size] = defaultdict(Size)
        for demand in estimator.estimate(
            StepRange(run, max(run.own_from, 1), run.condition.spec.steps)
        ):
            name, size = demand.model.model, demand.size or Size(1)
            estimated[name] = estimated[name].plus(Size(*(demand.calls.likely * x for x in size)))
        for name, size in estimated.items():
            if size.calls:
                seen[name].append((actual.get((run.run_id, name), defaultdict(int)), size))
    agents = max(sum(run.condition.spec.model_agents for run in runs), 1)
    found = {name: _usage_in(of, runs_left, agents) for name, of in seen.items()}
    return {name: usage for name, usage in found.items() if usage}, len(runs)


def _usage_in(
    runs: list[tuple[dict[str, Any], Size]], runs_left: int, at_once: int
) -> ObservedUsage | None:
    def total(column: str) -> float:
        return float(sum(row[column] or 0 for row, _ in runs))

    def factor(column: str, field: str) -> Range | None:
        pairs = [Pair(row[f"{column}_sum"] or 0, getattr(size, field)) for row, size in runs]
        usable = total(f"{column}_count") == calls and any(pair.estimated for pair in pairs)
        return correction(pairs, runs_left) if usable else None

    if not (calls := total("count_all")):
        return None
    counts = [Pair(row["count_all"], size.calls) for row, size in runs]
    return ObservedUsage(
        calls=ONE if all(math.isclose(*pair) for pair in counts) else correction(counts, runs_left),
        read=factor("input_tokens", "read"),
        written=factor("output_tokens", "written"),
        cached=total("cached_tokens_sum") / max(total("input_tokens_sum"), 1),
        latency=LATENCY.times(total("latency_s_sum") / calls),
        at_once=at_once,
    )


def _totals(folder: Folder, view: View, runs: list[Run]) -> dict[tuple[str, str], dict[str, Any]]:
    with tempfile.TemporaryDirectory(prefix="simsweep-") as scratch:
        calls = dataset(folder, view, "calls", Path(scratch)).to_table(
            ["run_id", "model", *_SUMMED],
            ds.field("run_id").isin([run.run_id for run in runs])
            & (ds.field("purpose") != PURPOSE),
        )
    wanted = [([], "count_all"), *((name, how) for name in _SUMMED for how in ("sum", "count"))]
    rows = calls.group_by(["run_id", "model"]).aggregate(wanted).to_pylist()
    return {(row["run_id"], row["model"]): row for row in rows}
