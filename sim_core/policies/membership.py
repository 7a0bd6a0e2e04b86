"""How a policy's agents, personas and arrays follow births and deaths."""

from typing import TYPE_CHECKING, Any

import numpy as np

from sim_core.actions import Array
from sim_core.env import per_agent
from sim_core.env.census import rows_in
from sim_core.env.component import Conveniences


class Membership(Conveniences):
    """The part of `Policy` that follows births and deaths. The engine calls all but `rows_of`."""

    if TYPE_CHECKING:
        agents: Any
        personas: list[dict[str, str]]

        def initial_state(self) -> dict[str, Any]: ...

    def rows_of(self, agents: Any) -> Any:
        """Return the place of an agent in `self.agents`, or the places of several."""
        return rows_of(self.agents, agents)

    def add_agents(
        self, born: Array, parents: Array | None, personas: list[dict[str, str]]
    ) -> None:
        """Take newborns into the group, with rows of their own."""
        earlier = _members(self)
        self.agents = np.concatenate([earlier, born])
        if personas or self.personas:
            own = self.personas or [{} for _ in earlier]
            self.personas = [*own, *(personas or [{} for _ in born])]
        parent_rows = None if parents is None else rows_in(earlier, parents)
        per_agent.add_rows(self, len(earlier), len(born), parent_rows)
        for name, rows in _with_row_per_agent(self).items():
            setattr(self, name, np.concatenate([getattr(self, name), rows[len(earlier) :]]))
        per_agent.call_hook(self, "born", born)

    def keep_agents(self, keep: Array) -> None:
        """Let go of the agents that the mask leaves out."""
        earlier, recurrent = _members(self), _with_row_per_agent(self)
        self.agents, self.personas = earlier[keep], per_agent.kept(self.personas, keep)
        per_agent.keep_rows(self, keep)
        vars(self).update({name: getattr(self, name)[keep] for name in recurrent})
        per_agent.call_hook(self, "died", earlier[~keep])


def rows_of(members: range | Array, agents: Any) -> Any:
    """Return the places of `agents` among a group's `members`."""
    return agents - members.start if isinstance(members, range) else members.searchsorted(agents)


def _members(policy: Any) -> Array:
    if isinstance(policy.agents, range):
        per_agent.refuse_stale_rows(policy, len(policy.agents), policy.initial_state())
    return np.asarray(policy.agents, np.int64)


def _with_row_per_agent(policy: Any) -> dict[str, Array]:
    """Return those of `initial_state` that have one, as a group of the present size would begin."""
    members, found = policy.agents, policy.initial_state()
    policy.agents = range(len(members) + 1)  # What has a row per agent then has one more.
    larger, policy.agents = policy.initial_state(), members
    return {
        name: rows
        for name, rows in found.items()
        if isinstance(rows, np.ndarray) and rows.shape != larger[name].shape
    }
