"""Intervals for respondents and for corrected judges, over many simulated studies."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from sim_core.analysis.comparison import with_range
from sim_core.analysis.correction import corrected
from sim_core.analysis.effects import Effect, effects
from sim_core.analysis.respondent_effects import respondent_effects

STUDIES = 1000


def covers(name, study, truth):
    rng = np.random.default_rng(0)
    found = [study(rng) for _ in range(STUDIES)]
    share = np.mean([e.diff_low is not None and e.diff_low <= truth <= e.diff_high for e in found])
    print(f"{name}: {share:.1%}")
    assert 0.93 <= share <= 0.97


def survey(rng, replicates, is_reassigned=True):
    person = np.tile(np.arange(200), replicates)
    arms = [rng.permutation(200) % 2 for _ in range(replicates)]
    arm = np.concatenate(arms if is_reassigned else arms[:1] * replicates)
    own, response = rng.normal(size=200)[person], rng.normal(0.5, 0.5, 200)[person]
    return own + arm * response + rng.normal(0, 0.5, len(arm)), arm, person


@pytest.mark.parametrize(("replicates", "is_reassigned"), [(1, True), (4, True), (4, False)])
def test_intervals_for_respondents_cover_the_truth(replicates, is_reassigned):
    def study(rng):
        return respondent_effects(*survey(rng, replicates, is_reassigned), power=False)[1]

    covers(f"{replicates} replicate(s), reassigned: {is_reassigned}", study, 0.5)


def test_clustered_errors_are_those_of_statsmodels():
    values, arm, person = survey(np.random.default_rng(1), 4)
    fit = sm.OLS(values, sm.add_constant(arm)).fit(
        cov_type="cluster", cov_kwds={"groups": person}, use_t=True
    )
    effect = respondent_effects(values, arm, person)[1]
    assert effect.diff == pytest.approx(fit.params[1])
    assert [effect.diff_low, effect.diff_high] == pytest.approx(fit.conf_int()[1], abs=1e-3)


def test_people_who_answer_at_both_levels_are_paired():
    values = np.random.default_rng(2).normal(size=(2, 30))
    effect = respondent_effects(values.ravel(), np.repeat([0, 1], 30), np.tile(np.arange(30), 2))[1]
    assert effect.p == pytest.approx(stats.ttest_rel(*values).pvalue)


def judged(rng, runs):
    """The judge is wrong about a fifth of the second arm's runs. A quarter of all are labelled."""
    arm = np.repeat([0, 1], runs)
    truth = (rng.random(2 * runs) < np.where(arm, 0.4, 0.2)).astype(float)
    verdicts = np.where((rng.random(2 * runs) < 0.2) & (arm == 1), 1 - truth, truth)
    return verdicts, np.where(rng.permutation(2 * runs) < runs / 2, truth, np.nan), arm


@pytest.mark.parametrize("runs", [60, 200])
def test_corrected_intervals_cover_the_truth(runs):
    def study(rng):
        verdicts, labels, arm = judged(rng, runs)
        return effects(
            corrected(verdicts, labels, arm), arm, np.tile(np.arange(runs), 2), power=False
        )[1]

    covers(f"{runs} judged runs an arm", study, 0.2)


@pytest.mark.slow  # Importing it compiles code.
def test_the_correction_is_that_of_ppi_python():
    ppi = pytest.importorskip("ppi_py")
    verdicts, labels, _ = (part[2000:] for part in judged(np.random.default_rng(3), 2000))
    known, level = np.isfinite(labels), np.zeros(2000, int)
    (effect,) = effects(corrected(verdicts, labels, level), level, np.arange(2000))
    given = labels[known], verdicts[known], verdicts[~known]
    assert effect.mean == pytest.approx(ppi.ppi_mean_pointestimate(*given, lam=1 - known.mean())[0])
    low, high = ppi.ppi_mean_ci(*given, alpha=0.05, lam=1 - known.mean())
    assert [effect.mean_low, effect.mean_high] == pytest.approx([low[0], high[0]], abs=2e-3)


@pytest.mark.parametrize("cells", [2, 6, 24])
def test_cells_with_no_effect_seldom_seem_to_differ_in_sign(cells):
    studies = np.random.default_rng(0).normal(size=(1000, cells))
    each = ([Effect(50, diff=d, diff_low=d - 1.96, diff_high=d + 1.96) for d in s] for s in studies)
    assert np.mean([with_range(Effect(0), of).sign_differs for of in each]) < 0.05
