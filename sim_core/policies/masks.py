"""Reads the observation `action_mask`, by which a world says which actions are legal right now."""

import json
from typing import Any, NamedTuple

import numpy as np

from sim_core.actions import ActionType, Array, Choice, Integer
from sim_core.errors import RunFailed
from sim_core.policies.policy import Actions, Decisions, Observations, Status


class LegalActions(NamedTuple):
    """The actions as one model agent is `shown` them, and those `allowed` unless all are."""

    shown: ActionType
    allowed: tuple[Any, ...] | None = None

    def describe(self) -> str:
        """Return the allowed actions in words."""
        if not self.allowed:
            return self.shown.describe()
        return "one of " + ", ".join(json.dumps(x, ensure_ascii=False) for x in self.allowed)

    def schema(self) -> dict[str, Any]:
        """Return the JSON schema of an allowed action."""
        whole = self.shown.schema()
        return {"type": whole["type"], "enum": list(self.allowed)} if self.allowed else whole


def mask_of(seen: Observations, action_type: ActionType) -> Array:
    """Return a row of truth values per agent, with a column per action. Raises `RunFailed`."""
    mask = np.asarray(seen["action_mask"], bool)
    if isinstance(action_type, Integer | Choice):
        width = action_type.high - action_type.low + 1
        if mask.shape in ((width,), (len(seen), width)):
            return np.broadcast_to(mask, (len(seen), width))
    raise RunFailed(
        "The observation 'action_mask' needs an Integer or a Choice, and one truth value for each "
        f"agent and action. It has the shape {mask.shape}."
    )


def unless_barred(actions: Array, mask: Array) -> Actions:
    """Return `actions`, with none for an agent whose mask allows nothing."""
    if (free := mask.any(axis=1)).all():
        return actions
    return Decisions(actions, np.where(free, Status.OK, Status.IDLE).astype(np.uint8))


def legal_actions(mask: Array, action_type: ActionType, shown: ActionType) -> LegalActions:
    """Return what one agent's mask allows, in the order in which it is `shown` the actions."""
    if mask.all():
        return LegalActions(shown)
    allowed = [action_type.decode(code) for code in np.flatnonzero(mask) + action_type.low]
    if isinstance(shown, Choice):
        allowed.sort(key=shown.labels.index)
    return LegalActions(shown, tuple(allowed))
