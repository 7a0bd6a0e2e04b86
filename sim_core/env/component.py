"""What modules and policies share: a name, a version, parameters, and state."""

import copy
import inspect
import re
from collections import deque
from typing import Any, ClassVar, Self, TypeVar, get_args, get_origin

import numpy as np
from pydantic import BaseModel, create_model

from sim_core.env.per_agent import PerAgent
from sim_core.env.per_class import per_class
from sim_core.errors import RunFailed
from sim_core.experiment.mistakes import STRICT
from sim_core.experiment.spec import Table

_ATOMS = {type(None), bool, int, float, str}


class Conveniences:
    """A base for what an interface offers under names that a user's class may take for itself."""


class Component:
    """Annotated class attributes are parameters. Whatever else is put on `self` is state.

    A class may set `descriptions`, a dict that says by name what its parameters and metrics mean.
    The report shows them. They add to those of its bases, and enter no run's id and no prompt.
    """

    name: ClassVar[str]
    """What experiment files call it. By default the class's name in snake case."""

    version: ClassVar[int] = 1
    """Part of every run's id. Raise it when the same parameters come to give other results."""

    uses_horizon: ClassVar[bool] = False
    """Whether it needs `self.horizon`, the number of steps. Without this, that is None."""

    fixed: ClassVar[tuple[str, ...]] = ()
    """The parameters that `setup` uses up, and that an event therefore cannot set."""

    _given: dict[str, Any]

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", cls.__name__)
            cls.name = words.lower()

    def check(self) -> None:
        """Raise `ValueError` if the parameters do not fit together. Called before any run."""

    def setup(self) -> None:
        """Make the state with which a run starts."""

    def retune(self) -> None:
        """Bring state into line with parameters that an event has just set."""

    def get_state(self) -> dict[str, Any]:
        """Return all that a resumed run needs, as plain data and NumPy arrays."""
        provided, given = _provided(type(self)), self._given
        return {
            key: value
            for key, value in vars(self).items()
            if key not in provided and not (key in given and _same(value, given[key]))
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Take back what `get_state` returned. Called after `setup`."""
        for key in self.get_state().keys() - state.keys():
            delattr(self, key)
            if key in self._given:
                setattr(self, key, copy.deepcopy(self._given[key]))
        vars(self).update(state)

    @classmethod
    def build(cls, params: BaseModel, **provided: Any) -> Self:
        """Return an instance with its own copy of `params`, ready for `check` or `setup`."""
        given = {
            k: v for k, v in (_shared_containers(cls) | vars(params)).items() if k not in provided
        }
        mutable = {key: value for key, value in given.items() if type(value) not in _ATOMS}
        own = given | copy.deepcopy(mutable) if mutable else given
        return cls.with_attributes({**own, "_given": given, **provided})

    @classmethod
    def with_attributes(cls, attributes: dict[str, Any]) -> Self:
        """Return an instance. An `__init__` finds them on `self`, and is passed those it names."""
        component = cls.__new__(cls)
        vars(component).update(attributes)
        if cls.__init__ is not object.__init__:
            named = _init_arguments(cls)
            cls.__init__(component, **{key: attributes[key] for key in named})
            vars(component).update(attributes)
        return component

    def checked_setup(self) -> None:
        """Call `setup`, and see that it left alone what the engine provides."""
        provided = {key: vars(self).get(key) for key in _provided(type(self)) - {"rng", "_given"}}
        self.setup()
        if "n_agents" in provided:  # Which `spawn` and `remove` change.
            provided["n_agents"] = getattr(provided["world"], "n_agents", provided["n_agents"])
        for key, value in provided.items():
            if vars(self).get(key) is not value:
                raise RunFailed(
                    f"{type(self).__name__}.setup sets self.{key}, which is simsweep's and is not "
                    "checkpointed. Choose another name."
                )

    def set_parameter(self, key: str, value: Any) -> None:
        """Change a parameter in mid-run."""
        self._given = self._given | {key: value}
        setattr(self, key, copy.deepcopy(value))


Kind = TypeVar("Kind", bound=Component)


@per_class
def parameters_of(cls: type[Component]) -> type[BaseModel]:
    """Return the schema of a component's parameters. Raises `TypeError` if it cannot be made."""
    hints = {
        key: hint
        for base in reversed(cls.__mro__)
        if not _is_interface(base)
        for key, hint in inspect.get_annotations(base, eval_str=True).items()
        if key not in ("name", "version")
        and not key.startswith("_")
        and ClassVar not in (hint, get_origin(hint))
        and type(getattr(cls, key, None)) is not PerAgent
    }
    taken = {key for base in filter(_is_interface, cls.__mro__) for key in vars(base)}
    for key in sorted(hints.keys() & (taken | _interface_attributes(cls) | {"type"})):
        raise TypeError(f"{key!r} cannot be a parameter's name, as simsweep uses it")
    own = {key for base in cls.__mro__ if Conveniences not in base.__bases__ for key in vars(base)}
    fields: dict[str, Any] = {
        key: (hint, getattr(cls, key, ...) if key in own else ...) for key, hint in hints.items()
    }
    return create_model(cls.__name__, __config__=STRICT, **fields)


def descriptions_of(cls: type[Component]) -> dict[str, str]:
    """Return what a class says of its parameters and metrics, by name."""
    fields = parameters_of(cls).model_fields
    found = {key: field.description for key, field in fields.items() if field.description}
    for base in reversed(cls.__mro__) if "descriptions" not in fields else ():
        if isinstance(own := vars(base).get("descriptions"), dict):
            found |= {k: v for k, v in own.items() if isinstance(k, str) and isinstance(v, str)}
    return found


def is_repeatable(cls: type[Component]) -> bool:
    """Return False for a class that sets `repeatable = False`, unless that is a parameter."""
    return (
        getattr(cls, "repeatable", True) is not False
        or "repeatable" in parameters_of(cls).model_fields
    )


@per_class
def table_parameters(cls: type[Component]) -> tuple[str, ...]:
    """Return the parameters that are given as the path of a table."""
    hints = {key: field.annotation for key, field in parameters_of(cls).model_fields.items()}
    return tuple(key for key, hint in hints.items() if Table in (hint, *get_args(hint)))


def _init_arguments(cls: type[Component]) -> list[str]:
    """Return the parameters that `__init__` takes as arguments, as a dataclass's does."""
    arguments = inspect.signature(cls.__init__).parameters
    return [key for key in parameters_of(cls).model_fields if key in arguments]


@per_class
def _provided(cls: type[Component]) -> frozenset[str]:
    """Return the attributes that the engine sets."""
    return frozenset([*_interface_attributes(cls), *table_parameters(cls)])


def _interface_attributes(cls: type) -> set[str]:
    """Return what the interface declares for instances, rather than sets for classes."""
    bases = list(filter(_is_interface, cls.__mro__))
    return {
        key for base in bases for key in _annotated(base) if key != "name" and key not in vars(base)
    }


@per_class
def _shared_containers(cls: type[Component]) -> dict[str, Any]:
    """Return the class's own lists, dicts and sets, which runs would otherwise share."""
    ours = {key for base in filter(_is_interface, cls.__mro__) for key in vars(base)}
    return {
        key: value
        for base in reversed(cls.__mro__)
        for key, value in vars(base).items()
        if isinstance(value, list | dict | set | deque | np.ndarray)
        and key not in ours
        and not key.startswith("__")
        and not base.__module__.startswith("sim_core.")  # Built-ins change none of theirs.
    }


def _is_interface(cls: type) -> bool:
    return cls is Component or Component in cls.__bases__


def _annotated(cls: type) -> list[str]:
    return list(inspect.get_annotations(cls))


def _same(value: Any, given: Any) -> bool:
    try:
        return type(value) is type(given) and bool(value == given)
    except ValueError:  # It has come to hold an array.
        return False
