"""Gives a row in the step to agents that were paid without taking part, as in a game of turns."""

from collections.abc import Iterable

import numpy as np

from sim_core.actions import Array
from sim_core.engine.population import Roster
from sim_core.policies.policy import Status


def with_bystanders(
    groups: Iterable[range], roster: Roster, actions: Array, status: Array | None, rewards: Array
) -> tuple[Roster, Array, Array | None]:
    """Return the step's roster, actions and status, with the absent who were paid as idle."""
    assert roster.present is not None
    involved = roster.present | (abs(rewards) > 0)  # Which NaN is not.
    if np.count_nonzero(involved) == len(roster.agents):
        return roster, actions, status
    wider, took_part = Roster(list(groups), involved), roster.present[involved]
    all_actions = np.zeros((len(took_part), *actions.shape[1:]), actions.dtype)
    all_actions[took_part] = actions
    all_status = np.full(len(took_part), Status.IDLE, np.uint8)
    all_status[took_part] = Status.OK if status is None else status
    return wider, all_actions, all_status
