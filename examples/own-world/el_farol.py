from typing import Any

import numpy as np
from numpy.random import Generator

from simsweep import AgentPolicy, Array, Choice, Module


class ElFarol(Module):
    """Each night you stay home or go to a bar. Going earns 1 if you all find a seat, else -1."""

    seats: int = 60
    descriptions = {
        "seats": "How many fit into the bar",
        "attendance": "How many went to the bar",
        "swing": "The standard deviation of attendance over recent nights",
    }

    def action_type(self) -> Choice:
        return Choice(["home", "bar"])

    def setup(self) -> None:
        self.went = np.zeros(self.n_agents, bool)
        self.attendance: list[int] = []

    def observe(self) -> dict[str, Any]:
        return {"you_went": self.went, "it_was_crowded": self.went.sum() > self.seats}

    def act(self, agents: Array, actions: Array) -> Array:
        self.went[:] = False
        self.went[agents] = actions == 1
        self.attendance.append(int(self.went.sum()))
        return actions * (1 if self.attendance[-1] <= self.seats else -1)

    def metrics(self) -> dict[str, Any]:
        return {"attendance": self.attendance[-1], "swing": np.std(self.attendance[-20:])}


class Fickle(AgentPolicy):
    """Does as before, but after a wrong choice may switch."""

    switch: float = 0.2
    descriptions = {"switch": "The chance of switching after a wrong choice"}

    def choose(self, agent: int, seen: dict[str, Any], rng: Generator) -> str:
        was_wrong = seen["you_went"] == seen["it_was_crowded"]
        goes = seen["you_went"] != (was_wrong and rng.random() < self.switch)
        return "bar" if goes else "home"
