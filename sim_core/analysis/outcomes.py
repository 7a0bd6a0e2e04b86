"""One number for each run: a metric's final value, or its mean over chosen steps."""

import functools
import math
import operator
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sim_core.analysis.inference import Codes, Reals
from sim_core.analysis.snapshot import Snapshot
from sim_core.errors import InputError, brief
from sim_core.experiment.paths import choices
from sim_core.experiment.schema import MAX_STEPS

LENGTH = "steps"
MOST_SPANS = 100
_SPAN = re.compile(r"(\d{1,10})|(\d{0,10})(?::|-|\.\.)(\d{0,10})")


class RunOutcomes(NamedTuple):
    """`values` has an entry for each of the view's runs, NaN unless it is done and has a number.

    `counts` has how many steps went into each.
    """

    metric: str
    description: str
    values: Reals
    counts: Codes


def outcomes(snapshot: Snapshot, metric: str | None, steps: str | None = None) -> RunOutcomes:
    """Return a metric's final values, or its means over `steps`. Raises `InputError`.

    The metric `steps` is how long a run lasted. None stands for the only metric.
    """
    spans = None if steps is None else _spans(steps)
    done, names = snapshot.done, snapshot.metrics
    if not done.any():
        root = snapshot.folder.root
        raise InputError(f"No run in {root} is done yet. `simsweep status` says why.")
    if metric is None and len(names) != 1:
        raise InputError(f"Give a --metric. {choices('', [*names, LENGTH])}")
    metric = names[0] if metric is None else metric
    if metric not in names and metric.removeprefix("metric_") in names:
        metric = metric.removeprefix("metric_")  # As the table `runs` may have to name it.
    if spans:
        values, counts = _means_over(snapshot, metric, spans)
        if counts.any():
            values[~done] = math.nan
            over = "all steps" if steps == "all" else f"steps {steps}"
            return RunOutcomes(metric, f"mean of {metric} over {over}", values, counts)
        if metric in names:
            last = snapshot.steps[done].max()
            raise InputError(
                f"No run recorded a value of {metric} in steps {steps}. The longest has {last:,} "
                "steps, and `record.every` says which of them are kept."
            )
    ones = np.ones(len(done), np.intp)
    if metric in names:
        return RunOutcomes(metric, f"final {metric}", snapshot.finals(metric), ones)
    if metric == LENGTH and not spans:
        lengths = np.where(done, snapshot.steps, math.nan)
        return RunOutcomes(metric, "number of steps", lengths, ones)
    known = names if spans else [*names, LENGTH]
    raise InputError(f"There is no metric {brief(metric)}. {choices(metric, known)}")


def _spans(text: str) -> list[tuple[int, int]]:
    pieces = (":" if text == "all" else text).replace(" ", "").split(",")
    spans = [
        (int(found[1] or found[2] or 1), int(found[1] or found[3] or MAX_STEPS))
        for found in map(_SPAN.fullmatch, pieces[:MOST_SPANS])
        if found and not found[0].startswith("-")  # -5 might be meant as the last five.
    ]
    if len(spans) < len(pieces) or not all(1 <= first <= last for first, last in spans):
        raise InputError(
            f"--steps {brief(text)} names no steps. Give all, 10, 10:20 (with both ends), 10: or "
            f":20, or up to {MOST_SPANS} of those with commas. Steps are numbered from 1."
        )
    return spans


def _means_over(
    snapshot: Snapshot, metric: str, spans: list[tuple[int, int]]
) -> tuple[Reals, Codes]:
    import pyarrow.compute as pc

    from sim_core.store.datasets import dataset

    step = pc.field("step")
    within = functools.reduce(operator.or_, ((step >= a) & (step <= b) for a, b in spans))
    wanted = (pc.field("name") == metric) & within & pc.field("value").is_valid()
    row_of = {run.run_id: row for row, run in enumerate(snapshot.view.runs)}
    sums, counts = np.zeros(len(row_of)), np.zeros(len(row_of), np.intp)
    with tempfile.TemporaryDirectory(prefix="simsweep-") as scratch, np.errstate(all="ignore"):
        table = dataset(snapshot.folder, snapshot.view, "metrics", Path(scratch))
        for batch in table.to_batches(columns=["run_id", "value"], filter=wanted):
            ids = batch["run_id"].dictionary_encode()
            rows, of_row = [row_of[i] for i in ids.dictionary.to_pylist()], ids.indices.to_numpy()
            sums[rows] += np.bincount(of_row, batch["value"].to_numpy())
            counts[rows] += np.bincount(of_row)
        return sums / counts, counts
