"""A world: modules stepped together, with what they return checked."""

import copy
import functools
import inspect
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from sim_core.actions import LARGEST_EXACT, Array
from sim_core.env.asking import Asker
from sim_core.env.census import Census, as_agents, rows_in
from sim_core.env.component import parameters_of, table_parameters
from sim_core.env.earshot import HasEarshot
from sim_core.env.module import Module
from sim_core.env.per_agent import is_per_agent
from sim_core.env.rows import Now, Sink
from sim_core.env.talk import Talk, TurnTaker
from sim_core.env.toolbox import Toolbox
from sim_core.env.traces import Tracer
from sim_core.env.undo import Note, undoes_itself
from sim_core.errors import RunFailed, brief, suggest
from sim_core.store.records import Counts

MAX_METRICS = 1000

Metrics = dict[str, float | None]

_ARRAY, _FLOAT = np.ndarray, np.dtype("<f8")
_NO_REWARDS = np.empty(0)


class World:
    """Modules, of which `actor` takes the actions. A broken contract raises `RunFailed`."""

    turns: TurnTaker  # From the engine, if a module has a script.

    def __init__(self, census: Census, now: Now, *, uses_globals: bool) -> None:
        self.census = census
        self.modules: list[Module] = []
        self.set_up: list[Module] = []  # Those whose `setup` has begun.
        self.policies: Mapping[str, Any] = {}  # By group, once the modules are set up.
        self.actor: Module | None = None
        self.asker: Asker | None = None
        self.now = now
        self.n_agents = census.size
        self.uses_globals = uses_globals
        self.sink = Sink(now)
        self.tracer = Tracer(self.sink)
        self.writes: list[bytes] = []  # The step's turns, births and writing calls, for the digest.
        self.counts = Counts()
        self.model_names: list[str] = []
        self.temperatures: dict[str, float | None] = {}  # By model.
        self.model_seed = 0  # For code that takes a whole number as its seed.
        self.group_streams: dict[str, Generator] = {}
        self.model_groups: Sequence[str] = ()
        # What events told model agents, by group. A list or dict has each agent's own wording.
        self.told: dict[str, list[Any]] = {group: [] for group in census.groups}
        self.talk = Talk()
        self.payments: list[tuple[Array, Array]] = []  # This step's calls of `reward`.
        self.has_text = False  # Whether any action holds text.
        self.in_tool = False
        self.undo_notes: list[Note] = []  # Of the tool call or ask in progress.
        self._first_newborn = census.ever  # The number of the first one born since the last `act`.
        self._present: tuple[Array, Array] | None = None  # A mask, and the agents that it is of.

    def follow_census(self) -> None:
        """Tell the modules who is now alive."""
        self.n_agents = self.census.size
        for module in self.modules:
            module.n_agents = self.n_agents
            vars(module)["groups"].update(self.census.groups)

    def parents_of(self, agents: ArrayLike) -> Array:
        """Return the parent of each of these living agents, and -1 where there is none."""
        return self.census.parents_of(as_agents(agents, "parents_of"))

    def name_of_turn(self, agent: int) -> str:
        """Return the `name` of the prompt that `agent` is answering."""
        return self.talk.asking[agent][0]

    def heard_by(self, agent: int) -> list[str]:
        """Return what `agent` has been told and asked in this step, and has answered."""
        return list(self.talk.of(agent))

    @functools.cached_property
    def toolbox(self) -> Toolbox:
        """The modules' tools."""
        return Toolbox(self)

    def __getitem__(self, name: str) -> Any:
        """Return the module of this name."""
        modules = {module.name: module for module in self.modules}
        if name not in modules:
            raise RunFailed(f"This world has no module {name!r}. {suggest(name, modules)}")
        return modules[name]

    @functools.cached_property
    def _advancing(self) -> list[Module]:
        return self.defining("advance")

    @functools.cached_property
    def _choosing(self) -> list[Module]:
        return self.defining("present")

    @functools.cached_property
    def hearing(self) -> list[Module]:
        """The modules that have a say in who hears whom. Without any, all hear all."""
        return self.defining("hears")

    @functools.cached_property
    def hearing_undoes_itself(self) -> bool:
        """Whether those modules all promise that asking them leaves nothing else to undo."""
        return all(map(undoes_itself, self.hearing))

    def defining(self, method: str) -> list[Module]:
        """Return the modules that have such a method of their own, and so are worth calling."""
        default = getattr(Module, method)
        return [
            module
            for module in self.modules
            if getattr(getattr(module, method), "__func__", None) is not default
        ]

    def hears(self, listeners: ArrayLike, speakers: ArrayLike) -> Array:
        """Return, pair by pair, whether every module lets the listener hear the speaker."""
        pairs = np.broadcast_arrays(listeners, speakers)
        heard = np.ones(pairs[0].shape, bool)
        for module in self.hearing:
            heard &= np.asarray(module.hears(*pairs), bool)
        return heard

    def earshot(self, agent: int, *, speaking: bool) -> Array | None:
        """Return the only agents worth asking `hears` about, or None if there is no telling."""
        # Another module may count the pairs or draw for each, so it is asked about them all.
        for module in self.hearing if self.hearing_undoes_itself else ():
            if isinstance(module, HasEarshot):
                return module.earshot(agent, speaking=speaking)
        return None

    def present(self) -> Array | None:
        """Return the mask of the agents that every module asks to act in this step, or None."""
        present = None
        for module in self._choosing:
            if (given := module.present()) is not None:
                mask = np.array(given)
                if mask.dtype != bool or mask.shape != (self.n_agents,):
                    wanted = f"one truth value for each of {self.n_agents} agents"
                    raise _broken(module, "present", wanted)
                present = mask if present is None else present & mask
        self._present = None if present is None else (present, self.census.alive)
        return present

    def is_present(self, agent: int) -> bool:
        """Return whether `agent` is asked to act in this step."""
        if self._present is None:
            return True
        present, agents = self._present
        row = rows_in(agents, agent) if self.census.changes else agent
        return bool(row >= 0 and present[row])

    def parameters(self) -> dict[str, Any]:
        """Return a copy of the modules' parameters as they now are, as templates name them."""
        return parameters_by_name(
            {
                module.name: {
                    key: copy.deepcopy(getattr(module, key))
                    for key in parameters_of(type(module)).model_fields
                    if key not in table_parameters(type(module))
                }
                for module in self.modules
            }
        )

    def observe(self) -> Mapping[str, Any]:
        """Return what the agents see."""
        return self.actor.observe() if self.actor else {}

    def step(self, agents: Array, actions: Array) -> Array:
        """Do `act` and then `advance`."""
        rewards = self.act(agents, actions)
        self.advance()
        return rewards

    def act(self, agents: Array, actions: Array) -> Array:
        """Apply the actions, and return a reward or NaN for each agent that was alive before."""
        census, count = self.census, self.n_agents
        changes, self._first_newborn = census.changes, census.ever
        if not (self.actor or count):
            return _NO_REWARDS
        alive = census.alive if changes else None
        given = self.actor.act(agents, actions) if self.actor else None
        if census.changes != changes and self._pays_the_living(given, len(agents), count):
            self.payments.append((census.alive, np.array(given, _FLOAT)))
            given = None
        # A copy, taken before `advance`, so that a module may go on using the array it returned.
        if type(given) is _ARRAY and given.dtype is _FLOAT:
            rewards = given.copy()  # Quicker than the general way.
        else:
            rewards = np.full(count, math.nan) if given is None else np.array(given, _FLOAT)
        if rewards.shape != (count,):
            some, rewards = rewards, np.full(count, math.nan)
            if some.shape in ((), agents.shape):
                rewards[agents if alive is None else alive.searchsorted(agents)] = some
            else:
                raise _broken(
                    self.actor, "act", f"{len(agents)} rewards, not the shape {some.shape}"
                )
        return rewards

    def _pays_the_living(self, rewards: Any, acted: int, before: int) -> bool:
        """Return whether an `act` with births or deaths gave rewards for those now alive."""
        if is_per_agent(self.actor, rewards):
            return True
        if np.shape(rewards) != (self.n_agents,) or self.n_agents in (acted, before):
            return False
        # In a step with as many births as deaths, the same code would pay the wrong agents.
        born = self.census.ever - self._first_newborn
        if born and self.n_agents < before + born and np.any(rewards):
            raise RunFailed(
                f"{type(self.actor).__name__}.act calls spawn and remove, so it must return "
                "rewards for the agents that it was given. To pay those who are alive afterwards, "
                "call self.reward(self.alive, amounts)."
            )
        return True

    def advance(self) -> None:
        """Let time pass in every module."""
        for module in self._advancing:
            module.advance()

    def metrics(self, of: Sequence[Module] | None = None) -> Metrics:
        """Return the modules' metrics as floats. A list of them becomes `name_0`, `name_1`, ..."""
        found: Metrics = {}
        for module in self.modules if of is None else of:
            for name, value in module.metrics().items():
                if type(value) is float and name not in found:
                    found[name] = value
                elif type(value) is np.float64 and name not in found:
                    found[name] = float(value)
                else:
                    _add_metric(found, name, value)
        return found

    def metrics_at_start(self) -> Metrics:
        """Return the metrics of step 0, which only some modules have."""
        return self.metrics([module for module in self.modules if module.metrics_from_start])

    def done(self) -> bool:
        """Return whether any module ends the run."""
        for module in self.modules:  # noqa: SIM110  (a generator would triple its cost)
            if module.done():
                return True
        return False

    def rules(self) -> str:
        """Return the rules in words."""
        return "\n\n".join(filter(None, (module.rules() for module in self.modules)))

    def describe(self) -> str:
        """Return the rules and the agents in words."""
        groups = ", ".join(
            f"{name!r} is agents {g.start} to {g.stop - 1}"
            if type(g) is range
            else f"{name!r} is agents {brief(g.tolist(), 2000)}"
            for name, g in self.census.groups.items()
            if len(g)
        )
        return f"{self.rules()}\n\nThere are {self.n_agents} agents. The group {groups}.".lstrip()

    def situation(self, agent: int, seen: Mapping[str, Any]) -> str:
        """Return in words what `agent` sees of all modules. `seen` is its row of the actor's."""
        parts = (m.describe(agent, seen if m is self.actor else {}) for m in self.modules)
        return " ".join(filter(None, parts)).strip()

    def witnessed_by(self, agent: int) -> list[Module]:
        """Return the modules that recount the step to `agent`: none, if it was born too late."""
        return self.modules if agent < self._first_newborn else []

    def recount(self, agent: int) -> str:
        """Return in words what `agent` learnt from the step."""
        parts = [module.recount(agent) for module in self.witnessed_by(agent)]
        parts.append("".join(f"\n{line}" for line in self.talk.of(agent)))
        # A part that starts a line of its own goes last, so that nothing runs on from its end.
        return " ".join(sorted(filter(None, parts), key=lambda part: part.startswith("\n")))

    def alike_by(self, agents: Array) -> list[Array]:
        """Return columns in which living agents agree only if `situation` and `recount` do too."""
        columns = [agents >= self._first_newborn]
        if self._present is not None:
            present, among = self._present
            columns.append(np.append(present, False)[rows_in(among, agents)])
        if self.talk.lines:
            columns.append(np.where(np.isin(agents, list(self.talk.lines)), agents, -1))
        rows = self.census.alive.searchsorted(agents) if self.census.changes else agents
        speaking = [self.actor, *self.defining("describe"), *self.defining("recount")]
        for module in (module for module in self.modules if module in speaking):
            if (own := _alike_by(module)) is None:
                return [agents]
            if any(column.shape != (self.n_agents,) for column in own):
                raise _broken(module, "alike_by", f"a list of arrays of {self.n_agents} values")
            columns += [column[rows] for column in own]
        return columns


def _alike_by(module: Module) -> list[Array] | None:
    """Return a module's `alike_by`, unless it has none, or inherits one that is for other words."""
    for cls in type(module).__mro__:
        if inspect.isfunction(method := vars(cls).get("alike_by")):
            return [*map(np.asarray, method(module))]
        if vars(cls).keys() & {"observe", "describe", "recount"}:
            break
    return None


def parameters_by_name(modules: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Return the `modules` with their parameters, and beside them those that only one has."""
    owners = Counter(key for parameters in modules.values() for key in parameters)
    unique = {key: of[key] for of in modules.values() for key in of if owners[key] == 1}
    return {**modules, **unique}


def _broken(module: Module | None, method: str, wanted: str) -> RunFailed:
    return RunFailed(f"{type(module).__name__}.{method} must return {wanted}.")


def _add_metric(found: Metrics, name: str, value: Any) -> None:
    if name in found:
        raise RunFailed(f"Two metrics are named {name!r}. Names must differ across modules.")
    if len(found) >= MAX_METRICS:
        raise RunFailed(f"A step has more than the limit of {MAX_METRICS} metrics, at {name!r}.")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        for index, item in enumerate(value):
            _add_metric(found, f"{name}_{index}", item)
    elif value is not None and not isinstance(value, Real):
        raise RunFailed(f"The metric {name!r} must be a number, not {brief(value)}.")
    elif isinstance(value, Integral) and abs(int(value)) > LARGEST_EXACT:
        raise RunFailed(
            f"The metric {name!r} is a whole number above 2**53, which a table would round. "
            "Return float(value) if that is good enough."
        )
    else:
        found[name] = None if value is None else float(value)
