"""A name in a query means the column that its writer means, or the query is refused."""

import pytest

from simsweep import InputError, Results
from tests.support.experiments import plugin_game, rule_game, world_with
from tests.support.inline import sweep_inline

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

GROWTH = world_with("""
    r: float = 1.0

    def act(self, agents, actions):
        return np.zeros(len(agents))

    def metrics(self):
        return {"R": 100 * self.r, "n": 1, "N": 2}
""")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return Results(sweep_inline(rule_game(), tmp_path_factory.mktemp("binding")).out)


def values(results, sql):
    return [tuple(row.values()) for row in results.query(sql).to_pylist()]


@pytest.mark.parametrize(
    "mean",
    [
        "(select avg(reward) from decisions where multiplier = r.multiplier)",
        "(select avg(reward) from main.decisions where 'é' = 'é' and condition = r.condition)",
        '(select avg(reward) from "decisions" d where d.multiplier = r.multiplier)',
        "(select avg(reward) from (from decisions) where MULTIPLIER = r.multiplier)",
        "(with d as (from decisions) select avg(reward) from d where multiplier = r.multiplier)",
        "(select avg(reward) from (from decisions union all from decisions) "
        "where multiplier = r.multiplier)",
        "(select avg(reward) from decisions join runs using (run_id) "
        "where multiplier = r.multiplier)",
        "(select avg(reward) from decisions join (select run_id, multiplier from runs) "
        "using (run_id) where multiplier = r.multiplier)",
    ],
)
def test_a_swept_column_in_a_subquery_is_that_of_its_own_table(mean, results):
    truth = values(
        results,
        "select runs.multiplier, round(avg(reward), 6) from decisions join runs using (run_id) "
        "group by all order by all",
    )
    assert truth[0][1] != truth[1][1]
    for outer in ("runs r", "runs r join agents using (run_id)", "metrics r"):
        sql = f"select distinct multiplier, round({mean}, 6) from {outer} order by all"
        assert values(results, sql) == truth


def test_a_table_gains_the_swept_columns_only_where_they_are_used(results):
    chosen = "from agents where run_id in (select run_id from runs where multiplier = 2)"
    assert results.query(chosen).column_names == [
        "run_id",
        "agent",
        "group",
        "born",
        "died",
        "parent",
    ]
    aliased = "select step % 2 as replicate, count(*) from decisions group by replicate order by 1"
    assert values(results, aliased) == [(0, 32), (1, 48)]
    for sql, rows in {
        "from agents where multiplier = 2 union all from agents": 24,
        "from agents join (select 2 multiplier) using (multiplier)": 8,
        "pivot decisions on step in (1, 2) using sum(reward) group by multiplier": 2,
        "select multiplier * 2 as multiplier from agents": 16,
        "from runs r where exists (from agents where replicate > r.replicate)": 2,
    }.items():
        assert len(results.query(sql)) == rows
    with pytest.raises(InputError, match="NATURAL JOIN"):
        results.query("select a.multiplier, d.arm from agents a natural join decisions d")


def test_a_metric_is_not_taken_for_a_name_that_differs_in_case(sweep):
    game = plugin_game(sweep={"grid": {"environment.world.r": [1, 2]}})
    results = Results(sweep(game, plugin=GROWTH).out)
    for sql in ("select avg(R) from runs", 'select runs."R" from runs', "select R from metrics"):
        with pytest.raises(InputError, match="Write metric_R for R, or r for r"):
            results.query(sql)
    with pytest.raises(InputError, match="SQL ignores case"):
        results.query("select n, N from runs")
    with pytest.raises(InputError, match="'R' is a metric"):
        results.compare("n", by="R")
    assert values(results, "select r, metric_R from runs order by 1") == [(1, 100), (2, 200)]
    sql = "select distinct value as R from metrics where name = 'R' and r = 2"
    assert values(results, sql) == [(200,)]


@pytest.mark.parametrize("name", ["condition", "multiplier"])
def test_a_persona_column_with_a_swept_name_must_be_qualified(name, sweep, tmp_path):
    (tmp_path / "people.csv").write_text(f"{name}\nasthma\nhealthy\n")
    group = {"count": 2, "policy": "random", "personas": {"file": "people.csv"}}
    results = Results(sweep(rule_game(agents={"all": group})).out)
    for source in ("agents", "decisions join agents using (run_id, agent)", "(from agents)"):
        with pytest.raises(InputError, match=f"write agents.{name}, or .* runs.{name}"):
            results.query(f"select {name}, count(*) from {source} group by 1")
    sql = f"select distinct agents.{name} from agents order by 1"
    assert values(results, sql) == [("asthma",), ("healthy",)]
    assert len(values(results, f"select distinct {name} from decisions")) == 2


def test_a_built_in_column_wins_over_a_swept_one_and_says_so(sweep):
    agents = {"all": {"count": 2, "policy": {"type": "constant", "action": 0}}}
    grid = {"agents.all.policy.action": [1, 2]}
    results = Results(sweep(rule_game(agents=agents, sweep={"grid": grid})).out)
    with pytest.warns(UserWarning, match="action is here the column of decisions"):
        assert values(results, "select distinct action from decisions order by 1") == [
            ("1",),
            ("2",),
        ]


@pytest.mark.parametrize("source", ["d", "(select run_id, reward from decisions)"])
def test_a_swept_column_that_a_subquerys_source_has_lost_is_refused(source, results):
    sql = (
        "with d as (select run_id, reward from decisions) "
        f"select (select avg(reward) from {source} where multiplier = r.multiplier) from runs r"
    )
    with pytest.raises(InputError, match="would mean the outer query's"):
        results.query(sql)
