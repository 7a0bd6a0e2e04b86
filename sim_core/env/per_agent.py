"""State with a row for each living agent, which simsweep keeps in step with births and deaths."""

import copy
import inspect
import itertools
from typing import Any

import numpy as np

from sim_core.actions import Array
from sim_core.env.per_class import per_class
from sim_core.errors import RunFailed


class PerAgent:
    """Declares an attribute with a row per agent, as in `energy = PerAgent(10.0)`.

    Numbers make an array, and anything else a list. A newborn's row is `start`, or with
    `inherit` a copy of its parent's.
    """

    def __init__(self, start: Any, *, inherit: bool = False) -> None:
        self.start, self.inherit = start, inherit

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, component: object, owner: type | None = None) -> Any:
        if component is None:
            return self
        raise AttributeError(f"self.{self.name} has no rows before setup() is called")

    def rows(self, count: int) -> Any:
        """Return the rows of so many new agents."""
        if isinstance(self.start, bool | int | float | np.number | np.bool_ | np.ndarray):
            return np.full((count, *np.shape(self.start)), self.start)
        return [copy.deepcopy(self.start) for _ in range(count)]


@per_class
def declared_in(cls: type) -> list[PerAgent]:
    """Return a class's per-agent attributes."""
    attributes = {key: value for base in reversed(cls.__mro__) for key, value in vars(base).items()}
    return [value for value in attributes.values() if type(value) is PerAgent]


def is_per_agent(component: object, value: Any) -> bool:
    """Return whether `value` is itself one of a component's `PerAgent` attributes."""
    return any(value is getattr(component, rows.name) for rows in declared_in(type(component)))


def start_rows(component: object, count: int) -> None:
    """Give a component's per-agent attributes their first `count` rows."""
    vars(component).update({rows.name: rows.rows(count) for rows in declared_in(type(component))})


def add_rows(component: object, have: int, count: int, parent_rows: Array | None) -> None:
    """Add rows for newborns to the `have` that there are. A parent's row is -1 if it has none."""
    for declared in declared_in(type(component)):
        old, new = _rows_of(component, declared, have), declared.rows(count)
        if isinstance(old, np.ndarray):
            new = np.array(np.broadcast_to(new, (count, *old.shape[1:])), old.dtype)
        if declared.inherit and parent_rows is not None:
            heirs = np.flatnonzero(parent_rows >= 0)
            if isinstance(old, np.ndarray):
                new[heirs] = old[parent_rows[heirs]]
            else:
                for heir in heirs:
                    new[heir] = copy.deepcopy(old[parent_rows[heir]])
        joined = np.concatenate([old, new]) if isinstance(old, np.ndarray) else [*old, *new]
        setattr(component, declared.name, joined)


def keep_rows(component: object, keep: Array) -> None:
    """Drop the rows of the agents that the mask leaves out."""
    for declared in declared_in(type(component)):
        setattr(component, declared.name, kept(_rows_of(component, declared, len(keep)), keep))


def kept(rows: Any, keep: Array) -> Any:
    """Return the rows of an array or list that a mask keeps."""
    return (
        rows[keep] if isinstance(rows, np.ndarray) else [*itertools.compress(rows, keep.tolist())]
    )


def call_hook(component: object, name: str, agents: Array) -> None:
    """Call `born` or `died`, if the class defines it."""
    if inspect.isfunction(hook := getattr(type(component), name, None)):
        hook(component, agents)


def refuse_stale_rows(component: Any, count: int, followed: Any = ()) -> None:
    """Raise `RunFailed` for an array with a row per agent that nothing would keep in step."""
    cls = type(component)
    if count < 2 or any(inspect.isfunction(getattr(cls, name, None)) for name in ("born", "died")):
        return
    followed = {*followed, *(declared.name for declared in declared_in(cls))}
    for name, value in component.get_state().items():
        if isinstance(value, np.ndarray) and value.shape[:1] == (count,) and name not in followed:
            raise RunFailed(
                f"Agents are born or die, and {cls.__name__}.{name} has a row for each that would "
                f"not follow. Write `{name} = PerAgent(0.0)` in the class, or define born(agents) "
                "and died(agents), which may do nothing."
            )


def _rows_of(component: object, declared: PerAgent, count: int) -> Any:
    rows = getattr(component, declared.name)
    size = (len(rows),) if isinstance(rows, list) else getattr(rows, "shape", ())[:1]
    if size != (count,):
        raise RunFailed(
            f"{type(component).__name__}.{declared.name} is declared as PerAgent, so it must stay "
            f"an array or list of {count:,} rows. simsweep adds and removes them itself."
        )
    return rows
