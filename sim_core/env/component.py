"""What modules and policies share: a name, a version, parameters, and state."""

import copy
import inspect
import re
from typing import Any, ClassVar, Self, get_origin, get_type_hints

from pydantic import BaseModel, create_model

from sim_core.experiment.mistakes import STRICT


class Component:
    """Annotated class attributes are parameters. Whatever else is put on `self` is state."""

    name: ClassVar[str]
    """What experiment files call it. By default the class's name in snake case."""

    version: ClassVar[int] = 1
    """Part of every run's id. Raise it when the same parameters come to give other results."""

    uses_horizon: ClassVar[bool] = False
    """Whether it needs `self.horizon`, the number of steps. Without this, that is None."""

    _schema: ClassVar[type[BaseModel]]
    _given: BaseModel

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", cls.__name__)
            cls.name = words.lower()

    def check(self) -> None:
        """Raise `ValueError` if the parameters do not fit together. Called before any run."""

    def setup(self) -> None:
        """Make the state with which a run starts."""

    def get_state(self) -> dict[str, Any]:
        """Return all that a resumed run needs, as plain data and NumPy arrays."""
        fixed, params = _provided(type(self)), vars(self._given)
        return {
            key: value
            for key, value in vars(self).items()
            if key not in fixed and not (key in params and _same(value, params[key]))
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Take back what `get_state` returned. Called after `setup`."""
        for key in self.get_state().keys() - state.keys():
            delattr(self, key)
        vars(self).update(copy.deepcopy(vars(self._given)), **state)

    @classmethod
    def build(cls, params: BaseModel, **provided: Any) -> Self:
        """Return an instance with its own copy of `params`, ready for `check` or `setup`."""
        component = cls()
        vars(component).update(copy.deepcopy(vars(params)), _given=params, **provided)
        return component


def parameters_of(cls: type[Component]) -> type[BaseModel]:
    """Return the schema of a component's parameters. Raises `TypeError` if it cannot be made."""
    if "_schema" not in vars(cls):
        cls._schema = _make_schema(cls)
    return cls._schema


def _make_schema(cls: type[Component]) -> type[BaseModel]:
    own = {key for base in cls.__mro__ if not _is_interface(base) for key in _annotated(base)}
    hints = {
        key: hint
        for key, hint in get_type_hints(cls, include_extras=True).items()
        if key in own - {"name", "version"}
        and not key.startswith("_")
        and ClassVar not in (hint, get_origin(hint))
    }
    taken = {key for base in filter(_is_interface, cls.__mro__) for key in vars(base)}
    for key in sorted(hints.keys() & (taken | _provided(cls) | {"type"})):
        raise TypeError(f"{key!r} cannot be a parameter's name, as simsweep uses it")
    fields: dict[str, Any] = {key: (hint, getattr(cls, key, ...)) for key, hint in hints.items()}
    return create_model(cls.__name__, __config__=STRICT, **fields)


def _provided(cls: type) -> set[str]:
    """Return the attributes that the engine sets."""
    return {key for base in filter(_is_interface, cls.__mro__) for key in _annotated(base)}


def _is_interface(cls: type) -> bool:
    return cls is Component or Component in cls.__bases__


def _annotated(cls: type) -> list[str]:
    return list(inspect.get_annotations(cls))


def _same(value: Any, given: Any) -> bool:
    try:
        return type(value) is type(given) and bool(value == given)
    except ValueError:  # It has come to hold an array.
        return False
