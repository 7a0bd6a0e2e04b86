"""The dry runs before a sweep: are its plug-ins repeatable, and do its conditions differ?

They call no model, go as far as a fraction of a second allows, and also show what plug-ins read.
"""

import asyncio
import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from time import process_time
from typing import Any, NamedTuple

from msgspec.structs import replace

from sim_core.dry_run.alike import Twins, conditions_to_compare
from sim_core.dry_run.outcome_names import check_outcomes, unmet_hypotheses
from sim_core.dry_run.playthrough import DryRuns, OutOfTime
from sim_core.dry_run.repeatability import Repeats, conditions_to_try, fixed_seeds
from sim_core.errors import InputError
from sim_core.experiment.spec import Plan
from sim_core.plugins.registry import Registry
from sim_core.resolve.planner import Resolved
from sim_core.resolve.reading import Reading

# No step is begun after the first of these, and one that is under way is given up at the second.
PLAYING_S, MOST_S = 0.55, 0.85
FEW_STEPS = 4
GROWTH = 6


class _Findings(NamedTuple):
    """What is known so far. The plug-ins are `tried` once a step has been played twice."""

    tried: bool = False
    refusal: str | None = None
    notices: Sequence[str] = ()
    inputs: dict[str, str] | None = None


def resolve_and_try(file: Path, sets: Sequence[str] = (), sweeps: Sequence[str] = ()) -> Resolved:
    """Do as `resolve` does, and make the dry runs. Raises `InputError`."""
    return tried(Reading(file, sets, sweeps))


def tried(
    reading: Reading, changes: Mapping[str, Any] | None = None, outcomes: Sequence[str] = ()
) -> Resolved:
    """Return a plan that has passed its dry runs, and has these `outcomes` or metrics."""
    with reading.resolving(changes) as ((plan, notices), registry):
        check_outcomes(plan, registry, outcomes)
        trial, found = _Trial(plan, registry), _Findings()
        if trial.to_try or trial.to_compare:
            from sim_core.dry_run.forked import in_a_fork

            found = [found, *in_a_fork(trial.findings, MOST_S)][-1]
    notices = [*notices, *_left_untested(reading, plan)]
    if found.refusal:
        raise InputError(found.refusal)
    inputs = plan.plugin_inputs | (found.inputs or {})
    plan = replace(plan, plugin_inputs=inputs, untried=bool(trial.to_try) and not found.tried)
    return Resolved(plan, [*notices, *fixed_seeds(plan), *found.notices])


def _left_untested(reading: Reading, plan: Plan) -> list[str]:
    """Name the hypotheses that only the whole sweep can test, and refuse those that it cannot."""
    if not (unmet := unmet_hypotheses(plan)):
        return []
    mistakes = unmet
    with contextlib.suppress(InputError), reading.resolving(unnarrowed=True) as ((whole, _), _):
        mistakes = unmet_hypotheses(whole)
    for name in (name for name in unmet if name in mistakes):
        raise InputError(f"hypotheses.{name}: {mistakes[name]}")
    return [
        f"The hypothesis {name} is left untested, as this part of the sweep lacks what it compares."
        for name in unmet
    ]


class _Trial:
    def __init__(self, plan: Plan, registry: Registry) -> None:
        self._plan, self._registry = plan, registry
        self.to_try, self.to_compare = conditions_to_try(plan), conditions_to_compare(plan)

    def findings(self) -> Iterator[_Findings]:
        """Yield all that is known, after each stage. The most telling stages come first."""
        found, inputs = _Findings(), dict[str, str]()
        try:
            for notices in self._stages(asyncio.Runner()):
                inputs |= self._registry.watch.take_names()
                yield (found := _Findings(True, None, notices, inputs))
        except InputError as error:
            yield _Findings(refusal=str(error))
        except OutOfTime:
            yield found._replace(inputs=inputs | self._registry.watch.take_names())

    def _stages(self, loop: asyncio.Runner) -> Iterator[list[str]]:
        deadline = process_time() + PLAYING_S
        runs, to_try = DryRuns(self._plan, self._registry, math.inf), self.to_try
        repeats, notices = Repeats(runs), list[str]()
        if to_try:
            loop.run(repeats.twice(to_try[0], 1))
            yield notices
        runs.deadline = deadline
        unfinished = []
        for condition in to_try:
            if not loop.run(repeats.twice(condition, FEW_STEPS)):
                unfinished.append(condition)
            yield notices
        if to_try and any(condition.spec.models for condition in self._plan.conditions):
            loop.run(repeats.side_by_side(to_try[0], to_try[-1], FEW_STEPS))
        if to_try:
            loop.run(repeats.imported_anew(to_try, FEW_STEPS))

        twins, steps = Twins(runs, self.to_compare), FEW_STEPS
        loop.run(twins.play(1))
        loop.run(twins.confirm(1))
        settled = not twins.groups
        while unfinished or not settled:
            if not settled:
                settled = loop.run(twins.play(steps))
                yield (notices := twins.notices())
            steps *= GROWTH
            # Of the long runs, the first and the last stand for all.
            ends = {c.identity: c for c in unfinished[:1] + unfinished[-1:]}.values()
            unfinished = [c for c in ends if not loop.run(repeats.twice(c, steps))]
            yield notices
