from benchmarks.fake_model import by_prompt
from tests.support.experiments import model_game

HOARD = """
import time

import numpy as np
import psutil
from simsweep import Module


class Hoard(Module):
    repeatable = False

    def setup(self):
        self.held, self.cycle = np.ones(5_000_000), self
        time.sleep(0.05)

    def metrics(self):
        return {"mb": psutil.Process().memory_info().rss / 1e6}


class Litter(Hoard):
    def advance(self):
        cycle = [np.ones(100_000)]
        cycle.append(cycle)
"""
FEW_FILES = """
import resource

from simsweep import Module

resource.setrlimit(resource.RLIMIT_NOFILE, (100, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


class Unused(Module):
    pass
"""


def test_a_worker_lets_go_of_finished_runs(lab):
    game = {"steps": 1, "replicates": 40, "environment": "hoard", "plugins": ["hoard.py"]}
    lab.write(game | {"agents": {"all": {"policy": "idle"}}}, hoard=HOARD)
    lab.run("--workers", 1)
    assert max(run["mb"] for run in lab.rows("runs")) < 900  # All 40 hold 1,600.


def test_a_worker_lets_go_of_what_a_plug_in_leaves_in_each_step(lab):
    game = {"steps": 2000, "environment": "litter", "plugins": ["hoard.py"]}
    lab.write(game | {"agents": {"all": {"policy": "idle"}}}, hoard=HOARD)
    lab.run("--workers", 1)
    assert lab.rows("runs")[0]["mb"] < 1000  # All steps leave 1,600.


def test_calls_in_flight_may_outnumber_the_soft_limit_of_open_files(lab, server):
    server.behaviour = lambda seen: by_prompt(seen, delay=1.5)
    model = {"limits": {"concurrency": 150}}
    game = model_game(server, steps=1, replicates=75, model=model, plugins=["few.py"])
    lab.write(game, few=FEW_FILES)
    lab.run("--workers", 1, "--runs-per-job", 75)
    assert server.peak_in_flight > 100


def test_a_plain_sweep_imports_no_library_that_it_does_not_use(lab):
    lab.write({"steps": 1, "environment": "commons", "agents": {"all": {"policy": "random"}}})
    finished = lab.run(env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("| ")[2].strip() for line in finished.err.splitlines()}
    assert {"pyarrow", "uvloop"} <= imported
    assert not imported & {"distributed", "ray", "prefect", "litellm", "gymnasium"}
    assert finished.err.count(" pandas.core\n") == 1  # For the report, and in no job.
