from typing import Any

import numpy as np
from numpy.random import Generator

from simsweep import Array, Choice, Module, Observations, PerAgent, Policy


class Pasture(Module):
    """Sheep eat grass, and wolves eat sheep. A move costs energy, and at none an animal dies."""

    cell, energy = PerAgent(0, inherit=True), PerAgent(0.0, inherit=True)
    is_wolf = PerAgent(False, inherit=True)

    side: int = 50
    regrowth: int = 20
    gain: dict[str, float] = {"sheep": 4, "wolves": 8}
    fertility: dict[str, float] = {"sheep": 0.08, "wolves": 0.03}
    descriptions = {
        "side": "The number of cells along a side of the pasture",
        "regrowth": "The number of steps until eaten grass is back",
        "gain": "The energy that a meal gives, by group",
        "fertility": "An animal's chance of breeding in a step, by group",
        "sheep": "The number of living sheep",
        "wolves": "The number of living wolves",
    }

    def action_type(self) -> Choice:
        return Choice(["north", "south", "west", "east"])

    def setup(self) -> None:
        grid = np.arange(self.side**2).reshape(self.side, self.side)
        self.beside = np.stack([np.roll(grid, n, a).ravel() for a in (0, 1) for n in (1, -1)], 1)
        self.bare_for = np.maximum(self.rng.integers(-self.regrowth, self.regrowth, grid.size), 0)
        self.is_wolf[self.rows_of(self.groups["wolves"])] = True
        self.cell = self.rng.integers(grid.size, size=self.n_agents)
        self.energy = 2 * self.rng.random(self.n_agents) * self.of_each(self.gain)

    def observe(self) -> dict[str, Any]:
        """Sheep shun wolves and seek grass. Wolves seek sheep."""
        lure = np.zeros((2, self.side**2), np.int8)
        lure[0, self.bare_for == 0] = 1
        lure[0, self.cell[self.is_wolf]], lure[1, self.cell[~self.is_wolf]] = -1, 1
        return {"lure": lure.take(self.beside[self.cell] + self.is_wolf[:, None] * self.side**2)}

    def act(self, agents: Array, actions: Array) -> None:
        rows, prey = self.rows_of(agents), self.one_per_cell(~self.is_wolf)  # Wolves are quicker.
        self.cell[rows] = self.beside[self.cell[rows], actions]
        sheep, wolves = self.one_per_cell(~self.is_wolf), self.one_per_cell(self.is_wolf)
        grazed, hunted = (sheep >= 0) & (self.bare_for == 0), (prey >= 0) & (wolves >= 0)
        self.bare_for = np.where(grazed, self.regrowth, np.maximum(self.bare_for - 1, 0))
        self.energy -= 1
        self.energy[sheep[grazed]] += self.gain["sheep"]
        self.energy[wolves[hunted]] += self.gain["wolves"]
        self.energy[prey[hunted]] = -1
        self.remove(self.alive[self.energy < 0])
        breeds = self.rng.random(self.n_agents) < self.of_each(self.fertility)
        self.energy[breeds] /= 2  # The other half is the newborn's.
        parents, are_wolves = self.alive[breeds], self.is_wolf[breeds]
        for group, own in (("sheep", parents[~are_wolves]), ("wolves", parents[are_wolves])):
            self.spawn(group, len(own), parents=own)

    def one_per_cell(self, among: Array) -> Array:
        """Return, for each cell, the row of a random one of these animals in it, or -1."""
        rows, found = self.rng.permutation(np.flatnonzero(among)), np.full(self.side**2, -1)
        found[self.cell[rows]] = rows
        return found

    def of_each(self, by_group: dict[str, float]) -> Array:
        return np.where(self.is_wolf, by_group["wolves"], by_group["sheep"])

    def metrics(self) -> dict[str, Any]:
        return {group: len(animals) for group, animals in self.groups.items()}


class Forager(Policy):
    """Moves to the neighbouring cell that lures it most, or to a random one of those."""

    def decide(self, seen: Observations, rng: Generator) -> Array:
        best: Array = (seen["lure"] + rng.random((len(seen), 4))).argmax(axis=1)
        return best
