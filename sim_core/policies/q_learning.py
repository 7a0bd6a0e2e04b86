"""Tabular Q-learning (Watkins and Dayan 1992), for all agents of a group at once."""

import functools
import math
from typing import Annotated, Any, Literal

import numpy as np
from numpy.random import Generator
from pydantic import BeforeValidator, Field, model_validator

from sim_core.actions import Array, Choice, Integer
from sim_core.env.per_agent import PerAgent
from sim_core.errors import RunFailed, brief
from sim_core.experiment.events import Section
from sim_core.policies.learner import Learner
from sim_core.policies.masks import mask_of, unless_barred
from sim_core.policies.policy import Actions, Observations, Outcomes

MAX_VALUES = 100_000_000

Share = Annotated[float, Field(ge=0, le=1)]


class Exploration(Section):
    """The chance of a random action: from `start` to `end`, over `steps` or at the rate `decay`."""

    start: Share = 1
    end: Share = 0
    steps: Annotated[int, Field(ge=1)] | None = None
    decay: Annotated[float, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _has_one_pace(self) -> "Exploration":
        if (self.steps is None) == (self.decay is None) and self.start != self.end:
            raise ValueError("give one of steps (a straight line) and decay (exponential).")
        return self

    def after(self, steps: int) -> float:
        """Return the chance once so many steps are trained."""
        if self.decay:
            return self.end + (self.start - self.end) * math.exp(-self.decay * steps)
        return self.end + (self.start - self.end) * max(1 - steps / (self.steps or 1), 0)


def _as_schedule(given: Any) -> Any:
    if type(given) in (int, float):
        if not 0 <= given <= 1:
            raise ValueError(f"a chance is from 0 to 1, unlike {brief(given)}.")
        return {"start": given, "end": given}
    return given


class QLearning(Learner):
    """Learns the value of each action in each state of the world, by trial and error.

    `greedy` has each table's best action by state, as a position among the legal ones. `stable`
    has, by table, the number of updates for which that has stood.
    """

    __slots__ = ("_first_tables",)  # What newborns start from. Set-up makes it, so it is no state.

    needs = ("state",)
    fixed = ("tables", "initial_value", "states")
    learned = ("values",)

    # An action is judged once the state that followed it is seen. -1 stands for no action.
    last_place, last_action, last_reward = PerAgent(0), PerAgent(-1), PerAgent(0.0)

    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.1
    discount: Share = 0.95
    exploration: Annotated[Exploration, BeforeValidator(_as_schedule)] = Exploration(
        start=0.1, end=0.1
    )
    tables: Literal["separate", "shared"] = "separate"
    initial_value: float | Literal["world"] = 0.0
    states: Annotated[int, Field(ge=1)] | None = None

    descriptions = {
        "learning_rate": "How far each experience moves an action's value",
        "discount": "What a reward one step later is worth, as a share of the same reward now",
        "exploration": "The chance of a random action, or how that falls over time",
        "tables": "Whether each agent learns by itself, or the group shares one table",
        "initial_value": (
            "Every action's value before any learning, or `world` for the world's suggestion"
        ),
        "states": "The number of states, if the world does not say",
    }

    def check(self) -> None:
        if not isinstance(self.action_type, Choice | Integer):
            raise ValueError("it needs a world whose actions are labels or whole numbers")
        self._shape(self.states or 1)

    def setup(self) -> None:
        actor = self.world.actor
        states = self.states or (actor and actor.n_states())
        if not states:
            raise RunFailed("Q-learning needs `states`, or a world that defines n_states().")
        initial: Any = 0.0 if self.start_from else self.initial_value
        if initial == "world":
            initial = actor and actor.initial_values(self.discount)
            if initial is None:
                raise RunFailed("initial_value: this world suggests none. Give a number.")
        try:
            self.values = np.full(self._shape(states), initial, float)
        except ValueError as error:
            raise RunFailed(f"q_learning: {error}.") from None
        self.legal = (self.action_type.low, self.action_type.high)
        self.steps_trained = 0
        self._survey()
        self._first_tables: Any = initial

    def set_learned(self, state: dict[str, Any]) -> None:
        values = given = np.atleast_1d(state.get("values", ()))
        if len(values) == 1 and values.shape[1:] == self.values.shape[1:]:
            values = np.repeat(values, len(self.values), axis=0)
        super().set_learned({"values": values})
        self._first_tables = given.copy() if self.start_from else self._first_tables
        self._survey()

    def set_state(self, state: dict[str, Any]) -> None:
        agents, tables = np.size(state.get("last_action", ())), len(state["values"])
        wanted = len(self.agents) if self.tables == "separate" else 1
        if (agents, tables) != (len(self.agents), wanted):
            raise RunFailed(
                f"It has {agents} agents and {tables} tables, not {len(self.agents)} and {wanted}."
            )
        super().set_state(state)

    def sizes(self) -> dict[str, Any]:
        return {"states": self.values.shape[1]}

    def infer(self, seen: Observations, rng: Generator) -> Actions:
        self.last_action.fill(-1)
        _, places, mask = self._look(seen)
        actions = _best(self._values_at(places, mask), rng) + self.legal[0]
        return actions if mask is None else unless_barred(actions, mask)

    def explore(self, seen: Observations, rng: Generator) -> Actions:
        rows, places, mask = self._look(seen)
        self._judge(seen, rows, self._values_at(places, mask))
        draws = rng.random(len(places))
        actions = _best(self._values_at(places, mask), rng)
        (trying,) = (draws < self.exploration.after(self.steps_trained)).nonzero()
        if len(trying) and mask is None:
            actions[trying] = rng.random(len(trying)) * self.values.shape[2]
        elif len(trying) and mask is not None:
            allowed = mask[trying]
            actions[trying] = (rng.random(allowed.shape) + allowed).argmax(axis=1)
        self.last_place[rows] = places
        actions += self.legal[0]
        return actions if mask is None else unless_barred(actions, mask)

    def update(self, outcomes: Outcomes) -> None:
        rows = self._rows(outcomes.agents)
        actions = outcomes.actions - self.legal[0]
        rewards = outcomes.rewards.copy()
        rewards[np.isnan(rewards)] = 0
        if not _all(outcomes.acted):
            # What an agent is paid out of turn adds to the reward of its last action.
            actions = np.where(outcomes.acted, actions, self.last_action[rows])
            rewards = rewards + np.where(outcomes.acted, 0, self.last_reward[rows])
        self.last_action[rows], self.last_reward[rows] = actions, rewards
        self.steps_trained += 1

    def _shape(self, states: int) -> tuple[int, int, int]:
        tables = len(self.agents) if self.tables == "separate" else 1
        shape = (tables, states, int(self.action_type.high - self.action_type.low) + 1)
        if math.prod(shape) > MAX_VALUES:
            raise ValueError(
                "{:,} tables of {:,} states and {:,} actions".format(*shape)
                + f" hold more than the limit of {MAX_VALUES:,} values"
            )
        return shape

    def _survey(self) -> None:
        self.greedy = self.values.argmax(axis=2)
        self.stable = np.zeros(len(self.values), int)

    def born(self, agents: Array) -> None:
        if self.tables == "separate":
            shape, first = self._shape(self.values.shape[1]), self._first_tables
            fresh = first[agents % len(first)] if self.start_from else first
            fresh = np.broadcast_to(fresh, (len(agents), *shape[1:]))
            self.values = np.concatenate([self.values, fresh])
            self.greedy = np.concatenate([self.greedy, fresh.argmax(axis=2)])
            self.stable = np.concatenate([self.stable, np.zeros(len(agents), int)])

    def keep_agents(self, keep: Array) -> None:
        if self.tables == "separate":
            self.values, self.greedy, self.stable = (
                rows[keep] for rows in (self.values, self.greedy, self.stable)
            )
        else:  # Nothing follows the last action of the dead, from which the others still learn.
            last = ~keep & (self.last_action >= 0)
            self._move(self.last_place[last], self.last_action[last], self.last_reward[last])
        super().keep_agents(keep)
        if self.tables == "separate":
            states = self.values.shape[1]
            self.last_place = self.last_place % states + _multiples(states, len(self.agents))

    def _rows(self, agents: Array) -> slice | Array:
        return slice(None) if len(agents) == len(self.agents) else self.rows_of(agents)

    def _look(self, seen: Observations) -> tuple[slice | Array, Array, Array | None]:
        """Return the agents' rows, their states' places among all tables, and what is allowed."""
        if self.legal != (self.action_type.low, self.action_type.high):
            raise RunFailed("An event has changed the legal actions, which q_learning has learnt.")
        states, count = np.asarray(seen["state"]), self.values.shape[1]
        if states.dtype.kind not in "iu" or not _all(states.astype(np.uint64) < count):
            raise RunFailed(f"The world's `state` must be whole numbers from 0 to {count - 1}.")
        rows, places = self._rows(seen.agents), states.astype(int, copy=False)
        if self.tables == "separate":
            firsts = _multiples(count, len(self.agents))
            places = places + firsts[rows]
        mask = mask_of(seen, self.action_type) if "action_mask" in seen else None
        return rows, places, mask

    def _values_at(self, places: Array, mask: Array | None = None) -> Array:
        values = self.values.reshape(-1, self.values.shape[2]).take(places, axis=0)
        return values if mask is None else np.where(mask, values, -np.inf)

    def _judge(self, seen: Observations, rows: slice | Array, values: Array) -> None:
        """Move the value of each agent's last action toward its reward and the `values` after."""
        places, actions = self.last_place[rows], self.last_action[rows]
        future, known = _highest(values, values.argmax(axis=1)), actions >= 0
        if "action_mask" in seen:
            future[future == -np.inf] = 0
        if "episode_start" in seen:
            # What would have followed an episode that was cut short is unknown.
            known &= ~seen["episode_start"] | seen["terminated"]
            future[seen["episode_start"]] = 0
        targets = self.last_reward[rows] + self.discount * future
        if not _all(known):
            places, actions, targets = places[known], actions[known], targets[known]
        self._move(places, actions, targets)
        self.last_action[rows] = -1

    def _move(self, places: Array, actions: Array, targets: Array) -> None:
        _, states, width = self.values.shape
        cells = places * width + actions
        if self.tables == "shared":
            # Agents that did the same in the same state make one update, to their mean target.
            cells, which = np.unique(cells, return_inverse=True)
            places, targets = cells // width, np.bincount(which, targets) / np.bincount(which)
        old = self.values.take(cells)
        self.values.put(cells, old + self.learning_rate * (targets - old))
        best = self._values_at(places).argmax(axis=1)
        each_once = self.tables == "separate" and len(places) == len(self.stable)
        self.stable[slice(None) if each_once else places // states] += 1
        if not _all(same := best == self.greedy.take(places)):
            self.stable[places[~same] // states] = 0
            self.greedy.put(places, best)


def _all(truths: Array) -> bool:
    # A step is some fifty NumPy calls on short arrays, and `all` costs as much as five of them.
    return bool(np.count_nonzero(truths) == truths.size)


@functools.lru_cache(64)
def _multiples(of: int, count: int) -> Array:
    return np.arange(count) * of


def _highest(values: Array, best: Array) -> Array:
    # Several times faster than `max` over short rows.
    return values.take(_multiples(values.shape[1], len(values)) + best)


def _best(values: Array, rng: Generator) -> Array:
    """Return the position of each row's highest value, with ties broken at random."""
    best: Array = values.argmax(axis=1)
    highest = values == _highest(values, best)[:, None]
    if np.count_nonzero(highest) > len(best):
        best = (rng.random(values.shape) + highest).argmax(axis=1)
    return best
