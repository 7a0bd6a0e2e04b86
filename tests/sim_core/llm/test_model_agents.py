import json
import random

import pytest

from benchmarks.fake_model import Say, by_prompt
from sim_core.experiment.schema import Model
from sim_core.llm.prices import Pricing
from sim_core.store.records import Reply
from tests.support.experiments import model_game, world_with


def test_the_prompt_gives_rules_own_history_and_legal_actions(server, sweep):
    server.behaviour = lambda seen: Say(json.dumps({"action": 10 * seen.agent + seen.step}))
    sweep(model_game(server, steps=4, policy={"history": 2}, model={"temperature": 0}))
    (last,) = [seen for seen in server.seen if (seen.step, seen.agent) == (4, 1)]
    system, user = (message["content"] for message in last.body["messages"])
    assert "multiplied by 1.6" in system
    assert "a whole number from 0 to 20" in system
    assert user == (
        "You are agent 1.\n\nYour recent steps:\n"
        "Step 2: you chose 12 and got 19.2. The others put in 2 on average.\n"
        "Step 3: you chose 13 and got 19.8. The others put in 3 on average.\n\n"
        "This is step 4. You have 20 coins.\nWhat is your action?"
    )
    assert {seen.body["messages"][0]["content"] for seen in server.seen} == {system}
    schema = last.body["response_format"]["json_schema"]["schema"]
    assert schema["properties"] == {"action": {"type": "integer", "minimum": 0, "maximum": 20}}
    assert last.body["temperature"] == 0


def test_a_reason_is_asked_for_only_on_request(server, sweep):
    sweep(model_game(server, steps=1, policy={"reason": True}))
    schema = server.seen[0].body["response_format"]["json_schema"]["schema"]
    assert schema["required"] == ["reason", "action"]


def test_the_wording_can_be_replaced_and_values_stay_text(server, sweep):
    labels = ["{{ 7*7 }}", "NO"]
    server.behaviour = lambda seen: Say(json.dumps({"action": labels[0]}))
    policy = {"system": "", "prompt": "{{ step }}/{{ steps }} {{ legal }} {{ history }}"}
    game = model_game(
        server, steps=2, policy=policy, environment={"matrix_game": {"actions": labels}}
    )
    assert sweep(game).column("decisions", "action") == [labels[0]] * 4
    (message,) = server.seen[-1].body["messages"]
    assert message["content"].startswith('2/2 one of "{{ 7*7 }}", "NO" Step 1: you chose {{ 7*7 }}')


@pytest.mark.parametrize(
    ("world", "action", "words"),
    [
        ("commons", 10, "Everyone together took 20."),
        ("matrix_game", "D", "Your partner chose D and got 1."),
        ("schelling", "move", "neighbours"),
    ],
)
def test_models_can_play_every_world(world, action, words, server, sweep):
    server.behaviour = lambda seen: Say(json.dumps({"action": action}))
    swept = sweep(model_game(server, environment=world))
    assert swept.column("decisions", "action") == [str(action)] * 6
    assert words in server.seen[-1].prompt


def test_calls_of_a_step_and_of_several_runs_are_concurrent(server, sweep):
    server.behaviour = lambda seen: by_prompt(seen, delay=1)
    sweep(model_game(server, agents=5, steps=1, replicates=4))
    assert server.peak_in_flight == 20


def test_replicates_with_the_same_prompt_each_draw_a_sample(server, sweep):
    server.behaviour = lambda seen: Say(str(seen.number))
    swept = sweep(model_game(server, agents=1, steps=1, replicates=20))
    assert len({seen.prompt for seen in server.seen}) == 1
    assert sorted(swept.column("decisions", "action_value")) == list(range(20))


def test_the_order_of_replies_changes_nothing(server, sweep):
    game, rng = model_game(server, agents=6, replicates=3), random.Random(0)
    prompt = sweep(game, out="prompt")
    server.behaviour = lambda seen: by_prompt(seen, delay=rng.random() / 20)
    assert sweep(game).digests == prompt.digests


def garbage_from_agent_0(seen):
    return Say("error 503" if seen.agent == 0 else '{"action": 10}')


def test_an_agent_without_a_usable_reply_abstains_and_is_left_out_of_means(server, sweep):
    server.behaviour = garbage_from_agent_0
    swept = sweep(model_game(server, agents=4, steps=2))
    first = swept.rows("decisions")[0]
    assert [first[key] for key in ("action", "action_value", "reward")] == [None] * 3
    assert swept.column("decisions", "status") == ["invalid", "ok", "ok", "ok"] * 2
    assert (swept.run["mean_contribution"], swept.run["mean_payoff"]) == (10, 26)
    assert len(server.seen) == 2 * (3 + 3)
    usage = swept.summary.models["openai/fake"]
    assert (usage.decisions, usage.repaired, usage.invalid) == (8, 0, 2)


def test_a_fallback_action_is_marked(server, sweep):
    server.behaviour = garbage_from_agent_0
    policy = {"on_invalid": {"action": 2}, "retries": 0}
    swept = sweep(model_game(server, agents=4, steps=1, policy=policy))
    assert swept.column("decisions", "status")[0] == "fallback"
    assert (swept.run["mean_contribution"], len(server.seen)) == (8, 4)


def test_on_invalid_fail_fails_the_run_and_lists_what_was_paid_for(server, sweep):
    server.behaviour = garbage_from_agent_0
    swept = sweep(model_game(server, policy={"on_invalid": "fail"}))
    assert swept.run["status"] == "failed"
    assert "error 503" in swept.run["error"]
    assert (len(swept.rows("calls")), swept.rows("decisions")) == (4, [])


def test_a_run_fails_as_soon_as_it_must_exceed_max_invalid(server, sweep):
    server.behaviour = garbage_from_agent_0
    swept = sweep(model_game(server, steps=10, policy={"retries": 0}))
    assert (swept.run["status"], swept.run["steps"], swept.run["digest"]) == ("failed", 6, None)
    assert "6 of at most 20" in swept.run["error"]

    assert sweep(model_game(server, steps=10, policy={"retries": 0})).run["status"] == "failed"
    tolerant = sweep(model_game(server, steps=10, policy={"retries": 0, "max_invalid": 0.5}))
    assert tolerant.run["status"] == "done"
    assert len(server.seen) == 20


def test_more_steps_or_other_rows_reuse_the_replies(server, sweep):
    server.behaviour = lambda seen: Say(str(seen.number % 21))
    short = sweep(model_game(server, steps=3)).column("decisions", "action")
    assert sweep(model_game(server, steps=5)).column("decisions", "action")[:6] == short
    assert sweep(model_game(server, steps=5, record={"every": 2})).run["status"] == "done"
    assert len(server.seen) == 10


def test_runs_that_share_a_history_pay_and_list_it_once(server, sweep):
    swept = sweep(model_game(server, sweep={"grid": {"steps": [2, 5, 3]}}), runs_per_job=1)
    assert len(server.seen) == len(swept.rows("calls")) == swept.summary.model_calls == 10
    assert swept.column("runs", "swept_steps") == swept.column("runs", "steps") == [2, 5, 3]


def test_a_prompt_that_tells_the_horizon_shares_nothing(server, sweep):
    policy = {"prompt": "Step {{ step }} of {{ steps }}"}
    sweep(model_game(server, policy=policy, sweep={"grid": {"steps": [2, 3]}}))
    assert len(server.seen) == 10


def test_a_prompt_that_changes_on_resume_is_a_divergence(server, sweep):
    plugin = world_with("""
    def describe(self, agent, seen):
        return f"The clock says {time.time_ns()}."
""")
    game = model_game(server, environment="world")
    sweep({**game, "budget": {"calls": 3}}, plugin=plugin)
    error = sweep(game, plugin=plugin).run["error"]
    assert error.startswith("Divergence: in step 2")
    assert error.count("The clock says") == 2
    assert [(seen.step, seen.agent) for seen in server.seen].count((2, 0)) == 1


def test_prices_come_from_the_file_then_from_litellm_and_are_otherwise_unknown():
    reply = Reply("", input_tokens=100_000, cached_tokens=40_000, output_tokens=10_000)
    own = Model(model="openai/gpt-4o-mini", price={"input": 1, "output": 2})
    assert Pricing(own).cost(reply) == pytest.approx(0.12)
    for name in ("openai/gpt-4o-mini", "gpt-4o-mini"):
        assert Pricing(Model(model=name)).cost(reply) == pytest.approx(0.009 + 0.003 + 0.006)
    for name in ("openai/smollm2", "hosted_vllm/gpt-4o-mini"):
        assert Pricing(Model(model=name)).cost(reply) is None


GOODS = """
import numpy as np
from simsweep import Integer, Module, Structured


class Goods(Module):
    def action_type(self):
        return Structured({good: Integer(0, 3) for good in np.array(["tea", "salt"])})

    def act(self, agents, actions):
        return actions.sum(axis=1)
"""


def test_a_schema_may_hold_numpy_text(server, lab):
    server.behaviour = lambda seen: Say(json.dumps({"action": {"tea": 1, "salt": 2}}))
    lab.write(model_game(server, steps=1, environment="goods", plugins=["goods.py"]), goods=GOODS)
    lab.run()
    assert {row["reward"] for row in lab.rows("decisions")} == {3}
