"""Each level's mean and its difference from a baseline, as pure functions over arrays.

Runs of one *draw* (a seed and a replicate) share their random numbers, so they are not independent,
whatever their conditions. The draw is therefore the unit of every interval.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sim_core.analysis import inference
from sim_core.analysis.inference import (
    ALPHA,
    Codes,
    Estimate,
    Reals,
    blocked_mean,
    codes,
    group_means,
    total,
)

# Values are scaled to at most 1, so a spread below this is what rounding leaves of none.
_ROUNDING = 1e-13

NO_VALUES = "no run has a value"
NO_BASELINE = "no run of the baseline has a value"
NO_PAIRS = "no replicate has a value both here and at the baseline"
ONE_REPLICATE = "one replicate cannot show how much runs vary"
ONE_POINT = "it has one sampled point or the baseline has, so other parameters may be the cause"
NO_VARIANCE = "the difference is the same in every replicate, so there is no variance to test by"


@dataclass(frozen=True)
class Effect:
    """One level. What the data cannot give is None, and `why` says why a difference has no `p`.

    `n` counts its runs that have a value, `used` those in `diff`, and `draws` the draws of those.
    `p` is adjusted and `p_unadjusted` is not. `diff_range` has the least and greatest difference
    of any block, if those are further apart than chance explains. `caveat` says which losses could
    explain the difference. `last_steps` spans its final values' steps, if runs differ in those.
    """

    n: int
    mean: float | None = None
    mean_low: float | None = None
    mean_high: float | None = None
    diff: float | None = None
    diff_low: float | None = None
    diff_high: float | None = None
    effect_size: float | None = None
    p: float | None = None
    p_unadjusted: float | None = None
    detectable: float | None = None
    draws_needed: int | None = None
    used: int = 0
    draws: int = 0
    paired: bool | None = None
    blocked: bool | None = None
    diff_range: tuple[float, float] | None = None
    why: str | None = None
    caveat: str | None = None
    last_steps: tuple[int, int] | None = None

    @property
    def sign_differs(self) -> bool:
        """Whether the difference is clearly uneven, and has one sign here and another there."""
        return self.diff_range is not None and self.diff_range[0] < 0 < self.diff_range[1]


class _Runs(NamedTuple):
    value: Reals
    block: Codes
    draw: Codes
    point: Codes

    def at(self, rows: ArrayLike) -> "_Runs":
        return _Runs(*(column[np.asarray(rows)] for column in self))

    def with_values(self) -> "_Runs":
        return self.at(np.isfinite(self.value))


def effects(
    value: ArrayLike,
    level: ArrayLike,
    draw: ArrayLike,
    block: ArrayLike | None = None,
    *,
    baseline: int = 0,
    point: ArrayLike | None = None,
    detect: float | None = None,
    power: bool = True,
) -> list[Effect]:
    """Return an effect for each level. The arrays have one entry per planned run.

    `value` is NaN for a run without one. `level` numbers the levels from 0. Runs of one `block`
    are alike in all else, and blocks weigh the same. `point` tells apart runs whose other
    parameters were sampled along with the level, which adds to the uncertainty. Without `power`,
    which needs SciPy, `detectable` is left out.
    """
    values, levels = np.asarray(value, float), np.asarray(level)
    # A power of two, so that scaling is exact, and no square overflows.
    largest = np.abs(values[np.isfinite(values)]).max(initial=0)
    scale = 2.0 ** min(math.frexp(largest)[1], 1023)
    keys = [np.zeros(len(values), np.intp) if key is None else key for key in (block, draw, point)]
    runs = _Runs(values / scale, *(codes(np.asarray(key)) for key in keys))
    order = np.argsort(levels, kind="stable")
    sides = [runs.at(rows) for rows in np.split(order, np.cumsum(np.bincount(levels))[:-1])]

    sampled, found = point is not None, []
    tests: dict[int, Estimate] = {}
    for number, side in enumerate(sides):
        effect = _mean(side.with_values(), sampled, scale)
        if number != baseline and effect.n:
            effect, test = _difference(
                effect, side, sides[baseline], sampled, scale, ALPHA / (len(sides) - 1)
            )
            tests |= {number: test} if test else {}
        found.append(effect)
    # More replicates do not make up for few sampled points.
    return adjusted(found, tests, scale, None if sampled else detect, power)


def adjusted(
    found: list[Effect], tests: dict[int, Estimate], scale: float, detect: float | None, power: bool
) -> list[Effect]:
    """Return the effects with their `p` and power. The `tests` are in units of `scale`."""
    p_values = inference.holm([test.p() for test in tests.values()])
    for (number, test), p in zip(tests.items(), p_values, strict=True):
        alpha, needed = ALPHA / len(tests), None
        if detect:
            needed = inference.draws_needed(test, found[number].draws, detect / scale, alpha)
        least = inference.detectable(test, alpha) * scale if power else None
        found[number] = replace(found[number], p=p, detectable=least, draws_needed=needed)
    return found


def _mean(runs: _Runs, sampled: bool, scale: float) -> Effect:
    if not len(runs.value):
        return Effect(0, why=NO_VALUES)
    mean = blocked_mean(*_cells(runs)[:3])
    mean = total(mean, _scatter(runs)) if sampled else mean
    low, high = (end * scale for end in mean.interval()) if _varies(mean) else (None, None)
    return Effect(len(runs.value), mean.value * scale, low, high)


def _difference(
    effect: Effect, side: _Runs, base: _Runs, sampled: bool, scale: float, alpha: float
) -> tuple[Effect, Estimate | None]:
    """Return `effect` with its difference, and the estimate if it can be tested."""
    # The design settles the method, and not which runs happen to have values.
    paired = bool(np.isin(side.draw, base.draw).any())
    blocked = bool(np.isin(side.block, base.block).any())
    effect = replace(effect, paired=paired, blocked=blocked)
    side, base = side.with_values(), base.with_values()
    if not len(base.value):
        return replace(effect, why=NO_BASELINE), None
    if not blocked:
        side, base = (
            runs._replace(block=runs.block * 0, point=codes(runs.block, runs.point))
            for runs in (side, base)
        )
    side, base = _matched(side, base, paired)
    if not len(side.value):
        return replace(effect, why=NO_PAIRS), None

    ours, theirs, ends = _cells(side), _cells(base), None
    if paired:
        gaps = ours._replace(value=ours.value - theirs.value)
        diff, ends = blocked_mean(*gaps[:3]), _uneven(gaps, alpha)
    else:
        diff = total(blocked_mean(*ours[:3]), blocked_mean(-theirs.value, *theirs[1:3]))
    why = ONE_REPLICATE if math.isnan(diff.variance) else None
    if sampled and not why:
        diff = total(diff, _scatter(side), _scatter(base))
        why = ONE_POINT if math.isnan(diff.variance) else None
    why = why or (None if _varies(diff) else NO_VARIANCE)
    spread = math.sqrt((_variance_within(side) + _variance_within(base)) / 2)
    effect = replace(
        effect,
        diff=diff.value * scale if abs(diff.value) > _ROUNDING else 0.0,
        effect_size=diff.value / spread if spread > _ROUNDING else None,
        used=len(side.value),
        draws=len(np.unique(side.draw)),
        diff_range=(ends[0] * scale, ends[1] * scale) if ends and not sampled else None,
        why=why,
    )
    if why:
        return effect, None
    low, high = diff.interval()
    return replace(
        effect, diff_low=low * scale, diff_high=high * scale, p_unadjusted=diff.p()
    ), diff


def _matched(side: _Runs, base: _Runs, paired: bool) -> tuple[_Runs, _Runs]:
    """Return the runs that have a counterpart, in the blocks that have two draws if any has."""
    both = _Runs(*map(np.concatenate, zip(side, base, strict=True)))  # type: ignore[arg-type]
    is_base = np.arange(len(both.value)) >= len(side.value)
    key = codes(both.block, both.draw) if paired else both.block
    kept = np.isin(key, key[is_base]) & np.isin(key, key[~is_base])
    both, is_base = both.at(kept), is_base[kept]
    if kept.any():
        block = codes(both.block)
        firsts = np.unique(codes(block, is_base, both.draw), return_index=True)[1]
        draws = np.bincount(2 * block[firsts] + is_base[firsts]).reshape(-1, 2).min(axis=1)
        if (enough := draws[block] > 1).any():
            both, is_base = both.at(enough), is_base[enough]
    return both.at(~is_base), both.at(is_base)


def _cells(runs: _Runs) -> _Runs:
    """Return one value for each block and draw, in their order."""
    cell, value = codes(runs.block, runs.draw), runs.value
    if runs.point.any():
        # Each point is moved to its block's mean, lest a missing run shift its draw's value.
        block, setting = codes(runs.block), codes(runs.block, runs.point)
        means = group_means(value, setting)
        centres = group_means(means, block[np.unique(setting, return_index=True)[1]])
        value = value - means[setting] + centres[block]
    firsts = np.unique(cell, return_index=True)[1]
    return runs.at(firsts)._replace(value=group_means(value, cell))


def _scatter(runs: _Runs) -> Estimate:
    """Return the uncertainty that comes of which points were sampled."""
    means = group_means(runs.value, codes(runs.point))
    n = len(means)
    return Estimate(0, float(means.var(ddof=1)) / n, n - 1) if n > 1 else Estimate(0)


def _variance_within(runs: _Runs) -> float:
    setting = codes(runs.block, runs.point)
    means = group_means(runs.value, setting)
    residuals, df = runs.value - means[setting], len(setting) - len(means)
    return float(residuals @ residuals) / df if df else math.nan


def _uneven(gaps: _Runs, alpha: float) -> tuple[float, float] | None:
    """Return the extremes of the blocks' differences, if one stands out from their average."""
    block, draw = codes(gaps.block), codes(gaps.draw)
    blocks = int(block.max()) + 1
    whole = np.bincount(draw)[draw] == blocks
    table = gaps.value[whole].reshape(blocks, -1)
    if blocks < 2 or (n := table.shape[1]) < 2:
        return None
    apart = table - table.mean(axis=0)
    # Two blocks stand out from their average together, which makes one test.
    critical = inference.critical(alpha / (blocks if blocks > 2 else 1), n - 1)
    chance = critical * apart.std(axis=1, ddof=1) / math.sqrt(n)
    if not (np.abs(apart.mean(axis=1)) > chance + _ROUNDING).any():
        return None
    means = group_means(gaps.value, block)
    return float(means.min()), float(means.max())


def _varies(estimate: Estimate) -> bool:
    return estimate.variance > _ROUNDING**2
