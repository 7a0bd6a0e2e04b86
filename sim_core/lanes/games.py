"""Outside envs as endless games: episode follows episode, each with a seed of its own."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pettingzoo
import xxhash

from sim_core.lanes.contract import Contract, docs_of
from sim_core.lanes.errors import EnvError
from sim_core.lanes.vector import Lanes


class Game:
    """`views` has the observation and info of each agent that is to act now.

    `opening` and `terminated` say whether an agent's next view begins an episode, and whether its
    last episode had a true end. `ended` has the return of each agent whose episode just ended.
    """

    def __init__(
        self, names: list[str], seeing: list[Any], acting: list[Any], docs: str, limit: int | None
    ) -> None:
        self.names = names
        self.observation_spaces = seeing
        self.action_spaces = acting
        self.docs = docs
        self.views: dict[int, tuple[Any, Any]] = {}
        self.opening = np.ones(len(names), bool)
        self.terminated = np.zeros(len(names), bool)
        self.ended: dict[int, float] = {}
        self.episodes = self.played = self.stalled = 0  # `played` counts finished episodes' steps.
        self._returns = [0.0] * len(names)
        self._limit = limit or math.inf
        self._seed = 0

    def start(self, seed: int) -> None:
        """Begin the first episode."""
        raise NotImplementedError

    def play(self, actions: Mapping[int, Any]) -> dict[int, float]:
        """Apply the actions of some of the agents in `views`, and return rewards by agent."""
        raise NotImplementedError

    def close(self) -> None:
        """Close the env, or give it back."""
        raise NotImplementedError

    def _seed_of(self, *which: int) -> int:
        return xxhash.xxh32_intdigest(repr((self._seed, *which)).encode()) >> 1

    def _begin_step(self) -> None:
        self.ended = {}
        for agent in self.views:
            self.opening[agent] = False

    def _end(self, agent: int, terminated: bool) -> None:
        self.ended[agent], self._returns[agent] = self._returns[agent], 0.0
        self.opening[agent], self.terminated[agent] = True, terminated


class Copies(Game):
    """A Gymnasium env, of which each agent has a copy in a lane. An agent that abstains waits."""

    def __init__(
        self, contract: Contract, agents: int, limit: int | None, opener: Callable[[], Lanes]
    ) -> None:
        seeing, acting = [contract.observation_space] * agents, [contract.action_space] * agents
        super().__init__([contract.id] * agents, seeing, acting, contract.docs, limit)
        self._open = opener
        self._lanes: Lanes | None = None
        self._finished, self._steps = [0] * agents, [0] * agents

    def start(self, seed: int) -> None:
        self._seed, self._lanes = seed, self._open()
        self._reset(range(len(self.names)))

    def play(self, actions: Mapping[int, Any]) -> dict[int, float]:
        assert self._lanes is not None
        self._begin_step()
        rewards = {}
        self.stalled += len(actions) < len(self.views)
        for agent, result in zip(actions, self._lanes.step_lanes(actions), strict=True):
            observation, reward, terminated, truncated, info = result
            self.views[agent], rewards[agent] = (observation, info), float(reward)
            self._returns[agent] += rewards[agent]
            self._steps[agent] += 1
            if terminated or truncated:
                self._end(agent, terminated)
                self._finished[agent] += 1
                self.episodes += 1
                self.played += self._steps[agent]
                self._steps[agent] = 0
                del self.views[agent]
        if again := [agent for agent in self.ended if self._finished[agent] < self._limit]:
            self._reset(again)
        return rewards

    def close(self) -> None:
        if self._lanes is not None:
            self._lanes.close()

    def _reset(self, agents: Sequence[int]) -> None:
        assert self._lanes is not None
        seeds = {agent: self._seed_of(agent, self._finished[agent]) for agent in agents}
        self.views.update(zip(agents, self._lanes.reset_lanes(seeds), strict=True))


class _Shared(Game):
    """A PettingZoo env. It stands still in a step in which an agent that is to act does not."""

    def __init__(self, env: Any, agents: list[Any], limit: int | None) -> None:
        self._env = env
        self._ids = agents
        self._numbers = {name: number for number, name in enumerate(self._ids)}
        seeing, acting = map(env.observation_space, self._ids), map(env.action_space, self._ids)
        super().__init__(list(map(str, self._ids)), [*seeing], [*acting], docs_of(env), limit)
        self._steps = 0
        self._took_part: dict[int, bool] = {}  # With whether the agent was terminated.

    def start(self, seed: int) -> None:
        self._seed = seed
        self._reset(self._seed_of(0))

    def play(self, actions: Mapping[int, Any]) -> dict[int, float]:
        self._begin_step()
        if len(actions) < len(self.views):
            self.stalled += 1
            return {}
        self._steps += 1
        self._took_part |= dict.fromkeys(actions, False)
        rewards = dict.fromkeys(actions, 0.0)
        for name, reward in self._step({self._ids[n]: action for n, action in actions.items()}):
            if reward and (agent := self._numbers.get(name)) is not None:
                rewards[agent] = rewards.get(agent, 0.0) + float(reward)
                self._returns[agent] += float(reward)
                self._took_part.setdefault(agent, False)
        if not self.views:
            self._next_episode()
        return rewards

    def close(self) -> None:
        self._env.close()

    def _next_episode(self) -> None:
        for agent, terminated in sorted(self._took_part.items()):
            self._end(agent, terminated)
        self.episodes += 1
        self.played += self._steps
        self._steps, self._took_part = 0, {}
        if self.episodes < self._limit:
            self._reset(self._seed_of(self.episodes))

    def _reset(self, seed: int) -> None:
        raise NotImplementedError

    def _step(self, actions: dict[Any, Any]) -> list[tuple[Any, Any]]:
        """Step the env, renew `views`, and return all rewards given, with their agents' names."""
        raise NotImplementedError


class Together(_Shared):
    """All living agents act in every step."""

    def _reset(self, seed: int) -> None:
        observations, infos = self._env.reset(seed=seed)
        self._look(observations, infos, set())

    def _step(self, actions: dict[Any, Any]) -> list[tuple[Any, Any]]:
        observations, rewards, terminated, truncated, infos = self._env.step(actions)
        gone = {name for name in self._ids if terminated.get(name) or truncated.get(name)}
        self._took_part |= {self._numbers[name]: bool(terminated.get(name)) for name in gone}
        self._look(observations, infos, gone)
        return list(rewards.items())

    def _look(self, observations: Any, infos: Any, gone: set[Any]) -> None:
        self.views = {
            self._numbers[name]: (observations[name], infos.get(name))
            for name in self._env.agents
            if name not in gone
        }


class InTurn(_Shared):
    """One agent acts in a step. Agents that are done leave between steps."""

    def _reset(self, seed: int) -> None:
        self._env.reset(seed=seed)
        self._look()

    def _step(self, actions: dict[Any, Any]) -> list[tuple[Any, Any]]:
        (action,) = actions.values()
        self._env.step(action)
        return [*self._env.rewards.items(), *self._look()]

    def _look(self) -> list[tuple[Any, Any]]:
        env = self._env
        rewards: list[tuple[Any, Any]] = []
        self.views = {}
        for _ in range(len(self._ids) + 1):
            if not env.agents:
                return rewards
            name = env.agent_selection
            if not (env.terminations[name] or env.truncations[name]):
                self.views[self._numbers[name]] = env.observe(name), env.infos.get(name)
                return rewards
            self._took_part[self._numbers[name]] = bool(env.terminations[name])
            env.step(None)
            rewards += env.rewards.items()
        raise EnvError(f"The env keeps {env.agent_selection!r}, which is done, after step(None).")


def shared_game(env: Any, agents: list[Any], limit: int | None) -> Game:
    """Return the game of a PettingZoo env of either kind, whose `agents` are numbered in order."""
    return (Together if isinstance(env, pettingzoo.ParallelEnv) else InTurn)(env, agents, limit)
