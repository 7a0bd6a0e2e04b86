"""The agents that take part in a step, and where each group has its rows."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xxhash

from sim_core.actions import Array
from sim_core.env.census import Census
from sim_core.policies.policy import Status


@dataclass(slots=True)
class GroupSlice:
    """One group's present `agents`: their `rows` in an observation, and their `span` in a batch."""

    group: int
    agents: Array
    rows: slice | Array
    span: slice | Array
    shape: tuple[int, ...]


class ActiveAgents:
    """Those of `among` that are `present`. A run in which nobody comes or goes needs only one.

    They are `in_order` if each group's follow those of the last, as founders do.
    """

    def __init__(self, among: Array, group: Array, present: Array | None = None) -> None:
        self.among, self.present = among, present
        rows = None if present is None else np.flatnonzero(present)
        self.agents, self.group = (among, group) if rows is None else (among[rows], group[rows])
        self.agents.flags.writeable = False
        self.in_order = not np.count_nonzero(self.group[1:] < self.group[:-1])
        self.by_group, first = [], 0
        for index, count in enumerate(np.bincount(self.group).tolist()):
            span: slice | Array = slice(first, first := first + count)
            if count:
                span = span if self.in_order else np.flatnonzero(self.group == index)
                own = span if rows is None else rows[span]
                self.by_group.append(GroupSlice(index, self.agents[span], own, span, (count,)))
        self.all_ok = bytes(len(self.agents))
        self.hash = xxhash.xxh3_128_digest(self.agents.astype("<i8").tobytes())


class StepResult(NamedTuple):
    """The agents that had a part in a step, and their rows. Without `status`, all are `OK`."""

    active: ActiveAgents
    actions: Array
    status: Array | None
    rewards: Array


def the_living(census: Census) -> ActiveAgents:
    """Return all living agents. The founders are one object for runs that follow each other."""
    if census.changes:
        return ActiveAgents(census.alive, census.group)
    return _founders(tuple(census.founders.values()))


@functools.lru_cache(maxsize=1)
def _founders(groups: tuple[range, ...]) -> ActiveAgents:
    census = Census({str(place): agents for place, agents in enumerate(groups)}, None)
    return ActiveAgents(census.alive, census.group)


def with_bystanders(
    census: Census, result: StepResult, payments: Sequence[tuple[Array, Array]]
) -> StepResult:
    """Return the step with its `payments` added, and with all others who were paid as idle.

    The `result` has a reward for each of those that its agents are `among`.
    """
    active, actions, status, rewards = result
    everyone, group = census.of_step()
    total, took_part = np.full(len(everyone), math.nan), np.zeros(len(everyone), bool)
    rows = slice(None) if everyone is active.among else everyone.searchsorted(active.among)
    total[rows], took_part[rows] = rewards, True if active.present is None else active.present
    if payments:
        agents, amounts = map(np.concatenate, zip(*payments, strict=True))
        is_given = ~np.isnan(amounts)
        paid, amounts = everyone.searchsorted(agents[is_given]), amounts[is_given]
        total[paid[np.isnan(total[paid])]] = 0
        np.add.at(total, paid, amounts)
    involved = took_part | (abs(total) > 0)  # Which NaN is not.
    if np.count_nonzero(involved) == len(active.agents):
        return StepResult(active, actions, status, total[involved])
    took_part = took_part[involved]
    all_actions = np.zeros((len(took_part), *actions.shape[1:]), actions.dtype)
    all_actions[took_part] = actions
    all_status = np.full(len(took_part), Status.IDLE, np.uint8)
    all_status[took_part] = Status.OK if status is None else status
    wider = ActiveAgents(everyone, group, involved)
    return StepResult(wider, all_actions, all_status, total[involved])
