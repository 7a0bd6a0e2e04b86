import json
import time

import pytest

from sim_core.cluster.ahead import jobs_ahead
from sim_core.resolve.planner import resolve
from sim_core.store import layout
from sim_core.store.disk import Folder
from sim_core.sweep.coordinator import Options, own
from sim_core.sweep.permit_scheduler import Halt
from sim_core.sweep.supervision import attempt_pack
from tests.support.command import wait_until
from tests.support.experiments import rule_game
from tests.support.inline import ThreadJob


class Threads:
    """A cluster with `cores` threads. Further jobs stay in its queue."""

    def __init__(self, folder, cores, up=True):
        self.errors, self.started, self.queued = [], [], []
        self.answers = lambda: up
        self._folder, self._cores = folder, cores

    def submit(self, label, action, out, attempt):
        if len(self.started) == self._cores:
            return Queued(self.queued)
        self.started.append(ThreadJob(self._folder, attempt, self.errors))
        return self.started[-1]


class Queued:
    def __init__(self, queue):
        queue.append(self)
        self.stop = lambda: queue.remove(self)


@pytest.fixture
def owned(tmp_path):
    (file := tmp_path / "e.json").write_text(json.dumps(rule_game()))
    options = Options(workers=3, runs_per_job=1)
    with own(Folder(tmp_path / "out"), resolve(file).plan, options, print) as sweep:
        yield sweep


def test_a_job_ahead_starts_no_run_until_taken_over_and_none_is_left_behind(owned):
    cluster, packs = Threads(owned.folder, cores=2), owned.packs()
    with jobs_ahead(owned, cluster, packs) as waiting:
        assert (list(waiting), len(cluster.queued)) == (packs[:3], 1)
        lines = [waiting[pack].attempt.line for pack in packs[:2]]
        wait_until(lambda: all(line.connection for line in lines))
        taken = waiting.pop(packs[0])
        attempt_pack(owned, packs[0], lambda attempt: taken.job, taken.attempt)
        time.sleep(0.1)
        assert (owned.tally().ended, lines[1].heard) == (1, 0)
    wait_until(lambda: not any(job.is_alive() for job in cluster.started))
    assert (cluster.queued, cluster.errors, owned.tally().ended) == ([], [], 1)
    assert not owned.folder.names(layout.JOBS)


def test_a_job_that_is_taken_over_as_the_sweep_stops_is_ended(owned):
    (pack, *_), cluster = owned.packs(), Threads(owned.folder, cores=1)
    with jobs_ahead(owned, cluster, [pack]) as waiting:
        attempt, job = waiting.pop(pack)
        wait_until(lambda: attempt.line.connection)
        owned.stop(Halt("interrupted", "Interrupted."))
        attempt_pack(owned, pack, lambda name: job, attempt)
    assert not owned.folder.names(layout.JOBS)
    wait_until(lambda: not job.is_alive())


def test_nothing_is_submitted_ahead_to_a_cluster_that_is_still_starting(owned):
    with jobs_ahead(owned, Threads(owned.folder, cores=2, up=False), owned.packs()) as waiting:
        assert not waiting
