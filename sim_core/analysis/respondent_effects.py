"""Each level's mean and its difference from a baseline, where respondents never meet.

Every answer weighs the same within its block. A person's answers may be correlated in any way, so
variances are clustered by person. Where each answers once, this is Welch's test, and where each
answers at both levels, it is the paired one.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sim_core.analysis.effects import Effect, adjusted
from sim_core.analysis.inference import Codes, Estimate, Reals, codes, group_means, total

NO_ANSWERS = "nobody has an answer"
NO_BASELINE = "nobody at the baseline has an answer"
ONE_RESPONDENT = "one respondent cannot show how much answers vary"
NO_VARIANCE = "the answers do not vary, so there is no variance to test by"

_ROUNDING = 1e-12


class _Mean(NamedTuple):
    """`errors` has each person's share of the error. `within` is the answers' variance."""

    estimate: Estimate
    errors: Reals
    persons: int
    within: float


def respondent_effects(
    value: ArrayLike,
    level: ArrayLike,
    person: ArrayLike,
    block: ArrayLike | None = None,
    *,
    baseline: int = 0,
    levels: int = 0,
    detect: float | None = None,
    power: bool = True,
) -> list[Effect]:
    """Return an effect for each of at least so many `levels`. The arrays have an entry per answer.

    The arguments are those of `effects`, and `draws` in the result counts persons.
    """
    values, of_level = np.asarray(value, float), np.asarray(level)
    persons = codes(np.asarray(person))
    blocks = np.zeros(len(values), np.intp) if block is None else np.asarray(block)
    known = np.isfinite(values)
    least = (_ROUNDING * np.abs(values[known]).max(initial=0)) ** 2

    def mean_of(rows: Codes) -> _Mean:
        return _mean(values[rows], codes(blocks[rows]), persons[rows], len(values))

    count = max(levels, int(of_level.max(initial=0)) + 1)
    sides = [np.flatnonzero(known & (of_level == number)) for number in range(count)]
    tests: dict[int, Estimate] = {}
    found, base = [], sides[baseline]
    for number, side in enumerate(sides):
        if not len(side):
            found.append(Effect(0, why=NO_ANSWERS))
            continue
        own = mean_of(side).estimate
        low, high = own.interval() if own.variance > least else (None, None)
        found.append(effect := Effect(len(side), own.value, low, high))
        if number == baseline or not len(base):
            found[-1] = replace(effect, why=None if number == baseline else NO_BASELINE)
            continue
        shared = np.intersect1d(blocks[side], blocks[base])
        pair = [
            rows[np.isin(blocks[rows], shared)] if len(shared) else rows for rows in (side, base)
        ]
        ours, theirs = map(mean_of, pair)
        is_paired = bool(np.isin(persons[pair[0]], persons[pair[1]]).any())
        diff = total(ours.estimate, theirs.estimate._replace(value=-theirs.estimate.value))
        if is_paired and not math.isnan(diff.variance):
            errors = ours.errors - theirs.errors
            diff = Estimate(
                diff.value, float(errors @ errors), min(ours.persons, theirs.persons) - 1
            )
        why = ONE_RESPONDENT if math.isnan(diff.variance) else None
        why = why or (None if diff.variance > least else NO_VARIANCE)
        spread = math.sqrt((ours.within + theirs.within) / 2)
        found[-1] = replace(
            effect,
            diff=diff.value if diff.value**2 > least else 0.0,
            effect_size=diff.value / spread if spread**2 > least else None,
            used=len(pair[0]),
            draws=ours.persons,
            paired=is_paired,
            blocked=bool(len(shared)),
            why=why,
        )
        if not why:
            low, high = (tests.setdefault(number, diff)).interval()
            found[-1] = replace(found[-1], diff_low=low, diff_high=high, p_unadjusted=diff.p())
    return adjusted(found, tests, 1.0, detect, power)


def _mean(values: Reals, block: Codes, person: Codes, everyone: int) -> _Mean:
    """Return the mean of the blocks' means."""
    means, sizes = group_means(values, block), np.bincount(block)
    residuals = values - means[block]
    asked = np.bincount(block[np.unique(codes(block, person), return_index=True)[1]])
    persons, df = len(np.unique(person)), len(values) - len(means)
    within = float(residuals @ residuals) / df if df else math.nan
    if asked.min() < 2:
        return _Mean(Estimate(float(means.mean())), np.zeros(everyone), persons, within)
    weights = np.sqrt(asked / (asked - 1.0)) / (sizes * len(means))
    errors = np.bincount(person, residuals * weights[block], everyone).astype(float)
    estimate = Estimate(float(means.mean()), float(errors @ errors), persons - 1)
    return _Mean(estimate, errors, persons, within)
