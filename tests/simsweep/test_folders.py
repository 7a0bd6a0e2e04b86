"""One command does not spoil the tables of another, and partial results say that they are."""

import json
import shutil

import pytest

import simsweep
from tests.support.command import everything_in, read_rows
from tests.support.experiments import model_game, plugin_game, rule_game, world_with

FRAGILE = world_with("""
    limit: int = 9

    def setup(self):
        self.ticks = 0

    def act(self, agents, actions):
        self.ticks += 1
        assert self.ticks < self.limit
        return actions
""")


def write(file, experiment):
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(experiment))


@pytest.mark.slow
def test_an_unrelated_experiment_is_refused_the_default_folder(lab):
    def run(file, *flags):
        return lab.call("run", file, "--engine", "local", "--workers", 1, *flags)

    out = lab.folder / "results/study"
    write(lab.folder / "a/study.yaml", rule_game())
    write(lab.folder / "study/experiment.yaml", rule_game(steps=3))
    assert run("a/study.yaml").code == 0
    before = everything_in(out)
    for refused in (
        run("study/experiment.yaml"),
        lab.call("plan", "study/experiment.yaml", "--pilot", 1, "--engine", "local"),
        lab.call("deploy", "study/experiment.yaml", "--cron", "@daily"),
    ):
        assert refused.code == 2
        assert "a/study.yaml" in refused.err
        assert "--out" in refused.err
    write(lab.folder / "a/study.yaml", plugin_game("commons"))
    assert run("a/study.yaml").code == 2
    assert everything_in(out) == before

    write(lab.folder / "a/study.yaml", rule_game(steps=4))
    assert run("a/study.yaml").code == 0
    shutil.move(lab.folder / "a", lab.folder / "b")
    assert run("b/study.yaml").code == 0
    (out / "store/source").unlink()
    assert run("study/experiment.yaml").code == 2
    assert run("study/experiment.yaml", "--out", out).code == 0


@pytest.mark.parametrize("change", ["replicates=1", "steps=2"])
def test_a_pilot_takes_no_row_out_of_the_tables(change, lab, sweep):
    before = everything_in(sweep(rule_game()).out)
    flags = ["--pilot", 1, "--engine", "local", "--out", "out", "--set", change, "--json"]
    planned = lab.call("plan", lab.file, *flags)
    assert planned.code == 0, planned.err
    assert planned.json["so_far"]["runs"] >= 1
    assert everything_in(lab.out) == before
    assert simsweep.status(lab.out)["runs"]["done"] == 4
    assert lab.run("--set", change).json["runs"]["reused"] == planned.json["so_far"]["runs"]


def test_reading_a_sweep_with_failed_runs_warns(lab):
    grid = {"environment.world.limit": [2, 9]}
    lab.write(plugin_game(plugins=["world.py"], sweep={"grid": grid}), world=FRAGILE)
    results = simsweep.run(lab.file, lab.out, engine="local", workers=1)
    for read in (
        lambda: results.table("decisions"),
        lambda: results.query("select avg(reward) from decisions"),
        lambda: results.export("from runs", lab.folder / "runs.csv"),
        lambda: simsweep.query(lab.out, "from metrics"),
    ):
        with pytest.warns(UserWarning, match="1 of the 2 runs .* with 1 failed") as caught:
            read()
        assert caught[0].filename == __file__
    for flags in ([], ["--json"]):
        assert "with 1 failed" in lab.call("query", "out", "from decisions", *flags).err


def test_reading_a_paused_sweep_warns(server, sweep):
    out = sweep(model_game(server, budget={"calls": 3})).out
    with pytest.warns(UserWarning, match="0 of the 1 runs .* with 1 paused"):
        assert len(simsweep.Results(out).table("decisions")) == len(read_rows(out, "decisions"))


@pytest.mark.filterwarnings("ignore:.*no interval")
def test_the_results_of_a_run_stay_its_own_after_another_in_the_same_folder(lab):
    lab.write(rule_game())
    short, long = (
        simsweep.run(lab.file, lab.out, set={"steps": steps}, engine="local", workers=1)
        for steps in (2, 6)
    )
    for results, steps in ((short, 2), (long, 6), (simsweep.Results(lab.out), 6)):
        assert results.query("select max(step) s from decisions")["s"].to_pylist() == [steps]
        assert results.compare("steps")[0]["mean"] == steps
