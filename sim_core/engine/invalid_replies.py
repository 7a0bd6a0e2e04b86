"""Counts a run's model decisions, and judges them against `max_invalid`."""

import math
from collections import Counter, defaultdict

from sim_core.actions import NO_ACTION, Array
from sim_core.engine.population import ActiveAgents, Population
from sim_core.engine.recorder import Recorder
from sim_core.policies.model_policy import (
    ModelPolicy,
)
from sim_core.policies.policy import Status
from sim_core.resolve.builder import RunBuilder


class InvalidReplyCounter:
    """`decided` and `unusable` are by the `max_invalid` that they count against."""

    def __init__(
        self, builder: RunBuilder, population: Population, recorder: Recorder, own_from: int
    ) -> None:
        self._own_from = own_from
        self._spec = builder.spec
        self._population = population
        self._recorder = recorder
        self._groups: dict[float, set[range]] = defaultdict(set)
        for cls, params, path in builder.all_configs if self._spec.models else ():
            if issubclass(cls, ModelPolicy):
                self._groups[vars(params)["max_invalid"]].add(builder.groups[str(path[1])])
        self.decided: Counter[float] = Counter()
        self.unusable: Counter[float] = Counter()

    def add(
        self, step: int, active: ActiveAgents, status: Array | None, steps_left: int
    ) -> str | None:
        """Count a step, and say why the run fails if it is now certain to have too many bad."""
        for members in active.by_group:
            policy = self._population.policies[self._population.groups[members.group]]
            if not isinstance(policy, ModelPolicy):
                continue
            counts = Counter(() if status is None else status[members.span].tolist())
            unusable = counts[Status.FALLBACK] + counts[Status.INVALID]
            # An idle agent was not asked, unless using tools is all that there is to do.
            has_only_tools = policy.action_type is NO_ACTION and policy.tools
            decided = len(members.agents) - (0 if has_only_tools else counts[Status.IDLE])
            if decided and step >= self._own_from:
                name = policy.model or next(iter(self._spec.models))
                usage = self._recorder.usage_of(self._spec.models[name]["model"])
                usage.decisions += decided
                usage.repaired += counts[Status.REPAIRED] + counts[Status.IDLE_REPAIRED]
                usage.invalid += unusable
            self.decided[policy.max_invalid] += decided
            self.unusable[policy.max_invalid] += unusable
        for limit, unusable in self.unusable.items():
            agents = sum(map(len, self._groups[limit]))
            most = self.decided[limit] + agents * steps_left
            if unusable > limit * most and not math.isclose(unusable, limit * most):
                return (
                    f"Too many unusable replies: {unusable} of at most {most} model decisions, "
                    f"where max_invalid is {limit:g}. They are in the table `calls`, and are never "
                    "asked for again: raise max_invalid, or use another --out for new ones."
                )
        return None
