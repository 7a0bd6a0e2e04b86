"""Chooses a pilot's runs, and corrects a forecast by what finished runs really took."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from sim_core.dry_run.offline_run import spread
from sim_core.experiment.spec import Plan, Run
from sim_core.forecast.workload import Range

# Runs that were not tried may differ from those that were, however alike those are.
LEAST_MARGIN = 0.1
MARGIN_OF_ONE_RUN = 0.5


class Pair(NamedTuple):
    """What a finished run took of something, and what a dry run had it take."""

    actual: float
    estimated: float


def choose(plan: Plan, count: int) -> frozenset[str]:
    """Return the ids of `count` runs, or all: the same each time, and those with models first."""
    calling = [condition for condition in plan.conditions if condition.spec.models]
    chosen: list[Run] = []
    for conditions in (calling, [c for c in plan.conditions if not c.spec.models]):
        if wanted := min(count - len(chosen), len(conditions) * plan.replicates):
            rounds, rest = divmod(wanted, len(conditions))
            chosen += [Run.of(c, n) for n in range(rounds) for c in conditions]
            chosen += [Run.of(c, rounds) for c in spread(conditions, rest)]
    return frozenset(run.run_id for run in chosen)


def correction(pairs: Sequence[Pair], runs_left: int) -> Range:
    """Return the factor for estimates of the runs left, with a 95% prediction interval."""
    from scipy.special import stdtrit

    estimated, count = sum(pair.estimated for pair in pairs), len(pairs)
    ratio = sum(pair.actual for pair in pairs) / estimated
    if count == 1:
        margin = ratio * MARGIN_OF_ONE_RUN
    else:
        scatter = statistics.stdev(pair.actual - ratio * pair.estimated for pair in pairs)
        error = scatter * count / estimated * math.sqrt(1 / count + 1 / max(runs_left, 1))
        margin = max(float(stdtrit(count - 1, 0.975)) * error, LEAST_MARGIN * ratio)
    return Range(max(ratio - margin, 0), ratio, ratio + margin)
