"""What crosses between a run and its isolated policy, besides arguments and results.

Both ends are one job's, and of one release. Nothing here is stored.
"""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.random import Generator

from sim_core.actions import ActionType
from sim_core.env import streams
from sim_core.env.rows import Now


class Draws(NamedTuple):
    """Where the random streams that both ends hold have got to, and the global ones if used."""

    of_streams: list[tuple[Any, int]]
    of_globals: tuple[Any, ...] | None

    @classmethod
    def of(cls, held: Sequence[Generator], uses_globals: bool) -> "Draws":
        """Return the draws of this process."""
        marks = [(rng.bit_generator.state, _spawned(rng)) for rng in held]
        return cls(marks, streams.get_globals() if uses_globals else None)

    def follow(self, held: Sequence[Generator]) -> None:
        """Bring this process's streams to the same place."""
        for rng, (state, spawned) in zip(held, self.of_streams, strict=False):
            rng.bit_generator.state = state
            if (behind := spawned - _spawned(rng)) > 0:
                rng.spawn(behind)
        if self.of_globals:
            streams.set_globals(self.of_globals)


class HostRequest(NamedTuple):
    """An *order*: a call of the method `verb` of a `HostedPolicy`.

    A new `serial` in a `slot` replaces that slot's policy.
    """

    slot: int
    serial: int
    verb: str
    arguments: tuple[Any, ...]
    now: Now
    action_type: ActionType | None  # None for `NO_ACTION`, which a copy would not be.
    draws: Draws
    ends_step: bool


class Done(NamedTuple):
    """An order's pickled result, with the policy's checkpoint if one was due, and new `inputs`."""

    value: bytes
    draws: Draws
    checkpoint: bytes | None
    inputs: dict[str, str] | None = None


class Failed(NamedTuple):
    """An order raised. `error` is what the run fails with."""

    error: str


class Unknown(NamedTuple):
    """The host does not have this policy, as it has been restarted."""


class Query(NamedTuple):
    """A policy's use of its world in mid-order: pickled `(target, method, args, kwargs)`."""

    value: bytes
    draws: Draws


class QueryResult(NamedTuple):
    """What a `Query` gave or raised. `seen` is the pickled observations, if it changed them."""

    value: Any
    error: BaseException | None
    draws: Draws
    seen: bytes | None


class WorldReference(NamedTuple):
    """Stands for a part of the world, which stays in the run's process."""

    number: int
    kind: type


def generators_in(state: Any) -> list[Generator]:
    """Return the random streams that a state holds, at any depth."""
    memo: dict[int, Any] = {}
    copy.deepcopy(state, memo)
    return [value for value in memo.get(id(memo), ()) if isinstance(value, Generator)]


def _spawned(rng: Generator) -> int:
    return getattr(rng.bit_generator.seed_seq, "n_children_spawned", 0)


def members_of(policy: Any) -> dict[str, Any]:
    """Return what a policy's checkpoint must say of its group, once that has changed."""
    has_changed = not isinstance(policy.agents, range)
    return {"agents": policy.agents.copy(), "personas": policy.personas} if has_changed else {}
