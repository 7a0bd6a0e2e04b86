"""Corrects a judge's verdicts by a person's labels for a random sample of them.

This is prediction-powered inference (Angelopoulos et al. 2023): the mean of all verdicts, plus the
judge's mean error in the sample. Each level has its own error.
"""

import math
from typing import NamedTuple

import numpy as np

from sim_core.analysis.inference import ALPHA, Codes, Reals, critical

FEWEST_LABELS = 2


class Agreement(NamedTuple):
    """Of one level: its labels, the share that equal the verdict, and the judge's own mean."""

    labelled: int
    agreement: float | None
    uncorrected_mean: float | None


def agreements(verdicts: Reals, labels: Reals, level: Codes, levels: int) -> list[Agreement]:
    """Return each level's. `labels` and `verdicts` are NaN where there is none."""
    found = []
    for number in range(levels):
        own = (level == number) & np.isfinite(verdicts)
        agrees = (verdicts == labels)[own & np.isfinite(labels)]
        share = float(agrees.mean()) if len(agrees) else None
        found.append(
            Agreement(len(agrees), share, float(verdicts[own].mean()) if own.any() else None)
        )
    return found


def corrected(verdicts: Reals, labels: Reals, level: Codes) -> Reals:
    """Return values whose mean is the corrected one, and whose spread gives its uncertainty.

    They can therefore be paired, blocked and clustered as any others. Every level that has verdicts
    needs `FEWEST_LABELS`.
    """
    values = verdicts.copy()
    for number in np.unique(level[np.isfinite(verdicts)]):
        own = (level == number) & np.isfinite(verdicts)
        sampled = own & np.isfinite(labels)
        errors, total = (labels - verdicts)[sampled], int(own.sum())
        size = len(errors)
        # The errors' spread is known from fewer values than an interval will count.
        widening = (
            math.sqrt(size / (size - 1)) * critical(ALPHA, size - 1) / critical(ALPHA, total - 1)
        )
        widening = 1 + (widening - 1) * (1 - size / total)
        values[own] += errors.mean()
        values[sampled] += (errors - errors.mean()) * widening * total / size
    return values
