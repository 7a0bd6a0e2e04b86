"""Residential segregation on a grid (Schelling 1971)."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from sim_core.actions import Array, Choice
from sim_core.env.module import Module
from sim_core.env.pictures import Grid

# The majority has the low half of a byte and the minority the high half, so one sum counts both.
EMPTY, MAJORITY, MINORITY = 0x00, 0x01, 0x10


class Schelling(Module):
    """Agents of two kinds live on a grid, and stay or move to a random empty cell.

    The grid does not wrap, and a cell has up to 8 neighbours. Movers leave at once, so each may
    take a cell that another has left. The run ends with the first step in which nobody moves.
    """

    fixed_population = True
    concurrent = True
    observes = ("alike", "neighbours")
    fixed = ("side", "minority")

    side: Annotated[int, Field(ge=1, le=20_000)] = 50
    minority: Annotated[float, Field(ge=0, le=1)] = 0.5

    descriptions = {
        "side": "The number of cells along each side of the grid",
        "minority": "The share of each group that is of the second kind",
        "similarity": (
            "The share of an agent's neighbours that are of its own kind, on average. The higher "
            "it is, the more segregated the grid"
        ),
        "moved": "The number of agents that moved in the step",
    }

    def check(self) -> None:
        if self.n_agents > self.side**2:
            raise ValueError(f"{self.n_agents} agents do not fit on a side of {self.side}")

    def action_type(self) -> Choice:
        return Choice(["stay", "move"])

    def setup(self) -> None:
        # The minority is spread evenly over the agents' numbers, and so over their groups.
        so_far = np.arange(self.n_agents + 1.0)
        so_far *= self.minority
        so_far += 0.5
        np.floor(so_far, out=so_far)
        in_minority = (so_far[1:] > so_far[:-1]).view(np.uint8)
        self.shift = in_minority << 2
        self.kind = np.uint8(MAJORITY) << self.shift
        self.cell = self.rng.permutation(self.side**2)[: self.n_agents].copy()
        self.grid = np.zeros(self.side**2, np.uint8)
        self.grid[self.cell] = self.kind
        self.moved = 0
        self._count_neighbours()

    def observe(self) -> Mapping[str, Any]:
        # Widened, so that a policy's arithmetic on the counts does not wrap around.
        return {"alike": self.alike.astype("i4"), "neighbours": self.neighbours.astype("i4")}

    def act(self, agents: Array, actions: Array) -> Array:
        movers = agents[(actions != 0).nonzero()[0]]
        self.moved = len(movers)
        if self.moved:
            self.grid[self.cell[movers]] = EMPTY
            empty = (self.grid == EMPTY).nonzero()[0]
            cells = self.cell[movers] = self.rng.choice(empty, self.moved, replace=False)
            self.grid[cells] = self.kind[movers]
            self._count_neighbours()
        shares: Array = self.alike / np.maximum(self.neighbours, 1)
        housed = int(np.count_nonzero(self.neighbours))
        self.similarity = float(shares.sum()) / housed if housed else None
        return shares

    def metrics(self) -> Mapping[str, Any]:
        return {"similarity": self.similarity, "moved": float(self.moved)}

    def done(self) -> bool:
        return not self.moved

    def picture(self) -> Grid:
        cells = self.grid.reshape(self.side, self.side)
        return Grid(cells, {MAJORITY: "majority", MINORITY: "minority"})

    def rules(self) -> str:
        return (
            "You live on a grid, among residents of two kinds, with up to 8 neighbours. In every "
            "step you may stay, or move to an empty cell picked at random. What you get is the "
            "share of your neighbours who are of your kind."
        )

    def describe(self, agent: int, seen: Mapping[str, Any]) -> str:
        return f"You have {seen['neighbours']} neighbours, {seen['alike']} of them of your kind."

    def alike_by(self) -> list[Array]:
        """Return all that `describe` tells agents apart by."""
        return [self.alike, self.neighbours]

    def _count_neighbours(self) -> None:
        grid = self.grid.reshape(self.side, self.side)
        padded = np.zeros((self.side + 2, self.side + 2), np.uint8)
        padded[1:-1, 1:-1] = grid
        columns = padded[:-2] + padded[1:-1] + padded[2:]
        around = (columns[:, :-2] + columns[:, 1:-1] + columns[:, 2:] - grid).take(self.cell)
        self.alike = (around >> self.shift) & 0x0F
        self.neighbours = (around & 0x0F) + (around >> 4)
