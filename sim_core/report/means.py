"""The means and 95% intervals of figures, which are those of `compare`, for many points at once."""

from typing import NamedTuple

import numpy as np

from sim_core.analysis.inference import Codes, Reals, blocked_mean, codes, half_width


class Means(NamedTuple):
    """An entry per point, which is NaN where the data cannot give one."""

    mean: Reals
    low: Reals
    high: Reals


def means_of(values: Reals, setting: Codes, draw: Codes) -> Means:
    """Return the mean of each column of `values`, whose rows are runs. Settings weigh the same."""
    found = np.full((3, values.shape[1]), np.nan)
    known = np.isfinite(values)
    if not known.any():
        return Means(*found)
    setting, draw = codes(setting), codes(draw)
    draws = int(draw.max()) + 1
    whole = known.all(axis=0) & (len(values) == (setting.max() + 1) * draws)
    with np.errstate(all="ignore"):
        if whole.any():  # Without gaps, `blocked_mean` is the t interval of the draws' means.
            by_draw = values[np.argsort(draw)][:, whole].reshape(draws, -1, whole.sum()).mean(1)
            mean = by_draw.mean(axis=0)
            half = half_width(by_draw.std(axis=0, ddof=1), draws) if draws > 1 else np.nan
            found[:, whole] = mean, mean - half, mean + half
        for point in np.flatnonzero(~whole & known.any(axis=0)):
            rows = known[:, point]
            estimate = blocked_mean(values[rows, point], setting[rows], draw[rows])
            found[:, point] = estimate.value, *estimate.interval()
    return Means(*found)
