"""Estimates the calls of many runs from their settings and from a few dry runs."""

import bisect
from collections import Counter
from collections.abc import Sequence
from time import process_time
from typing import NamedTuple

from sim_core.dry_run.offline_run import RecordedReplies, cause_of, offline_builder, spread
from sim_core.errors import InputError
from sim_core.experiment.schema import Model
from sim_core.experiment.spec import Condition, Plan, Run, fingerprint
from sim_core.forecast.measuring import MeasuredRun, Size, follow, measure
from sim_core.forecast.workload import Range, calls_in, is_regular
from sim_core.plugins.registry import Registry
from sim_core.resolve.builder import RunBuilder
from sim_core.store.disk import Folder
from sim_core.store.journal import JournalIndex
from sim_core.sweep.reuse import journal_for

# What all dry runs together may take. Other conditions are judged by the nearest that had one.
MOST_MEASURED = 200
MOST_RULE_RUNS_MEASURED = 8
MOST_CALLS = 10_000
MOST_SECONDS = 4.0


class Demand(NamedTuple):
    """Calls to the model `name`, the mean `size` of one, and the most `rounds` that a run waits."""

    name: str
    model: Model
    calls: Range
    size: Size | None
    rounds: float

    def plus(self, other: "Demand", times: int) -> "Demand":
        """Return this with `other` added `times` over."""
        calls, size = self.calls.plus(other.calls.times(times)), None
        if self.size and other.size:
            share = self.calls.likely / calls.likely if calls.likely else 0.0
            pairs = zip(self.size, other.size, strict=True)
            size = Size(*(share * mine + (1 - share) * theirs for mine, theirs in pairs))
        return self._replace(calls=calls, size=size, rounds=max(self.rounds, other.rounds))


class StepRange(NamedTuple):
    """Steps of a run whose replies are one history's. `paid` calls of the first are journaled."""

    run: Run
    first: int
    last: int
    paid: int = 0


class Estimator:
    """Makes its dry runs of the conditions of `left`. Use it while the plug-ins are imported."""

    def __init__(self, plan: Plan, registry: Registry, folder: Folder, left: Sequence[Run]) -> None:
        self._plan, self._registry, self._folder = plan, registry, folder
        self._position = {c.identity: n for n, c in enumerate(plan.conditions)}
        self._builder: tuple[Condition, RunBuilder] | None = None
        self._models: dict[str, Model] = {}
        self._of_run: dict[str, MeasuredRun] = {}
        self._of_condition: dict[int, MeasuredRun] = {}
        self._measured: dict[bool, list[int]] = {True: [], False: []}  # By whether they call.
        self.notes: list[str] = []
        for calling, most in ((True, MOST_MEASURED), (False, MOST_RULE_RUNS_MEASURED)):
            self._measure([r for r in left if bool(r.condition.spec.models) == calling], most)

    def demands(self, left: Sequence[Run]) -> list[Demand]:
        """Return what these runs will ask, with shared and journaled replies left out."""
        index, began = journal_for(self._folder, self._plan), process_time()
        alike: Counter[tuple[str, int, int, int]] = Counter()
        examples = {}
        for history, whole in _spans(left).items():
            span: StepRange | None = whole
            if steps := [place.step for place in index.places(history) if not place.stale]:
                in_time = process_time() < began + MOST_SECONDS
                span = self._unpaid(whole, steps, index if in_time else None)
            if span:
                run = span.run
                key = (
                    run.run_id if run.run_id in self._of_run else run.condition.identity,
                    *span[1:],
                )
                alike[key] += 1
                examples[key] = span
        totals: dict[tuple[str, int], Demand] = {}
        for key, times in alike.items():
            for one in self.estimate(examples[key]):
                so_far = totals.get((one.name, id(one.model)), one._replace(calls=Range()))
                totals[one.name, id(one.model)] = so_far.plus(one, times)
        return list(totals.values())

    def estimate(self, span: StepRange) -> list[Demand]:
        """Return what one run asks of each model in these steps."""
        run, first, last, paid = span
        builder, measured = self._builder_of(run.condition), self._nearest(run)
        regular = is_regular(builder) and not (measured and measured.has_turnover)
        opening = calls_in(builder, first, first) if paid or not regular else {}
        paid_share = paid / max(sum(calls.likely for calls in opening.values()), paid, 1)
        if not regular:
            self._note("The world or a policy decides which calls are made, so they are a range.")
        found = []
        for name, calls in calls_in(builder, first, last).items():
            start = opening.get(name, Range())
            attendance = 1 if regular or not measured else measured.attendance(name, first, last)
            waits = measured.rounds_per_step() if measured and builder.has_scripts else None
            rounds = (last - first + 1) * (min(attendance, 1) if waits is None else waits)
            if not regular:
                likely = calls.likely * attendance
                least = min(start.low * min(attendance, 1), likely)
                calls = Range(least, likely, max(calls.high, likely))
            calls = Range(*(max(number - start.likely * paid_share, 0) for number in calls))
            size = measured.typical_call(name, first, last) if measured else None
            if calls.high:
                model = self._model(run.condition.spec.models[name])
                found.append(Demand(name, model, calls, size, rounds))
        return found

    def computing_seconds(self, left: Sequence[Run]) -> float:
        """Return how long these runs compute, one after another."""
        return sum(
            measured.seconds_for(run.condition.spec.steps - max(run.own_from - 1, 0))
            for run in left
            if (measured := self._nearest(run))
        )

    def _measure(self, runs: list[Run], most: int) -> None:
        firsts = {run.condition.identity: run for run in reversed(runs)}
        conditions = [run.condition for run in reversed(firsts.values())]
        queue = _scattered([firsts[c.identity] for c in spread(conditions, most)])
        # Where chance can end a run, each replicate has a length of its own.
        if len(runs) <= most:
            others = (run for run in runs if firsts[run.condition.identity] is not run)
            queue += [run for run in others if not is_regular(self._builder_of(run.condition))]
        began, calls = process_time(), 0
        for run in queue:
            self._builder_of(run.condition)
            measured = self._of_run[run.run_id] = measure(run, self._registry, self._plan)
            position = self._position[run.condition.identity]
            if self._of_condition.setdefault(position, measured) is measured:
                bisect.insort(self._measured[bool(run.condition.spec.models)], position)
            if measured.error:
                self._note(f"A dry run with made-up replies failed: {measured.error}")
            calls += measured.calls
            if calls >= MOST_CALLS or process_time() > began + MOST_SECONDS:
                return

    def _nearest(self, run: Run) -> MeasuredRun | None:
        if run.run_id in self._of_run:
            return self._of_run[run.run_id]
        position = self._position[run.condition.identity]
        positions = self._measured[bool(run.condition.spec.models)]
        after = bisect.bisect(positions, position)
        near = positions[max(after - 1, 0) : after + 1]
        return self._of_condition[min(near, key=lambda n: abs(n - position))] if near else None

    def _unpaid(
        self, span: StepRange, steps: list[int], index: JournalIndex | None
    ) -> StepRange | None:
        """Return the part of `span` that the journal, which has replies at `steps`, lacks."""
        run = span.run
        recorded = index and RecordedReplies(run, self._folder, index)
        # Running it finds what counting cannot: a changed prompt, an early end, a sure failure.
        if recorded and follow(run, self._builder_of(run.condition), recorded):
            if not recorded.missed:
                return None
            step = min(recorded.missed)
            paid = recorded.found[step]
        else:
            step = max(steps)
            paid = steps.count(step)
        if step < span.first:
            return span
        return span._replace(first=step, paid=paid) if step <= span.last else None

    def _builder_of(self, condition: Condition) -> RunBuilder:
        if self._builder is None or self._builder[0] is not condition:
            try:
                self._builder = (
                    condition,
                    offline_builder(condition.spec, self._registry, self._plan),
                )
            except (Exception, SystemExit) as error:
                raise InputError(
                    f"Every run of {condition.label} would fail with: {cause_of(error)}"
                ) from None
        return self._builder[1]

    def _model(self, settings: dict[str, object]) -> Model:
        if (key := fingerprint(settings)) not in self._models:
            self._models[key] = Model.model_validate(settings)
        return self._models[key]

    def _note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < 5:
            self.notes.append(text)


def _spans(runs: Sequence[Run]) -> dict[str, StepRange]:
    """Return, for each history that these runs need, the longest stretch of it."""
    spans: dict[str, StepRange] = {}
    for run in (run for run in runs if run.condition.spec.models):
        needed = {run.history: StepRange(run, max(run.own_from, 1), run.condition.spec.steps)}
        if run.own_from > 1:
            needed[run.trunk] = StepRange(run, 1, run.own_from - 1)
        for history, span in needed.items():
            if history not in spans or span.last > spans[history].last:
                spans[history] = span
    return spans


def _scattered(runs: list[Run]) -> list[Run]:
    """Return an order of which any beginning is spread over the whole."""
    return [runs[n] for n in sorted(range(len(runs)), key=lambda n: (n * 0.618 + 0.5) % 1)]
