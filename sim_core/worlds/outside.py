"""Gymnasium and PettingZoo envs as worlds."""

import contextlib
import functools
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from sim_core.env.naming import NamesAgents
from sim_core.errors import InputError
from sim_core.experiment.spec import Column
from sim_core.lanes.roles import in_order_of_groups
from sim_core.lanes.world import OutsideWorld

if TYPE_CHECKING:
    from sim_core.lanes.games import Game


class Gymnasium(OutsideWorld):
    """A Gymnasium env, made here or served at `address`. Each agent plays a copy of its own."""

    fixed = (*OutsideWorld.fixed, "address", "timeout")
    operational = ("address", "timeout")

    address: str | None = None
    timeout: Annotated[float, Field(gt=0, le=1e6)] = 30

    descriptions = {
        "address": "Where the env is served, if it is not made here",
        "timeout": "The seconds to wait for a served env",
    }

    def exclusive(self) -> bool:
        return self.address is not None

    def new_game(self) -> "Game":
        from sim_core.lanes import contract, games, lane_env, making, served

        count, address, timeout = self.n_agents, self.address, self.timeout
        if count > lane_env.MAX_LANES:
            raise InputError(f"each agent has an env, of which the limit is {lane_env.MAX_LANES:,}")
        if address is not None:
            terms = served.served_contract(address, timeout, self.id, self.kwargs, count)
            return games.Copies(
                terms, count, self.episodes, lambda: served.borrow(address, timeout)
            )
        make = functools.partial(making.make_gymnasium, self.id, self.kwargs)
        with contextlib.closing(make()) as env:
            terms = contract.Contract.of(env)
        return games.Copies(terms, count, self.episodes, lambda: lane_env.LaneEnv(make, count))


class PettingZoo(OutsideWorld, NamesAgents):
    """A PettingZoo env, parallel or turn-based. Groups play its agents by name, or in order."""

    name = "pettingzoo"
    fixed = (*OutsideWorld.fixed, "api", "plays")
    operational = ("plays",)  # Whom the patterns match enters the id in their place.

    api: Literal["parallel", "aec"] | None = None
    plays: dict[str, list[str]] = {}

    descriptions = {
        "api": "Which of PettingZoo's interfaces the env is played through",
        "plays": "For each group, the names of the env's agents that it plays",
    }

    def new_game(self) -> "Game":
        from sim_core.lanes import games, making

        with contextlib.ExitStack() as stack:
            env = making.make_pettingzoo(self.id, self.kwargs, self.api)
            stack.callback(env.close)
            game = games.shared_game(env, self._played(env), self.episodes)
            stack.pop_all()
        return game

    def rearranged(self) -> list[str] | None:
        """Return whom the agents play, or None if that is the env's own order."""
        from sim_core.lanes import making

        with contextlib.closing(making.make_pettingzoo(self.id, self.kwargs, self.api)) as env:
            played = self._played(env)
            return None if played == list(env.possible_agents) else list(map(str, played))

    def names_column(self) -> Column:
        return Column("env_agent", "str", "The agent's name in the PettingZoo env")

    def agent_names(self) -> list[str]:
        return self._terms.names

    def _played(self, env: Any) -> list[Any]:
        """Return the env's agents in the order of ours."""
        agents = list(env.possible_agents)
        names = list(map(str, agents))
        if len(names) != self.n_agents:
            raise InputError(
                f"{self.id} has {len(names)} agents ({', '.join(names[:20])}), but the "
                f"groups under `agents` have {self.n_agents}."
            )
        for group in sorted(self.plays.keys() - self.groups.keys()):
            raise InputError(f"plays: there is no group {group!r}.")
        return [agents[n] for n in in_order_of_groups(names, self.groups, self.plays)]
