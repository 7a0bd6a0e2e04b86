"""Repeated two-player games in normal form."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from sim_core.actions import Array, Choice
from sim_core.env.module import Module
from sim_core.policies.prompts import spell

NOT_YET = -1


class MatrixGame(Module):
    """Fixed pairs play one game again and again: by default, the prisoner's dilemma.

    Even agents choose the row and odd agents the column. A pair plays only if both act.
    """

    fixed_population = True
    concurrent = True
    observes = ("is_row", "last_own", "last_other", "state")

    actions: Annotated[list[str], Field(min_length=1)] = ["C", "D"]
    payoffs: list[list[tuple[float, float]]] = [[(3, 3), (0, 5)], [(5, 0), (1, 1)]]

    descriptions = {
        "actions": "The names of the actions",
        "payoffs": "Both players' payoffs, by the row's action and then the column's",
        "mean_payoff": "The mean payoff in the step, over the agents that played",
    }

    def check(self) -> None:
        size = len(self.action_type().labels)
        if len(self.payoffs) != size or any(len(row) != size for row in self.payoffs):
            raise ValueError(f"with {size} actions, payoffs must have {size} rows of {size} pairs")
        if self.n_agents % 2:
            raise ValueError(f"agents play in pairs, so there cannot be {self.n_agents} of them")

    def action_type(self) -> Choice:
        return Choice(self.actions)

    def n_states(self) -> int:
        """Return how many states a learner can be in: no game yet, or the last two actions."""
        return 1 + len(self.actions) ** 2

    def retune(self) -> None:
        table = np.array(self.payoffs, float)
        # By side, own action and the other's action.
        self.table = np.stack([table[..., 0], table[..., 1].T])

    def setup(self) -> None:
        self.retune()
        self.side = np.arange(self.n_agents) % 2
        self.is_row = self.side == 0
        self.partner = np.arange(self.n_agents) ^ 1
        self.last = np.full(self.n_agents, NOT_YET)
        self.rewards = np.full(self.n_agents, math.nan)
        self.mean_payoff: float | None = None
        size = len(self.actions)
        # By the last own action and the other's. The padding is where NOT_YET points.
        self.states = np.zeros((size + 1, size + 1), int)
        self.states[:size, :size] = np.arange(1, self.n_states()).reshape(size, size)

    def observe(self) -> Mapping[str, Any]:
        other = self.last[self.partner]
        return {
            "is_row": self.is_row,
            "last_own": self.last,
            "last_other": other,
            "state": self.states[self.last, other],
        }

    def act(self, agents: Array, actions: Array) -> Array:
        if len(agents) < self.n_agents:
            paired = np.isin(agents ^ 1, agents)
            agents, actions = agents[paired], actions[paired]
            self.rewards.fill(math.nan)
        self.last[agents] = actions
        payoffs = self.table[self.side[agents], actions, self.last[self.partner[agents]]]
        self.rewards[agents] = payoffs
        self.mean_payoff = float(payoffs.sum()) / len(agents) if len(agents) else None
        return self.rewards

    def metrics(self) -> Mapping[str, Any]:
        return {"mean_payoff": self.mean_payoff}

    def rules(self) -> str:
        lines = [
            f"If the first player chooses {own} and the second {other}, the first gets "
            f"{spell(pair[0])} and the second gets {spell(pair[1])}."
            for own, row in zip(self.actions, self.payoffs, strict=True)
            for other, pair in zip(self.actions, row, strict=True)
        ]
        start = "You play a game repeatedly with the same partner. Both choose at the same time."
        return "\n".join([start, *lines])

    def describe(self, agent: int, seen: Mapping[str, Any]) -> str:
        return f"You are the {'first' if seen['is_row'] else 'second'} player."

    def alike_by(self) -> list[Array]:
        """Return all that `describe` and `recount` tell agents apart by."""
        played = ~np.isnan(self.rewards)
        return [self.is_row, played, self.last[self.partner], self.rewards[self.partner]]

    def recount(self, agent: int) -> str:
        other = self.partner[agent]
        if math.isnan(self.rewards[agent]):
            return "The game was not played." if self.world.is_present(agent) else ""
        choice, payoff = self.actions[self.last[other]], spell(self.rewards[other])
        return f"Your partner chose {choice} and got {payoff}."
