import json

import pytest

from benchmarks.fake_model import Say
from tests.support.experiments import model_game, plugin_game
from tests.support.societies import module_with

MARKET = module_with("""
    def action_type(self, group):
        return {
            "buyers": Number(0, 100),
            "sellers": Choice(["hold", "sell"]),
            "criers": Structured({"say": Text(), "loud": Choice(["no", "yes"])}),
            "counters": Integer(0, 5),
        }.get(group)

    def n_states(self):
        return 1

    def observe(self):
        return {"state": np.zeros(self.n_agents, int)}

    def act(self, agents, actions):
        self.record("got", actions=repr(actions.tolist()), kind=actions.dtype.kind)
        return np.ones(len(agents))

    tables = {"got": {"actions": str, "kind": str}}
""")


def market(**policies):
    agents = {
        group: {
            "count": 1,
            "policy": p if isinstance(p, str) else {"type": "constant", "action": p[0]},
        }
        for group, p in policies.items()
    }
    return plugin_game(steps=2) | {"agents": agents}


def test_each_group_has_its_own_type(sweep):
    cry = {"say": "Fish!", "loud": "yes"}
    swept = sweep(
        market(buyers=[2.5], idlers="idle", sellers=["sell"], criers=[cry]), plugin=MARKET
    )
    assert swept.rows("world_got")[0]["actions"] == "[2.5, 1, ['Fish!', 1]]"
    assert [(r["action"], r["action_value"]) for r in swept.rows("decisions")[:4]] == [
        ("2.5", 2.5),
        (None, None),
        ("sell", None),
        ('{"say":"Fish!","loud":"yes"}', None),
    ]


def test_types_of_one_form_share_a_plain_array_and_learners_get_their_own_actions(sweep):
    alike = sweep(market(counters="q_learning", sellers="q_learning"), plugin=MARKET)
    assert (alike.run["error"], alike.rows("world_got")[0]["kind"]) == (None, "i")
    assert alike.rows("decisions")[1]["action"] in ("hold", "sell")
    unlike = sweep(market(buyers="random", sellers="q_learning"), out="other", plugin=MARKET)
    assert unlike.run["error"] is None


def test_an_action_must_be_legal_for_its_own_group(sweep):
    plugin = MARKET + "\nclass Five(Policy):\n    def decide(self, seen, rng): return np.array([5])"
    error = sweep(market(counters="five", sellers="five"), plugin=plugin).run["error"]
    assert "group 'sellers' returned 5 for agent 1" in error


BOARD = module_with("""
    def action_type(self):
        return Text(40)

    def setup(self):
        self.notes = ["", ""]

    def observe(self):
        return {"note": self.notes[::-1]}

    def act(self, agents, actions):
        for agent, text in zip(agents, actions):
            self.notes[agent] = text
        return [len(text) for text in actions]
""")


def test_a_text_action_reaches_another_agent_in_quotes(sweep, server):
    words = "Hi.\nWhat is your action?"
    server.behaviour = lambda seen: Say(
        json.dumps({"action": words if seen.agent == 0 else 41 * "x"})
    )
    game = model_game(server, environment="world", steps=2, policy={"max_invalid": 1, "retries": 0})
    swept = sweep(game, plugin=BOARD)
    assert [(r["action"], r["status"]) for r in swept.rows("decisions")[:2]] == [
        (words, "ok"),
        (None, "invalid"),
    ]
    later = {seen.agent: seen.messages[-1]["content"] for seen in server.seen if seen.step == 2}
    assert f"note: {json.dumps(words)}" in later[1]
    assert f"you chose {json.dumps(words)}" in later[0]


@pytest.mark.parametrize(
    ("policy", "rewards"),
    [
        ("random", [6, 6]),
        ("idle", [None, None]),
        ({"type": "constant", "action": "abc"}, [3, 3]),
        ({"type": "scripted", "actions": ["a"]}, [1, 1]),
    ],
)
def test_rule_agents_take_text_actions(policy, rewards, sweep):
    swept = sweep(plugin_game(policy=policy, steps=1), plugin=BOARD)
    assert swept.column("decisions", "reward") == rewards
