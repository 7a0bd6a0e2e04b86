"""`replicates.until`: adds replicates to all conditions until every interval is narrow enough."""

import math
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from sim_core.analysis.inference import Reals, half_width
from sim_core.analysis.snapshot import Snapshot
from sim_core.experiment.spec import Plan, Precision
from sim_core.rounds.review import values_of


def widest(values: Reals) -> float:
    """Return the largest half-width of a row's 95% interval, or NaN if a row has under 2 values."""
    rows = [row[~np.isnan(row)] for row in values]
    if min(map(len, rows)) < 2:
        return math.nan
    return max(float(np.nan_to_num(half_width(row.std(ddof=1), len(row)))) for row in rows)


def replicates_needed(values: Reals, until: Precision) -> int:
    """Return how many columns `values` should have.

    It goes at once to the number that the spread so far calls for. Small steps would stop at the
    first lucky dip in that spread, and the intervals would then cover the truth too rarely.
    """
    have, width = len(values[0]), widest(values)
    if not width > until.half_width:
        return have
    wanted = have * min(width / until.half_width, until.most) ** 2
    return min(max(math.ceil(wanted), have + until.least), until.most)


def more_replicates(snapshot: Snapshot, notice: Callable[[str], None]) -> Plan | None:
    """Return the plan with more replicates, or None."""
    plan = snapshot.plan
    assert plan.until
    name, wanted = plan.until.outcome, plan.until.half_width
    values = values_of(snapshot, name)
    if (needed := replicates_needed(values, plan.until)) > plan.replicates:
        return replace(plan, replicates=needed)
    said = f"With {plan.replicates:,} replicates,"
    if math.isnan(width := widest(values)):
        notice(f"{said} a condition has fewer than 2 values of {name}, so none are added.")
    else:
        verdict = "within" if width <= wanted else "and replicates.max keeps it above"
        notice(f"{said} the widest interval of {name} is ±{width:.3g}, {verdict} ±{wanted:g}.")
    return None
