"""The memories of a group in which many agents remember the same."""

import math
from dataclasses import dataclass, field

import numpy as np

from sim_core.actions import NO_ACTION, Array
from sim_core.env.census import rows_in
from sim_core.policies.kinds import kinds_by
from sim_core.policies.memory import Memory, Outcome
from sim_core.policies.policy import Outcomes, Policy

# What an agent remembers, and how many of those steps no decision has shown.
_Past = tuple[tuple[str, ...], int]
_BLANK: _Past = ((), 0)


@dataclass
class SharedMemory:
    """Holds what `Memory` would, but each distinct past once. `places` has each agent's."""

    pasts: list[_Past] = field(default_factory=lambda: [_BLANK])
    places: Array = field(default_factory=lambda: np.zeros(0, np.int32))

    def of(self, agent: int) -> str:
        """Return what `agent` remembers, a step to a line."""
        return "\n".join(self.pasts[self.places[agent]][0]) if agent < len(self.places) else ""

    def places_of(self, agents: Array) -> Array:
        """Return where the pasts of these agents are."""
        if (newborn := int(agents.max(initial=-1)) + 1 - len(self.places)) > 0:
            self.places = np.pad(self.places, (0, newborn))
        places: Array = self.places[agents]
        return places

    def add(
        self, policy: Policy, outcomes: Outcomes | None, steps: int, tokens: int, shown: bool
    ) -> None:
        """Add a step to the pasts of a policy's living agents, as `Memory.add` does for one."""
        world, kind, step = policy.world, policy.action_type, policy.now.step
        agents = np.asarray(world.census.groups[policy.group], np.int64)
        took_part, acted, actions, rewards = _by_agent(outcomes, agents)
        earlier = self.places_of(agents)
        columns = [earlier, took_part, acted, actions, rewards, *world.alike_by(agents)]
        kinds = kinds_by(columns, len(agents))
        places, later = {_BLANK: 0}, []
        for row, size in zip(kinds.first.tolist(), kinds.sizes.tolist(), strict=True):
            agent, past = int(agents[row]), self.pasts[earlier[row]]
            if (heard := world.recount(agent)) or took_part[row]:
                could_act = bool(took_part[row]) and kind is not NO_ACTION
                action = kind.decode(actions[row]) if could_act and acted[row] else None
                reward = None if math.isnan(rewards[row]) else float(rewards[row])
                memory = Memory({agent: list(past[0])}, {agent: past[1]})
                outcome = Outcome(step, action, reward, heard, [], could_act, world)
                memory.add(agent, outcome, steps, tokens, shown, times=size)
                past = tuple(memory.entries[agent]), memory.unseen_by(agent)
            later.append(places.setdefault(past, len(places)))
        self.pasts, self.places = list(places), np.zeros_like(self.places)
        self.places[agents] = np.array(later, np.int32)[kinds.of]


def _by_agent(outcomes: Outcomes | None, agents: Array) -> tuple[Array, Array, Array, Array]:
    """Return whether each agent had a part in the step and acted, and its action and reward."""
    took_part, acted = np.zeros((2, len(agents)), bool)
    actions, rewards = np.zeros(len(agents), np.int64), np.full(len(agents), math.nan)
    if outcomes:
        rows = rows_in(agents, outcomes.agents)
        living = rows >= 0
        rows = rows[living]
        took_part[rows], acted[rows] = True, outcomes.acted[living]
        actions[rows], rewards[rows] = outcomes.actions[living], outcomes.rewards[living]
    return took_part, acted, actions, rewards
