"""Works out a sweep's outcomes as it goes, and has a rule say which runs follow."""

import asyncio
import contextlib
import functools
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from sim_core.analysis.answers import split_metric
from sim_core.analysis.evaluation import with_outcomes
from sim_core.analysis.inference import Reals
from sim_core.analysis.outcomes import outcomes
from sim_core.analysis.snapshot import Snapshot
from sim_core.errors import InputError, Paused, brief, suggest
from sim_core.experiment.spec import OutcomeSpec, Plan, Run
from sim_core.judging.verdicts import judge_runs, unjudged
from sim_core.store.view import View
from sim_core.sweep.command_calls import command_calls
from sim_core.sweep.coordinator import SweepCoordinator

Rule = Callable[[Snapshot], Plan | None]
"""Returns a plan with further runs, or None if there are enough. All runs so far have ended."""


class OutcomeReview:
    """A sweep's `Review`. It works out each run's outcomes once."""

    def __init__(
        self, sweep: SweepCoordinator, notice: Callable[[str], None], rule: Rule | None
    ) -> None:
        self.grows = rule is not None
        self._sweep, self._folder, self._rule = sweep, sweep.folder, rule
        self._notice = functools.cache(notice)  # So that each is said once.
        self._tried: set[tuple[str, str]] = set()
        self._latest: Plan | None = None

    def judge(self) -> None:
        """Have the judges see the done runs. One that cannot be judged is tried once."""
        view = self._sweep.view
        due = [(outcome, self._untried(view, outcome)) for outcome, _ in view.given.plan.judges]
        if due := [(outcome, runs) for outcome, runs in due if runs]:
            asyncio.run(self._judge_all(due))

    def _untried(self, view: View, outcome: OutcomeSpec) -> list[Run]:
        return [r for r in unjudged(view, outcome) if (outcome.name, r.run_id) not in self._tried]

    async def _judge_all(self, due: list[tuple[OutcomeSpec, list[Run]]]) -> None:
        sweep = self._sweep
        async with command_calls(sweep, may_batch=True) as session:
            for outcome, runs in due:
                # A pause is for a batch, or else the sweep's `halt` says why.
                with contextlib.suppress(Paused):
                    await judge_runs(
                        self._folder, sweep.view, outcome, runs, session.calls_of, session.writer
                    )
                    self._tried |= {(outcome.name, run.run_id) for run in runs}

    def evaluated(self, view: View) -> Plan:
        """Return the view's plan, with the outcomes of its done runs."""
        if self._latest:
            known = {outcome.definition(): outcome.values for outcome in self._latest.outcomes}
            each = [
                replace(o, values=known.get(o.definition(), {})) for o in view.given.plan.outcomes
            ]
            view = view.with_plan(replace(view.given.plan, outcomes=each))
        self._latest = with_outcomes(self._folder, view, self._notice)
        return self._latest

    def grown(self, view: View) -> Plan | None:
        """Return what the rule does."""
        assert self._rule
        return self._rule(Snapshot(self._folder, view.with_plan(self.evaluated(view))))


def values_of(snapshot: Snapshot, name: str) -> Reals:
    """Return an outcome or a final metric by condition and replicate. Raises `InputError`."""
    values, known = snapshot.finals(name), [*snapshot.metrics, *snapshot.answer_metrics]
    if name not in snapshot.metrics and snapshot.done.any():
        if not split_metric(name, snapshot.questions):
            raise InputError(f"There is no outcome or metric {brief(name)}. {suggest(name, known)}")
        values = outcomes(snapshot, name).values
    values = values.reshape(-1, snapshot.plan.replicates)
    return np.where(np.isfinite(values), values, np.nan)
