"""`calibrate`: a search for the parameters that minimise an outcome.

Every run is a condition of one growing sweep: a point, and a seed. The stages are a search with a
seed for each point, a race between a few candidates on shared seeds, and then, on seeds of their
own, the winner's loss and probes around it.
"""

import math
import re
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sim_core.analysis.inference import Reals, half_width
from sim_core.analysis.snapshot import Snapshot
from sim_core.analysis.status import failures_of
from sim_core.errors import InputError, brief
from sim_core.experiment.paths import read_value, split_assignment
from sim_core.experiment.spec import Plan, fingerprint
from sim_core.experiment.sweeps import MAX_CONDITIONS
from sim_core.rounds.review import values_of

FEWEST_RUNS = 20
MOST_RANGES = 20
BATCHES = 16
# The shares of the runs that go to the race, the winner and the probes. The search has the rest.
RACE, WINNER, PROBES = 0.2, 0.07, 0.07
# The centres of these shares of the best points are candidates, as are the best points themselves.
BEST_SHARES = (0.03, 0.08, 0.2)
DIGITS = 5

Point = tuple[float, ...]
_Draws = list[tuple[Point, int]]  # Points, each with the number of its seed.


class SearchRange(NamedTuple):
    """The values that one parameter may take, with both ends."""

    path: str
    low: float
    high: float
    is_whole: bool

    def rounded(self, value: float) -> float:
        """Return the nearest value that is worth telling apart."""
        places = DIGITS - math.floor(math.log10(self.high - self.low))
        near = round(value) if self.is_whole else float(round(value, places))
        return min(max(near, self.low), self.high)


class Calibrated(NamedTuple):
    """`plausible` has, by path, the lowest and highest value of a run that fit about as well."""

    best: dict[str, float]
    loss: float
    loss_interval: tuple[float, float] | None
    replicates: int
    plausible: dict[str, tuple[float, float]]
    open: list[str]


def read_range(text: str) -> SearchRange:
    """Read `PATH=LOW:HIGH`. It is whole if both ends are. Raises `InputError`."""
    path, given = split_assignment(text, "--range")
    ends = [read_value(end, f"--range {path}") for end in given.split(":")]
    if len(ends) != 2 or not all(type(end) in (int, float) and abs(end) < 1e300 for end in ends):
        hint = " Write decimals with a point." * bool(re.search(r"\d,\d", given))
        raise InputError(f"--range {path}: {brief(given)} is not LOW:HIGH, such as 0.1:0.9.{hint}")
    if ends[0] >= ends[1]:
        raise InputError(f"--range {path}: the low end must be below the high.")
    return SearchRange(path, ends[0], ends[1], {*map(type, ends)} == {int})


class Calibration:
    """A `Rule`. `plan_with` makes the plan of a table of conditions. Raises `InputError`.

    `result` is set once the last round has ended.
    """

    def __init__(
        self,
        loss: str,
        ranges: Sequence[SearchRange],
        runs: int,
        seed: int,
        plan_with: Callable[[list[dict[str, Any]]], Plan],
    ) -> None:
        if not FEWEST_RUNS <= runs <= MAX_CONDITIONS:
            raise InputError(f"--runs is from {FEWEST_RUNS} to {MAX_CONDITIONS:,}.")
        if not 0 < len(ranges) <= MOST_RANGES:
            raise InputError(f"Give from 1 to {MOST_RANGES} ranges, as --range PATH=LOW:HIGH.")
        self.result: Calibrated | None = None
        self._loss, self._ranges, self._runs, self._plan_with = loss, ranges, runs, plan_with
        self._seed = int(fingerprint(["calibrate", seed])[:7], 16)
        self._rows: list[dict[str, Any]] = []
        self._stages = self._all_stages()
        self._batch = next(self._stages)

    def first_rows(self) -> list[dict[str, Any]]:
        """Return the conditions of the first round."""
        self._rows = [self._row(*draw) for draw in self._batch]
        return self._rows

    def __call__(self, snapshot: Snapshot) -> Plan | None:
        losses = values_of(snapshot, self._loss)[:, 0]
        if len(losses) != len(self._rows):
            raise InputError("Some points of the search are the same run, as no world uses them.")
        if np.isnan(losses).all():
            why = "".join(f" They failed with: {f.cause}" for f in failures_of(snapshot.view)[:1])
            raise InputError(
                f"No run has given a value of {self._loss}, so the search cannot go on.{why}"
            )
        try:
            self._batch = self._stages.send(np.nan_to_num(losses[-len(self._batch) :], nan=np.inf))
        except StopIteration as end:
            self.result = end.value
            return None
        self._rows = self._rows + [self._row(*draw) for draw in self._batch]
        return self._plan_with(self._rows)

    def _row(self, point: Point, draw: int) -> dict[str, Any]:
        values = {r.path: value for r, value in zip(self._ranges, point, strict=True)}
        return values | {"seed": self._seed + draw}

    def _all_stages(self) -> Generator[_Draws, Reals, Calibrated]:
        """Yield each round's runs, and be sent their losses. One that has none is infinite."""
        runs, width = self._runs, len(self._ranges)
        racing, judging = max(round(RACE * runs), 4), max(round(WINNER * runs), 3)
        probing = min(int(PROBES * runs) // width, 12)
        points, losses = yield from self._search(runs - racing - judging - probing * width)

        candidates = self._candidates(points, losses)[: racing // 2]
        seeds = range(runs, runs + racing // len(candidates))
        raced = yield [(point, seed) for point in candidates for seed in seeds]
        best = candidates[int(raced.reshape(len(candidates), -1).mean(axis=1).argmin())]

        probes = [
            (*best[:place], r.rounded(value), *best[place + 1 :])
            for place, r in enumerate(self._ranges)
            for value in np.linspace(r.low, r.high, probing).tolist()
            if r.rounded(value) != best[place]
        ]
        last = yield [(p, 2 * runs + n) for n, p in enumerate([best] * judging + probes)]
        tried = np.array([*points, *probes]), np.concatenate([losses, last[judging:]])
        return self._judged(best, last[:judging], *tried)

    def _search(self, runs: int) -> Generator[_Draws, Reals, tuple[list[Point], Reals]]:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        size = max(runs // BATCHES, 4)
        sampler = optuna.samplers.TPESampler(seed=self._seed, n_startup_trials=2 * size)
        study = optuna.create_study(sampler=sampler)
        whole, real = optuna.distributions.IntDistribution, optuna.distributions.FloatDistribution
        space: dict[str, Any] = {
            r.path: whole(int(r.low), int(r.high)) if r.is_whole else real(r.low, r.high)
            for r in self._ranges
        }
        points, losses = list[Point](), list[float]()
        while len(points) < runs:
            trials = [study.ask(space) for _ in range(min(size, runs - len(points)))]
            batch = [tuple(r.rounded(t.params[r.path]) for r in self._ranges) for t in trials]
            found = (yield [(point, len(points) + n) for n, point in enumerate(batch)]).tolist()
            for trial, loss in zip(trials, found, strict=True):
                study.tell(trial, loss)
            points, losses = points + batch, losses + found
        return points, np.array(losses)

    def _candidates(self, points: list[Point], losses: Reals) -> list[Point]:
        """The best point may only have been lucky, which the centre of many is not."""
        ranked = np.array(points)[losses.argsort(kind="stable")]
        centres = [np.median(ranked[: math.ceil(s * len(ranked))], axis=0) for s in BEST_SHARES]
        found = [ranked[0], *centres, ranked[1]]
        rounded = (tuple(map(SearchRange.rounded, self._ranges, one.tolist())) for one in found)
        return list(dict.fromkeys(rounded))

    def _judged(self, best: Point, own: Reals, points: Reals, losses: Reals) -> Calibrated:
        if not len(own := own[np.isfinite(own)]):
            raise InputError(f"At the best values, no fresh run gave a value of {self._loss}.")
        loss, spread = float(own.mean()), float(own.std(ddof=1)) if len(own) > 1 else 0.0
        half = (
            float(np.nan_to_num(half_width(np.array(spread), len(own)))) if len(own) > 1 else None
        )
        # As good as a typical run of the best or, without noise, nearly as good.
        typical = float(np.quantile(losses[np.isfinite(losses)], 0.9))
        near = np.vstack([best, points[losses <= loss + 0.01 * max(typical - loss, 0)]])
        plausible = {
            r.path: (r.rounded(values.min()), r.rounded(values.max()))
            for r, values in zip(self._ranges, near.T, strict=True)
        }
        return Calibrated(
            best={r.path: value for r, value in zip(self._ranges, best, strict=True)},
            loss=loss,
            loss_interval=None if half is None else (loss - half, loss + half),
            replicates=len(own),
            plausible=plausible,
            open=[r.path for r in self._ranges if np.ptp(plausible[r.path]) > (r.high - r.low) / 2],
        )
