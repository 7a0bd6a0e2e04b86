"""A world: modules stepped together, with what they return checked."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from sim_core.actions import LARGEST_EXACT, Array
from sim_core.env.module import Module
from sim_core.errors import RunFailed, brief

MAX_METRICS = 1000

Metrics = dict[str, float | None]

_FLOAT = np.dtype("<f8")


class World:
    """Modules, of which `actor` takes the actions. A broken contract raises `RunFailed`."""

    def __init__(self, modules: Sequence[Module], actor: Module | None, n_agents: int) -> None:
        self.modules = modules
        self.actor = actor
        self._n_agents = n_agents

    def present(self) -> Array | None:
        """Return the mask of the agents that take part in this step, or None for all."""
        given = self.actor.present() if self.actor else None
        if given is None:
            return None
        mask = np.array(given)
        if mask.dtype != bool or mask.shape != (self._n_agents,):
            raise self._broken("present", f"one truth value for each of {self._n_agents} agents")
        return mask

    def observe(self) -> Mapping[str, Any]:
        """Return what the agents see."""
        return self.actor.observe() if self.actor else {}

    def step(self, agents: Array, actions: Array) -> Array:
        """Apply the actions, advance every module, and return every agent's reward or NaN."""
        given = self.actor.act(agents, actions) if self.actor else None
        # A copy, taken before `advance`, so that a module may go on using the array it returned.
        rewards = np.array(math.nan if given is None else given, _FLOAT)
        if rewards.shape != (self._n_agents,):
            if rewards.shape not in ((), agents.shape):
                raise self._broken("act", f"{len(agents)} rewards, not the shape {rewards.shape}")
            some, rewards = rewards, np.full(self._n_agents, math.nan)
            rewards[agents] = some
        for module in self.modules:
            module.advance()
        return rewards

    def metrics(self) -> Metrics:
        """Return all modules' metrics as floats. A list of them becomes `name_0`, `name_1`, ..."""
        found: Metrics = {}
        for module in self.modules:
            for name, value in module.metrics().items():
                if type(value) is float and name not in found:
                    found[name] = value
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

    def _broken(self, method: str, wanted: str) -> RunFailed:
        return RunFailed(f"{type(self.actor).__name__}.{method} must return {wanted}.")


def _add_metric(found: Metrics, name: str, value: Any) -> None:
    if name in found:
        raise RunFailed(f"Two metrics are named {name!r}.")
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
