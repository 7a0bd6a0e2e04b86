"""Who is alive in a run, with each agent's group, birth, parent and persona."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from sim_core.actions import Array
from sim_core.errors import RunFailed, brief, suggest
from sim_core.experiment.personas import FLAGS

NO_PARENT = -1

Cells = dict[str, str]


class PersonaSource(Protocol):
    """Makes a run's personas. `kinds` has each attribute's type: int, float, bool or str."""

    @property
    def kinds(self) -> Mapping[str, type]: ...

    def cast(self, group: str, count: int, earlier: int) -> list[Cells]:
        """Return `count` personas for a group that has had `earlier` ones, or none."""

    def hidden(self, group: str) -> frozenset[str]:
        """Return the attributes that a group's prompts do not list."""


class Lives(NamedTuple):
    """Rows of the table `agents`. `personas` is empty, or has one for each."""

    agents: Array
    group: Array
    personas: list[Mapping[str, str]]
    born: Array | None = None
    parent: Array | None = None
    died: int | None = None


class Census:
    """`alive` has the numbers of the living in ascending order, and `group` their groups' places.

    Its arrays are replaced, never changed. `changes` counts the calls of `add` and `drop`.
    """

    def __init__(self, groups: Mapping[str, range], personas: PersonaSource | None) -> None:
        self.founders = groups
        self.groups: dict[str, Any] = dict(groups)
        self.size = self.ever = sum(map(len, groups.values()))
        self.changes = 0
        self.has_changed_in_step = False
        self._ended: list[Lives] = []
        self._source = personas
        self._born_into: dict[str, int] = {}
        self._of_step: tuple[Array, Array] | None = None
        self._columns: dict[str, Array] = {}

    @functools.cached_property
    def alive(self) -> Array:
        return _frozen(np.arange(self.size))

    @functools.cached_property
    def group(self) -> Array:
        sizes = [*map(len, self.founders.values())]
        return np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)

    @functools.cached_property
    def _born(self) -> Array:
        return np.zeros(self.size, np.int64)

    @functools.cached_property
    def _parent(self) -> Array:
        return np.full(self.size, NO_PARENT)

    @functools.cached_property
    def cells(self) -> dict[int, Cells]:
        """The personas of the living who have one."""
        return {
            agent: persona
            for group, agents in (self.founders.items() if self._source else ())
            for agent, persona in zip(agents, self._cast(group, len(agents), 0), strict=False)
        }

    def __contains__(self, agent: Any) -> bool:
        if isinstance(agent, bool) or not isinstance(agent, int | np.integer):
            return False
        if not self.changes:
            return bool(0 <= agent < self.size)
        return bool(0 <= agent < self.ever and rows_in(self.alive, agent) >= 0)

    def why_not(self, agent: Any) -> str:
        """Return in words why `agent` is not among the living."""
        if (
            isinstance(agent, int | np.integer)
            and type(agent) is not bool
            and 0 <= agent < self.ever
        ):
            return f"agent {agent} is dead."
        agent = agent.item() if isinstance(agent, np.generic) else agent
        return f"there is no agent {brief(agent)}. Agents are 0 to {self.ever - 1}."

    def group_of(self, agent: int) -> str:
        """Return the name of a living agent's group."""
        row = rows_in(self.alive, agent) if self.changes else agent
        return list(self.groups)[int(self.group[row])]

    def parents_of(self, agents: Array) -> Array:
        """Return the parents of `agents`, and `NO_PARENT` for one that is dead or has none."""
        parents: Array = np.append(self._parent, NO_PARENT)[rows_in(self.alive, agents)]
        return parents

    def personas_of(self, agents: Any) -> list[Cells]:
        """Return a persona for each of `agents`, or none if nobody has one."""
        found = [self.cells.get(int(agent), {}) for agent in agents] if self.cells else []
        return found if any(found) else []

    def hidden(self, group: str) -> frozenset[str]:
        """Return the attributes that a group's prompts do not list."""
        return self._source.hidden(group) if self._source else frozenset()

    def attributes(self) -> Mapping[str, type]:
        """Return the types of the personas' attributes."""
        return self._source.kinds if self._source else {}

    def column(self, name: str) -> Array:
        """Return an attribute of the living. Where an agent lacks it, it is NaN, false or ''."""
        if name not in (kinds := self.attributes()):
            raise KeyError(f"no persona has {brief(name)}. {suggest(name, kinds)}")
        if name not in self._columns:
            self._columns[name] = self._typed(name, self.alive)
        return self._columns[name]

    def of_step(self) -> tuple[Array, Array]:
        """Return all who have been alive at some time in this step, and their groups."""
        return self._of_step or (self.alive, self.group)

    def add(self, group: str, count: int, parents: Array | None, step: int) -> Array:
        """Return the numbers of `count` newborns."""
        agents, place = _frozen(self.ever + np.arange(count)), list(self.groups).index(group)
        earlier = len(self.founders[group]) + self._born_into.get(group, 0)
        self.cells.update(zip(agents.tolist(), self._cast(group, count, earlier), strict=False))
        everyone, groups = self.of_step()
        own = np.full(count, place, np.int32)
        self._of_step = np.concatenate([everyone, agents]), np.concatenate([groups, own])
        self._born_into[group] = self._born_into.get(group, 0) + count
        new = (
            agents,
            own,
            np.full(count, step),
            np.full(count, NO_PARENT) if parents is None else parents,
        )
        self._columns = {
            name: np.concatenate([values, self._typed(name, agents)])
            for name, values in self._columns.items()
        }
        self.ever += count
        self._replace([*map(np.concatenate, zip(self._arrays(), new, strict=True))], [place])
        return agents

    def drop(self, keep: Array, step: int) -> None:
        """Keep those of the living that the mask keeps. `end_step` gives the others' rows."""
        self._of_step = self.of_step()
        self._ended.append(dead := self.lives(~keep)._replace(died=step))
        for agent in dead.agents.tolist() if self.cells else ():
            self.cells.pop(agent, None)
        self._columns = {name: values[keep] for name, values in self._columns.items()}
        self._replace([array[keep] for array in self._arrays()], np.unique(dead.group).tolist())

    def lives(self, chosen: Array | slice = slice(None)) -> Lives:
        """Return the rows of the living, or of those that a mask has `chosen`."""
        agents, group, born, parent = (array[chosen] for array in self._arrays())
        return Lives(agents, group, [*map(dict, self.personas_of(agents))], born, parent)

    def end_step(self) -> list[Lives]:
        """Return the rows of those who have died since the last call."""
        ended, self._ended, self._of_step = self._ended, [], None
        self.has_changed_in_step = False
        return ended

    def get_state(self) -> tuple[Any, ...] | None:
        """Return what a checkpoint must hold, which is nothing while the founders are all."""
        if not self.changes:
            return None
        changed = [n for n, of in enumerate(self.groups.values()) if type(of) is not range]
        return [*self._arrays()], changed, self.ever, self._born_into, self.cells

    def set_state(self, state: tuple[Any, ...] | None) -> None:
        """Take back what `get_state` returned."""
        if state:
            arrays, changed, self.ever, self._born_into, self.cells = state
            self._columns = {}
            self._replace(arrays, changed)
        self.end_step()

    def _arrays(self) -> tuple[Array, ...]:
        return self.alive, self.group, self._born, self._parent

    def _replace(self, arrays: list[Array], changed_groups: list[int]) -> None:
        self.alive, self.group, self._born, self._parent = map(_frozen, arrays)
        self.size, names = len(self.alive), list(self.groups)
        for place in changed_groups:
            self.groups[names[place]] = _frozen(self.alive[self.group == place])
        self.changes, self.has_changed_in_step = self.changes + 1, True

    def _cast(self, group: str, count: int, earlier: int) -> list[Cells]:
        return self._source.cast(group, count, earlier) if self._source else []

    def _typed(self, name: str, agents: Array) -> Array:
        kind = self.attributes()[name]
        texts = [self.cells.get(agent, {}).get(name, "") for agent in agents.tolist()]
        if kind is bool:
            return np.array([FLAGS.get(text.lower(), False) for text in texts], bool)
        return np.array([text or math.nan for text in texts] if kind is float else texts, kind)


def rows_in(agents: Array, wanted: Any) -> Any:
    """Return where `wanted` are among the ascending `agents`, and -1 for any that is not."""
    if not len(agents):
        return np.full(np.shape(wanted), -1)[()]
    rows = np.minimum(agents.searchsorted(wanted), len(agents) - 1)
    return np.where(agents[rows] == wanted, rows, -1)[()]


def as_agents(given: Any, where: str) -> Array:
    """Return one agent or several as an array of numbers. Raises `RunFailed`."""
    is_plain = isinstance(given, np.ndarray | list | tuple | str) or not hasattr(given, "__iter__")
    agents = np.ravel(given if is_plain else sorted(given) if isinstance(given, set) else [*given])
    if agents.dtype.kind not in "iu" and agents.size:
        hint = " For a mask, give self.alive[mask]." * (agents.dtype == bool)
        raise RunFailed(f"{where} takes the numbers of agents, not {brief(given)}.{hint}")
    return agents.astype(np.int64)


def _frozen(array: Array) -> Array:
    array.flags.writeable = False
    return array
