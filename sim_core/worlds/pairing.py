"""What the worlds share in which agents meet in random pairs."""

from typing import Annotated

import numpy as np
from pydantic import Field

from sim_core.actions import Array
from sim_core.env.module import Module

NOBODY = -1


# The underscore keeps the registry from offering it as a world.
class _InPairs(Module):
    """A meeting has a speaker and a listener. With `turns`, each has a step, in that order."""

    fixed_population = True

    pairs: Annotated[int, Field(ge=1)] | None = None
    turns: bool = False

    descriptions = {
        "pairs": "The number of pairs that meet at a time, by default as many as there can be",
        "meetings": "The number of meetings so far",
    }

    def check(self) -> None:
        if self.n_agents < 2 * (self.pairs or 1):
            raise ValueError(f"{self.n_agents} agents are too few for {self.pairs or 1} pair(s)")

    def setup(self) -> None:
        self.speakers = self.listeners = np.zeros(0, int)
        self.partner = np.full(self.n_agents, NOBODY)
        self.meetings = 0
        self.due = True  # Whether the next step begins new meetings.
        self.answering = False  # Whether it is the listeners' turn.

    def present(self) -> Array:
        self.meet()
        here = np.zeros(self.n_agents, bool)
        here[self.speakers] = not self.answering
        here[self.listeners] = self.answering or not self.turns
        return here

    def advance(self) -> None:
        self.answering = self.turns and not self.answering
        self.due = not self.answering
        self.meetings += self.due * len(self.speakers)

    def meet(self) -> None:
        """Draw the pairs if they are due. This waits until now, as events may change who hears."""
        if not self.due:
            return
        for name in ("speakers", "listeners", "partner", "due"):  # A tool may be the first to ask.
            self.on_undo(setattr, self, name, getattr(self, name))
        wanted, order = self.pairs or self.n_agents // 2, self.rng.permutation(self.n_agents)
        if self.world.hearing:
            self.speakers, self.listeners = self._within_earshot(order, wanted)
        else:
            self.speakers, self.listeners = order[:wanted], order[wanted : 2 * wanted]
        self.partner = np.full(self.n_agents, NOBODY)
        self.partner[self.speakers], self.partner[self.listeners] = self.listeners, self.speakers
        self.due = False

    def _within_earshot(self, order: Array, wanted: int) -> Array:
        free, found = np.ones(self.n_agents, bool), list[tuple[int, int]]()
        for speaker in order.tolist():
            if free[speaker] and len(found) < wanted:
                near = self.world.earshot(speaker, speaking=True)
                others = np.flatnonzero(free) if near is None else near[free[near]]
                others = others[self.world.hears(others, speaker) & (others != speaker)]
                if len(others):
                    found.append((speaker, int(self.rng.choice(others))))
                    free[list(found[-1])] = False
        return np.array(found, int).reshape(-1, 2).T.copy()
