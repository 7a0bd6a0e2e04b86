"""The rule of the minimal naming game (Baronchelli et al. 2006)."""

from typing import Any

import numpy as np
from numpy.random import Generator

from sim_core.actions import Array
from sim_core.policies.policy import Actions, Decisions, Observations, Policy, Status

NONE = -1


class Inventory(Policy):
    """Keeps the names that it has heard and says one at random. After a match, it keeps that alone.

    It starts with the name `first`, or with none: it then makes one up when it has to speak.
    """

    must_act = True
    needs = ("heard", "last_own", "last_other", "turns")
    fixed = ("first",)

    first: Any = None

    descriptions = {"first": "The name that it knows at the start"}

    def check(self) -> None:
        if self.first is not None:
            self.action_type.encode(self.first)

    def setup(self) -> None:
        first = NONE if self.first is None else self.action_type.encode(self.first)
        self.held = np.full((len(self.agents), 1), first)  # Each row's names, then NONE.

    def decide(self, seen: Observations, rng: Generator) -> Actions:
        rows, heard, other = self.rows_of(seen.agents), seen["heard"], seen["last_other"]
        matched = (other != NONE) & (other == seen["last_own"])
        self.held[rows[matched]] = NONE
        self.held[rows[matched], 0] = other[matched]
        if not seen["turns"]:
            self._add(rows, other)
        counts = (self.held[rows] != NONE).sum(1)
        names = self.held[rows, (rng.random(len(rows)) * counts).astype(int)]
        inventing = (counts == 0) & (heard == NONE)
        names[inventing] = self.action_type.sample(int(inventing.sum()), rng)
        self._add(rows[inventing], names[inventing])
        names = np.where(self._add(rows, heard), heard, names)
        # A listener that knew no name has none to answer with.
        return Decisions(names, np.where(names == NONE, Status.IDLE, Status.OK).astype(np.uint8))

    def _add(self, rows: Array, names: Array) -> Array:
        """Give each row its name, unless that is `NONE`, and return which had theirs already."""
        held, given = self.held[rows], names != NONE
        known: Array = given & (held == names[:, None]).any(1)
        new = given & ~known
        places = (held[new] != NONE).sum(1)
        if places.max(initial=0) == self.held.shape[1]:
            self.held = np.hstack([self.held, np.full_like(self.held, NONE)])
        self.held[rows[new], places] = names[new]
        return known
