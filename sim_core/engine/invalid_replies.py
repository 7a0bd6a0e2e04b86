"""Counts a run's model decisions, and judges them against `max_invalid`."""

import math
from collections import Counter, defaultdict
from typing import Any

from sim_core.actions import NO_ACTION, Array
from sim_core.engine.active_agents import ActiveAgents
from sim_core.engine.population import Population
from sim_core.engine.recorder import Recorder
from sim_core.engine.turns import Turns
from sim_core.policies.model_policy import ModelPolicy
from sim_core.policies.policy import Status
from sim_core.resolve.builder import RunBuilder


class InvalidReplyCounter:
    """`decided` and `unusable` are by the `max_invalid` that they count against.

    A turn counts as a decision.
    """

    def __init__(
        self,
        builder: RunBuilder,
        population: Population,
        turns: Turns | None,
        recorder: Recorder,
        own_from: int,
    ) -> None:
        self._own_from = own_from
        self._spec = builder.spec
        self._population, self._turns = population, turns
        self._recorder = recorder
        self._groups: dict[float, set[str]] = defaultdict(set)
        for cls, params, path in builder.all_configs if self._spec.models else ():
            if issubclass(cls, ModelPolicy):
                self._groups[vars(params)["max_invalid"]].add(str(path[1]))
        self.decided: Counter[float] = Counter()
        self.unusable: Counter[float] = Counter()

    def add(
        self, step: int, active: ActiveAgents, status: Array | None, steps_left: int
    ) -> str | None:
        """Count a step, and say why the run fails if it is now certain to have too many bad.

        Where turns or births make the later steps unknown, they are taken to be like the earlier.
        """
        policies = self._population.policies
        for members in active.by_group:
            policy = policies[self._population.groups[members.group]]
            if isinstance(policy, ModelPolicy):
                counts = Counter(() if status is None else status[members.span].tolist())
                # An idle agent was not asked, unless using tools is all that there is to do.
                has_only_tools = (
                    policy.action_type is NO_ACTION and policy.tools and not self._turns
                )
                decided = len(members.agents) - (0 if has_only_tools else counts[Status.IDLE])
                repaired = counts[Status.REPAIRED] + counts[Status.IDLE_REPAIRED]
                unusable = counts[Status.FALLBACK] + counts[Status.INVALID]
                self._count(step, policy, decided, repaired, unusable)
        for group, turns in self._turns.statuses.items() if self._turns else ():
            self._count(step, policies[group], turns.total(), turns["repaired"], turns["invalid"])
        for limit, unusable in self.unusable.items():
            agents = sum(len(policies[group].agents) for group in self._groups[limit])
            most = self.decided[limit] + max(agents, self.decided[limit] // step) * steps_left
            if unusable > limit * most and not math.isclose(unusable, limit * most):
                return (
                    f"Too many unusable replies: {unusable} of at most {most} model decisions, "
                    f"where max_invalid is {limit:g}. They are in the table `calls`, and are never "
                    "asked for again: raise max_invalid, or use another --out for new ones."
                )
        return None

    def _count(self, step: int, policy: Any, decided: int, repaired: int, unusable: int) -> None:
        if decided and step >= self._own_from:
            name = policy.model or next(iter(self._spec.models))
            usage = self._recorder.usage_of(self._spec.models[name]["model"])
            usage.decisions += decided
            usage.repaired += repaired
            usage.invalid += unusable
        self.decided[policy.max_invalid] += decided
        self.unusable[policy.max_invalid] += unusable
