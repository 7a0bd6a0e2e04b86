"""The live objects that a flow run works with. They cannot be parameters, which Prefect stores."""

from contextvars import ContextVar
from typing import NamedTuple

from sim_core.cluster.ahead import Waiting
from sim_core.cluster.jobs_api import Cluster
from sim_core.sweep.coordinator import SweepCoordinator
from sim_core.sweep.packing import Pack


class Context(NamedTuple):
    """A sweep that this process owns, its cluster, its packs by number, and what is yet to log.

    `waiting` has the jobs that were submitted ahead, and that no task has taken over.
    """

    sweep: SweepCoordinator
    cluster: Cluster
    packs: dict[int, Pack]
    notices: list[str]
    waiting: dict[Pack, Waiting]


current: ContextVar[Context] = ContextVar("simsweep")
