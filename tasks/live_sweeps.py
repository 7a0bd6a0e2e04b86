"""The sweeps that this process coordinates, which tasks find by their output folder.

A task's arguments are plain data. The folder's lock and the jobs' connections cannot be.
"""

from typing import NamedTuple

from sim_core.cluster.attempts import RayAttempts
from sim_core.cluster.jobs_api import Cluster
from sim_core.sweep.coordinator import SweepCoordinator
from sim_core.sweep.packing import Pack


class LiveSweep(NamedTuple):
    """A sweep's coordinator, its cluster and jobs, its packs by number, and what is yet to log."""

    sweep: SweepCoordinator
    cluster: Cluster
    attempts: RayAttempts
    packs: dict[int, Pack]
    notices: list[str]

    def next_round(self) -> list[int]:
        """Take up the packs of the sweep's next round, and return their numbers."""
        if not self.sweep.rounds.advance():
            return []
        self.packs.clear()
        self.packs.update({pack.number: pack for pack in self.sweep.packs()})
        return list(self.packs)


live_sweeps: dict[str, LiveSweep] = {}
