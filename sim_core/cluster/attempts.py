"""Carries out attempts at a sweep's packs as Ray jobs."""

from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor

from sim_core.cluster.jobs_api import Cluster, RayJob
from sim_core.sweep.coordinator import SweepCoordinator
from sim_core.sweep.packing import Pack
from sim_core.sweep.supervision import attempt_pack

MOST_NAMED = 5


class RayAttempts:
    """Runs as many at once as the sweep has workers. `news` has, by pack, what is yet to log."""

    def __init__(self, sweep: SweepCoordinator, cluster: Cluster) -> None:
        self.news: dict[Pack, list[str]] = defaultdict(list)
        self._sweep, self._cluster = sweep, cluster
        self._threads = ThreadPoolExecutor(sweep.options.workers)
        self._under_way: dict[Pack, Future[None]] = {}

    def start(self, pack: Pack) -> Future[None]:
        """Start an attempt at `pack`, unless there is one that is not forgotten, and return it.

        It raises `JobDied`, or `ServiceError` if the cluster is gone.
        """
        if pack not in self._under_way:
            self._under_way[pack] = self._threads.submit(self._attempt, pack)
        return self._under_way[pack]

    def forget(self, pack: Pack) -> None:
        """Make way for the next attempt, once the last has ended."""
        self._under_way.pop(pack, None)

    def close(self) -> None:
        """Wait for the attempts that are under way."""
        self._threads.shutdown()

    def _attempt(self, pack: Pack) -> None:
        sweep = self._sweep
        if sweep.left_in(pack):
            self._cluster.wait_until_up(lambda: sweep.interrupted)
            attempt_pack(sweep, pack, lambda attempt: self._submit(pack, attempt))

    def _submit(self, pack: Pack, attempt: str) -> RayJob:
        sweep, news = self._sweep, self.news[pack]
        runs, label = sweep.left_in(pack), f"pack{pack.number}-{attempt}"
        saved = [p for run in runs if (p := sweep.view.progress(run)) and p.checkpoint]
        job = self._cluster.submit(label, "run", str(sweep.folder.root), attempt)
        news.append(f"Ray job {job.name} has {len(runs)} runs.")
        for one in saved[:MOST_NAMED]:
            file = one.checkpoint and one.checkpoint.name
            news.append(f"Run {one.run_id} resumes after step {one.step}, from {file}.")
        if len(saved) > MOST_NAMED:
            news.append(f"So do {len(saved) - MOST_NAMED} more runs.")
        return job
