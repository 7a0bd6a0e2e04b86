"""Kills of sweeps over outside envs, with the local engine's real processes."""

import pytest

from tests.support.command import everything_in, wait_until

PACED = """
import os, time
from simsweep import Module

class Pace(Module):
    repeatable = False  # It is, but the dry run would add to its log.

    def advance(self):
        with open("steps.log", "a") as log:
            print(self.now.step, file=log)
        time.sleep(0.02 if os.path.exists("slow") else 0)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("world", "learner"),
    [
        ({"gymnasium": {"id": "FrozenLake-v1"}}, "q_learning"),
        ({"pettingzoo": {"id": "mpe2.simple_spread_v4", "kwargs": {"N": 2}}}, "random"),
    ],
    ids=["gymnasium and a learner", "pettingzoo"],
)
def test_a_killed_sweep_over_an_outside_env_resumes_to_the_same_digests(world, learner, lab, sweep):
    agents = {"one": {"count": 1, "policy": learner}, "other": {"count": 1, "policy": "random"}}
    experiment = {"steps": 600, "environment": {**world, "pace": {}}, "agents": agents}
    lab.write({**experiment, "plugins": ["plugin.py"]}, plugin=PACED)
    slow, log = lab.folder / "slow", lab.folder / "steps.log"
    slow.touch()
    running = lab.start()
    running.until(lambda: len(list(lab.out.glob("store/commits/*/[0-9]*"))) > 1)
    running.process.kill()
    running.finish()
    wait_until(lambda: not running.survivors())
    slow.unlink()
    log.unlink()
    lab.run()
    assert int(log.read_text().split()[0]) > 1
    assert everything_in(lab.out) == everything_in(sweep(experiment, out="clean", plugin=PACED).out)
