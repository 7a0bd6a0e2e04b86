"""Experiments whose classes and functions are defined where they are run."""

import functools
import json
import sys
import threading
import zipfile

import numpy as np
import pandas as pd
import pytest

import simsweep
from sim_core.errors import InputError
from tests.support.command import ROOT

SCRIPT = """
import dataclasses, json, sys
import numpy as np
import scipy.special
import simsweep
from helpers import doubled

@dataclasses.dataclass
class Setting:
    bonus: float

SETTING, WEIGHTS, NAMES = Setting(BONUS), np.arange(3.0), {"b", "a", "c"}

class Base(simsweep.Module):
    def metrics(self):
        return {"x": doubled(self.rate) + extra() + self.late}

class Walk(Base):
    rate: float = 1
    late: float = 0

def extra():
    return SETTING.bonus + WEIGHTS.sum() + len(NAMES) + scipy.special.expit(0)

Walk.late = 100.0
outcomes = {"twice": lambda t: 2 * t["runs"]["x"][0].as_py(), "one": lambda t: 1}
experiment = simsweep.Experiment(steps=2, environment=Walk, outcomes=outcomes)
results = simsweep.run(experiment, sweep={"rate": [1, 2]}, engine=sys.argv[1])
simsweep.bundle(results.out, "study.zip")
runs = results.table("runs").to_pydict()
reused = results.status()["runs"]["reused"]
print(json.dumps([str(results.out), reused, runs["twice"], runs["one"]]))
"""


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_script(lab, bonus, engine="local"):
    (lab.folder / "helpers.py").write_text("def doubled(x):\n    return 2 * x\n")
    (lab.folder / "study.py").write_text(SCRIPT.replace("BONUS", str(bonus)))
    finished = lab.spawn(sys.executable, "study.py", engine).finish()
    assert finished.code == 0, finished.err
    assert not lab.started[-1].survivors()
    return finished.json


@pytest.mark.slow
def test_a_scripts_definitions_travel_resume_and_are_bundled(lab):
    out, *rest = run_script(lab, 0.5)
    assert rest == [0, [218, 222], [1, 1]]
    assert run_script(lab, 0.5) == [out, 2, [218, 222], [1, 1]]
    edited, *rest = run_script(lab, 1.5)
    assert (edited != out, rest) == (True, [0, [220, 224], [1, 1]])
    (lab.folder / "helpers.py").unlink()
    assert simsweep.replay("study.zip", trust=True)["identical"]
    zipfile.ZipFile("study.zip").extractall("unzipped")
    again = simsweep.run("unzipped/experiment/experiment.yaml", "anew", engine="local")
    assert again.table("runs")["twice"].to_pylist() == [218 + 2]


@pytest.mark.slow
def test_a_scripts_definitions_run_on_ray(lab):
    assert run_script(lab, 0.5, "ray")[1:] == [0, [218, 222], [1, 1]]


def test_a_function_becomes_a_tidy_frame_that_joins_ones_own():
    start = 10

    def grow(rate=0.0, size=1):
        return {"n": [start * size * (1 + rate) ** t for t in range(3)], "rate": rate}

    grid = {"rate": {"from": 0.1, "to": 0.3, "step": 0.1}}
    results = simsweep.run(grow, sweep=grid, replicates=2, engine="local", name="<b>")
    other = simsweep.run(functools.partial(grow, size=2), engine="local")
    assert other.out != results.out
    assert other.table("runs")["n"].to_pylist() == [20]
    tidy = results.table("metrics", wide=True, to="pandas")
    assert [*tidy.columns] == ["rate", "replicate", "step", "n", "metric_rate", "run_id"]
    assert tidy[tidy.rate == 0.3].n.tolist() == pytest.approx([10, 13, 16.9] * 2)
    seen = pd.DataFrame({"step": [2], "seen": [12.0]})
    sql = (
        "select distinct value - seen as gap from metrics join cases using (step) where rate = 0.3"
    )
    assert results.query(sql, cases=seen)["gap"].to_pylist() == pytest.approx([1])
    page = results._repr_html_()
    assert "&lt;b&gt;</b>: 6 of 6 runs done" in page
    assert "<td>16.9</td>" in page


def test_edited_code_in_a_named_folder_needs_a_decision():
    simsweep.run(lambda: 1, "out", engine="local")
    with pytest.raises(InputError, match="has changed"):
        simsweep.run(lambda: 2, "out", engine="local")
    redone = simsweep.run(lambda: 2, "out", engine="local", changed_plugins="redo")
    assert redone.table("runs")["value"].to_pylist() == [2]


def test_policies_and_mesa_models_are_given_as_classes():
    from mesa.examples import BoltzmannWealth

    class Generous(simsweep.Policy):
        gift: int = 3

        def decide(self, seen, rng):
            return np.full(len(seen), self.gift)

    agents = {"all": {"count": 2, "policy": Generous}}
    experiment = {"steps": 1, "environment": "public_goods", "agents": agents}
    results = simsweep.run(experiment, set={"gift": 5}, engine="local")
    assert results.table("decisions")["action_value"].to_pylist() == [5, 5]
    assert simsweep.plan(experiment, engine="local", replicates=3)["runs"] == 3
    assert simsweep.check(BoltzmannWealth, sweep={"n": [5, 6]}, steps=3)["runs"] == 2
    wanted = {"n": 5, "agent_reporters": True}
    results = simsweep.run(BoltzmannWealth, set=wanted, steps=1, engine="local")
    assert len(results.table("mesa_agents")) == 10


@pytest.mark.parametrize("key", ["stp", "by", "Steps"])
def test_a_range_with_another_word_for_step_is_refused(key):
    with pytest.raises(simsweep.InputError, match=f"no '{key}'. Did you mean 'step'"):
        simsweep.check(lambda rate: rate, sweep={"rate": {"from": 0, "to": 1, key: 0.5}})


def test_what_cannot_travel_is_named():
    lock, key = threading.Lock(), "sk-" + "a1" * 20
    scope = {}
    exec("def typed(): return 1", scope)
    for model, message in [
        (lambda: lock.locked(), "lock, which model uses, cannot travel"),
        (lambda: len(key), "key, which model uses, .* looks like a key"),
        (scope["typed"], "typed cannot travel to a worker: its source"),
    ]:
        with pytest.raises(InputError, match=message):
            simsweep.check(model)
    with pytest.raises(InputError, match=r"kwargs.rule: .* cannot travel"):
        simsweep.check({"environment": {(lambda rule: 1): {"rule": max}}})


def test_an_array_that_a_model_gets_as_a_list_is_named():
    with pytest.warns(match="weights: the model gets a list"):
        simsweep.check(lambda weights: len(weights * 2), set={"weights": np.ones(3)})
    with pytest.raises(InputError, match=r"(?s)target: .* cannot travel"):
        simsweep.check(lambda target: 1, set={"target": pd.DataFrame({"x": [1]})})


def test_a_last_part_must_be_unique():
    agents = {name: {"count": 1, "policy": "random"} for name in ("left", "right")}
    experiment = {"steps": 1, "environment": "public_goods", "agents": agents}
    with pytest.raises(InputError, match=r"any of agents.left.count, agents.right.count"):
        simsweep.check(experiment, sweep={"count": [1, 2]})
    assert simsweep.check(experiment, sweep={"left.count": [1, 2]})["runs"] == 2


@pytest.mark.parametrize("isolation", [None, "process"])
def test_a_learner_knows_its_space_and_comes_back_trained(isolation):
    class Counter(simsweep.Learner):
        learned = ("visits",)

        def setup(self):
            self.visits = np.zeros(self.observation_space.n)

        def explore(self, seen, rng):
            np.add.at(self.visits, seen["observation"], 1)
            return rng.integers(4, size=len(seen))

        def infer(self, seen, rng):
            return (self.visits[seen["observation"]] > 0).astype(int)

        def update(self, outcomes):
            pass

    agents = {"walker": {"count": 2, "policy": Counter, "isolation": isolation}}
    world = {"gymnasium": {"id": "FrozenLake-v1"}}
    results = simsweep.run({"steps": 300, "environment": world, "agents": agents}, engine="local")
    policy = results.policy("walker")
    assert (policy.visits.shape, policy.visits.sum(), policy.train) == ((16,), 600, False)
    seen = simsweep.Observations.batch(2, observation=np.array([0, 15]))
    assert policy.decide(seen, np.random.default_rng(0)).tolist() == [1, 0]
    episodes, (run,) = results.table("gymnasium_episodes"), results.table("runs").to_pylist()
    assert (len(episodes), sum(episodes["reward"].to_pylist())) == (
        run["episodes"],
        run["total_reward"],
    )
    with pytest.raises(InputError, match="Did you mean 'walker'"):
        results.policy("walkr")


def test_without_ray_a_sweep_runs_locally_and_says_so(lab):
    (lab.folder / "sitecustomize.py").write_text("import sys\nsys.modules['ray'] = None\n")
    agents = {"all": {"count": 2, "policy": "random"}}
    lab.write({"steps": 1, "environment": "public_goods", "agents": agents})
    env = {"PYTHONPATH": str(lab.folder)}
    assert "The local engine takes its place" in lab.run(engine="ray", env=env).err
    assert "Ray is not installed" in lab.call("up", env=env).err


@pytest.mark.slow
def test_the_example_notebook_runs_in_a_kernel_and_again_after_a_restart(tmp_path):
    import nbclient
    import nbformat

    def printed():
        notebook = nbformat.read(ROOT / "examples/notebook/epidemic.ipynb", 4)
        probe = "import json; print(json.dumps([fit, results.status()['runs']]))"
        notebook.cells.append(nbformat.v4.new_code_cell(probe))
        nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
        shown = {
            kind for c in notebook.cells for o in c.get("outputs", []) for kind in o.get("data", {})
        }
        assert {"image/png", "text/html"} <= shown
        return json.loads(notebook.cells[-1].outputs[0].text)

    fit, runs = printed()
    assert fit["best"] == pytest.approx({"beta": 0.35, "gamma": 0.1}, rel=0.1)
    assert fit["runs"] <= 600
    assert printed() == [fit, runs | {"reused": runs["total"]}]
