"""What the worlds of opinions share: how opinions start, and how they are summed up."""

from typing import Annotated, Any

import numpy as np
from numpy.random import Generator
from pydantic import AfterValidator

from sim_core.actions import Array, Integer, Number
from sim_core.errors import brief

# Opinions that differ by less than this differ by rounding alone.
ROUNDING = 1e-9
# A cluster ends at a gap of this share of the scale, and is a main one with this share of agents.
GAP, MAIN = 0.02, 0.1

OPINION_DESCRIPTIONS = {
    "start": "The first opinions: evenly spaced, random, or a list that is repeated",
    "topic": "What model agents are told that the opinions are about",
    "mean_opinion": "The mean of all opinions",
    "spread": "The standard deviation of all opinions",
    "clusters": "The number of camps, where a gap of over 2% of the scale divides two",
    "main_clusters": "The number of camps that hold at least a tenth of the agents",
    "largest_cluster": "The share of the agents that are in the largest camp",
}


def _valid_start(start: Any) -> Any:
    if start in ("even", "random"):
        return start
    if isinstance(start, list) and start and all(type(one) in (int, float) for one in start):
        return [float(one) for one in start]
    raise ValueError(f"give even, random or a list of opinions, not {brief(start)}.")


Start = Annotated[Any, AfterValidator(_valid_start)]


def first_opinions(start: Any, scale: Integer | Number, count: int, rng: Generator) -> Array:
    """Return `count` opinions. Raises `ValueError` if a listed one is not on the scale."""
    if start == "random":
        return scale.sample(count, rng)
    if start != "even":
        return np.resize(np.array([scale.encode(one) for one in start], scale.dtype), count)
    if isinstance(scale, Number):
        return np.linspace(scale.low, scale.high, count)
    levels: Array = ((np.arange(count) + 0.5) / count * (scale.high - scale.low + 1)).astype(int)
    return levels + scale.low


def opinion_metrics(opinions: Array, scale: Integer | Number) -> dict[str, float]:
    """Return the opinions' mean and standard deviation, and how they cluster."""
    ends = np.flatnonzero(np.diff(np.sort(opinions)) > GAP * (scale.high - scale.low))
    shares = np.diff(np.concatenate([[-1], ends, [len(opinions) - 1]])) / len(opinions)
    return {
        "mean_opinion": float(opinions.mean()),
        "spread": float(opinions.std()),
        "clusters": float(len(shares)),
        "main_clusters": float(np.count_nonzero(shares >= MAIN)),
        "largest_cluster": float(shares.max()),
    }
