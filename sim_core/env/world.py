"""A world: modules stepped together, with what they return checked."""

import copy
import functools
import math
from collections import Counter
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from sim_core.actions import LARGEST_EXACT, Array
from sim_core.env.asking import Asker
from sim_core.env.component import parameters_of, table_parameters
from sim_core.env.module import Module
from sim_core.env.rows import Now, Sink
from sim_core.env.toolbox import Toolbox
from sim_core.env.traces import Tracer
from sim_core.errors import RunFailed, brief, suggest
from sim_core.store.records import Counts

MAX_METRICS = 1000

Metrics = dict[str, float | None]

_FLOAT = np.dtype("<f8")


class World:
    """Modules, of which `actor` takes the actions. A broken contract raises `RunFailed`."""

    def __init__(self, groups: Mapping[str, range], now: Now, *, uses_globals: bool) -> None:
        self.modules: list[Module] = []
        self.policies: Mapping[str, Any] = {}  # By group, once the modules are set up.
        self.actor: Module | None = None
        self.asker: Asker | None = None
        self.now = now
        self.n_agents = sum(map(len, groups.values()))
        self.uses_globals = uses_globals
        self.sink = Sink(now)
        self.tracer = Tracer(self.sink)
        self.writes: list[bytes] = []  # The step's writing calls by agents, for the digest.
        self.counts = Counts()
        self.model_names: list[str] = []
        self.group_streams: dict[str, Generator] = {}
        # By group, for model agents. A list has each agent's own wording.
        self.told: dict[str, list[str | list[str]]] = {group: [] for group in groups}
        self._groups = groups
        self._present: Array | None = None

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
        for module in self.modules:
            heard &= np.asarray(module.hears(*pairs), bool)
        return heard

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
        self._present = present
        return present

    def is_present(self, agent: int) -> bool:
        """Return whether `agent` is asked to act in this step."""
        return self._present is None or bool(self._present[agent])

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
        """Apply the actions, advance every module, and return every agent's reward or NaN."""
        given = self.actor.act(agents, actions) if self.actor else None
        # A copy, taken before `advance`, so that a module may go on using the array it returned.
        if type(given) is np.ndarray and given.dtype is _FLOAT:
            rewards = given.copy()  # Quicker than the general way.
        else:
            rewards = np.array(math.nan if given is None else given, _FLOAT)
        if rewards.shape != (self.n_agents,):
            if rewards.shape not in ((), agents.shape):
                wanted = f"{len(agents)} rewards, not the shape {rewards.shape}"
                raise _broken(self.actor, "act", wanted)
            some, rewards = rewards, np.full(self.n_agents, math.nan)
            rewards[agents] = some
        for module in self._advancing:
            module.advance()
        return rewards

    def metrics(self) -> Metrics:
        """Return all modules' metrics as floats. A list of them becomes `name_0`, `name_1`, ..."""
        found: Metrics = {}
        for module in self.modules:
            for name, value in module.metrics().items():
                if type(value) is float and name not in found:
                    found[name] = value
                elif type(value) is np.float64 and name not in found:
                    found[name] = float(value)
                else:
                    _add_metric(found, name, value)
        return found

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
            f"{name!r} is agents {g.start} to {g.stop - 1}" for name, g in self._groups.items() if g
        )
        return f"{self.rules()}\n\nThere are {self.n_agents} agents. The group {groups}.".lstrip()

    def situation(self, agent: int, seen: Mapping[str, Any]) -> str:
        """Return in words what `agent` sees of all modules. `seen` is its row of the actor's."""
        parts = (m.describe(agent, seen if m is self.actor else {}) for m in self.modules)
        return " ".join(filter(None, parts)).strip()

    def recount(self, agent: int) -> str:
        """Return in words what `agent` learnt from the step."""
        parts = [module.recount(agent) for module in self.modules]
        # A part that starts a line of its own goes last, so that nothing runs on from its end.
        return " ".join(sorted(filter(None, parts), key=lambda part: part.startswith("\n")))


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
