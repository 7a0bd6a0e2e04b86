"""`compare` on real output folders."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.fake_model import Say, by_schema
from sim_core.analysis.comparison import compare
from sim_core.analysis.snapshot import Snapshot
from sim_core.errors import InputError
from sim_core.store.layout import open_folder
from tests.support.experiments import model_game, plugin_game, world_with

WORLD = world_with("""
    a: float = 0
    b: float = 0
    fails: bool = False

    def setup(self):
        self.luck, self.step = self.rng.normal(size=2), 0

    def advance(self):
        self.step += 1
        if self.fails and self.luck[0] > 0:
            raise ValueError("unlucky")

    def metrics(self):
        y = 10 * self.a * (1 + self.b) + self.luck[0] + self.a * self.luck[1] + self.step
        return {"y": y, "gappy": float("nan") if self.a and self.luck[0] > 0 else y}
""")
A, B = "environment.world.a", "environment.world.b"


@pytest.fixture
def swept(sweep):
    def run(design, replicates=6, **changes):
        return sweep(plugin_game(sweep=design, replicates=replicates, **changes), plugin=WORLD)

    return run


def compared(done, *arguments, **options):
    return compare(Snapshot(open_folder(done.out)), *arguments, **options)


def finals(done, *shape):
    return np.reshape(done.column("runs", "y"), shape)


def test_runs_are_paired_by_replicate_and_blocked_on_the_rest(swept):
    done = swept({"grid": {A: [0, 1], B: [0, 1, 2]}})
    y = finals(done, 2, 3, 6)
    found = compared(done, "y", "a")
    base, row = found.as_json()
    test = stats.ttest_rel(y[1].mean(axis=0), y[0].mean(axis=0))
    assert (base["level"], base["diff"], row["level"], row["n"]) == (0, None, 1, 18)
    assert (row["diff_low"], row["diff_high"]) == pytest.approx(test.confidence_interval())
    assert (row["mean"], row["p"]) == pytest.approx((y[1].mean(), test.pvalue))
    assert found.blocks == ["b"]
    assert ["depends on b" in warning for warning in found.warnings] == [True]

    within = compared(done, "y", A, baseline="1.0", where={"b": "2"})
    assert within.effects[0].diff == pytest.approx((y[0, 2] - y[1, 2]).mean())
    assert not within.warnings
    assert compared(done, "y").levels[:2] == ["a=0, b=0", "a=0, b=1"]


def test_a_metric_can_be_averaged_over_steps(swept):
    done = swept({"grid": {A: [0, 1]}}, steps=5)
    final = compared(done, "y").effects[1].mean
    for steps, mean_step in [("all", 3), ("2:3", 2.5), ("4:", 4.5), ("1", 1), ("1,4-5", 10 / 3)]:
        assert compared(done, "y", steps=steps).effects[1].mean == pytest.approx(
            final - 5 + mean_step
        )
    assert compared(done, "steps").effects[1].mean == 5


def test_a_swept_seed_counts_as_more_replicates(swept):
    done = swept({"grid": {A: [0, 1], "seed": [1, 2, 3]}}, replicates=2)
    y = finals(done, 2, 6)
    found = compared(done, "y", detect=0.5)
    assert found.effects[1].p == pytest.approx(stats.ttest_rel(y[1], y[0]).pvalue)
    assert found.needed[1] == -(-found.effects[1].draws_needed // 3)
    assert compared(done, "y", "seed").effects[1].paired is False


def test_arms_are_compared_with_control_and_are_blocks_otherwise(swept):
    fork = {"at": 2, "arms": {"boost": [{"set": {B: 1}}]}, "resample": True}
    done = swept({"grid": {A: [0, 1]}}, replicates=2, fork=fork)
    found = compared(done, "y")
    assert (found.by, found.levels, found.blocks) == (
        "arm",
        ["control", "boost", "resampled"],
        ["a"],
    )
    assert [effect.diff for effect in found.effects] == [None, pytest.approx(5), 0]
    assert compared(done, "y", "condition").blocks == ["arm"]


def test_parameters_that_move_together_are_not_told_apart(swept):
    done = swept({"zip": {"label": ["treated", "control"], A: [1, 0], B: [1, 0]}}, replicates=3)
    y = finals(done, 2, 3)
    by_label, by_a = compared(done, "y"), compared(done, "y", "a", baseline=0)
    assert (by_label.by, by_label.baseline, by_label.warnings) == ("label", 1, [])
    assert by_label.effects[0].p == pytest.approx(stats.ttest_rel(*y).pvalue)
    assert by_a.effects == by_label.effects
    assert by_a.warnings == ["a changes together with b, so a difference may be due to either."]


def test_a_level_is_compared_only_in_the_blocks_that_it_shares(swept):
    done = swept({"grid": {A: [0, 1], B: [0, 5]}, "exclude": [{A: 0, B: 5}]}, replicates=3)
    y, found = finals(done, 3, 3), compared(done, "y", "a")
    assert found.effects[1].diff == pytest.approx((y[1] - y[0]).mean())
    assert "cannot be matched" in found.warnings[0]
    apart = swept({"zip": {A: [0, 0, 1, 1], B: [0, 1, 2, 3]}}, replicates=2)
    assert "no condition matches one of the baseline in b" in compared(apart, "y", "a").warnings[0]


def test_a_sampled_parameter_is_judged_against_the_scatter_of_the_others(swept):
    ranges = {A: {"choices": [1, 2]}, B: [0, 5]}
    done = swept({"sample": {"method": "lhs", "n": 8, "ranges": ranges}}, replicates=2)
    a, y = np.array(done.column("runs", "a")[::2]), finals(done, 8, 2).mean(axis=1)
    welch = stats.ttest_ind(y[a == 2], y[a == 1], equal_var=False)
    assert max(e.p or 0 for e in compared(done, "y", "a").effects) == pytest.approx(
        welch.pvalue, rel=0.1
    )
    assert {effect.p for effect in compared(done, "y", "b").effects} == {None}


def test_runs_that_are_left_out_are_warned_of(swept):
    done = swept({"grid": {"environment.world.fails": [False, True], A: [0, 1]}})
    failed = done.column("runs", "status").count("failed")
    found = compared(done, "y", "fails")
    assert found.effects[1].n == 12 - failed < 12
    assert found.warnings[0].startswith("Failed runs are left out, and differ between levels")
    assert f"{failed} of 12 at true and 0 of 12 at false" in found.warnings[0]
    assert (
        "without a finite value" in compared(done, "gappy", "a", where={"fails": False}).warnings[0]
    )


def test_invalid_replies_that_differ_are_warned_of(server, sweep):
    def behaviour(seen):
        return by_schema(seen) if "Kindly" in str(seen.body) else Say("no")

    server.behaviour = behaviour
    design = {"grid": {"agents.subjects.policy.prompt": ["Kindly choose.", "Choose."]}}
    done = sweep(model_game(server, steps=1, policy={"max_invalid": 1}, sweep=design))
    assert "100.0% at Choose. and 0.0% at “Kindly" in " ".join(compared(done, "steps").warnings)


def test_one_replicate_gives_means_and_says_why_there_is_no_interval(swept):
    found = compared(swept({"grid": {A: [0, 1], B: [0, 1]}}, replicates=1), "y", "a")
    assert found.effects[1].mean and found.effects[1].diff_low is None
    assert found.warnings == [
        "At 1, there is no interval, as one replicate cannot show how much runs vary."
    ]


def test_bad_input_lists_the_real_names(swept):
    done = swept({"grid": {A: [0, 1], B: [0, 1]}}, replicates=1)
    for arguments, options, words in [
        (("gapy", "a"), {}, "Did you mean 'gappy'? Choose from: y, gappy, steps."),
        (("z", "a"), {"steps": "all"}, "Choose from: y, gappy."),
        ((None, "a"), {}, "Give a --metric. Choose from: y"),
        (("y", "agent"), {}, "Choose from: a, b, condition."),
        (("y", "arm"), {}, "no fork"),
        (("y", "a"), {"baseline": "7"}, "a has no level '7'. Choose from: 0, 1."),
        (("y", "a"), {"baseline": 1, "where": {"a": 0}}, "leaves out the baseline"),
        (("y", "a"), {"where": {"a": 0, "condition": "a=1, b=1"}}, "No condition has"),
        (("y", "a"), {"steps": "9:"}, "The longest has 3 steps"),
        *((("y", "a"), {"steps": bad}, "names no steps") for bad in ("0", "3:1", "-2", "", "x")),
        (("y", "a"), {"detect": float("nan")}, "other than 0"),
    ]:
        with pytest.raises(InputError) as refused:
            compared(done, *arguments, **options)
        assert words in str(refused.value)
