import math
import time

import pytest

from benchmarks.fake_model import by_prompt
from sim_core.job.committer import Committer
from sim_core.store.disk import Folder
from sim_core.store.opening import open_view
from tests.support.command import wait_until
from tests.support.experiments import model_game


@pytest.mark.parametrize(
    ("busy", "slack", "committed"), [(False, math.inf, [1]), (True, math.inf, []), (True, 0, [1])]
)
def test_a_commit_that_is_due_waits_for_a_lull_until_its_slack_is_over(
    busy, slack, committed, server, sweep, tmp_path, monkeypatch
):
    committers, looks, steps = [], [], []

    class Patient(Committer):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.slack = math.inf
            committers.append(self)

    def process_time():
        looks.append(None)
        return time.monotonic() if busy else 0.0

    def look_at_the_store_in_step_two(seen):
        if seen.step == 2:
            committers[0].slack = slack
            enough = len(looks) + 6
            wait_until(lambda: len(looks) > enough)
            states = open_view(Folder(tmp_path / "out")).catalog.states
            steps.extend(state.progress.step for state in states.values())
        return by_prompt(seen)

    monkeypatch.setattr("sim_core.job.committer.SHORTEST_INTERVAL_S", 0)
    monkeypatch.setattr("sim_core.job.runner.TICK_S", 0.02)
    monkeypatch.setattr("sim_core.job.runner.Committer", Patient)
    monkeypatch.setattr("sim_core.job.runner.process_time", process_time)
    server.behaviour = look_at_the_store_in_step_two
    assert sweep(model_game(server, agents=1, steps=2)).run["status"] == "done"
    assert steps == committed
