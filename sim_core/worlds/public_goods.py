"""The linear public-goods game."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from sim_core.actions import Array, Integer
from sim_core.env.module import Module
from sim_core.policies.prompts import spell

# Learners see the others' mean to the nearest quarter of the endowment. NaN sorts after all edges.
_EDGES = np.array([1 / 8, 3 / 8, 5 / 8, 7 / 8, math.inf])


class PublicGoods(Module):
    """Agents put part of an endowment into a pot, which is multiplied and shared equally.

    An agent that takes no action sits the step out: it neither gives nor shares.
    """

    fixed_population = True
    concurrent = True
    observes = ("others_mean", "state")

    endowment: Annotated[int, Field(ge=0, le=10**12)] = 20
    multiplier: Annotated[float, Field(ge=0)] = 1.6
    group_size: Annotated[int, Field(ge=1)] | None = None

    descriptions = {
        "endowment": "What each agent has to give or keep in each step",
        "multiplier": "The factor by which the pot grows before it is shared",
        "group_size": "The number of agents that share a pot, by default all",
        "mean_contribution": "What an agent put into the pot in the step, on average",
        "mean_payoff": "What an agent kept plus its share of the pot in the step, on average",
    }

    def check(self) -> None:
        if self.n_agents % self._size():
            raise ValueError(f"{self.n_agents} agents do not form groups of {self.group_size}")

    def action_type(self) -> Integer:
        return Integer(0, self.endowment)

    def n_states(self) -> int:
        """Return how many states a learner can be in: five levels of giving, or none seen yet."""
        return len(_EDGES) + 1

    def setup(self) -> None:
        self.others_mean = np.full(self.n_agents, math.nan)
        self.informed = np.zeros(0, np.intp)
        self.means: tuple[float | None, float | None] = (None, None)

    def observe(self) -> Mapping[str, Any]:
        level = _EDGES.searchsorted(self.others_mean / max(self.endowment, 1))
        return {"others_mean": self.others_mean, "state": level}

    def act(self, agents: Array, actions: Array) -> Array:
        group = agents // self._size()
        pot, players = np.bincount(group, actions)[group], np.bincount(group)[group]
        payoffs: Array = self.endowment - actions + self.multiplier * pot / players
        # An agent with nobody else in its pot has seen nothing new.
        accompanied = players > 1
        others = (pot - actions)[accompanied] / (players[accompanied] - 1)
        self.others_mean[agents[accompanied]] = others
        self.informed = agents[accompanied]
        count = len(agents)
        self.means = (actions.sum() / count, payoffs.sum() / count) if count else (None, None)
        return payoffs

    def metrics(self) -> Mapping[str, Any]:
        return {"mean_contribution": self.means[0], "mean_payoff": self.means[1]}

    def rules(self) -> str:
        return (
            f"You are in a group of {self._size()}. In every step, each member receives "
            f"{self.endowment} coins and decides how many of them to put into the group's pot. "
            f"The pot is multiplied by {spell(self.multiplier)} and shared equally among the "
            "members. You get the coins that you kept plus your share of the pot. Your action is "
            "the number of coins that you put in."
        )

    def describe(self, agent: int, seen: Mapping[str, Any]) -> str:
        return f"You have {self.endowment} coins."

    def alike_by(self) -> list[Array]:
        """Return all that `recount` tells agents apart by."""
        return [np.isin(np.arange(self.n_agents), self.informed), self.others_mean]

    def recount(self, agent: int) -> str:
        position = self.informed.searchsorted(agent)
        if self.informed[position : position + 1].tolist() != [agent]:
            return ""
        return f"The others put in {spell(self.others_mean[agent])} on average."

    def _size(self) -> int:
        return self.group_size or self.n_agents
