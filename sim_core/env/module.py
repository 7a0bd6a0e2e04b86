"""The interface of a module. Built-in worlds and users' plug-ins are written against it alike."""

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from sim_core.actions import ActionType, Array
from sim_core.env.component import Component
from sim_core.env.dialogue import check_awaits_in
from sim_core.env.per_agent import start_rows
from sim_core.env.per_class import per_class
from sim_core.env.pictures import Picture
from sim_core.env.rows import Now
from sim_core.env.society import Society, give_way, has_script
from sim_core.env.toolbox import as_json

if TYPE_CHECKING:
    from sim_core.env.world import World


class Module(Component, Society):
    """One part of a world. A step calls `present`, `observe`, `act`, `advance`, `metrics`, `done`.

    Only the one module that has an `action_type` is asked for `observe` and `act`. In their place
    a module may define `async def play`, the script of a step, or beside them `async def talk`.
    These run before `advance`. `born(agents)` and `died(agents)` are called if it defines them.

    It may define `alike_by()`, which returns arrays with a row per agent. Agents that agree in all
    of them must get the same from `describe` and `recount`, which are then called for just one.
    """

    observes: ClassVar[tuple[str, ...] | None] = None
    """The keys of `observe`. Declaring them lets `check` refuse a policy that needs others."""

    tables: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """The tables that it will `record`, each with its columns' types: int, float, str or bool."""

    concurrent: ClassVar[bool] = False
    """Whether other asks may run while one is waiting for its code."""

    operational: ClassVar[tuple[str, ...]] = ()
    """The parameters that change no result, such as an address. They stay out of run ids."""

    metrics_from_start: ClassVar[bool] = False
    """Whether its `metrics` are also recorded after `setup`, as those of step 0."""

    world: "World"
    now: Now
    n_agents: int
    groups: Mapping[str, Any]  # Ranges of the living, or arrays once a group has changed.
    horizon: int | None
    rng: Generator

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        give_way(cls)
        if has_script(cls):
            check_awaits_in(cls)

    def checked_setup(self) -> None:
        start_rows(self, self.n_agents)
        super().checked_setup()

    def action_type(self, *args: Any, **kwargs: Any) -> ActionType | None:
        """Return what an agent may do, from the parameters alone. None if it takes no actions.

        Define it as `action_type(self)`, or as `action_type(self, group)` for a type by group.
        """
        return None

    def n_states(self) -> int | None:
        """Return how many values the observation `state` takes, from 0, if learners get one."""
        return None

    def initial_values(self, discount: float) -> ArrayLike | None:
        """Return the values, by action or by state and action, that it suggests to a Q-learner."""
        return None

    def present(self) -> ArrayLike | None:
        """Return one truth value per agent: whether it is asked to act in this step. None for all.

        The others still hear, remember, are paid and are surveyed.
        """
        return None

    def observe(self) -> Mapping[str, Any]:
        """Return what agents see. An array or list has one row per agent; all see anything else."""
        return {}

    def act(self, agents: Array, actions: Array) -> ArrayLike | None:
        """Apply the `actions` of the `agents` that acted, and return their rewards.

        An agent that abstained is in neither array. Rewards may also be given for all agents,
        with NaN for none.
        """
        return None

    def advance(self) -> None:
        """Let time pass, after the actions."""

    def metrics(self) -> Mapping[str, Any]:
        """Return numbers to record for this step, with None for one that has no value."""
        return {}

    def done(self) -> bool:
        """Return whether the run ends with this step."""
        return False

    def picture(self) -> Picture | None:
        """Return the world as it stands, for the report. It must change nothing."""
        return None

    def exclusive(self) -> bool:
        """Return whether it holds something that one run must give up before the next can start."""
        return False

    def teardown(self) -> None:
        """Give up whatever `setup` opened. Called when the run ends, fails or pauses."""

    def hears(self, listeners: Array, speakers: Array) -> ArrayLike:
        """Return, pair by pair, whether the listener can hear the speaker. The arrays broadcast."""
        return True

    def record(self, table: str, /, **columns: Any) -> None:
        """Add rows to one of its `tables`. A single value stands for a whole column of it."""
        self.world.sink.record(self, table, columns)

    def rules(self) -> str:
        """Return the rules, for a model's prompt. By default, the class's docstring."""
        return " ".join((type(self).__doc__ or "").split())

    def describe(self, agent: int, seen: Mapping[str, Any]) -> str:
        """Return in words what `agent` sees now, where `seen` is its row of `observe`."""
        plain = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in seen.items()}
        if seen and self.world.has_text:  # Any text may be another agent's words.
            plain = {k: as_json(v) if isinstance(v, str) else v for k, v in plain.items()}
        return "\n".join(f"{key}: {value}" for key, value in plain.items())

    def recount(self, agent: int) -> str:
        """Return in words what `agent` learnt from the step, besides its own action and reward.

        It is also asked of agents that were not present (see `self.world.is_present`), but not of
        those born since the actions were chosen.
        """
        return ""


def action_types_of(module: Module) -> dict[str, Any]:
    """Return what `action_type` gives for each group."""
    if _takes_group(type(module)):
        return {group: module.action_type(group) for group in module.groups}
    return dict.fromkeys(module.groups, module.action_type())


@per_class
def _takes_group(cls: type[Module]) -> bool:
    _, *rest = inspect.signature(cls.action_type).parameters.values()
    named = [one for one in rest if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
    return bool(named) and (named[0].name == "group" or named[0].default is named[0].empty)
