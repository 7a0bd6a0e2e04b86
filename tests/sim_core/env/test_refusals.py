"""A tool's refusal is counted, and a bug in a tool fails the run."""

import json

import pytest

from benchmarks.fake_model import Say
from tests.support.experiments import model_game, plugin_game, world_with

CAREFUL = """
class Careful(Policy):
    def decide(self, seen, rng):
        try:
            self.use(0, "trade")
        except ValueError:
            pass
        return [0] * len(seen)

class Sold(ValueError):
    pass

def refuse():
    raise Sold("it is sold.")
"""
BUGS = [
    "np.zeros(2) + np.zeros(3)",
    "np.stack([])",
    "self.rng.choice([])",
    "one, two = [1]",
    "__import__('json').loads('{')",
]


def with_tool(body):
    return world_with(f'''
    @tool
    def trade(self, agent: Caller) -> None:
        """Trade."""
        {body}
{CAREFUL}''')


@pytest.mark.parametrize("body", BUGS)
def test_an_accidental_value_error_fails_the_run(body, sweep):
    run = sweep(plugin_game(policy="careful"), plugin=with_tool(body)).run
    assert run["status"] == "failed"
    assert body in run["error"]
    assert "The tool trade failed: ValueError" in run["error"].splitlines()[-1]


@pytest.mark.parametrize("body", ["raise ValueError('no.')", "refuse()"])
def test_a_raised_value_error_is_a_refusal_and_is_counted(body, sweep):
    swept = sweep(plugin_game(policy="careful"), plugin=with_tool(body))
    assert swept.run["status"] == "done"
    assert swept.summary.losses.sentences()[0].startswith("3 of 3 tool calls were refused.")


@pytest.mark.parametrize("mode", ["json", "ask"])
def test_a_model_is_not_left_to_talk_to_a_broken_tool(mode, server, sweep):
    call = {"tool": "trade"} if mode == "json" else {"tool": "ask"}
    call["arguments"] = {} if mode == "json" else {"instruction": "Trade."}
    server.behaviour = lambda seen: Say(
        json.dumps(call) if "response_format" in seen.body else "```python\ntrade()\n```"
    )
    game = model_game(server, environment="world", policy={"tools": True, "tool_mode": mode})
    run = sweep(game, plugin=with_tool(BUGS[0])).run
    assert (run["status"], "could not be broadcast" in run["error"]) == ("failed", True)


def test_counts_survive_a_pause(server, sweep):
    server.behaviour = lambda seen: Say('{"action": 1}' if seen.turn else '{"tool": "trade"}')
    game = model_game(server, environment="world", policy={"tools": True, "tool_mode": "json"})
    for calls in (6, 99):
        swept = sweep(game | {"budget": {"calls": calls}}, plugin=with_tool("refuse()"))
    assert swept.summary.losses.counts.refused_tool_calls == len(swept.rows("tool_calls")) == 6


@pytest.mark.parametrize(
    ("mode", "reply"),
    [
        ("native", Say('{"action": 7}', tools=[("trade", {})])),
        ("json", Say('{"tool": "trade", "arguments": {}, "action": 7}')),
        ("json", Say('{"tool": "trade", "arguments": {}}\n{"action": 7}')),
    ],
)
def test_a_reply_with_a_call_and_an_action_has_both_carried_out(mode, reply, server, sweep):
    server.behaviour = lambda seen: Say('{"action": 0}') if seen.turn else reply
    policy = {"tools": True, "tool_mode": mode}
    game = model_game(server, agents=1, steps=1, environment="world", policy=policy)
    swept = sweep(game, plugin=with_tool("pass"))
    assert (swept.column("decisions", "action"), len(server.seen)) == (["7"], 1)
    assert swept.column("tool_calls", "status") == ["ok"]
