"""What analyses read of a sweep, gathered once however many of them there are."""

import math
import tempfile
from collections import Counter
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from sim_core.analysis.answers import answer_metrics, questions_of
from sim_core.analysis.factors import Factor, factors_of
from sim_core.analysis.inference import Codes, Reals
from sim_core.experiment.events import Question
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
        self.progress = self.view.all_progress()
        self.done = np.array([bool(p and p.status == "done") for p in self.progress])
        self.failed = np.array([bool(p and p.status == "failed") for p in self.progress])
        self.steps: Codes = np.array([p.step if p else 0 for p in self.progress])
        self.outcomes = {outcome.name: outcome for outcome in self.plan.outcomes}
        self._finals: dict[str, Reals] = {}
        self._tables: dict[str, pa.Table] = {}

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
        states = filter(None, self.view.states)
        commits = {id(piece.shards): piece.shards for state in states for piece in state.pieces}
        shards = {s.name: (table, s.size) for of in commits.values() for table, s in of.items()}
        sizes = Counter[str]()
        for table, size in shards.values():
            sizes[table] += size
        return sizes

    @cached_property
    def questions(self) -> dict[str, list[Question]]:
        """By name, every form that a survey's question has."""
        return questions_of(self.plan)

    @cached_property
    def answer_metrics(self) -> list[str]:
        """The metrics that the answers to surveys give. A world's own keeps its name."""
        return [name for name in answer_metrics(self.questions) if name not in self.metrics]

    def table(self, name: str) -> pa.Table:
        """Return a whole table, in which `run_id` has the run's position in the view."""
        import pyarrow.compute as pc

        from sim_core.store.datasets import dataset

        if name not in self._tables:
            with tempfile.TemporaryDirectory(prefix="simsweep-") as scratch:
                rows = dataset(self.folder, self.view, name, Path(scratch)).to_table()
            ids = pa.array([run.run_id for run in self.view.runs], pa.string())
            positions = pc.index_in(rows["run_id"], ids).cast(pa.int64())
            self._tables[name] = rows.set_column(0, "run_id", positions)
        return self._tables[name]

    def rows_of_done_runs(self, name: str, column: str, value: str) -> pa.Table:
        """Return those rows of a `table` that have this value, and are of a done run."""
        import pyarrow.compute as pc

        rows = self.table(name).filter(pc.field(column) == value)
        return rows.filter(self.done[rows["run_id"].to_numpy()])

    def finals(self, metric: str) -> Reals:
        """Return an outcome or a metric's final values, with NaN unless a done run has one."""
        if metric not in self._finals:
            given = [p.metrics.get(metric) if p else None for p in self.progress]
            if outcome := self.outcomes.get(metric):
                given = [outcome.values.get(run.run_id) for run in self.view.runs]
            values = [math.nan if value is None else float(value) for value in given]
            self._finals[metric] = np.where(self.done, values, math.nan)
        return self._finals[metric]
