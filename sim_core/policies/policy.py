"""The interface of a policy, in its batch form and its one-agent form."""

import copy
import enum
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.random import Generator

from sim_core.actions import ActionType, Array
from sim_core.env import per_agent
from sim_core.env.component import Component, parameters_of
from sim_core.env.dialogue import Dialogue
from sim_core.env.rows import Now
from sim_core.env.toolbox import Rejected
from sim_core.env.world import World
from sim_core.errors import InputError, RunFailed, brief, suggest
from sim_core.experiment.mistakes import ConfigError, validate
from sim_core.policies.membership import Membership

if TYPE_CHECKING:
    from sim_core.policies.policy_set import PolicySet


class Status(enum.IntEnum):
    """How a decision came about. From `INVALID` on, there is no action."""

    OK = 0
    REPAIRED = 1
    FALLBACK = 2
    INVALID = 3
    IDLE = 4
    IDLE_REPAIRED = 5


class Decisions(NamedTuple):
    """Actions in array form, each with its `Status`."""

    actions: Array
    status: Array


class PendingDecisions(NamedTuple):
    """One dialogue with a model per agent, each ending in its action and `Status`."""

    dialogues: list[Dialogue[tuple[Any, Status]]]


class PendingBatch(NamedTuple):
    """One dialogue with a model, which ends in the decisions of all the agents."""

    dialogue: Dialogue[Decisions]


Actions = Array | Sequence[Any] | Decisions | PendingDecisions | PendingBatch


class Observations:
    """What a group's present `agents` see in `step`. `seen[key]` is a copy, one row for each."""

    __slots__ = ("__weakref__", "_alive", "_fields", "_n_agents", "_rows", "agents", "step")

    def __init__(
        self,
        step: int,
        agents: Array,
        rows: slice | Array,
        n_agents: int,
        fields: Mapping[str, Any],
        alive: Array | None = None,
    ) -> None:
        self._alive = alive  # Whose rows the fields have, unless row and number are the same.
        self.step = step
        self.agents = agents
        self._rows = rows
        self._n_agents = n_agents
        self._fields = fields

    @classmethod
    def batch(cls, count: int, /, step: int = 1, **fields: Any) -> Self:
        """Return what the `count` agents of a policy see outside a run, one row for each."""
        return cls(step, np.arange(count), slice(None), count, fields)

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
            return copy.deepcopy([value[self._row_of(agent)] for agent in self.agents])
        return value[self._rows].copy()

    def of(self, agent: int) -> dict[str, Any]:
        """Return what one agent sees."""
        row, place = {}, self._row_of(agent)
        for key, value in self._fields.items():
            own = value[place] if self._is_per_agent(key, value) else value
            row[key] = own.item() if isinstance(own, np.generic) else copy.deepcopy(own)
        return row

    def _row_of(self, agent: int) -> int:
        return agent if self._alive is None else int(self._alive.searchsorted(agent))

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


class _NoWorld:
    """What a policy has for a world outside a run."""

    actor = None

    def __init__(self, policy: str) -> None:
        self._policy = policy

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise InputError(f"{self._policy} needs a world, so it acts only in a run or an EnvRouter.")


class Policy(Component, Membership):
    """Chooses actions for a group of agents.

    To take turns in a module's script, it defines `respond(agent, prompt, answer, rng)`, which may
    be async. `born(agents)` and `died(agents)` are called if it defines them.
    """

    needs: ClassVar[tuple[str, ...]] = ()
    """The observations that it reads, so that `check` can refuse a world without them."""

    must_act: ClassVar[bool] = False
    """Whether it has no use in a world where no module takes actions."""

    learned: ClassVar[tuple[str, ...]] = ()
    """The attributes that training results in, and that a later sweep can start from."""

    group: str
    agents: Any  # A range, or an array once the group has had a birth or a death.
    action_type: ActionType
    horizon: int | None
    world: World
    now: Now
    personas: list[dict[str, str]]

    def decide(self, seen: Observations, rng: Generator) -> Actions:
        """Return one action per agent of `seen`, drawing randomness from `rng` alone.

        Give an array (of positions, for a `Choice`), or a list of actions with None for none.
        """
        raise NotImplementedError(f"{type(self).__name__} must define decide")

    def infer(self, seen: Observations, rng: Generator) -> Actions:
        """Return the actions that it would take if it were not exploring."""
        return self.decide(seen, rng)

    def learn(self, outcomes: Outcomes) -> Any:
        """Take note of what came of the step's decisions."""

    def initial_state(self) -> dict[str, Any]:
        """Return what it carries from step to step, as at the start. Keys become attributes."""
        return {}

    def checked_setup(self) -> None:
        count = len(self.agents)
        per_agent.start_rows(self, count)
        super().checked_setup()
        vars(self).update(initial := self.initial_state())
        if not isinstance(self.agents, range):  # It takes over a group that has changed already.
            per_agent.refuse_stale_rows(self, count, initial)

    def get_learned(self) -> dict[str, Any]:
        """Return the attributes in `learned`."""
        return {key: getattr(self, key) for key in self.learned}

    def set_learned(self, state: dict[str, Any]) -> None:
        """Take over what a policy of its kind has learnt. Raises `RunFailed` if it does not fit."""
        for key in self.learned:
            have, want = (getattr(v, "shape", None) for v in (state.get(key), getattr(self, key)))
            if key not in state or have != want:
                raise RunFailed(
                    f"The trained {self.name} does not fit the group {self.group!r}: its {key} "
                    f"has the shape {have}, where {want} is needed."
                )
        vars(self).update({key: state[key] for key in self.learned})

    def sizes(self) -> dict[str, Any]:
        """Return the parameters that stand in, outside a run, for what it took from its world."""
        return {}

    @classmethod
    def create(cls, action_type: ActionType, count: int = 1, /, **params: Any) -> Self:
        """Return a policy for `count` agents, for use outside a run. Raises `InputError`."""
        check_seating(action_type, count)
        try:
            checked = validate(parameters_of(cls), params, (cls.name,), "parameter")
            if params.get("start_from") is not None:
                raise ValueError("start_from is for sweeps. Use PolicySetSpec's state_from")
            provided: dict[str, Any] = {
                "horizon": None,
                "now": Now(),
                "personas": [],
                "world": _NoWorld(cls.name),
            }
            policy = cls.build(
                checked, group=cls.name, agents=range(count), action_type=action_type, **provided
            )
            policy.check()
            policy.checked_setup()
        except ConfigError as mistake:
            raise InputError(mistake.message) from None
        except (ValueError, RunFailed) as error:
            raise InputError(f"{cls.name}: {str(error).rstrip('.')}.") from None
        return policy

    def as_set(self, policy_id: str = "default") -> "PolicySet":
        """Return a set that holds only this policy."""
        from sim_core.policies.policy_set import PolicySet

        return PolicySet({policy_id: self})

    def hear(self, text: str) -> None:
        """Take note of what a `tell` event says to the group."""

    def use(self, agent: int, tool: str, /, **arguments: Any) -> Any:
        """Call a tool for one of the group's agents, at once. Raises `ValueError` if it refuses."""
        if agent not in self.agents:
            raise PermissionError(f"agent {agent} is not of the group {self.group!r}")
        try:
            return self.world.toolbox.use(int(agent), tool, arguments)
        except Rejected as rejection:
            raise rejection.cause from None


class AgentPolicy(Policy):
    """A policy written for one agent at a time."""

    def choose(self, agent: int, seen: dict[str, Any], rng: Generator) -> Any:
        """Return `agent`'s action: a number, a label, or None for none."""
        raise NotImplementedError(f"{type(self).__name__} must define choose")

    def decide(self, seen: Observations, rng: Generator) -> Actions:
        """Call `choose` for each agent, in order."""
        return [self.choose(agent, seen.of(agent), rng) for agent in seen.agents.tolist()]


def check_seating(action_type: object, count: object) -> None:
    """Raise `InputError` unless a policy can be made for these actions and so many agents."""
    if not isinstance(action_type, ActionType):
        raise InputError(
            f"Actions are an Integer, Number, Choice, Text or Structured, not {brief(action_type)}."
        )
    if not isinstance(count, int | np.integer) or count < 0:
        raise InputError(f"A policy's count is a number of agents, not {brief(count)}.")
