"""Submits a sweep's first jobs ahead of its flow, so that they and Prefect load side by side."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from sim_core.cluster.jobs_api import Cluster, RayJob
from sim_core.errors import StoreUnwritable
from sim_core.sweep.coordinator import Attempt, SweepCoordinator
from sim_core.sweep.packing import Pack

MOST_AHEAD = 16


class Waiting(NamedTuple):
    """A job that starts no run until a task takes it over."""

    attempt: Attempt
    job: RayJob


def submit_pack(sweep: SweepCoordinator, cluster: Cluster, pack: Pack, attempt: str) -> RayJob:
    """Submit the job of one attempt at a pack."""
    return cluster.submit(f"pack{pack.number}-{attempt}", "run", str(sweep.folder.root), attempt)


@contextlib.contextmanager
def jobs_ahead(
    sweep: SweepCoordinator, cluster: Cluster, packs: list[Pack]
) -> Iterator[dict[Pack, Waiting]]:
    """Give waiting jobs for the first `packs`, if the cluster is up. Those left in it are ended."""
    waiting: dict[Pack, Waiting] = {}
    try:
        for pack in packs[: min(sweep.options.workers, MOST_AHEAD)] if cluster.answers() else ():
            attempt = sweep.begin(pack.runs, watched=False, held=True)
            waiting[pack] = Waiting(attempt, submit_pack(sweep, cluster, pack, attempt.name))
        yield waiting
    finally:
        dismiss(sweep, waiting)


def dismiss(sweep: SweepCoordinator, waiting: dict[Pack, Waiting]) -> None:
    """End the waiting jobs."""
    while waiting:
        attempt, job = waiting.popitem()[1]
        with contextlib.suppress(StoreUnwritable):  # The next command seals what this one cannot.
            sweep.end(attempt)
        # Hanging up ends a job that has called. One that has not may sit in Ray's queue for long.
        if attempt.line.connection is None:
            job.stop()
