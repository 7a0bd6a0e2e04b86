"""A cache for what is worked out about a class, which leaves the class as its user wrote it."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

_Value = TypeVar("_Value")


def per_class(function: Callable[[Any], _Value]) -> Callable[[type[Any]], _Value]:
    """Return `function` with a cache by its one argument, a class."""
    return functools.cache(function)  # type: ignore[return-value]  # A class is hashable.
