"""Takes the calls that wait in a provider's batch out of those that are still to pay."""

import contextlib
from collections import Counter
from collections.abc import Sequence

from sim_core.experiment.spec import Plan, Run
from sim_core.forecast.estimator import Demand
from sim_core.forecast.workload import Range
from sim_core.judging.transcripts import Excerpt
from sim_core.judging.verdicts import question_about
from sim_core.store import layout
from sim_core.store.batches import BatchRecord, WaitingCall
from sim_core.store.disk import Folder
from sim_core.store.frames import Damaged, load


class SentBatches:
    """Those of a folder's sent calls whose replies the runs that are `left`, or judges, need."""

    def __init__(self, folder: Folder, plan: Plan, left: Sequence[Run]) -> None:
        self._of_runs: Counter[tuple[str, str]] = Counter()
        self._of_judges: Counter[tuple[str, str]] = Counter()
        if not (calls := _sent_calls(folder)):
            return
        needed = {(name, r.condition.code) for r in left for name in (r.history, r.trunk)}
        briefs = [
            question_about(Excerpt(None, "", ""), outcome, judge).prompt().messages[0]
            for outcome, judge in plan.judges
        ]
        for call in calls:
            if (call.entry.history, call.entry.code) in needed:
                self._of_runs[call.name, call.entry.model] += 1
            elif call.prompt[0][0] in briefs:
                self._of_judges[call.name, call.entry.model] += 1

    def take(self, demand: Demand, *, of_judge: bool) -> tuple[Demand, Demand]:
        """Return the part of `demand` that is still to send, and the part that is sent."""
        sent = self._of_judges if of_judge else self._of_runs
        key = demand.name, demand.model.model
        taken = min(sent[key], round(demand.calls.likely))
        sent[key] -= taken
        unsent = Range(*(max(calls - taken, 0) for calls in demand.calls))
        return demand._replace(calls=unsent), demand._replace(calls=Range(taken, taken, taken))


def _sent_calls(folder: Folder) -> list[WaitingCall]:
    calls = []
    for name in folder.names(layout.BATCHES):
        with contextlib.suppress(FileNotFoundError, Damaged):  # A running sweep may collect it.
            record = load(folder, f"{layout.BATCHES}/{name}", BatchRecord)
            calls += record.calls if record.id else []
    return calls
