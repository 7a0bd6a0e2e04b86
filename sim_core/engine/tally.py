"""Counts a run's model decisions, and judges them against `max_invalid`."""

import math
from collections import Counter
from collections.abc import Sequence

from sim_core.actions import NO_ACTION, Array
from sim_core.engine.population import Roster
from sim_core.engine.recorder import Recorder
from sim_core.experiment.spec import Spec
from sim_core.policies.llm import LLM
from sim_core.policies.policy import Policy, Status


class Tally:
    """`decided` and `unusable` are by the `max_invalid` that they count against."""

    def __init__(self, spec: Spec, policies: Sequence[Policy], recorder: Recorder) -> None:
        self._spec = spec
        self._recorder = recorder
        self._models = {n: policy for n, policy in enumerate(policies) if isinstance(policy, LLM)}
        self.decided: Counter[float] = Counter()
        self.unusable: Counter[float] = Counter()

    def add(self, roster: Roster, status: Array | None, steps_left: int) -> str | None:
        """Count a step, and say why the run fails if it is now certain to have too many bad."""
        for seat in roster.seats:
            policy = self._models.get(seat.group)
            if policy and policy.model and (policy.tools or policy.action_type is not NO_ACTION):
                counts = Counter(() if status is None else status[seat.span].tolist())
                unusable = counts[Status.FALLBACK] + counts[Status.INVALID]
                usage = self._recorder.usage_of(self._spec.models[policy.model]["model"])
                usage.decisions += len(seat.agents)
                usage.repaired += counts[Status.REPAIRED] + counts[Status.IDLE_REPAIRED]
                usage.invalid += unusable
                self.decided[policy.max_invalid] += len(seat.agents)
                self.unusable[policy.max_invalid] += unusable
        for limit, unusable in self.unusable.items():
            agents = sum(len(p.agents) for p in self._models.values() if p.max_invalid == limit)
            most = self.decided[limit] + agents * steps_left
            if unusable > limit * most and not math.isclose(unusable, limit * most):
                return (
                    f"Too many unusable replies: {unusable} of at most {most} model decisions, "
                    f"where max_invalid is {limit:g}. They are in the table `calls`, and are never "
                    "asked for again: raise max_invalid, or use another --out for new ones."
                )
        return None
