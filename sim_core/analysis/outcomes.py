"""One number for each run: an outcome, a mean answer, or a metric's final value or mean."""

import math
from typing import NamedTuple

import numpy as np

from sim_core.analysis.answers import AgentValues, answers_to, split_metric, verdicts_on
from sim_core.analysis.inference import Codes, Reals
from sim_core.analysis.series import reduce, series_of
from sim_core.analysis.snapshot import Snapshot
from sim_core.errors import InputError, brief
from sim_core.experiment.outcomes import spans_in
from sim_core.experiment.paths import choices
from sim_core.experiment.spec import OutcomeSpec

LENGTH = "steps"


class RunOutcomes(NamedTuple):
    """`values` has an entry for each of the view's runs, NaN unless it is done and has a number.

    `counts` has how many steps went into each. Where it is a mean over `agents`, they have their
    own values there. It `is_final` if it is a metric's value at the run's last step.
    """

    metric: str
    description: str
    values: Reals
    counts: Codes
    agents: AgentValues | None = None
    is_final: bool = False


def outcomes(snapshot: Snapshot, metric: str | None, steps: str | None = None) -> RunOutcomes:
    """Return a metric's final values, or its means over `steps`. Raises `InputError`.

    The metric `steps` is how long a run lasted. None stands for the only metric.
    """
    try:
        spans = None if steps is None else spans_in(steps)
    except ValueError as error:
        raise InputError(f"--steps {error}") from None
    done, names = snapshot.done, snapshot.metrics
    if not done.any():
        root = snapshot.folder.root
        raise InputError(f"No run in {root} is done yet. `simsweep status` says why.")
    every = [*names, *snapshot.answer_metrics]
    if metric is None and len(every) != 1:
        raise InputError(f"Give a --metric. {choices('', [*every, LENGTH])}")
    metric = every[0] if metric is None else metric
    if metric not in names and metric.removeprefix("metric_") in names:
        metric = metric.removeprefix("metric_")  # As the table `runs` may have to name it.
    ones = np.ones(len(done), np.intp)
    if outcome := snapshot.outcomes.get(metric):
        if spans:
            raise InputError(f"{metric} is an outcome, with one value per run. Leave out --steps.")
        if not outcome.values:
            raise InputError(f"{metric} is not worked out yet. `simsweep run` does so as it ends.")
        agents = (
            verdicts_on(snapshot, metric) if outcome.judge and outcome.judge.per_agent else None
        )
        description = f"judge's verdict on {metric}" if outcome.judge else metric
        return RunOutcomes(metric, description, snapshot.finals(metric), ones, agents)
    if metric not in names and (asked := split_metric(metric, snapshot.questions)):
        return _answered(snapshot, metric, *asked, steps)
    if steps is not None:
        values, counts = _means_over(snapshot, metric, steps)
        if counts.any():
            over = "all steps" if steps == "all" else f"steps {steps}"
            return RunOutcomes(metric, f"mean of {metric} over {over}", values, counts)
        if metric in names:
            last = snapshot.steps[done].max()
            raise InputError(
                f"No run recorded a value of {metric} in steps {steps}. The longest has {last:,} "
                "steps, and `record.every` says which of them are kept."
            )
    if metric in names:
        return RunOutcomes(metric, f"final {metric}", snapshot.finals(metric), ones, is_final=True)
    if metric == LENGTH and not spans:
        lengths = np.where(done, snapshot.steps, math.nan)
        return RunOutcomes(metric, "number of steps", lengths, ones)
    known = every if spans else [*every, LENGTH]
    raise InputError(f"There is no metric {brief(metric)}. {choices(metric, known)}")


def _answered(
    snapshot: Snapshot, metric: str, question: str, option: str | None, steps: str | None
) -> RunOutcomes:
    agents = answers_to(snapshot, question, option, None if steps is None else spans_in(steps))
    if not len(agents.run):
        raise InputError(f"No finished run asks {question}{f' in steps {steps}' * bool(steps)}.")
    what = f"answer to {question}" if option is None else f"share who chose {option} in {question}"
    runs, over = len(snapshot.done), f" over steps {steps}" * bool(steps)
    return RunOutcomes(metric, what + over, agents.run_means(runs), np.ones(runs, np.intp), agents)


def _means_over(snapshot: Snapshot, metric: str, steps: str) -> tuple[Reals, Codes]:
    rows, mean = np.flatnonzero(snapshot.done), OutcomeSpec(metric, "mean", metric, steps)
    values, counts = np.full(len(snapshot.done), math.nan), np.zeros(len(snapshot.done), np.intp)
    runs = [snapshot.view.runs[row] for row in rows]
    each = series_of(snapshot.folder, snapshot.view, metric, runs)
    for row, series in zip(rows, each, strict=True):
        values[row], counts[row], _ = reduce(series, mean, snapshot.plan.ended_early)
    return values, counts
