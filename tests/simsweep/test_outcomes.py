import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import simsweep
from sim_core.analysis.series import Series, reduce
from sim_core.errors import InputError
from sim_core.experiment.spec import Condition, OutcomeSpec, Run, Spec
from tests.support.command import SIMSWEEP, read_rows
from tests.support.experiments import model_game

HILL = """
from simsweep import Module

class Hill(Module):
    stop: int = 100
    noise: float = 0

    def setup(self):
        self.shift = self.noise * self.rng.normal()

    def metrics(self):
        return {"x": [1, 5, 3, 2, 2, 8][self.now.step - 1] + self.shift}

    def done(self):
        return self.now.step == self.stop
"""
SCORES = """
def first(tables):
    return tables["metrics"]["value"][0].as_py() * tables["runs"]["steps"][0].as_py()

def broken(tables):
    return 1 / 0
"""
OUTCOMES = {
    "peak": {"max": "x"},
    "low": {"min": "x", "steps": "2:"},
    "total": {"sum": "x"},
    "when": {"argmax": "x"},
    "late": {"mean": "x", "steps": "-2:"},
    "misfit": {"rmse": "x", "target": "cases.csv"},
    "rows": {
        "sql": "select run_id, count(*) + max(peak) from metrics join runs using (run_id) "
        "group by 1"
    },
    "own": {"function": "scores.py:first"},
}


@pytest.fixture
def write(lab):
    def write(cases="Step,X\r\n2,2\r\n3,\r\n6,4\r\n", **keys):
        (lab.folder / "cases.csv").write_text(cases, "utf-8-sig")
        experiment = {"steps": 6, "environment": "hill", "plugins": ["hill.py"]}
        return lab.write(experiment | keys, hill=HILL, scores=SCORES)

    return write


def test_outcomes_are_columns_rerun_nothing_and_serve_as_metrics(lab, write):
    keys = {"sweep": {"grid": {"stop": [100, 3]}}, "replicates": 2}
    before = simsweep.run(write(**keys), lab.out, engine="local")
    held = simsweep.run(write(**keys, outcomes=OUTCOMES), lab.out, engine="local")
    assert held.status()["runs"]["reused"] == 4
    whole, _, short, _ = ([row[name] for name in OUTCOMES] for row in lab.rows("runs"))
    assert whole == pytest.approx([8, 2, 21, 6, 5, math.sqrt(25 / 2), 14, 6])
    assert short == pytest.approx([5, 3, 18, 2, 3, math.sqrt(10 / 2), 8, 3])
    with pytest.warns(match="no interval"):
        assert [row["mean"] for row in held.compare("total")] == [21, 18]
    assert "peak" not in before.table("runs").column_names
    assert "peak averages 8" in (lab.out / "report.html").read_text()

    simsweep.bundle(lab.out, file := lab.folder / "study.zip")
    assert simsweep.replay(file, trust=True)["identical"]

    changed = write(**keys, outcomes=OUTCOMES, ended_early="leave_out")
    left = simsweep.run(changed, lab.out, engine="local")
    assert left.table("runs")["total"].to_pylist() == [21, 21, None, None]
    with pytest.warns(match="left out"):
        assert [row["n"] for row in left.compare("x", steps="all")] == [2, 0]
    assert held.table("runs")["total"].to_pylist() == [21, 21, 18, 18]


@pytest.mark.parametrize(
    ("outcome", "cases", "message"),
    [
        ({"max": "xx"}, "", "no metric 'xx'. Did you mean 'x'"),
        ({"maxx": "x"}, "", "Did you mean 'max'"),
        ({"max": "x", "min": "x"}, "", "just one of"),
        ({"mean": "x", "steps": "-7:"}, "", "needs 7 steps"),
        ({"rmse": "x", "target": "cases.csv"}, "step,xs\n1,1", "Did you mean 'xs'"),
        ({"rmse": "x", "target": "cases.csv"}, "step,x\n7,1", "has step 7"),
        ({"rmse": "x", "target": "cases.csv"}, "step,x\n0,1", "has step 0"),
        ({"rmse": "x", "target": "cases.csv"}, "step,x\n1,1\n1,2", "step 1 twice"),
        ({"rmse": "x", "target": "cases.csv"}, "step,x\n1,many", "not a number"),
        ({"sql": "select run_id, max(valu) from metrics group by 1"}, "", "valu"),
        ({"sql": "select 1"}, "", "two columns"),
        ({"function": "scores.py:frist"}, "", "Did you mean 'first'"),
    ],
)
def test_check_refuses_an_outcome_that_cannot_be_had(outcome, cases, message, write):
    with pytest.raises(InputError, match=message):
        simsweep.check(write(cases, outcomes={"y": outcome}))


LINE = """
import time

def line(length=3, seconds=0):
    time.sleep(seconds)
    return {"y": [1.0] * length}
"""


def fitted(lab, steps, **keys):
    outcome = {"rmse": "y", "target": {"step": steps, "y": [3] * len(steps)}}
    world = {"function": {"call": "line.py:line"}}
    return lab.write({"environment": world, "outcomes": {"misfit": outcome}} | keys, line=LINE)


@pytest.mark.parametrize(
    ("steps", "message"), [([2001, 2002], "has step 2,002, .* end in step 3"), ([0, 1], "step 0")]
)
def test_check_refuses_a_target_with_steps_that_a_function_lacks(steps, message, lab):
    with pytest.raises(InputError, match=message):
        simsweep.check(fitted(lab, steps))


@pytest.mark.slow
def test_a_function_too_slow_to_try_has_its_target_refused_after_the_runs(lab):
    fitted(lab, [2001])
    assert "series end in step 3" in lab.run("--set", "seconds=2.5", expect=2).err
    assert [(row["status"], row["misfit"]) for row in lab.rows("runs")] == [("done", None)]


@pytest.mark.parametrize("keys", [{"ended_early": "hold"}, {"sweep": {"grid": {"length": [2, 3]}}}])
def test_a_function_that_may_end_early_holds_its_last_value(keys, lab):
    results = simsweep.run(fitted(lab, [1, 9], **keys), lab.out, engine="local")
    assert {*results.table("runs")["misfit"].to_pylist()} == {2}


def test_an_outcome_that_fails_loses_no_run(lab, write):
    write(outcomes={"y": {"function": "scores.py:broken"}})
    assert "ZeroDivisionError" in lab.run(expect=2).err
    assert [(row["status"], row["y"]) for row in lab.rows("runs")] == [("done", None)]


@given(
    st.lists(st.integers(-9, 9), min_size=1, max_size=12),
    st.integers(0, 12),
    st.sampled_from([None, "2:5", "-3:", "1,4:,3:6"]),
    st.sampled_from(["max", "min", "sum", "mean", "argmax", "argmin"]),
)
def test_a_held_run_counts_as_one_that_went_on_unchanged(values, more, steps, kind):
    horizon = len(values) + more
    run = Run.of(Condition("", [], Spec(0, horizon, [], [], {}, True, 1), "", "", ""), 0)

    def reduced(of):
        series = Series(run, np.arange(1, len(of) + 1), np.array(of, float), len(of))
        return reduce(series, OutcomeSpec("y", kind, "x", steps), "hold").value

    assert reduced(values) == pytest.approx(reduced(values + values[-1:] * more), nan_ok=True)


def until(half_width, most=400):
    rule = {"min": 4, "max": most, "until": {"outcome": "peak", "half_width": half_width}}
    return {
        "replicates": rule,
        "outcomes": {"peak": {"max": "x"}},
        "sweep": {"grid": {"noise": [0.5, 2]}},
    }


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["local", "ray"])
def test_replicates_are_added_until_precise_whatever_the_workers(engine, lab, write):
    write(**until(0.5))
    total = lab.run("--workers", "2", engine=engine).json["runs"]["total"]
    levels = simsweep.compare(lab.out, "peak")
    assert [row["n"] for row in levels] == [total / 2] * 2
    assert 8 < total < 800
    assert max(row["mean_high"] - row["mean"] for row in levels) <= 0.5
    lab.run("--workers", "1", "--runs-per-job", "7", out="other")
    assert lab.digests("other") == lab.digests()
    again = lab.run()
    assert (again.json["runs"]["reused"], "leave the tables" in again.err) == (total, False)


def test_replicates_stop_at_their_maximum_and_say_so(lab, write):
    write(**until(0.001, most=9))
    finished = lab.run()
    assert finished.json["runs"]["total"] == 18
    assert "replicates.max keeps it above" in finished.err


BOWL = """
def bowl(a=0.0, n=1, idle=0.5, rng=None):
    return {"loss": (a - 0.3) ** 2 + (n - 7) ** 2 / 100 + rng.normal(0, 0.002)}
"""
SEARCH = ["--minimize", "loss", "--range", "a=0:1", "--range", "n=1:10", "--range", "idle=0:1"]


def calibrate(lab, *flags, engine="local"):
    return lab.call("calibrate", lab.file, "--json", "--engine", engine, *flags)


@pytest.mark.slow
def test_calibration_finds_the_minimum_within_its_runs_and_names_what_is_left_open(lab):
    lab.write({"environment": {"function": {"call": "bowl.py:bowl"}}}, bowl=BOWL)
    found = calibrate(lab, *SEARCH, "--runs", "200", "--out", "out").json
    assert (found["best"]["a"], found["best"]["n"]) == (pytest.approx(0.3, abs=0.06), 7)
    assert found["open"] == ["idle"]
    runs = read_rows(lab.out, "runs")
    assert len(runs) == found["runs"] <= 200
    at_best = [run for run in runs if all(run[k] == v for k, v in found["best"].items())]
    fresh = at_best[-found["replicates"] :]
    assert found["loss"] == pytest.approx(np.mean([run["loss"] for run in fresh]))
    assert found["loss"] > min(run["loss"] for run in runs)
    again = calibrate(lab, *SEARCH, "--runs", "200", "--out", "out")
    assert (again.json, "Starting" in again.err) == (found, False)


@pytest.mark.slow
def test_a_calibration_takes_a_seed_from_set_and_keeps_to_its_runs(lab):
    experiment = {"environment": {"function": {"call": "bowl.py:bowl"}}}
    search = {"minimize": "loss", "ranges": {"a": (0, 1)}, "runs": 20, "engine": "local"}
    file = lab.write(experiment, bowl=BOWL)
    given = simsweep.calibrate(file, lab.out, seed=7, replicates=3, **search)
    file = lab.write(experiment | {"seed": 7})
    assert simsweep.calibrate(file, lab.out, **search) == given
    assert given["runs"] <= 20


@pytest.mark.slow
def test_calibration_is_the_same_on_ray_and_after_a_kill(lab):
    lab.write({"environment": {"function": {"call": "bowl.py:bowl"}}}, bowl=BOWL)
    flags = [*SEARCH, "--runs", "20"]
    on_ray = calibrate(lab, *flags, "--out", "ray", engine="ray").json
    killed = lab.spawn(SIMSWEEP, "calibrate", lab.file, "--engine", "local", *flags, "--out", "out")
    killed.until(lambda: len([*lab.out.glob("store/commits/*")]) > 2)
    killed.process.kill()
    killed.process.wait()
    assert calibrate(lab, *flags, "--out", "out").json | {"out": ""} == on_ray | {"out": ""}
    assert lab.digests() == lab.digests("ray")


@pytest.mark.slow
def test_a_calibration_pauses_at_its_budget_and_pays_nothing_twice(lab, server):
    experiment = model_game(server, steps=1)
    flags = ["--minimize", "mean_contribution", "--range", "multiplier=1.1:1.9", "--runs", "20"]
    lab.write(experiment | {"budget": {"calls": 25}})
    assert calibrate(lab, *flags, "--out", "out").code == 3
    assert len(server.seen) <= 25
    lab.write(experiment)
    assert calibrate(lab, *flags, "--out", "out").json["runs"] <= 20
    assert len(server.seen) == len(lab.rows("calls"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ranges": {"aa": (0, 1)}}, "Did you mean 'a'"),
        ({"ranges": {"a": (1, 0)}}, "low end"),
        ({"ranges": {"n": (0, 1)}}, "write its ends as 0.0 and 1.0"),
        ({"minimize": "los"}, "Did you mean 'loss'"),
        ({"runs": 3}, "--runs is from"),
    ],
)
def test_a_calibration_that_cannot_work_is_refused(changes, message, lab):
    file = lab.write({"environment": {"function": {"call": "bowl.py:bowl"}}}, bowl=BOWL)
    arguments = {"minimize": "loss", "ranges": {"a": (0, 1)}, "engine": "local"} | changes
    with pytest.raises(InputError, match=message):
        simsweep.calibrate(file, lab.out, **arguments)
    assert not lab.out.exists()


def test_a_calibration_whose_runs_all_fail_says_why(lab):
    source = "def count(n):\n    return len(range(n))"
    file = lab.write({"environment": {"function": {"call": "f.py:count"}}}, f=source)
    with pytest.raises(InputError, match=r"failed with: TypeError: 'float'"):
        simsweep.calibrate(file, lab.out, minimize="value", ranges={"n": (1, 9)}, engine="local")
