"""A renewable common resource, after GovSim (Piatti et al. 2024)."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from sim_core.actions import Array, Integer, Text
from sim_core.env.module import Module
from sim_core.policies.prompts import spell

LEVELS = 10
MOST_CHARACTERS = 1000


class Commons(Module):
    """Agents harvest a stock that regrows, unless too little of it is left.

    If they ask for more than there is, it is shared in proportion, or as in GovSim at random.
    """

    concurrent = True
    calls_models = False
    observes = ("stock", "state")

    capacity: Annotated[int, Field(ge=1, le=10**10)] = 100
    growth: Annotated[float, Field(ge=0)] = 2.0
    collapse_below: Annotated[float, Field(ge=0)] = 5
    disclose: bool = False
    rationing: Literal["proportional", "random"] = "proportional"
    discussion: Annotated[int, Field(ge=0, le=10_000)] = 0

    descriptions = {
        "capacity": "The largest stock, which is also the stock at the start",
        "growth": "The factor by which the stock regrows after each harvest",
        "collapse_below": "The run ends if a harvest leaves less than this",
        "disclose": "Whether model agents learn each agent's catch, as well as the total",
        "rationing": "How the stock is shared out when agents ask for more than there is",
        "discussion": "The number of turns of talk after each harvest",
        "stock": "The stock that is left, after it has regrown",
        "harvest": "What all agents took in the step",
        "total_harvest": "What all agents have taken so far",
        "collapsed": "1 if the stock has collapsed, and otherwise 0",
    }

    @property
    def talks(self) -> bool:
        """Whether a discussion follows each harvest."""
        return self.discussion > 0

    def most_turns(self) -> int:
        """Return how often one agent speaks in a step, at most."""
        return -(-self.discussion // self.n_agents)

    def action_type(self) -> Integer:
        return Integer(0, self.capacity)

    def n_states(self) -> int:
        """Return how many states a learner can be in: the stock, in tenths of the capacity."""
        return LEVELS + 1

    def setup(self) -> None:
        self.stock = float(self.capacity)
        self.harvest = 0.0
        self.total_harvest = 0.0
        self.collapsed = False

    def retune(self) -> None:
        self.stock = min(self.stock, float(self.capacity))

    def observe(self) -> Mapping[str, Any]:
        level = int(LEVELS * self.stock / self.capacity + 0.5)
        return {"stock": self.stock, "state": np.full(self.n_agents, level)}

    def act(self, agents: Array, actions: Array) -> Array:
        demand = float(actions.sum())
        catches, self.harvest = actions, min(demand, self.stock)
        if demand > self.stock and self.rationing == "random":
            catches = self._handed_out(actions)
            self.harvest = float(catches.sum())
        elif demand > self.stock:
            catches = actions * self.stock / demand
        self.total_harvest += self.harvest
        self.stock -= self.harvest
        if self.disclose or self.discussion:
            self.catches = list(zip(agents.tolist(), catches.tolist(), strict=True))
        return catches

    async def talk(self) -> None:
        """Give the agents their turns to speak, going on from the one that spoke last."""
        if self.stock < self.collapse_below or not self.n_agents:
            return
        catches, first = dict(self.catches), (self.now.step - 1) * self.discussion
        for turn in range(self.discussion):
            agent = int(self.alive[(first + turn) % self.n_agents])
            news = f"You took {spell(catches.get(agent, 0))}. {self.recount(agent)} "
            asked = news * (turn < self.n_agents) + "What do you say to the others?"
            said = await self.prompt(agent, asked, answer=Text(MOST_CHARACTERS), name="discussion")
            if said is not None:
                hearing = self.alive[self.world.hears(self.alive, agent)]
                self.tell(hearing, said, speaker=agent)

    def advance(self) -> None:
        self.collapsed = self.stock < self.collapse_below
        if not self.collapsed:
            self.stock = min(self.stock * self.growth, float(self.capacity))

    def metrics(self) -> Mapping[str, Any]:
        return {
            "stock": self.stock,
            "harvest": self.harvest,
            "total_harvest": self.total_harvest,
            "collapsed": float(self.collapsed),
        }

    def done(self) -> bool:
        return self.collapsed

    def rules(self) -> str:
        how = "in proportion" if self.rationing == "proportional" else "at random, unit by unit"
        return (
            f"You are one of {self.n_agents} who share a resource of at most {self.capacity} "
            "units. In every step, each asks for a number of units and gets them. If more is asked "
            f"for than there is, what there is gets shared out {how}. If fewer than "
            f"{spell(self.collapse_below)} units are then left, the resource is gone for good. "
            f"Otherwise what is left is multiplied by {spell(self.growth)}, up to "
            f"{self.capacity}. Your action is the number of units that you ask for."
            + " After each harvest, you all talk."
            * self.talks
        )

    def describe(self, agent: int, seen: Mapping[str, Any]) -> str:
        return f"There are {spell(self.stock)} units."

    def recount(self, agent: int) -> str:
        each = self.catches if self.disclose else []
        listed = ", ".join(f"agent {other} took {spell(catch)}" for other, catch in each)
        return f"Everyone together took {spell(self.harvest)}{listed and f': {listed}'}."

    def _handed_out(self, wishes: Array) -> Array:
        """Give each whole unit of the stock to a random agent that still wants one.

        Dealing many at a time, and again those past an agent's wish, comes to the same.
        """
        catches = np.zeros_like(wishes)
        while left := int(self.stock) - int(catches.sum()):
            wanting = np.flatnonzero(catches < wishes)
            catches[wanting] += self.rng.multinomial(left, np.full(len(wanting), 1 / len(wanting)))
            catches = np.minimum(catches, wishes)
        return catches
