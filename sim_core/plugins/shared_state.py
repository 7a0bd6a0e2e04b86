"""What may make a plug-in's runs differ: its globals, which runs share, and unseeded generators."""

import functools
import gc
import itertools
import operator
import random
import re
import sys
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from types import FunctionType, GeneratorType, SimpleNamespace
from typing import Any

import numpy as np

from sim_core.experiment.spec import Plugins

# How many items of a large value are looked at: for every run, and when there is time.
FEW_ITEMS, MANY_ITEMS = 200, 200_000
MOST_LEVELS, NUMBERS_PER_ITEM = 6, 20

UNSEEDED = re.compile(
    r"\b(default_rng|RandomState|Random|SeedSequence|PCG64|seed|uuid[14])\((None)?\)"
    r"|\b(urandom\(|SystemRandom\(|secrets\.\w+\()"
)
# Such a seed may be None, or the time.
UNSURE_SEED = re.compile(
    r"(?<!def )(?<!class )\b(default_rng|RandomState|Random|PCG64|seed)\((?!(seed=)?\d|\)|.*rng)"
)
_CACHED_FUNCTION = type(functools.cache(print))
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def lines_matching(pattern: re.Pattern[str], plugins: Plugins) -> Iterator[str]:
    """Yield the lines of source that match, each with its file and number."""
    for source in plugins.sources.values():
        for number, line in enumerate(source.text.splitlines(), 1):
            if pattern.search(line):
                yield f"{Path(source.path).name}:{number}: {line.strip()[:100]}"


def shared_generators(plugins: Plugins) -> list[str]:
    """Return the names of the generators that the imported plug-ins keep outside any run."""
    return [name for name, value in _globals_of(plugins) if _is_generator(value)]


def sample_globals(plugins: Plugins, most: int) -> dict[str, object]:
    """Return, by name, something that changes with each global variable and class attribute."""
    return {name: _Sampler(plugins, most).sample(value) for name, value in _globals_of(plugins)}


def _globals_of(plugins: Plugins) -> Iterator[tuple[str, Any]]:
    spaces = {name: vars(sys.modules[name]) for name in plugins.sources if name in sys.modules}
    spaces |= {
        value.__name__: vars(value)
        for name, space in spaces.items()
        for value in space.values()
        if issubclass(type(value), type) and value.__module__ == name
    }
    for name, space in spaces.items():
        yield from ((f"{name}.{k}", value) for k, value in space.items() if not k.startswith("__"))


def _is_generator(value: Any) -> bool:
    return issubclass(type(value), _GENERATORS) and not isinstance(value, random.SystemRandom)


class _Sampler:
    """Looks at one value, and at no more than `most` of the items in it."""

    def __init__(self, plugins: Plugins, most: int) -> None:
        self._own, self._left = plugins.sources, most

    def sample(self, value: Any, levels: int = MOST_LEVELS) -> object:
        kind = type(value)
        if issubclass(kind, str | bytes | int):
            return value
        if issubclass(kind, float | np.generic | itertools.count):
            return repr(value)  # Which, for NaN too, equals itself.
        if issubclass(kind, np.ndarray):
            numbers = value.flat[: (self._left + 1) * NUMBERS_PER_ITEM]
            self._left -= min(self._left, len(numbers) // NUMBERS_PER_ITEM)
            return value.shape, hash(numbers.tobytes())
        if _is_generator(value):
            return _state_of(value)
        if kind is itertools.cycle or (kind is GeneratorType and value.gi_frame):
            return object()  # Its place cannot be seen, so it may always have changed.
        if hasattr(kind, "__length_hint__"):
            return id(value), operator.length_hint(value)
        if kind is _CACHED_FUNCTION and value.__module__ in self._own:
            return value.cache_info().currsize
        parts = self._parts_of(value)
        if levels and issubclass(type(parts), dict | list | tuple | set | deque):
            items = [*islice(parts.values() if isinstance(parts, dict) else parts, self._left)]
            self._left -= len(items)
            return len(parts), [self.sample(item, levels - 1) for item in items]
        return id(value)

    def _parts_of(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType and value.__module__ in self._own:
            return [value.__defaults__, vars(value), *gc.get_referents(*value.__closure__ or ())]
        if kind is SimpleNamespace or kind.__module__ in self._own:
            return getattr(value, "__dict__", value)
        if str(kind.__module__).startswith("networkx.") and hasattr(kind, "add_edge"):
            return [value.graph, value._node, value._adj]
        return value


def _state_of(generator: Any) -> object:
    if isinstance(generator, random.Random):
        return generator.getstate()
    is_legacy = isinstance(generator, np.random.RandomState)
    return repr(generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state)
