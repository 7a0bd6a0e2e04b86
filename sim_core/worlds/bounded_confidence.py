"""Opinions under bounded confidence (Hegselmann and Krause 2002)."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from sim_core.actions import Array, Number
from sim_core.env.module import Module
from sim_core.policies.prompts import spell
from sim_core.worlds.opinions import (
    OPINION_DESCRIPTIONS,
    ROUNDING,
    Start,
    first_opinions,
    opinion_metrics,
)

# How many pairs of agents are compared at once, where a network decides who hears whom.
BLOCK = 1_000_000


class BoundedConfidence(Module):
    """Agents hold opinions from 0 to 1, and hear only of those that are close to their own.

    An agent's action is its new opinion. One that takes no action keeps the old, and is heard.
    """

    fixed_population = True
    concurrent = True
    observes = ("opinion", "heard", "heard_mean")
    fixed = ("start",)

    confidence: Annotated[float, Field(ge=0, le=1)] = 0.15
    start: Start = "even"
    topic: str = "A proposal is under debate."
    until_rest: bool = True

    descriptions = {
        **OPINION_DESCRIPTIONS,
        "confidence": "How far from its own an opinion may be for an agent to hear it",
        "until_rest": "Whether the run ends once no opinion moves",
        "change": "The largest move of an opinion in the step",
    }

    def check(self) -> None:
        first_opinions(self.start, self.action_type(), 0, np.random.default_rng(0))

    def action_type(self) -> Number:
        return Number(0, 1)

    def setup(self) -> None:
        self.opinion = first_opinions(self.start, self.action_type(), self.n_agents, self.rng)
        self.change: float | None = None

    def observe(self) -> Mapping[str, Any]:
        count, total = self._among_heard() if self.world.hearing else self._among_all()
        mean = np.clip(total / count, 0, 1)
        return {"opinion": self.opinion, "heard": count - 1, "heard_mean": mean}

    def act(self, agents: Array, actions: Array) -> None:
        self.change = float(abs(actions - self.opinion[agents]).max()) if len(agents) else None
        self.opinion[agents] = actions

    def metrics(self) -> Mapping[str, Any]:
        return {**opinion_metrics(self.opinion, self.action_type()), "change": self.change}

    def done(self) -> bool:
        return self.until_rest and self.change is not None and self.change < ROUNDING

    def rules(self) -> str:
        return (
            f"{self.topic} Everyone has an opinion on this, from 0 (wholly against) to 1 (wholly "
            f"for). In every step you hear of the opinions within {spell(self.confidence)} of "
            "yours. Your action is the opinion that you then hold."
        )

    def describe(self, agent: int, seen: Mapping[str, Any]) -> str:
        own = f"Your opinion is {spell(seen['opinion'])}."
        if not seen["heard"]:
            return f"{own} You hear of none that is close to it."
        return (
            f"{own} You hear of {seen['heard']} close to it. Together with yours, they average "
            f"{spell(seen['heard_mean'])}."
        )

    def _among_all(self) -> tuple[Array, Array]:
        ranked, reach = np.sort(self.opinion), self.confidence + ROUNDING
        first = ranked.searchsorted(self.opinion - reach)
        last = ranked.searchsorted(self.opinion + reach, "right")
        sums = np.concatenate([[0], ranked.cumsum()])
        return last - first, sums[last] - sums[first]

    def _among_heard(self) -> tuple[Array, Array]:
        everyone, counts, totals = np.arange(self.n_agents), [], []
        for block in np.array_split(everyone[:, None], self.n_agents**2 // BLOCK + 1):
            close = abs(self.opinion[block] - self.opinion) <= self.confidence + ROUNDING
            close &= self.world.hears(block, everyone) | (block == everyone)
            counts.append(close.sum(1))
            totals.append((close * self.opinion).sum(1))
        return np.concatenate(counts), np.concatenate(totals)
