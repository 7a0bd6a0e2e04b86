"""Between Gymnasium's spaces and simsweep's actions and observations."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from sim_core import actions
from sim_core.actions import LARGEST_EXACT, LARGEST_SINGLE, Array, Integer
from sim_core.errors import RunFailed, brief

MASK = "action_mask"

_ARRAYS = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


class Moves:
    """One action `type` for all agents, whose own spaces may differ. Raises `ValueError`.

    Discrete spaces share the range that covers them all, of which each agent has its `own` part.
    Where other spaces differ, an action has a member for each, and `members` says whose is which.
    """

    def __init__(self, each: Sequence[Any], names: Sequence[str], labels: list[str] | None) -> None:
        self._spaces = each
        self._names = names
        self.own: Array | None = None
        self.members: list[str] | None = None
        self.type: actions.ActionType
        self.discrete = all(isinstance(space, spaces.Discrete) for space in each)
        if self.discrete:
            self._ranges = [range(int(s.start), int(s.start) + int(s.n)) for s in each]
            low, stop = min(r.start for r in self._ranges), max(r.stop for r in self._ranges)
            self.width = stop - low
            if labels and len(labels) != self.width:
                raise ValueError(f"there are {len(labels)} labels for {self.width} actions")
            self.type = actions.Choice(labels) if labels else Integer(low, stop - 1)
            self._low, self._shift = low, low - self.type.low
            if len(set(self._ranges)) > 1:
                self.own = np.array([np.isin(range(low, stop), own) for own in self._ranges])
        elif labels:
            raise ValueError(f"labels are for Discrete actions, unlike {brief(each[0])}")
        elif all(space is each[0] or space == each[0] for space in each):
            self.type = actions.Structured(_listed(_layout(each[0])))
        else:
            self.members = [names[each.index(space)] for space in each]
            layouts = dict(zip(self.members, map(_layout, each), strict=True))
            self.type = actions.Structured(layouts)

    def type_of(self, agents: Sequence[int]) -> actions.ActionType:
        """Return the agents' own type if they have one space, and else the `type` of all."""
        if not (len(agents) and self._is_narrow(agents)):
            return self.type
        if isinstance(self.type, actions.Choice):
            own = self._ranges[agents[0]]
            return actions.Choice(self.type.labels[own.start - self._low : own.stop - self._low])
        space = self._spaces[agents[0]]
        is_discrete = isinstance(space, spaces.Discrete)
        own_type: actions.ActionType = _layout(space)
        return own_type if is_discrete else actions.Structured(_listed(own_type))

    def widened(self, agent: int, code: Any) -> Any:
        """Return, in the array form of `type`, an action in that of the agent's own type."""
        if isinstance(self.type, actions.Choice):
            return code + self._ranges[agent].start - self._low
        if not (self.members and isinstance(self.type, actions.Structured)):
            return code
        row, first = np.clip(0, self.type.low, self.type.high), 0
        for member, layout in self.type.parts.items():
            if member == self.members[agent]:
                row[first : first + np.size(code)] = code
            first += len(actions.Structured(layout).leaves)
        return row.tolist()

    def own_part(self, agent: int, mask: Array) -> Array:
        """Return the part of a mask that is about the agent's own actions."""
        own = self._ranges[agent]
        return mask[own.start - self._low : own.stop - self._low]

    def _is_narrow(self, agents: Sequence[int]) -> bool:
        first = self._spaces[agents[0]]
        differ = self.own is not None or self.members is not None
        return differ and all(self._spaces[agent] == first for agent in agents)

    def for_env(self, agent: int, code: Any) -> Any:
        """Return an agent's action, given in array form, as its env takes it."""
        if not self.discrete:
            plain: Any = self.type.decode(code)
            return _value(
                self._spaces[agent], plain[self.members[agent]] if self.members else plain
            )
        if (action := int(code) + self._shift) not in self._ranges[agent]:
            raise RunFailed(
                f"Agent {agent} ({self._names[agent]}) chose {brief(self.type.decode(code))}, "
                f"which is not in its {self._spaces[agent]}. Its policy must heed action_mask."
            )
        return action

    def mask(self, agent: int, given: Any) -> Array:
        """Return an agent's legal actions. A mask that allows nothing counts as none."""
        own, row = self._ranges[agent], np.zeros(self.width, bool)
        if given is not None and np.shape(given) != (len(own),):
            raise RunFailed(
                f"The env's action_mask has not one value for each of {len(own)} actions."
            )
        legal = True if given is None or not np.any(given) else given
        row[own.start - self._low : own.stop - self._low] = legal
        return row


class Sight:
    """What agents see, without the masks that PettingZoo puts among their observations."""

    def __init__(self, each: Sequence[Any], *, masks: bool) -> None:
        self._masked = [masks and isinstance(s, spaces.Dict) and MASK in s.spaces for s in each]
        self.spaces = [
            _without_mask(space.spaces, spaces.Dict) if masked else space
            for space, masked in zip(each, self._masked, strict=True)
        ]
        distinct = {id(space): space for space in self.spaces}
        digits = {key: _digits(space) for key, space in distinct.items()}
        self._digits: list[Any] = [digits[id(space)] for space in self.spaces]
        counts = [of and math.prod(of[1]) for of in digits.values()]
        finite = [count for count in counts if count and count <= LARGEST_EXACT]
        self.n_states = max(finite) if len(finite) == len(counts) else None
        first = self.spaces[0]
        self._stacks = all(
            isinstance(s, _ARRAYS) and (s.shape, s.dtype) == (first.shape, first.dtype)
            for s in distinct.values()
        )

    def split(self, agent: int, observation: Any, info: Any) -> tuple[Any, Any]:
        """Return an observation proper, and the mask that came with it or None."""
        if self._masked[agent]:
            return _without_mask(observation, dict), observation[MASK]
        return observation, info.get(MASK) if info else None

    def rows(self, seen: Mapping[int, Any]) -> Any:
        """Return one array if the spaces allow, or else a list. Absent agents get 0 or None."""
        if not self._stacks:
            return [seen.get(agent) for agent in range(len(self.spaces))]
        space = self.spaces[0]
        rows = np.zeros((len(self.spaces), *space.shape), space.dtype)
        for agent, observation in seen.items():
            rows[agent] = observation
        return rows

    def state(self, agent: int, observation: Any) -> int:
        """Return the number of an observation in a finite space."""
        space, number = self.spaces[agent], 0
        values = [observation] if type(observation) is int else _numbers(space, observation)
        for value, low, size in zip(values, *self._digits[agent], strict=True):
            if not 0 <= value - low < size:
                raise RunFailed(f"The env's observation {brief(observation)} is not in {space}.")
            number = number * size + value - low
        return number


def count_numbers(space: Any) -> int:
    """Return how many numbers an element of the space has, as far as the space says."""
    if isinstance(space, spaces.Dict | spaces.Tuple | spaces.OneOf):
        return sum(map(count_numbers, _children(space)))
    return math.prod(space.shape or ())


def in_words(value: Any) -> str:
    """Return an observation as a prompt shows it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {in_words(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(in_words, value))}]"
    return f"{value:.5g}" if isinstance(value, float) else repr(value)


def _without_mask(members: Mapping[str, Any], kind: Any) -> Any:
    rest = {key: value for key, value in members.items() if key != MASK}
    return rest["observation"] if list(rest) == ["observation"] else kind(rest)


def _children(space: Any) -> Any:
    return space.spaces.values() if isinstance(space, spaces.Dict) else space.spaces


def _bounds(space: Any) -> tuple[Array, Array]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, int), np.ones(space.shape, int)
    size = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.asarray(space.start), np.asarray(space.start + (size - 1))


def _layout(space: Space[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _layout(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return list(map(_layout, space.spaces))
    if not isinstance(space, _ARRAYS):
        raise ValueError(
            f"its actions are of a {type(space).__name__} space. A world takes Discrete, Box, "
            "MultiDiscrete and MultiBinary actions, and a Dict or Tuple of those"
        )
    if count_numbers(space) > actions.MAX_PARTS:
        raise ValueError(f"its actions have more than the limit of {actions.MAX_PARTS:,} numbers")
    return _leaves(*_bounds(space))


def _leaves(low: Any, high: Any) -> Any:
    if low.ndim:
        return list(map(_leaves, low, high))
    if low.dtype.kind != "f":
        return Integer(max(int(low), -LARGEST_EXACT), min(int(high), LARGEST_EXACT))
    # By way of text, so that a single's -0.4 stays -0.4.
    least, most = max(float(str(low)), -LARGEST_SINGLE), min(float(str(high)), LARGEST_SINGLE)
    bounded = least > -LARGEST_SINGLE and most < LARGEST_SINGLE
    return (actions.Number if bounded else actions.OpenNumber)(least, most)


def _listed(layout: Any) -> Any:
    return layout if isinstance(layout, list | dict) else [layout]


def _value(space: Any, plain: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _value(part, plain[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_value, space.spaces, plain))
    if isinstance(space, spaces.Discrete):
        return plain
    return np.array(plain, space.dtype).reshape(space.shape)


def _digits(space: Any) -> tuple[list[int], list[int]] | None:
    """Return the least value and the number of values of each number, if those are finite."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = [digits for child in _children(space) if (digits := _digits(child))]
        if len(parts) < len(space.spaces):
            return None
        return [n for lows, _ in parts for n in lows], [n for _, sizes in parts for n in sizes]
    if not isinstance(space, _ARRAYS) or np.dtype(space.dtype).kind == "f":
        return None
    if count_numbers(space) > 1000:
        return None
    low, high = (list(map(int, bound.ravel())) for bound in _bounds(space))
    return low, [most - least + 1 for least, most in zip(low, high, strict=True)]


def _numbers(space: Any, value: Any) -> Iterator[int]:
    if isinstance(space, spaces.Dict):
        for key, part in space.items():
            yield from _numbers(part, value[key])
    elif isinstance(space, spaces.Tuple):
        for part, item in zip(space.spaces, value, strict=True):
            yield from _numbers(part, item)
    else:
        yield from map(int, np.ravel(value).tolist())
