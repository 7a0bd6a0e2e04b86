"""`sensitivity`, and the indices behind it."""

import numpy as np
import pytest
from scipy import stats

from sim_core.analysis.sobol import sobol_indices
from sim_core.experiment.sampling import draw
from sim_core.experiment.sweeps import SampleRange
from simsweep import InputError, Results
from tests.support.command import ROOT
from tests.support.experiments import plugin_game, rule_game, world_with

FIRST_ORDER, TOTAL = [0.3139, 0.4424, 0], [0.5576, 0.4424, 0.2437]
WORLD = world_with("""
    a: float = 0
    B: float = 0
    weight: float = 1
    limit: float = 9

    def metrics(self):
        assert self.a < self.limit
        y = self.a + self.weight * self.B
        return {"y": y, "flat": 0.1, "gappy": y if self.a < 0.5 else None}
""")
A, B, WEIGHT = (f"environment.world.{name}" for name in ("a", "B", "weight"))


def ishigami_groups(n, seed):
    ranges = [SampleRange(low=-np.pi, high=np.pi)] * 3
    x1, x2, x3 = np.array(draw("saltelli", n, ranges, seed))
    return (np.sin(x1) + 7 * np.sin(x2) ** 2 + 0.1 * x3**4 * np.sin(x1)).reshape(n, 5)


def test_indices_match_scipys():
    groups = ishigami_groups(256, 0)
    given = {"f_A": groups[:, 0][None], "f_B": groups[:, 4][None], "f_AB": groups.T[1:4, None]}
    found, expected = sobol_indices(groups + 1e6), stats.sobol_indices(func=given, n=256)
    assert found.first_order[:, 0] == pytest.approx(expected.first_order, abs=1e-6)
    assert found.total[:, 0] == pytest.approx(expected.total_order, abs=1e-6)


def test_intervals_hold_the_true_indices():
    found = np.array([np.vstack(sobol_indices(ishigami_groups(256, seed))) for seed in range(20)])
    low, high, truth = found[..., 1], found[..., 2], FIRST_ORDER + TOTAL
    assert ((low < truth) & (truth < high)).mean() >= 0.93
    assert np.median(high - low) < 0.25


@pytest.mark.slow
def test_the_ishigami_example_gives_the_known_indices(lab):
    file = ROOT / "examples/ishigami/experiment.yaml"
    assert lab.call("run", file, "--engine", "local", "--out", "out").code == 0
    rows = lab.call("sensitivity", "out", "--metric", "y", "--json").json
    assert [row["parameter"] for row in rows] == ["x1", "x2", "x3"]
    assert [row["s1"] for row in rows] == pytest.approx(FIRST_ORDER, abs=0.03)
    assert [row["st"] for row in rows] == pytest.approx(TOTAL, abs=0.03)


@pytest.fixture
def swept(sweep):
    def run(n=4, method="saltelli", ranges=None, **design):
        sample = {"method": method, "n": n, "ranges": ranges or {A: [0, 1], B: [0, 1]}}
        game = plugin_game(steps=1, sweep={"sample": sample, **design})
        return Results(sweep(game, plugin=WORLD).out)

    return run


@pytest.mark.filterwarnings("ignore:The intervals are wide")
def test_a_crossed_sample_gives_indices_for_each_value(swept):
    results = swept(16, grid={WEIGHT: [0, 2, 3]}, exclude=[{WEIGHT: 3}])
    rows = results.sensitivity("y")
    assert [(row["given"], row["parameter"]) for row in rows] == [
        ({"weight": weight}, name) for weight in (0, 2) for name in "aB"
    ]
    a, b = np.array(draw("saltelli", 16, [SampleRange(low=0, high=1)] * 2, 0))[
        ::-1
    ]  # B sorts first.
    expected = [sobol_indices((a + w * b).reshape(16, 4)).total[::-1, 0] for w in (0, 2)]
    assert [row["st"] for row in rows] == pytest.approx(np.ravel(expected))
    assert rows[1]["st"] == 0
    with pytest.warns(UserWarning, match="does not vary"):
        assert {row[key] for row in results.sensitivity("flat") for key in ("s1", "st_low")} == {
            None
        }


@pytest.mark.filterwarnings("ignore:The intervals are wide")
def test_points_that_repeat_run_once_and_count_each_time(swept):
    results = swept(64, ranges={A: {"choices": [0, 1]}, B: {"choices": [0, 3]}})
    assert len(results.table("runs")) == 4
    assert [row["s1"] for row in results.sensitivity("y")] == pytest.approx([0.1, 0.9], abs=0.05)


def test_another_design_or_an_incomplete_one_says_what_is_needed(swept, sweep):
    choice = {A: {"choices": [0, 1]}, B: [0, 1]}
    for results, metric, words in [
        (lambda: Results(sweep(rule_game()).out), "y", "this sweep has no sample"),
        (lambda: swept(method="lhs"), "y", "this sweep has the method lhs"),
        (lambda: swept(n=1), "y", "n of at least 4"),
        (swept, "gappy", "all 16 runs of the Saltelli sample, but 8 have no finite final gappy"),
        (swept, "z", "Choose from: y, flat, gappy"),
        (lambda: swept(grid={"environment.world.limit": [0.5]}), "y", "but 8 failed"),
        (lambda: swept(ranges=choice, exclude=[{A: 1}]), "y", "`exclude` leaves out 8 of 16"),
    ]:
        with pytest.raises(InputError) as refused:
            results().sensitivity(metric)
        assert words in str(refused.value)
