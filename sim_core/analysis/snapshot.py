"""What analyses read of a sweep, gathered once however many of them there are."""

import math
from collections import Counter
from functools import cached_property

import numpy as np

from sim_core.analysis.factors import Factor, factors_of
from sim_core.analysis.inference import Codes, Reals
from sim_core.store.disk import Folder
from sim_core.store.opening import open_view
from sim_core.store.view import View


class Snapshot:
    """The runs that are committed in `folder`, or in a `view` of it. Raises `InputError`.

    Lists and arrays have an entry for each of the view's runs, and must not be changed.
    """

    def __init__(self, folder: Folder, view: View | None = None) -> None:
        self.folder = folder
        self.view = view or open_view(folder)
        self.plan = self.view.given.plan
        self.progress = list(map(self.view.progress, self.view.runs))
        self.done = np.array([bool(p and p.status == "done") for p in self.progress])
        self.failed = np.array([bool(p and p.status == "failed") for p in self.progress])
        self.steps: Codes = np.array([p.step if p else 0 for p in self.progress])
        self.outcomes = {outcome.name: outcome for outcome in self.plan.outcomes}
        self._finals: dict[str, Reals] = {}

    @cached_property
    def factors(self) -> list[Factor]:
        """The swept columns, then `arm` if there is a fork, and last `condition`."""
        return factors_of(self.plan)

    @cached_property
    def seeds(self) -> Codes:
        """The seed of each condition."""
        return np.array([condition.spec.seed for condition in self.plan.conditions])

    @cached_property
    def metrics(self) -> list[str]:
        """The outcomes, and then the metrics that have a final value in some run."""
        names = (name for p in self.progress if p for name in p.metrics)
        return list(dict.fromkeys([*self.outcomes, *names]))

    @cached_property
    def replies(self) -> Codes:
        """Three columns: a run's model decisions, and those that were invalid and repaired."""
        counts = np.zeros((len(self.progress), 3), np.intp)
        for row, progress in enumerate(self.progress):
            for usage in progress.usage.values() if progress else ():
                counts[row] += (usage.decisions, usage.invalid, usage.repaired)
        return counts

    @cached_property
    def sizes(self) -> Counter[str]:
        """By table, the bytes of the shards that these runs' commits name."""
        states = filter(None, map(self.view.state, self.view.runs))
        commits = {id(piece.shards): piece.shards for state in states for piece in state.pieces}
        shards = {s.name: (table, s.size) for of in commits.values() for table, s in of.items()}
        sizes = Counter[str]()
        for table, size in shards.values():
            sizes[table] += size
        return sizes

    def finals(self, metric: str) -> Reals:
        """Return an outcome or a metric's final values, with NaN unless a done run has one."""
        if metric not in self._finals:
            given = [p.metrics.get(metric) if p else None for p in self.progress]
            if outcome := self.outcomes.get(metric):
                given = [outcome.values.get(run.run_id) for run in self.view.runs]
            values = [math.nan if value is None else float(value) for value in given]
            self._finals[metric] = np.where(self.done, values, math.nan)
        return self._finals[metric]
