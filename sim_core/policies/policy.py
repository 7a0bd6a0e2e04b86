"""The interface of a policy, in its batch form and its one-agent form."""

import copy
import enum
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from sim_core.actions import ActionType, Array
from sim_core.env.component import Component
from sim_core.env.world import World
from sim_core.errors import RunFailed, suggest
from sim_core.llm.calls import Calls


class Status(enum.IntEnum):
    """How a decision came about. From `INVALID` on, there is no action."""

    OK = 0
    REPAIRED = 1
    FALLBACK = 2
    INVALID = 3
    IDLE = 4


class Decisions(NamedTuple):
    """Actions in array form, each with its `Status`."""

    actions: Array
    status: Array


Actions = Array | Sequence[Any] | Decisions


class Observations:
    """What a group's present `agents` see in `step`. `seen[key]` is a copy, one row for each."""

    __slots__ = ("_fields", "_n_agents", "_rows", "agents", "step")

    def __init__(
        self,
        step: int,
        agents: Array,
        rows: slice | Array,
        n_agents: int,
        fields: Mapping[str, Any],
    ) -> None:
        self.step = step
        self.agents = agents
        self._rows = rows
        self._n_agents = n_agents
        self._fields = fields

    def __len__(self) -> int:
        return len(self.agents)

    def __contains__(self, key: str) -> bool:
        return key in self._fields

    def __getitem__(self, key: str) -> Any:
        if key not in self._fields:
            raise KeyError(f"the world shows no {key!r}. {suggest(key, self._fields)}")
        value = self._fields[key]
        if not self._is_per_agent(key, value):
            return copy.deepcopy(value)
        if isinstance(value, list):
            return copy.deepcopy([value[agent] for agent in self.agents])
        return value[self._rows].copy()

    def of(self, agent: int) -> dict[str, Any]:
        """Return what one agent sees."""
        row = {}
        for key, value in self._fields.items():
            own = value[agent] if self._is_per_agent(key, value) else value
            row[key] = own.item() if isinstance(own, np.generic) else copy.deepcopy(own)
        return row

    def _is_per_agent(self, key: str, value: Any) -> bool:
        if not (isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim)):
            return False
        if len(value) != self._n_agents:
            raise RunFailed(
                f"The observation {key!r} has {len(value)} rows for {self._n_agents} agents. "
                "To show all agents the same sequence, make it a tuple."
            )
        return True


class Outcomes(NamedTuple):
    """What came of a group's decisions. `actions` mean nothing where `acted` is false."""

    step: int
    agents: Array
    actions: Array
    acted: Array
    rewards: Array


class Policy(Component):
    """Chooses actions for a group of agents."""

    needs: ClassVar[tuple[str, ...]] = ()
    """The observations that it reads, so that `check` can refuse a world without them."""

    group: str
    agents: range
    action_type: ActionType
    horizon: int | None
    world: World
    calls: Calls

    def decide(self, seen: Observations, rng: Generator) -> Actions | Awaitable[Actions]:
        """Return one action per agent of `seen`, drawing randomness from `rng` alone.

        Give an array (of positions, for a `Choice`), or a list of actions with None for none.
        """
        raise NotImplementedError(f"{type(self).__name__} must define decide")

    def learn(self, outcomes: Outcomes) -> None:
        """Take note of what came of the step's decisions."""


class AgentPolicy(Policy):
    """A policy written for one agent at a time."""

    def choose(self, agent: int, seen: dict[str, Any], rng: Generator) -> Any:
        """Return `agent`'s action: a number, a label, or None for none."""
        raise NotImplementedError(f"{type(self).__name__} must define choose")

    def decide(self, seen: Observations, rng: Generator) -> Actions:
        """Call `choose` for each agent, in order."""
        return [self.choose(agent, seen.of(agent), rng) for agent in seen.agents.tolist()]
