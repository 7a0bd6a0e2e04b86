import gc
import importlib
import json
import random

import numpy as np
import pytest

import simsweep
from sim_core.errors import InputError
from tests.support.bundles import replay

BUNDLED = {
    "basic.boltzmann_wealth_model.model:BoltzmannWealth": {"n": 20},
    "basic.schelling.model:Schelling": {"width": 8, "height": 8},
    "basic.virus_on_network.model:VirusOnNetwork": {},
    "advanced.epstein_civil_violence.model:EpsteinCivilViolence": {"width": 10, "height": 10},
    "advanced.pd_grid.model:PdGrid": {"width": 8, "height": 8},
    "advanced.wolf_sheep.model:WolfSheep": {"width": 10, "height": 10},
    "advanced.sugarscape_g1mt.model:SugarscapeG1mt": {"initial_population": 30},
}
ECONOMY = """
import mesa

class Saver(mesa.Agent):
    wealth = 0

class Economy(mesa.Model):
    def __init__(self, n=3, stop=100):
        super().__init__()
        Saver.create_agents(self, n)
        self.stop, self.total, self.mood = stop, 0, "calm"
        self.datacollector = mesa.DataCollector(
            {"total": "total", "mood": "mood"}, {"wealth": "wealth"}
        )

    def step(self):
        FIRST
        for agent in self.agents:
            agent.wealth += self.random.randint(1, 1000)
        self.total = sum(agent.wealth for agent in self.agents)
        self.running = self.steps < self.stop
        LAST
"""
COLLECT = "self.datacollector.collect(self)"


def economy(tmp_path, first="", last=COLLECT, steps=4, **params):
    (tmp_path / "economy.py").write_text(ECONOMY.replace("FIRST", first).replace("LAST", last))
    return {"steps": steps, "environment": {"mesa": {"model": "economy.py:Economy", **params}}}


def function(tmp_path, body, arguments="", **params):
    (tmp_path / "f.py").write_text(f"import pandas as pd\ndef f({arguments}):\n    {body}\n")
    return {"environment": {"function": {"call": "f.py:f", **params}}}


def series(swept, name, run_id=None):
    rows = (row for row in swept.rows("metrics") if row["name"] == name)
    return {row["step"]: row["value"] for row in rows if run_id in (None, row["run_id"])}


def run_directly(reference, kwargs, seed, steps):
    random.seed(seed)  # VirusOnNetwork draws its network from the global stream.
    module, name = reference.split(":")
    module = importlib.import_module(module)
    cls, simulator = getattr(module, name), None
    if scenarios := [
        v for k, v in vars(module).items() if k.endswith("Scenario") != (k == "Scenario")
    ]:
        own = {key: kwargs[key] for key in kwargs if key in cls.__init__.__code__.co_varnames}
        model = cls(scenario=scenarios[0](rng=seed, **kwargs), **own)
    elif "seed" not in cls.__init__.__code__.co_varnames:
        model = cls(rng=seed, **kwargs)
    elif name == "WolfSheep":
        model = cls(seed=seed, simulator=(simulator := module.ABMSimulator()), **kwargs)
    else:
        model = cls(seed=seed, **kwargs)
    while model.running and model.steps < steps:
        simulator.run_for(1) if simulator else model.step()
    return model.datacollector.model_vars


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("example", BUNDLED)
def test_mesas_examples_give_the_series_that_they_give_by_themselves(example, sweep):
    world = {"model": f"mesa.examples.{example}", "kwargs": BUNDLED[example]}
    swept = sweep({"steps": 6, "replicates": 2, "environment": {"mesa": world}})
    assert len({*swept.digests.values()}) == 2
    for run in swept.rows("runs"):
        direct = run_directly(world["model"], world["kwargs"], run["model_seed"], 6)
        numeric = {name: of for name, of in direct.items() if not isinstance(of[0], list)}
        assert numeric
        for name, values in numeric.items():
            ours = list(series(swept, name, run["run_id"]).values())
            assert len(ours) == run["steps"] + 1
            assert ours[-len(values) :] == pytest.approx(values, rel=0, abs=0, nan_ok=True)


@pytest.mark.parametrize("collecting", [(COLLECT, ""), ("", "")])
def test_a_step_has_the_state_after_it_wherever_the_model_collects(collecting, sweep, tmp_path):
    usual = series(sweep(economy(tmp_path)), "total")
    assert list(usual) == [0, 1, 2, 3, 4]
    wanted = usual if any(collecting) else {0: 0, 4: usual[4]}
    assert series(sweep(economy(tmp_path, *collecting), out="other"), "total") == wanted


TIMED = """
import mesa

class Timed(mesa.Model):
    def __init__(self, at_start, seed=None):
        super().__init__(seed=seed)
        self.x = self.late = self.born = 0
        clock = {"year": lambda model: 2000 + model.steps, "none": lambda model: float("nan")}
        self.datacollector = mesa.DataCollector({"x": "x", "late": "late", "born": "born", **clock})
        if at_start:
            self.datacollector.collect(self)

    def step(self):
        FIRST
        self.x, self.born = self.x + 1, 7
        self.late += self.steps > 2
        LAST
"""


@pytest.mark.parametrize("at_start", [False, True])
@pytest.mark.parametrize(
    ("first", "last"), [(COLLECT, ""), ("", COLLECT), ("", f"{COLLECT}; self.born = 0")]
)
def test_no_reporter_lags_whichever_step_first_changes_it(first, last, at_start, sweep, tmp_path):
    (tmp_path / "timed.py").write_text(TIMED.replace("FIRST", first).replace("LAST", last))
    world = {"model": "timed.py:Timed", "kwargs": {"at_start": at_start}}
    swept = sweep({"steps": 4, "environment": {"mesa": world}})
    assert {name: [*series(swept, name).values()] for name in ("x", "late", "born", "year")} == {
        "x": [0, 1, 2, 3, 4],
        "late": [0, 0, 0, 1, 2],
        "born": [0, 7, 7, 7, 7],
        "year": [2000, 2001, 2002, 2003, 2004],
    }


POLLED = """
import random, mesa, numpy as np

class Polled(mesa.Model):
    def __init__(self, seed=None):
        super().__init__(seed=seed)
        mesa.Agent(self)
        self.x, self.old = 0, np.random.RandomState(seed)
        reporters = {
            "x": "x",
            "coin": lambda model: int(2 * model.draw()),
            "poll": lambda model: model.x + model.draw(),
        }
        self.datacollector = mesa.DataCollector(reporters, {"noise": lambda _: self.draw()})

    def draw(self):
        streams = random, np.random, self.random, self.rng, self.old
        return sum(stream.random() for stream in streams) % 1

    def step(self):
        FIRST
        self.x += self.draw()
        LAST
"""


@pytest.mark.parametrize("collects_first", [False, True])
def test_reporters_that_draw_give_the_series_of_a_direct_run(collects_first, sweep, tmp_path):
    first, last = (COLLECT, "") if collects_first else ("", COLLECT)
    source = POLLED.replace("FIRST", first).replace("LAST", last)
    (tmp_path / "polled.py").write_text(source)
    world = {"model": "polled.py:Polled", "agent_reporters": True}
    swept = sweep({"steps": 8, "replicates": 6, "environment": {"mesa": world}})
    exec(source, defined := {})
    for run in swept.rows("runs"):
        random.seed(seed := run["model_seed"])
        np.random.seed(seed)
        model = defined["Polled"](seed)
        for _ in range(9):
            model.step()
        for name, values in model.datacollector.model_vars.items():
            ours = list(series(swept, name, run["run_id"]).values())
            assert ours[1:] == (values[1:] if collects_first else values[:-1]), name


def test_a_model_that_takes_no_seed_is_seeded_stops_and_replays(sweep, tmp_path):
    swept = sweep(economy(tmp_path, kwargs={"stop": 2}, agent_reporters=True))
    assert (swept.run["status"], swept.run["steps"]) == ("done", 2)
    last = [row["value"] for row in swept.rows("mesa_agents") if row["step"] == 2]
    assert (len(last), sum(last)) == (3, swept.run["total"])
    assert swept.column("mesa_texts", "text") == ["calm"] * 3
    simsweep.bundle(swept.out, file := tmp_path / "study.zip")
    (tmp_path / "economy.py").unlink()
    with pytest.raises(InputError, match=r"economy.py:Economy"):
        replay(file)
    assert replay(file, trust=True).identical


def test_a_model_in_a_package_beside_the_file_is_watched(sweep, tmp_path):
    (package := tmp_path / "my_package").mkdir()
    (package / "__init__.py").write_text("RATE = 2")
    (package / "model.py").write_text("from my_package import RATE\ndef f(): return RATE")
    experiment = {"environment": {"function": {"call": "my_package.model:f"}}}
    assert sweep(experiment).run["value"] == 2
    (package / "__init__.py").write_text("RATE = 3")
    with pytest.raises(InputError, match="has changed"):
        sweep(experiment)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"kwargs": {"stopp": 1}}, "takes no 'stopp'. Did you mean 'stop'"),
        ({"kwargs": {"seed": 1}}, "seed of its own"),
        ({"model": "economy.py:Econmy"}, "Did you mean 'Economy'"),
        ({"model": "econmy.py:Economy"}, "Did you mean 'economy.py'"),
        ({"model": "no_such_package.model:Economy"}, "cannot be imported"),
        ({"model": "economy.py:Saver"}, "no subclass of mesa.Model"),
        ({"model": "Economy"}, "file.py:name"),
    ],
)
def test_check_refuses_a_model_that_cannot_run(params, message, tmp_path):
    (file := tmp_path / "e.yaml").write_text(json.dumps(economy(tmp_path, **params)))
    with pytest.raises(InputError, match=f"e.yaml:1: .*{message}"):
        simsweep.check(file)


@pytest.mark.parametrize(
    ("body", "values"),
    [
        ("return {'x': 2}", {1: 2}),
        ("return {'x': [5, 6], 'y': 1}", {1: 5, 2: 6}),
        ("return {'step': [0, 3], 'x': [5, 6]}", {0: 5, 3: 6}),
        ("return [{'x': 5}, {'x': 6}]", {1: 5, 2: 6}),
        ("return pd.DataFrame({'x': [5, 6], 'note': ['a', 'b']})", {1: 5, 2: 6}),
        ("return pd.DataFrame({'x': [5, 6]}).rename_axis('step')", {0: 5, 1: 6}),
        ("return {'x': pd.Series([5, 6], [0, 7]).rename_axis('step')}", {0: 5, 7: 6}),
        ("return {'x': pd.Series([5.0, 6.0]).to_numpy()}", {1: 5, 2: 6}),
    ],
)
def test_a_function_returns_numbers_series_or_frames(body, values, sweep, tmp_path):
    swept = sweep(function(tmp_path, body) | {"steps": 1})
    assert series(swept, "x") == values
    assert swept.run["x"] == values[swept.run["steps"]]


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("pass", "Return a dict"),
        ("return 1, 2", "Return a dict"),
        ("return {'step': [1, 1], 'x': [5, 6]}", "two values of 'x'"),
        ("return {'step': [0.5], 'x': [5]}", "whole number"),
    ],
)
def test_a_result_that_is_ambiguous_fails_its_run(body, error, sweep, tmp_path):
    assert error in sweep(function(tmp_path, body)).run["error"]


def test_a_function_is_given_its_seed_and_steps_and_may_return_text(sweep, tmp_path):
    body = "return {'given': seed, 'drawn': rng.random(), 'n': steps * rate, 'word': '=1+1'}"
    experiment = function(tmp_path, body, "rate, steps, seed, rng")
    grid = {"rate": {"from": 0.1, "to": 0.3, "step": 0.1}}
    swept = sweep(experiment | {"steps": 10, "replicates": 2, "sweep": {"grid": grid}})
    runs = swept.rows("runs")
    assert [run["rate"] for run in runs[::2]] == [0.1, 0.2, 0.3]
    assert [run["given"] for run in runs] == [run["model_seed"] for run in runs[:2]] * 3
    assert (len({run["drawn"] for run in runs}), runs[0]["n"]) == (2, 1)
    assert {*swept.column("function_texts", "text")} == {"=1+1"}


def test_a_world_that_asks_for_actions_needs_agents(sweep):
    with pytest.raises(InputError, match="needs the key 'agents'"):
        sweep({"steps": 1, "environment": "public_goods"})


def test_a_fork_of_a_mesa_model_takes_its_steps_again_to_the_same_state(sweep, tmp_path):
    plugin = "from simsweep import Module\nclass Tax(Module):\n    rate: int = 0\n"
    plugin += "    def metrics(self): return {'tax': self.rate}\n"
    experiment = economy(tmp_path, agent_reporters=True)
    experiment["environment"]["tax"] = {}
    arms = {"taxed": [{"set": {"environment.tax.rate": 1}}]}
    swept = sweep(experiment | {"fork": {"at": 3, "arms": arms}}, plugin=plugin)
    control, taxed = swept.rows("runs")
    assert (taxed["tax"], taxed["total"]) == (1, control["total"])
    assert len(swept.rows("mesa_agents")) == 2 * 5 * 3


def test_a_mesa_model_whose_run_has_ended_takes_no_memory():
    def savers():
        gc.collect()
        return sum(type(one).__name__ == "MoneyAgent" for one in gc.get_objects())

    before = savers()
    model = "mesa.examples.basic.boltzmann_wealth_model.model:BoltzmannWealth"
    with simsweep.EnvRouter({"mesa": {"model": model, "kwargs": {"n": 7}}}, agents=1) as router:
        router.step()
        assert savers() == before + 7
    del router
    assert savers() == before


def test_a_world_without_agents_stores_no_empty_shards(sweep, tmp_path):
    swept = sweep(function(tmp_path, "return {'y': [1, 2]}"))
    tables = {path.name.split(".")[1] for path in (swept.out / "store/shards").iterdir()}
    assert tables == {"metrics", "spans"}
    assert swept.rows("decisions") == swept.rows("agents") == []
