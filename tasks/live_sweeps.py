"""The sweeps that this process coordinates, which tasks find by their output folder.

A task's arguments are plain data. The folder's lock and the jobs' connections cannot be.
"""

from typing import NamedTuple

from sim_core.cluster.ahead import Waiting
from sim_core.cluster.jobs_api import Cluster
from sim_core.sweep.coordinator import SweepCoordinator
from sim_core.sweep.packing import Pack


class LiveSweep(NamedTuple):
    """A sweep's coordinator, its cluster, its packs by number, and what is yet to log.

    `waiting` has the jobs that were submitted ahead, and that no task has taken over.
    """

    sweep: SweepCoordinator
    cluster: Cluster
    packs: dict[int, Pack]
    notices: list[str]
    waiting: dict[Pack, Waiting]


live_sweeps: dict[str, LiveSweep] = {}
