"""The policy of the work `tool_calls`."""

import contextlib
from typing import Any, Literal

from numpy.random import Generator

from simsweep import AgentPolicy


class Busy(AgentPolicy):
    """Each agent makes one writing call per step. Every third one pays more than it has."""

    calls: Literal["pay", "say", "post"]

    def choose(self, agent: int, seen: dict[str, Any], rng: Generator) -> None:
        if self.calls != "pay":
            self.use(agent, self.calls, text="Good morning.")
            return
        with contextlib.suppress(ValueError):
            receiver = (agent + 3) % len(self.agents)
            self.use(agent, "pay", receiver=receiver, amount=1 if agent % 3 else 1000)
