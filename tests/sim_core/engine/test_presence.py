"""`present` decides who is asked to act, and nothing else."""

import json

import pytest

from benchmarks.fake_model import Say, by_schema
from tests.support.experiments import model_game, plugin_game, world_with

GIFTS = world_with("""
    def present(self):
        return np.arange(self.n_agents) == (self.now.step - 1) % 2

    def act(self, agents, actions):
        rewards = np.zeros(self.n_agents)
        rewards[agents], rewards[1 - agents] = -actions, 2 * actions
        return rewards

    def recount(self, agent):
        return "A bell rang." if self.now.step == 1 and agent == 2 else ""
""")
NIGHT = """
import numpy as np
from simsweep import Module

class Night(Module):
    def present(self):
        return np.arange(self.n_agents) != self.now.step
"""


def talker(seen):
    if "Trust?" in seen.prompt or seen.turn:
        return by_schema(seen)
    text = f"Word {seen.step} of {seen.agent}."
    return Say(json.dumps({"tool": "say", "arguments": {"text": text}}))


def talking_game(server, steps=12, events=(), **policy):
    server.behaviour = talker
    return model_game(
        server,
        agents=4,
        steps=steps,
        environment={"naming_game": {"pairs": 1, "until_consensus": False}, "chat": {}},
        policy={"tools": ["say"], "tool_mode": "json", **policy},
        events=list(events),
    )


def test_an_absent_agent_is_paid_and_has_a_row_only_then(sweep):
    game = plugin_game(policy={"type": "constant", "action": 10}, agents=3, steps=2)
    rows = sweep(game, plugin=GIFTS).rows("decisions")
    assert [(row["step"], row["agent"], row["action"], row["reward"]) for row in rows] == [
        (1, 0, "10", -10),
        (1, 1, None, 20),
        (2, 0, None, 20),
        (2, 1, "10", -10),
    ]


def test_an_absent_agent_remembers_only_what_it_heard_or_was_paid(server, sweep):
    server.behaviour = lambda seen: Say('{"action": 5, "answer": 5}')
    events = [{"at": 3, "survey": {"trust": {"question": "Trust?", "scale": [1, 7]}}}]
    sweep(model_game(server, agents=4, environment="world", events=events), plugin=GIFTS)
    asked = {seen.agent: seen.prompt for seen in server.seen if "Trust?" in seen.prompt}
    assert "Step 1: you took no action and got 10.\\nStep 2: you chose 5 and got -5." in asked[1]
    assert "Your recent steps:\\nStep 1: A bell rang.\\n\\n" in asked[2]
    assert "Your recent steps" not in asked[3]


def test_agents_who_take_turns_hear_each_other_and_are_all_surveyed(server, sweep):
    survey = {"at": 7, "survey": {"trust": {"question": "Trust?", "scale": [1, 7]}}}
    swept = sweep(talking_game(server, steps=7, events=[survey]))
    said = [row for row in swept.rows("chat_messages") if row["step"] < 7]
    asked = {seen.agent: seen.prompt for seen in server.seen if "Trust?" in seen.prompt}
    assert (len(said), swept.column("surveys", "agent")) == (6, [0, 1, 2, 3])
    assert all(row["text"] in prompt for row in said for prompt in asked.values())
    assert sum("You are the speaker" in prompt for prompt in asked.values()) == 1
    assert (len(swept.rows("decisions")), swept.summary.losses.sentences()) == (7, [])


@pytest.mark.parametrize(
    ("policy", "limit"),
    [
        ({"history": 1}, "history"),
        ({"history": 0}, "history"),
        ({"prompt": "You are agent {{ agent }}. This is step {{ step }}."}, "history"),
        ({"memory_tokens": 5}, "memory_tokens"),
        ({"memory_tokens": 60}, "memory_tokens"),
    ],
)
def test_the_summary_says_when_a_memory_limit_drops_what_was_heard(policy, limit, server, sweep):
    (sentence,) = sweep(talking_game(server, **policy)).summary.losses.sentences()
    assert f"raise `{limit}`" in sentence


@pytest.mark.parametrize("history", [0, 1])
def test_a_short_memory_of_the_game_itself_is_no_loss(history, server, sweep):
    assert sweep(model_game(server, policy={"history": history})).summary.losses.sentences() == []


def test_a_module_without_actions_can_keep_agents_from_acting(sweep):
    game = plugin_game(agents=3, steps=2, environment={"public_goods": {}, "night": {}})
    rows = sweep(game, plugin=NIGHT).rows("decisions")
    acted = [(row["step"], row["agent"]) for row in rows if row["action"] is not None]
    assert acted == [(1, 0), (1, 2), (2, 0), (2, 1)]


def test_in_a_world_without_actions_only_the_present_are_asked(server, sweep):
    game = talking_game(server, steps=2) | {"environment": {"night": {}, "chat": {}}}
    rows = sweep(game, plugin=NIGHT).rows("chat_messages")
    assert {(row["step"], row["sender"]) for row in rows} == {
        (step, agent) for step in (1, 2) for agent in range(4) if agent != step
    }
