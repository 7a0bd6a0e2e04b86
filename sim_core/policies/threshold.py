"""Schelling's rule."""

from typing import Annotated

import numpy as np
from numpy.random import Generator
from pydantic import Field

from sim_core.actions import Choice
from sim_core.policies.policy import Actions, Observations, Policy


class Threshold(Policy):
    """Moves if it has no neighbours, or fewer than the share `homophily` of them are alike."""

    must_act = True
    needs = ("alike", "neighbours")

    homophily: Annotated[float, Field(ge=0, le=1)] = 0.4

    descriptions = {
        "homophily": "The share of like neighbours that an agent wants. With fewer, it moves"
    }

    def check(self) -> None:
        if self.action_type != Choice(["stay", "move"]):
            raise ValueError("it needs a world whose actions are stay and move")

    def decide(self, seen: Observations, rng: Generator) -> Actions:
        with np.errstate(all="ignore"):  # Without neighbours the share is NaN, and not enough.
            content = seen["alike"] / seen["neighbours"] >= self.homophily
        moves: Actions = (~content).view(np.int8)
        return moves
