"""Any world as a PettingZoo parallel env, for outside trainers."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from sim_core.actions import LARGEST_SINGLE, ActionType, Array, Number, Structured, has_text
from sim_core.env.world import Metrics, World
from sim_core.errors import InputError, RunFailed, SimsweepError, brief, suggest
from sim_core.lanes.errors import InvalidAction, ResetNeeded
from sim_core.lanes.requests import checked_action, checked_seed
from sim_core.policies.policy import Observations
from sim_core.resolve.builder import RunBuilder
from sim_core.resolve.compatibility import checked_builder
from sim_core.router.hosting import plan_for


def parallel_env(
    modules: Any, agents: Any, *, steps: int = 100, seed: int = 0, missing: float = 0.0
) -> "WorldEnv":
    """Return a world as a PettingZoo parallel env. `modules` and `agents` are as for `EnvRouter`.

    An episode is a run of at most `steps`. `missing` stands for an observation without a value.
    """
    plan, registry = plan_for(modules, agents, steps=steps, seed=seed)
    builder = checked_builder(plan.conditions[0].spec, registry, plan.data)
    return WorldEnv(builder, missing)


class WorldEnv(ParallelEnv):  # type: ignore[misc]
    """Episodes are replicates 0, 1, ... of the last seed given. `metrics` are the latest step's.

    An agent that takes no part in a step stays in `agents`, sees `present` 0, and is not heeded.
    """

    def __init__(self, builder: RunBuilder, missing: float) -> None:
        self._builder, self._missing = builder, missing
        self._numbers = {
            f"{group}_{agent - members.start}": agent
            for group, members in builder.groups.items()
            for agent in members
        }
        self.possible_agents = list(self._numbers)
        self.agents: list[str] = []
        self.metrics: Metrics = {}
        self.render_mode = None
        self._replicate = 0
        self._world: World | None = None
        with _failures_explained(), contextlib.closing(self):
            world = self._open()
            if world.actor is None:
                raise InputError("No module of this world takes actions.")
            self.metadata = {"name": f"simsweep_{world.actor.name}", "render_modes": []}
            self._parts = _observed(world)
        self._seeing = {name: spaces.Dict(self._parts) for name in self._numbers}
        (self._kind, *others) = dict.fromkeys(builder.action_types.values())
        if others or has_text(self._kind):
            raise InputError("A PettingZoo env needs one type of action for all, without Text.")
        self._acting = {name: _action_space(self._kind) for name in self._numbers}

    def observation_space(self, agent: str) -> spaces.Dict:
        """Return a space with the world's numeric observations. The others go to `infos`."""
        return self._seeing[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        """Return the space of actions in array form: a label is its position."""
        return self._acting[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Begin a run, and return observations and infos by agent."""
        if (seed := checked_seed(seed, None)) is not None:
            self._builder.spec = msgspec.structs.replace(self._builder.spec, seed=seed)
            self._replicate = 0
        self.close()
        with _failures_explained():
            world = self._open()
            self._replicate += 1
            self.agents, self.metrics = list(self._numbers), {}
            return self._look(world)

    def step(self, actions: Mapping[str, Any]) -> Any:
        """Take a step, in which an agent without an action abstains."""
        if not self.agents or (world := self._world) is None:
            raise ResetNeeded("There is no episode under way. Call reset first.")
        kind, numbers = self._kind, self._numbers
        codes = {self._number(n): self._code(n, a) for n, a in actions.items() if a is not None}
        acting = sorted(agent for agent in codes if self._present[agent])
        batch = np.array([codes[agent] for agent in acting], kind.dtype).reshape(-1, *kind.shape)
        with _failures_explained():
            rewards = world.step(np.array(acting, np.int64), batch)
            if world.census.changes:
                raise InputError("A world with births or deaths cannot be a PettingZoo env.")
            for agents, amounts in world.payments:
                np.add.at(rewards := np.nan_to_num(rewards), agents, amounts)
            world.payments.clear()
            world.talk.restart()
            self.metrics, terminated = world.metrics(), world.done()
            truncated = not terminated and world.now.step == self._builder.spec.steps
            world.sink.take()
            world.now.step += 1
            observations, infos = self._look(world)
        if terminated or truncated:
            self.agents = []
        earned = dict(zip(numbers, np.where(np.isnan(rewards), 0.0, rewards).tolist(), strict=True))
        ends = dict.fromkeys(numbers, terminated), dict.fromkeys(numbers, truncated)
        return observations, earned, *ends, infos

    def render(self) -> None:
        """There is nothing to show."""

    def close(self) -> None:
        """End the run in progress."""
        world, self._world, self.agents = self._world, None, []
        for module in world.modules if world else ():
            module.teardown()

    def _open(self) -> World:
        world = self._world = self._builder.world(self._replicate)
        world.now.step = 1
        return world

    def _number(self, name: str) -> int:
        if name not in self._numbers:
            raise InvalidAction(
                f"There is no agent {brief(name)}. {suggest(str(name), self._numbers)}"
            )
        return self._numbers[name]

    def _code(self, name: str, action: Any) -> Any:
        kind, space = self._kind, self._acting[name]
        try:
            given = np.reshape(action, space.shape or ()) if np.size(action) == 1 else action
            code = np.asarray(checked_action(space, given, 0))
        except ValueError:
            raise InvalidAction(f"{name}: {brief(action)} is not in {brief(space, 200)}.") from None
        if isinstance(kind, Structured):
            return np.where(kind.real, code, np.rint(code))
        return code.item()

    def _look(self, world: World) -> tuple[dict[str, Any], dict[str, Any]]:
        present, count = world.present(), world.n_agents
        self._present = np.ones(count, bool) if present is None else present
        fields = {**world.observe(), "present": self._present}
        columns, others = {}, dict(fields)
        for key, space in self._parts.items():
            shape = (count, *space.shape)
            rows = _rows(fields.get(key), count)
            if rows is not None and rows.size == np.prod(shape):
                others.pop(key, None)
                filled = np.where(np.isnan(rows), self._missing, rows)
                columns[key] = filled.reshape(shape).astype(space.dtype)
            else:
                columns[key] = np.full(shape, self._missing).astype(space.dtype)
        observations = {
            name: {key: column[agent] for key, column in columns.items()}
            for name, agent in self._numbers.items()
        }
        seen = Observations(world.now.step, np.arange(count), slice(None), count, others)
        return observations, {name: seen.of(agent) for name, agent in self._numbers.items()}


def _observed(world: World) -> dict[str, Any]:
    """Return a space for each observation that is numbers of one shape in the first step."""
    found: dict[str, Any] = {}
    for key, value in world.observe().items():
        if (rows := _rows(value, world.n_agents)) is None or not rows.size:
            continue
        if key == "state" and world.actor and (n_states := world.actor.n_states()):
            found[key] = spaces.Discrete(n_states)
        elif key == "action_mask":
            found[key] = spaces.Box(0, 1, rows.shape[1:], np.int8)
        else:
            found[key] = spaces.Box(-np.inf, np.inf, rows.shape[1:] or (1,), np.float64)
    return found | {"present": spaces.Discrete(2)}


def _rows(value: Any, count: int) -> Array | None:
    """Return an observation as a row of doubles per agent, or None if it is not numbers."""
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biufO" or any(
            isinstance(item, str) for item in (array.flat if array.dtype == object else ())
        ):
            return None
        array = array.astype(np.float64)
    except (ValueError, TypeError):
        return None
    own = isinstance(value, list | np.ndarray) and array.ndim
    return array if own else np.broadcast_to(array, (count, *array.shape))


def _action_space(kind: ActionType) -> spaces.Space[Any]:
    if not isinstance(kind, Structured | Number):
        return spaces.Discrete(kind.high - kind.low + 1, start=kind.low)
    low, high = np.atleast_1d(kind.low), np.atleast_1d(kind.high)
    if isinstance(kind, Structured) and not kind.real.any():
        return spaces.MultiDiscrete((high - low + 1).astype(int), start=low.astype(int))
    low, high = (np.where(abs(x) < LARGEST_SINGLE, x, np.copysign(np.inf, x)) for x in (low, high))
    return spaces.Box(low, high, dtype=np.float64)


@contextlib.contextmanager
def _failures_explained() -> Iterator[None]:
    try:
        yield
    except RunFailed as failure:
        raise SimsweepError(str(failure)) from None
