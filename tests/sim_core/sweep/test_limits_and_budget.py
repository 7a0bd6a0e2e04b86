import pytest

from benchmarks.fake_model import Fail, Say, by_prompt
from tests.support.experiments import model_game, rule_game

PRICED = {"price": {"input": 10, "output": 100}, "max_tokens": 20}
COST = 0.002


@pytest.mark.slow
def test_a_budget_of_100_calls_lets_100_through_over_several_jobs(server, lab):
    server.behaviour = lambda seen: by_prompt(seen, delay=1)
    game = model_game(
        server, agents=16, steps=1, replicates=12, model={"limits": {"concurrency": 64}}
    )
    lab.write({**game, "budget": {"calls": 100}})
    paused = lab.run("--workers", 4, expect=3)
    assert (len(server.seen), server.peak_in_flight) == (100, 64)
    assert (paused.json["model_calls"], paused.json["runs"]["done"]) == (100, 6)
    assert "budget.calls" in paused.err

    lab.run("--workers", 4, expect=3)
    assert len(server.seen) == 100
    assert lab.run("--set", "budget.calls=192").json["runs"]["done"] == 12
    assert len(server.seen) == 192


def test_a_kill_returns_no_budget(server, lab):
    server.behaviour = lambda seen: by_prompt(seen, delay=0.2)
    lab.write(model_game(server, agents=10, steps=20, budget={"calls": 60}))
    running = lab.start()
    running.until(lambda: len(server.seen) >= 30)
    running.process.kill()
    running.finish()
    lab.run(expect=3)
    assert 50 <= len(server.seen) <= 60


def test_started_runs_are_finished_before_others_start(server, sweep):
    swept = sweep(model_game(server, agents=2, steps=10, replicates=10, budget={"calls": 70}))
    assert swept.summary.runs["done"] == 3
    assert sorted(swept.column("runs", "steps")) == [0] * 6 + [5, 10, 10, 10]


def test_a_budget_in_dollars_is_never_exceeded(server, sweep):
    game = model_game(server, agents=4, steps=5, replicates=5, model=PRICED)
    swept = sweep({**game, "budget": {"usd": 0.1}})
    assert "budget.usd" in swept.halt.message
    assert 0.08 < len(server.seen) * COST <= 0.1
    assert swept.summary.runs["done"] == 2
    assert sweep({**game, "budget": {"usd": 1}}).summary.cost_usd == pytest.approx(100 * COST)
    assert len(server.seen) == 100


def test_replies_without_usage_cannot_slip_past_the_budget(server, sweep):
    server.behaviour = lambda seen: Say("1", changes={"usage": None})
    assert sweep(model_game(server, steps=50, model=PRICED, budget={"usd": 0.1})).halt
    assert 0 < len(server.seen) < 0.1 / COST


def test_failed_requests_count_against_the_budget(server, sweep, quick_backoff):
    server.behaviour = lambda seen: Fail(500)
    assert "budget" in sweep(model_game(server, budget={"calls": 7})).halt.message
    assert len(server.seen) == 7


def test_runs_without_models_finish_when_the_budget_is_spent(server, sweep):
    game = model_game(server, budget={"calls": 0})
    game["sweep"] = {"grid": {"agents.subjects.policy": ["llm", "random"]}}
    assert sweep(game).column("runs", "status") == ["paused", "done"]
    assert sweep(rule_game(budget={"calls": 0})).halt is None


@pytest.mark.slow
def test_concurrency_and_rate_hold_across_jobs(server, lab):
    server.behaviour = lambda seen: by_prompt(seen, delay=0.3)
    limits = {"concurrency": 3, "rpm": 1200}
    lab.write(model_game(server, agents=4, steps=1, replicates=3, model={"limits": limits}))
    lab.run("--workers", 3)
    assert server.peak_in_flight == 3

    server.seen.clear()
    server.behaviour = by_prompt
    lab.run("--workers", 3, "--set", "models.main.limits={rpm: 240}", out="paced")
    assert server.seen[-1].at - server.seen[0].at > 10 * 60 / 240


def test_tokens_per_minute_hold(server, sweep):
    sweep(model_game(server, agents=4, model={"limits": {"tpm": 66_000}, "max_tokens": 20}))
    assert server.seen[-1].at - server.seen[0].at > 10 * 110 / 1100


def test_concurrency_falls_under_pressure(server, sweep):
    def overloaded_above_4(seen):
        return Fail(429) if server.in_flight >= 4 else by_prompt(seen, delay=0.05)

    server.behaviour = overloaded_above_4
    assert sweep(model_game(server, agents=32, steps=5)).run["status"] == "done"
    # At 32 in flight, each step's first wave alone would be refused 28 times.
    assert sum(seen.step > 1 for seen in server.seen) - 4 * 32 < 2 * 28


def test_a_retry_after_beyond_patience_pauses_at_once(server, sweep):
    server.behaviour = lambda seen: Fail(429, headers={"Retry-After": "86400"})
    assert "86400 s" in sweep(model_game(server, agents=1)).halt.message
    assert len(server.seen) == 1
