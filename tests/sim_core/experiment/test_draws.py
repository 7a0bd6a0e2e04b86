import numpy as np
import pytest
from scipy import stats

import simsweep
from sim_core.errors import InputError
from tests.support.experiments import rule_game


def drawing(draw, count=2):
    group = {"count": count, "policy": "random", "personas": {"draw": {"x": draw}}}
    return rule_game(agents={"all": group}, steps=1, replicates=1, sweep=None)


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        ({"lognormal": [1, 0.5]}, stats.lognorm(0.5, scale=np.e)),
        ({"gamma": [2, 3]}, stats.gamma(2, scale=3)),
        ({"beta": [2, 5]}, stats.beta(2, 5)),
        ({"poisson": 4}, stats.poisson(4)),
        ({"normal": [0, 1], "bounds": [0.5, None]}, stats.truncnorm(0.5, np.inf)),
    ],
    ids=range(5),
)
def test_a_draw_has_its_distribution(draw, law, sweep):
    values = np.array(sweep(drawing(draw, 3000)).column("agents", "x"))
    assert values.dtype.kind == ("i" if "poisson" in draw else "f")
    assert values.min() >= law.support()[0]
    points = law.ppf([0.1, 0.5, 0.9])
    assert [(values <= x).mean() for x in points] == pytest.approx(law.cdf(points), abs=0.03)


@pytest.mark.parametrize(
    ("draw", "said"),
    [
        ({"normal": [0, 1], "bounds": [5, 6]}, "under 1%"),
        ({"integer": [0, 9], "bounds": [6, 5]}, "under 1%"),
        ({"lognormal": [50000, 100]}, "of the logarithm"),
        ({"choices": [1, 2], "bounds": [0, 1]}, "not for choices"),
        ({"gamma": [1, 1], "beta": [1, 1]}, "exactly one"),
    ],
)
def test_a_draw_that_cannot_be_made_is_refused(draw, said, lab):
    with pytest.raises(InputError, match=said):
        simsweep.check(lab.write(drawing(draw)))
