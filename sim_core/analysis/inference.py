"""Estimates with Student's t: intervals, p-values and power, as pure functions over arrays."""

import bisect
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

ALPHA = 0.05
POWER = 0.8
MOST_DRAWS = 10**12

Reals = NDArray[np.float64]
Codes = NDArray[np.intp]


class Estimate(NamedTuple):
    """A value and its variance, which is NaN where the data cannot tell it."""

    value: float
    variance: float = math.nan
    df: float = math.nan

    def interval(self) -> tuple[float, float]:
        """Return the 95% interval."""
        half = critical(ALPHA, self.df) * math.sqrt(self.variance)
        return self.value - half, self.value + half

    def p(self) -> float:
        """Return the two-sided p-value against zero."""
        from scipy import special

        return float(2 * special.stdtr(self.df, -abs(self.value) / math.sqrt(self.variance)))


def critical(alpha: float, df: float) -> float:
    """Return the value that Student's t exceeds, in either direction, with probability `alpha`."""
    from scipy import special  # Here, as a command that shows no interval need not wait for it.

    return float(-special.stdtrit(df, alpha / 2))


def codes(*keys: NDArray[Any]) -> Codes:
    """Number the distinct combinations of `keys` from 0."""
    found = _ranks(keys[0])
    for key in map(_ranks, keys[1:]):
        found = _ranks(found * (key.max(initial=0) + 1) + key)
    return found


def _ranks(key: NDArray[Any]) -> Codes:
    if key.dtype == np.intp and len(key) and key.min() >= 0 and key.max() < 4 * len(key):
        ranks: Codes = (np.cumsum(np.bincount(key) > 0) - 1)[key]  # Much quicker than sorting.
        return ranks
    return np.unique(key, return_inverse=True)[1]


def group_means(values: Reals, group: Codes) -> Reals:
    """Return the mean of each group. Groups are numbered from 0, without gaps."""
    return np.bincount(group, values) / np.bincount(group)


def blocked_mean(values: Reals, block: Codes, draw: Codes) -> Estimate:
    """Return the mean of the blocks' means, where values of one draw may be correlated in any way.

    With every draw in every block, this is the one-sample t-test on the draws' means. With gaps
    it is a cluster-robust variance, whose degrees of freedom fall as fewer draws carry the weight.
    """
    block = codes(block)
    sizes, means = np.bincount(block), group_means(values, block)
    if sizes.min() < 2:
        return Estimate(float(means.mean()))
    draw, size = codes(draw), sizes[block]
    shares = np.bincount(draw, (values - means[block]) / np.sqrt(size * (size - 1.0)))
    weights = np.bincount(draw, 1.0 / size**2)
    df = min(
        weights.sum() ** 2 / (weights**2).sum() - 1,
        (1 / sizes).sum() ** 2 / (1 / (sizes**2 * (sizes - 1.0))).sum(),
    )
    return Estimate(float(means.mean()), float(shares @ shares) / len(sizes) ** 2, float(df))


def total(*parts: Estimate) -> Estimate:
    """Return the sum of independent estimates, with Welch's degrees of freedom."""
    value, variance = sum(p.value for p in parts), sum(p.variance for p in parts)
    if not variance > 0:
        return Estimate(value, variance)
    return Estimate(value, variance, 1 / sum((p.variance / variance) ** 2 / p.df for p in parts))


def half_width(sd: Reals, n: int) -> Reals:
    """Return half the 95% interval of each mean of `n` independent values, or else NaN."""
    return np.where(sd > 0, critical(ALPHA, n - 1) * sd / math.sqrt(n), math.nan)


def trend(x: ArrayLike, y: ArrayLike) -> tuple[float, float] | None:
    """Return Spearman's correlation over independent points and its p-value, if there is one."""
    pairs: Reals = np.array([x, y], float)
    pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
    if (n := pairs.shape[1]) < 10 or not np.ptp(pairs, axis=1).all():  # Too few for the t-test.
        return None
    ranks = []
    for values in (pairs[0], pairs[1]):
        sizes = np.bincount(of_each := codes(values))
        ranks.append((np.cumsum(sizes) - sizes / 2)[of_each])
    rho = float(np.asarray(np.corrcoef(ranks))[0, 1])
    return rho, Estimate(rho, (1 - rho**2) / (n - 2), n - 2).p() if abs(rho) < 1 else 0.0


def holm(p_values: Sequence[float]) -> list[float]:
    """Return p-values adjusted so that the chance of any false finding stays at most `ALPHA`."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    steps = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(steps), 1)
    return list(map(float, adjusted))


def detectable(estimate: Estimate, alpha: float) -> float:
    """Return the smallest true value that a test like this one finds with probability `POWER`."""
    return _noncentrality(estimate.df, alpha) * math.sqrt(estimate.variance)


def draws_needed(estimate: Estimate, draws: int, difference: float, alpha: float) -> int | None:
    """Return how many draws find `difference` with probability `POWER`, or None past all reason.

    `estimate` rests on `draws` of them.
    """

    def suffices(n: int) -> bool:
        df = estimate.df * (n - 1) / (draws - 1)
        return detectable(Estimate(0, estimate.variance * draws / n, df), alpha) <= abs(difference)

    needed = 2 + bisect.bisect_left(range(2, MOST_DRAWS), True, key=suffices)
    return needed if needed < MOST_DRAWS else None


@functools.lru_cache(maxsize=1024)
def _noncentrality(df: float, alpha: float) -> float:
    from scipy import special

    t = critical(alpha, df)
    if t > 1000:  # Past the exact search's reach, where only the variance's error counts.
        return float(t * math.sqrt(special.chdtri(df, 1 - POWER) / df))
    if df > 1e6:
        return float(t + special.ndtri(POWER))
    return float(special.nctdtrinc(df, 1 - POWER, t))
