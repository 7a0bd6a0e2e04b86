"""Works out a sweep's outcomes as it goes, and has a rule say which runs follow."""

from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from sim_core.analysis.evaluation import with_outcomes
from sim_core.analysis.inference import Reals
from sim_core.analysis.snapshot import Snapshot
from sim_core.errors import InputError, brief, suggest
from sim_core.experiment.spec import Plan
from sim_core.store.disk import Folder
from sim_core.store.view import View

Rule = Callable[[Snapshot], Plan | None]
"""Returns a plan with further runs, or None if there are enough. All runs so far have ended."""


class OutcomeReview:
    """A coordinator's `Review`. It works out each run's outcomes once."""

    def __init__(self, folder: Folder, notice: Callable[[str], None], rule: Rule | None) -> None:
        self.grows = rule is not None
        self._folder, self._notice, self._rule = folder, notice, rule
        self._said: set[str] = set()
        self._latest: Plan | None = None

    def evaluated(self, view: View) -> Plan:
        """Return the view's plan, with the outcomes of its done runs."""
        if self._latest:
            view = view.with_plan(replace(view.given.plan, outcomes=self._latest.outcomes))
        self._latest = with_outcomes(self._folder, view, self._say_once)
        return self._latest

    def grown(self, view: View) -> Plan | None:
        """Return what the rule does."""
        assert self._rule
        return self._rule(Snapshot(self._folder, view.with_plan(self.evaluated(view))))

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._notice(text)


def values_of(snapshot: Snapshot, name: str) -> Reals:
    """Return an outcome or a final metric by condition and replicate. Raises `InputError`."""
    if name not in snapshot.metrics and snapshot.done.any():
        raise InputError(
            f"There is no outcome or metric {brief(name)}. {suggest(name, snapshot.metrics)}"
        )
    values = snapshot.finals(name).reshape(-1, snapshot.plan.replicates)
    return np.where(np.isfinite(values), values, np.nan)
