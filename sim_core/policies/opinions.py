"""The classic rules by which opinions change."""

from typing import Annotated

import numpy as np
from numpy.random import Generator
from pydantic import Field

from sim_core.actions import Integer
from sim_core.policies.policy import Actions, Observations, Policy


class Averaging(Policy):
    """Takes the mean of the opinions that it hears, its own included (Hegselmann and Krause)."""

    must_act = True
    needs = ("heard_mean",)

    def decide(self, seen: Observations, rng: Generator) -> Actions:
        actions: Actions = seen["heard_mean"]
        return actions


class Compromise(Policy):
    """Moves the share `rate` of the way to an opinion closer than `threshold` (Deffuant et al.)."""

    must_act = True
    needs = ("opinion", "other_opinion")

    threshold: Annotated[float, Field(ge=0)] = 0.3
    rate: Annotated[float, Field(ge=0, le=1)] = 0.5

    descriptions = {
        "threshold": "How close another opinion must be to have any effect",
        "rate": "The share of the way that an agent moves towards such an opinion",
    }

    def decide(self, seen: Observations, rng: Generator) -> Actions:
        own, scale = seen["opinion"], self.action_type
        gap = seen["other_opinion"] - own
        move = np.where(abs(gap) < self.threshold, self.rate * gap, 0)
        if isinstance(scale, Integer):
            move = np.sign(move) * np.floor(abs(move) + 0.5)
        actions: Actions = np.clip(own + move, scale.low, scale.high).astype(scale.dtype)
        return actions
