import json
from collections import Counter

import pytest

from benchmarks.fake_model import Say, by_schema
from sim_core.forecast import estimator, measuring
from sim_core.forecast.forecast import forecast
from sim_core.forecast.pilot import choose
from sim_core.resolve.reading import resolve
from sim_core.store.disk import Folder
from sim_core.sweep.coordinator import own
from sim_core.sweep.options import Options
from tests.support.bundles import files_in
from tests.support.experiments import model_game, rule_game, world_with

PRICED = {"price": {"input": 1, "output": 4}, "max_tokens": 50}
MULTIPLIER = "environment.public_goods.multiplier"
SURVEY = {"a": {"question": "A?", "scale": [1, 5]}, "b": {"question": "B?"}}
ARMS = {"boost": [{"set": {MULTIPLIER: 1.9}}], "told": [{"tell": "Be kind."}]}
MIXED = {"subjects": {"count": 2, "policy": "llm"}, "others": {"count": 3, "policy": "random"}}


@pytest.fixture
def resolved(tmp_path):
    def resolved(experiment, plugin=None):
        if plugin:
            (tmp_path / "plugin.py").write_text(plugin)
            experiment = {**experiment, "plugins": ["plugin.py"]}
        (tmp_path / "experiment.yaml").write_text(json.dumps(experiment))
        return resolve(tmp_path / "experiment.yaml").plan

    return resolved


@pytest.fixture
def plan(resolved, tmp_path):
    return lambda *given: forecast(
        resolved(*given), Folder(tmp_path / "out"), workers=2, local=True
    )


def with_usage(seen, bytes_per_token=2.5):
    """Count tokens as another tokenizer would."""
    say = by_schema(seen)
    size = sum(len(message["content"]) for message in seen.body["messages"])
    usage = {"prompt_tokens": int(size / bytes_per_token) + 30, "completion_tokens": 20}
    return Say(say.text, changes={"usage": usage})


@pytest.mark.parametrize(
    "changes",
    [
        {"replicates": 3, "sweep": {"grid": {"agents.subjects.count": [1, 4]}}},
        {"sweep": {"grid": {"steps": [2, 5, 3]}}},
        {"steps": 6, "replicates": 2, "fork": {"at": 4, "arms": ARMS}},
        {"fork": {"at": 1, "arms": ARMS}, "events": [{"at": 2, "survey": SURVEY}]},
        {"steps": 5, "events": [{"at": 3, "set": {"agents.others.policy": "llm"}}]},
        {"fork": {"at": 2, "arms": {"off": [{"set": {"agents.subjects.policy": "random"}}]}}},
    ],
)
def test_calls_are_counted_exactly_and_none_is_made(changes, server, sweep, plan, tmp_path):
    server.behaviour = by_schema
    experiment = model_game(server, **changes) | {"agents": MIXED}
    found = plan(experiment)
    assert (server.seen, (tmp_path / "out").exists(), found.notes[2:]) == ([], False, [])
    swept = sweep(experiment)
    assert found.runs == swept.summary.runs["done"]
    assert found.total.calls == (len(server.seen),) * 3
    assert (plan(experiment).runs, plan(experiment).total.calls.high) == (0, 0)


def test_only_what_is_left_is_counted(server, sweep, plan):
    forked = model_game(server, agents=3, steps=6, replicates=2, fork={"at": 4, "arms": ARMS})
    stages = [
        model_game(server, agents=3, steps=2),
        model_game(server, agents=3, steps=5, replicates=2),
        forked,
    ]
    paused = sweep(stages[0] | {"budget": {"calls": 4}})
    assert paused.run["status"] == "paused"
    for experiment in stages:
        before, files = len(server.seen), files_in(paused.out)
        found = plan(experiment)
        assert files_in(paused.out) == files
        sweep(experiment)
        assert found.total.calls == (len(server.seen) - before,) * 3


def test_a_big_sweep_is_counted_from_a_few_dry_runs(server, plan, monkeypatch):
    monkeypatch.setattr(measuring, "MOST_CALLS", 500)
    monkeypatch.setattr(estimator, "MOST_CALLS", 500)
    grid = {"grid": {"agents.subjects.count": [100_000, 200_000], "seed": list(range(20))}}
    found = plan(model_game(server, model=PRICED, steps=1000, replicates=50, sweep=grid))
    assert found.total.calls == (300_000 * 20 * 50 * 1000,) * 3
    assert found.total.cost_usd.low > 0


def test_prompts_past_a_dry_runs_end_are_extrapolated(server, plan, monkeypatch):
    experiment = model_game(server, agents=4, steps=30)
    whole = plan(experiment).total.input_tokens.likely
    monkeypatch.setattr(measuring, "MOST_CALLS", 16)
    assert plan(experiment).total.input_tokens.likely == pytest.approx(whole, rel=0.05)


def test_a_model_without_a_price_costs_unknown_and_rules_nothing(server, plan):
    assert plan(model_game(server)).total.cost_usd is None
    assert plan(model_game(server, model={"model": "gpt-4o-mini"})).total.cost_usd.low > 0
    rules = plan(rule_game())
    assert (rules.runs, rules.total.calls.high, rules.total.cost_usd.high) == (4, 0, 0)


@pytest.mark.parametrize(("limit", "seconds"), [({"rpm": 1}, 3600), ({"concurrency": 1}, 18)])
def test_time_follows_the_limits(limit, seconds, server, plan):
    found = plan(model_game(server, agents=20, model={"limits": limit}))
    assert seconds < found.seconds.low < seconds + 3


def test_tools_asks_and_early_ends_give_ranges_that_hold(server, sweep, plan):
    server.behaviour = by_schema
    experiment = model_game(
        server,
        policy={"tools": True, "tool_mode": "json"},
        environment={"commons": {}, "ledger": {}},
        events=[{"at": 1, "ask": "Give agent 0 a coin."}],
    )
    found = plan(experiment)
    assert not [note for note in found.notes if "failed" in note]
    sweep(experiment)
    assert found.total.calls.low < len(server.seen) < found.total.calls.high


def test_turns_and_ends_that_the_world_decides_are_seen_in_the_dry_run(server, sweep, plan):
    plugin = world_with("""
    def present(self):
        return np.arange(self.n_agents) == self.now.step % self.n_agents

    def done(self):
        return self.rng.random() < 0.2
""")
    experiment = model_game(server, agents=3, steps=20, replicates=4, environment={"world": {}})
    found = plan(experiment, plugin)
    sweep(experiment, plugin=plugin)
    assert found.total.calls.likely == pytest.approx(len(server.seen))
    assert plan(experiment, plugin + "\n# Reworded.").total.calls.high == 0


def test_a_pilot_corrects_the_cost_and_is_kept(server, sweep, plan, resolved):
    server.behaviour = with_usage
    grid = {"grid": {"agents.subjects.count": [2, 5], MULTIPLIER: [1.2, 1.9]}}
    experiment = model_game(server, model=PRICED, steps=4, replicates=5, sweep=grid)
    blind = plan(experiment).total.cost_usd
    pilot = sweep(experiment, only=choose(resolved(experiment), 2)).summary
    found, asked = plan(experiment), len(server.seen)
    final = sweep(experiment).summary
    assert (found.runs, found.measured, final.runs["reused"]) == (18, 2, 2)
    assert found.total.calls == (len(server.seen) - asked,) * 3
    assert pilot.cost_usd + found.total.cost_usd.likely == pytest.approx(final.cost_usd, rel=0.03)
    assert blind.likely < 0.7 * final.cost_usd


def test_a_pilots_progress_counts_its_own_runs(resolved, tmp_path):
    plan = resolved(rule_game())
    with own(Folder(tmp_path / "out"), plan, Options(only=choose(plan, 3)), print) as sweep:
        assert (sweep.tally().ended, sweep.tally().total) == (0, 3)


def test_a_pilots_invalid_replies_raise_the_calls(server, sweep, plan, resolved):
    server.behaviour = lambda seen: Say('{"action": 1}' if seen.turn or seen.agent else "Hm.")
    experiment = model_game(server, replicates=5)
    sweep(experiment, only=choose(resolved(experiment), 2))
    assert plan(experiment).total.calls.likely == 3 * 9


def test_a_pilot_takes_each_swept_value_equally_often(server, resolved):
    grid = {"grid": {"seed": [1, 2, 3, 4], MULTIPLIER: [1.2, 1.9], "steps": [2, 3]}}
    plan = resolved(model_game(server, replicates=2, sweep=grid))
    chosen = [run.condition.values for run in plan.runs() if run.run_id in choose(plan, 4)]
    counts = [sorted(Counter(values).values()) for values in zip(*chosen, strict=True)]
    assert counts == [[1, 1, 1, 1], [2, 2], [2, 2]]
    assert [len(choose(plan, count)) for count in (17, 32, 99)] == [17, 32, 32]
