"""What may make a plug-in's runs differ: its globals, which runs share, and unseeded generators."""

import itertools
import random
import re
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from sim_core.experiment.spec import Plugins

# How much of a large value is looked at, as this is done twice for every run.
MOST_ITEMS, MOST_LEVELS = 50, 3
MOST_NUMBERS = 4096

UNSEEDED = re.compile(
    r"\b(default_rng|RandomState|Random|SeedSequence|PCG64|seed|uuid[14])\((None)?\)"
    r"|\b(urandom\(|SystemRandom\(|secrets\.\w+\()"
)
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


def sample_globals(plugins: Plugins) -> dict[str, object]:
    """Return, by name, something that changes with each global variable and class attribute."""
    return {name: _sample(value, plugins, MOST_LEVELS) for name, value in _globals_of(plugins)}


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


def _sample(value: Any, plugins: Plugins, levels: int) -> object:
    kind = type(value)
    if issubclass(kind, str | bytes | int):
        return value
    if issubclass(kind, float | np.generic | itertools.count):
        return repr(value)  # Which, for NaN too, equals itself.
    if issubclass(kind, np.ndarray):
        return value.shape, value.flat[:MOST_NUMBERS].tobytes()
    if _is_generator(value):
        return _state_of(value)
    if kind is FunctionType and value.__module__ in plugins.sources:
        value = value.__defaults__
    elif kind is SimpleNamespace or kind.__module__ in plugins.sources:
        value = getattr(value, "__dict__", value)
    if levels and issubclass(type(value), dict | list | tuple | set | deque):
        items = itertools.islice(value.values() if isinstance(value, dict) else value, MOST_ITEMS)
        return len(value), [_sample(item, plugins, levels - 1) for item in items]
    return id(value)


def _state_of(generator: Any) -> object:
    if isinstance(generator, random.Random):
        return generator.getstate()
    is_legacy = isinstance(generator, np.random.RandomState)
    return repr(generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state)
