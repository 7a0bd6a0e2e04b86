"""The random generators that plug-ins keep in globals or on classes, where all runs share them."""

import random
import sys
from typing import Any

import numpy as np

from sim_core.errors import RunFailed
from sim_core.experiment.spec import Plugins

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def generators_in(plugins: Plugins) -> dict[str, Any]:
    """Return those of the imported plug-ins, by name."""
    spaces = {name: vars(sys.modules[name]) for name in plugins.sources if name in sys.modules}
    spaces |= {
        value.__name__: vars(value)
        for name, space in spaces.items()
        for value in space.values()
        if issubclass(type(value), type) and value.__module__ == name
    }
    return {
        f"{name}.{key}": value
        for name, space in spaces.items()
        for key, value in space.items()
        if issubclass(type(value), _GENERATORS) and not isinstance(value, random.SystemRandom)
    }


class SharedGenerators:
    """Catches draws that come too late in a run for the dry runs before a sweep to meet them."""

    def __init__(self, plugins: Plugins) -> None:
        self._generators = generators_in(plugins)
        self.mark()

    def mark(self) -> None:
        """Take the states as they are. A run's set-up may seed a generator, and use it up."""
        self._states = {name: _state_of(one) for name, one in self._generators.items()}

    def check(self) -> None:
        """Raise `RunFailed` if any was drawn from since `mark`."""
        for name, generator in self._generators.items():
            if _state_of(generator) != self._states[name]:
                raise RunFailed(
                    f"A plug-in draws from {name}, which all runs in a process share, so no run "
                    "can be repeated. Draw from self.rng in a module, and from rng in a policy."
                )


def _state_of(generator: Any) -> object:
    if isinstance(generator, random.Random):
        return generator.getstate()
    is_legacy = isinstance(generator, np.random.RandomState)
    state = generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state
    return repr(state)
