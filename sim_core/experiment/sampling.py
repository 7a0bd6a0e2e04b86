"""Draws the points of a sampled design."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim_core.experiment.sweeps import SampleRange

# Values are rounded, so that the last bits of a machine's `exp` do not reach the run ids.
DIGITS = 9


def size_of(method: str, n: int, ranges: int) -> int:
    """Return how many points a sample has."""
    return n * (ranges + 2) if method == "saltelli" else n


def draw(method: str, n: int, ranges: Sequence[SampleRange], seed: int) -> list[list[Any]]:
    """Return each range's value at every point.

    Saltelli's points come in `n` groups: A, then A with each range in turn taken from B, then B.
    """
    unit = _unit_points(method, n, len(ranges), np.random.default_rng(seed))
    return [_scaled(of, unit[:, at].tolist()) for at, of in enumerate(ranges)]


def _unit_points(method: str, n: int, d: int, rng: np.random.Generator) -> NDArray[np.float64]:
    if method == "random":
        return rng.random((n, d))
    from scipy.stats import qmc

    if method == "lhs":
        return np.asarray(qmc.LatinHypercube(d, rng=rng).random(n))
    with warnings.catch_warnings(action="ignore"):  # Of an `n` that the design has noted already.
        points = np.asarray(qmc.Sobol(2 * d if method == "saltelli" else d, rng=rng).random(n))
    if method == "sobol":
        return points
    from_b = np.vstack([np.zeros(d), np.eye(d), np.ones(d)]).astype(bool)
    return np.where(from_b, points[:, None, d:], points[:, None, :d]).reshape(-1, d)


def _scaled(of: SampleRange, unit: list[float]) -> list[Any]:
    if of.choices:
        return [of.choices[min(int(u * len(of.choices)), len(of.choices) - 1)] for u in unit]
    assert of.low is not None and of.high is not None
    low, high = of.low, of.high
    start, end = (math.log(x) if of.log else x for x in (low, high + of.integer))
    values = [start + u * (end - start) for u in unit]
    values = list(map(math.exp, values)) if of.log else values
    if of.integer:
        return [int(min(max(math.floor(value), low), high)) for value in values]
    widths = (min(value, high - low) if of.log else high - low for value in values)
    return [
        min(max(round(value, DIGITS - 1 - math.floor(math.log10(width))), low), high)
        for value, width in zip(values, widths, strict=True)
    ]
