"""Locations, and the time that it takes to get from one to another."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from sim_core.actions import Array, Choice
from sim_core.env.module import Module
from sim_core.env.tools import Caller, tool
from sim_core.errors import brief, suggest

_Steps = Annotated[int, Field(ge=0, le=10**9)]


class Places(Module):
    """Agents are at places, and hear only those who are at the same one. Travel takes time."""

    fixed_population = True
    concurrent = True
    undoes_itself = True
    fixed = ("names", "start")
    tables = {
        "moves": {
            "agent": int,
            "place": Annotated[str, "Where the agent set out for. Step 0 has where each starts"],
            "arrives": Annotated[int, "The step from which it is there"],
        }
    }

    names: list[str] = ["home", "work", "market"]
    start: str | None = None
    travel: _Steps = 1
    routes: dict[str, dict[str, _Steps]] = {}

    descriptions = {
        "names": "The names of the places",
        "start": "Where all agents start. By default they are spread over the places",
        "travel": "The number of steps that a journey takes",
        "routes": "The steps between particular places, where they differ from `travel`",
        "travelling": "The number of agents that are on their way",
    }

    def check(self) -> None:
        Choice(self.names)
        ends = [*self.routes, *(end for of in self.routes.values() for end in of)]
        for name in ends if self.start is None else [self.start, *ends]:
            self._position(name)

    def setup(self) -> None:
        agents = np.arange(self.n_agents)
        spread = agents % len(self.names)
        self.place = (
            spread if self.start is None else np.full_like(agents, self._position(self.start))
        )
        self.arrives = np.zeros_like(agents)
        self.record("moves", agent=agents, place=np.array(self.names)[self.place], arrives=0)

    def hears(self, listeners: Array, speakers: Array) -> Array:
        settled = np.maximum(self.arrives[listeners], self.arrives[speakers]) <= self.now.step
        together: Array = settled & (self.place[listeners] == self.place[speakers])
        return together

    @tool
    def go(self, agent: Caller, place: str) -> int:
        """Set out for a place. Return the step in which you arrive."""
        position, here = self._position(place), self.where(agent)
        if here is None or here == place:
            raise ValueError("you are on your way somewhere." if here is None else "you are there.")
        either_way = self.routes.get(place, {}).get(here, self.travel)
        arrives = self.now.step + self.routes.get(here, {}).get(place, either_way)
        self.on_undo(self.place.put, agent, self.place[agent])
        self.on_undo(self.arrives.put, agent, self.arrives[agent])
        self.place[agent], self.arrives[agent] = position, arrives
        self.record("moves", agent=agent, place=place, arrives=arrives)
        return arrives

    @tool(readonly=True)
    def where(self, agent: Caller) -> str | None:
        """Return the place where you are, or None while you travel."""
        return self.names[self.place[agent]] if self.arrives[agent] <= self.now.step else None

    @tool(readonly=True)
    def nearby(self, agent: Caller) -> list[int]:
        """Return the other agents at your place."""
        others: list[int] = np.flatnonzero(self._beside(agent)).tolist()
        return others

    def metrics(self) -> Mapping[str, Any]:
        return {"travelling": np.count_nonzero(self.arrives > self.now.step)}

    def rules(self) -> str:
        return f"{super().rules()} A place is {Choice(self.names).describe()}."

    def describe(self, agent: int, seen: Mapping[str, Any]) -> str:
        place = self.names[self.place[agent]]
        if self.where(agent) is None:
            return f"You are on your way to {place}, and arrive in step {self.arrives[agent]}."
        count = np.count_nonzero(self._beside(agent)) + 1
        return f"You are at {place}, where there are {count} in all."

    def _beside(self, agent: int) -> Array:
        """Return the mask of the others at an agent's place."""
        beside = np.array(self.hears(self.alive, np.array(agent)), bool)
        beside[agent] = False
        return beside

    def _position(self, name: str) -> int:
        if name not in self.names:
            raise ValueError(f"there is no place {brief(name)}. {suggest(name, self.names)}")
        return self.names.index(name)
