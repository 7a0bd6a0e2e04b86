"""`sensitivity`: how much of a metric's variance each sampled parameter accounts for."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sim_core.analysis.inference import Codes
from sim_core.analysis.outcomes import RunOutcomes, outcomes
from sim_core.analysis.snapshot import Snapshot
from sim_core.analysis.sobol import sobol_indices
from sim_core.errors import InputError
from sim_core.experiment.paths import show
from sim_core.experiment.spec import Plan
from sim_core.store.view import View

FEWEST_GROUPS = 4
WIDE_INTERVAL = 0.25


class Index(NamedTuple):
    """A parameter's first-order and total index, with 95% intervals. None where there is none.

    `given` has the values of whatever the sample is crossed with.
    """

    parameter: str
    s1: float | None
    s1_low: float | None
    s1_high: float | None
    st: float | None
    st_low: float | None
    st_high: float | None
    given: dict[str, Any]


@dataclass(frozen=True)
class Sensitivity:
    """The indices of one metric."""

    description: str
    indices: list[Index]
    warnings: list[str]

    def as_json(self) -> list[dict[str, Any]]:
        """Return what `--json` prints."""
        return [index._asdict() for index in self.indices]


def sensitivity(
    snapshot: Snapshot, metric: str | None = None, *, steps: str | None = None
) -> Sensitivity:
    """Return the indices of a metric's mean over replicates. Raises `InputError`."""
    plan = snapshot.plan
    sample = _saltelli(plan)
    measured = outcomes(snapshot, metric, steps)
    values = measured.values.reshape(-1, plan.replicates)
    name_of = dict(zip(plan.paths, plan.columns, strict=True))
    sets = _sets(plan, sample, name_of)
    _refuse_gaps(snapshot.view, measured, np.unique([points for _, points in sets]))
    indices = []
    warnings: dict[str, None] = {}
    for given, points in sets:
        found = sobol_indices(values[points].mean(axis=1).reshape(sample["n"], -1))
        numbers = dict(zip(sample["order"], np.hstack(found).tolist(), strict=True))
        for path in filter(numbers.__contains__, plan.paths):
            s1, s1_low, s1_high, st, st_low, st_high = (
                None if math.isnan(x) else x for x in numbers[path]
            )
            indices.append(Index(name_of[path], s1, s1_low, s1_high, st, st_low, st_high, given))
        where = f" at {describe(given)}" if given else ""
        table = np.vstack(found)
        if np.isnan(table[:, 0]).any():
            warnings[f"The {measured.description} does not vary{where}, so it has no indices."] = (
                None
            )
        elif np.isnan(table[:, 1]).all():
            warnings[f"Too few points differ{where} for intervals. Raise sweep.sample.n."] = None
        elif (table[:, 2] - table[:, 1] > WIDE_INTERVAL).any():
            warnings["The intervals are wide. Raise sweep.sample.n: finished runs are kept."] = None
    return Sensitivity(measured.description, indices, list(warnings))


def describe(given: dict[str, Any]) -> str:
    """Return an index's `given` as text."""
    return ", ".join(f"{name}={show(value, 40)}" for name, value in given.items())


def _saltelli(plan: Plan) -> dict[str, Any]:
    sample: dict[str, Any] = plan.design.get("sample", {})
    if sample.get("method") != "saltelli":
        has = f"the method {sample['method']}" if sample else "no sample"
        raise InputError(
            f"Sobol indices need a Saltelli design, and this sweep has {has}. Run one with\n"
            "  sweep:\n    sample: {method: saltelli, n: 1024, ranges: {PATH: [LOW, HIGH], ...}}\n"
            "`simsweep compare` takes any design."
        )
    if sample["n"] < FEWEST_GROUPS:
        raise InputError(
            f"Sobol indices need sweep.sample.n of at least {FEWEST_GROUPS}, and usually hundreds."
        )
    return sample


def _sets(
    plan: Plan, sample: dict[str, Any], name_of: dict[str, str]
) -> list[tuple[dict[str, Any], Codes]]:
    """Return each whole copy of the sample: what it is crossed with, and its points' conditions."""
    labels = list(dict.fromkeys(condition.label for condition in plan.conditions))
    position = {(c.label, c.arm): at for at, c in enumerate(plan.conditions)}
    sets = []
    for one in sample["sets"]:
        if not any(point is not None for point in one["points"]):
            continue
        if missing := one["points"].count(None):
            raise InputError(
                f"Sobol indices need every point of the Saltelli sample, and `exclude` leaves out "
                f"{missing:,} of {len(one['points']):,}. Narrow the ranges instead."
            )
        given = {name_of[path]: value for path, value in one["given"].items()}
        for arm in dict.fromkeys(condition.arm for condition in plan.conditions):
            points = [position.get((labels[point], arm)) for point in one["points"]]
            if None not in points:
                sets.append((given | ({"arm": arm} if arm else {}), np.array(points)))
    return sets


def _refuse_gaps(view: View, measured: RunOutcomes, conditions: Codes) -> None:
    replicates = view.given.plan.replicates
    rows = (conditions[:, None] * replicates + np.arange(replicates)).ravel()
    gaps = [view.runs[row] for row in rows[~np.isfinite(measured.values[rows])]]
    if not gaps:
        return
    counts = Counter(map(view.status, gaps))
    needs = [
        (counts["failed"], "failed (`simsweep status` says why)"),
        (counts["paused"] + counts["pending"], "are unfinished (`simsweep run` continues them)"),
        (counts["done"], f"have no finite {measured.description} (narrow the ranges)"),
    ]
    raise InputError(
        f"Sobol indices need a value from all {len(rows):,} runs of the Saltelli sample, but "
        + " and ".join(f"{count:,} {what}" for count, what in needs if count)
        + f". One is {gaps[0].run_id}, at {show(gaps[0].condition.label, 200)}."
    )
