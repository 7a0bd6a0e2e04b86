"""How far a sweep is, what it has cost, and what it has found so far."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from sim_core.analysis.losses import Losses, losses_of
from sim_core.store import layout
from sim_core.store.disk import Folder
from sim_core.store.frames import Damaged, load
from sim_core.store.records import Spend, Usage
from sim_core.store.view import View


class Failure(NamedTuple):
    """One cause of failure, how many runs it hit, and one of them."""

    cause: str
    runs: int
    run_id: str


@dataclass(frozen=True)
class Summary:
    """The experiment's totals over all commands. `spent` also counts requests without a reply."""

    name: str
    out: str
    runs: dict[str, int]
    models: dict[str, Usage]
    spent: Spend | None
    failures: list[Failure]
    running: bool
    stopped_because: str | None
    damaged: list[str]
    losses: Losses
    reported: dict[str, list[str]]

    @property
    def model_calls(self) -> int:
        """The number of rows in the table `calls`."""
        return sum(usage.calls for usage in self.models.values())

    @property
    def cost_usd(self) -> float | None:
        """What those calls cost, or None if the cost of any is unknown."""
        if any(usage.unpriced for usage in self.models.values()):
            return None
        return math.fsum(usage.cost_usd for usage in self.models.values())

    def as_json(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        return {
            "runs": self.runs,
            "model_calls": self.model_calls,
            "cost_usd": self.cost_usd,
            "out": self.out,
            "name": self.name,
            "running": self.running,
            "stopped_because": self.stopped_because,
            "models": {
                name: msgspec.structs.asdict(usage)
                | ({"cost_usd": None} if usage.unpriced else {})
                | {"reported_as": self.reported.get(name, [])}
                for name, usage in self.models.items()
            },
            "spent": self.spent and msgspec.structs.asdict(self.spent),
            "failures": [failure._asdict() for failure in self.failures],
            "damaged": self.damaged,
            "surveys": [answers._asdict() for answers in self.losses.surveys],
            **msgspec.structs.asdict(self.losses.counts),
            "ended_before_event": self.losses.ended_before_event,
            "other_releases": self.losses.other_releases,
        }


class ConditionMeans(NamedTuple):
    """Per condition: its swept values and arm, finished runs, and metrics' mean final values.

    They `have_losses` if one is of fewer runs than planned, or of a run with an invalid decision.
    """

    header: list[str]
    rows: list[list[Any]]
    metrics: list[str]
    metrics_left_out: int
    have_losses: bool


def summarise(folder: Folder, view: View) -> Summary:
    """Return the totals of what is committed."""
    counts = Counter(view.statuses())
    runs = {"total": len(view.runs)} | {
        s: counts[s] for s in ("done", "failed", "paused", "pending")
    }
    try:
        spent = load(folder, layout.SPEND, Spend)
    except (FileNotFoundError, Damaged):
        spent = None
    return Summary(
        name=view.given.plan.name,
        out=str(folder.root),
        runs=runs | {"reused": view.given.reused},
        models=usage_of(view),
        spent=spent,
        failures=failures_of(view),
        running=view.live,
        stopped_because=view.given.pause,
        damaged=sorted(view.catalog.damaged - {*view.given.reported_damage}),
        losses=losses_of(folder, view),
        reported=view.given.reported,
    )


def condition_means(view: View, most_conditions: int, most_metrics: int) -> ConditionMeans:
    """Return the means of the first conditions. A run without a value for a metric is left out."""
    plan = view.given.plan
    conditions = plan.conditions[:most_conditions]
    finals: list[list[dict[str, Any]]] = [[] for _ in conditions]
    have_losses = False
    for position, progress in enumerate(view.all_progress()[: len(conditions) * plan.replicates]):
        if progress and progress.status == "done":
            own = view.finals(view.runs[position]) if plan.outcomes else progress.metrics
            finals[position // plan.replicates].append(own)
            have_losses |= any(usage.invalid for usage in progress.usage.values())
    every = list({name: None for runs in finals for run in runs for name in run})
    names = every[:most_metrics]
    rows, forked = [], any(condition.arm for condition in conditions)
    for condition, runs in zip(conditions, finals, strict=True):
        values = [[float(r[name]) for r in runs if r.get(name) is not None] for name in names]
        means = [sum(of_one) / len(of_one) if of_one else None for of_one in values]
        have_losses |= any(0 < len(of_one) < plan.replicates for of_one in values)
        rows.append([*condition.values, *[condition.arm] * forked, len(runs), *means])
    header = [*plan.columns, *["arm"] * forked, "runs", *names]
    return ConditionMeans(header, rows, names, len(every) - len(names), have_losses)


def cause_of(error: str) -> str:
    """Return the one line that says why a run failed."""
    # A traceback ends with its cause, and a divergence goes on to show its prompts.
    return error.partition("\n\n--- ")[0].strip().splitlines()[-1][:400]


def usage_of(view: View) -> dict[str, Usage]:
    """Return each model's totals."""
    totals: dict[str, Usage] = {}
    for progress in (*map(view.progress, view.callers()), *(s.progress for _, s in view.judged())):
        for model, usage in progress.usage.items() if progress else ():
            total = totals.setdefault(model, Usage())
            for field in Usage.__struct_fields__:
                setattr(total, field, getattr(total, field) + getattr(usage, field))
    return totals


def failures_of(view: View) -> list[Failure]:
    """Return the causes of failure, the commonest first."""
    by_cause: dict[str, list[str]] = {}
    for progress in view.all_progress():
        if progress and progress.error:
            by_cause.setdefault(cause_of(progress.error), []).append(progress.run_id)
    failures = [Failure(cause, len(ids), ids[0]) for cause, ids in by_cause.items()]
    return sorted(failures, key=lambda failure: -failure.runs)
