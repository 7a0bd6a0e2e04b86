import http.server
import json
import threading

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.fake_model import Say, by_prompt, by_schema
from sim_core.child_process import free_port
from sim_core.errors import InputError
from tests.support.command import everything_in
from tests.support.experiments import model_game, plugin_game, rule_game

BOOST = {"environment.public_goods.multiplier": 2}
SURVEY = {
    "trust": {"question": "Trust?", "options": ["agree", "disagree"]},
    "mood": {"question": "Mood?", "scale": [1, 7]},
    "why": {"question": "Why?"},
}


def ledger_game(server, *events, **changes):
    game = plugin_game("ledger", "idle", events=list(events), **changes)
    return game | {"models": model_game(server)["models"]}


def test_set_takes_effect_before_that_steps_decisions(sweep):
    events = [
        {"at": 2, "set": BOOST},
        {
            "at": 3,
            "set": {"agents.all.policy.action": 30, "environment.public_goods.endowment": 30},
        },
    ]
    swept = sweep(plugin_game("public_goods", {"type": "constant", "action": 10}, events=events))
    assert swept.column("decisions", "reward")[::2] == [26, 30, 60]


def test_a_paused_run_resumes_with_all_that_its_events_did(server, sweep):
    server.behaviour = by_schema
    events = [
        {"at": 1, "set": BOOST | {"environment.public_goods.endowment": 5}},
        {"at": 2, "tell": "Be {{ '{{ kind }}' }}."},
        {"at": 2, "ask": "Give 0 a coin."},
        {"at": 3, "survey": SURVEY},
    ]
    world = {"public_goods": {}, "ledger": {}, "network": {}}
    game = model_game(server, steps=4, environment=world, events=events, clock={"tick": "90m"})
    whole, calls = everything_in(sweep(game, out="whole").out), len(server.seen)
    assert "You have been told:\nBe {{ kind }}." in server.seen[-1].body["messages"][1]["content"]
    assert "step 4, at 2000-01-01 04:30:00" in server.seen[-1].prompt
    for budget in range(calls + 1):
        resumed = sweep(game | {"budget": {"calls": budget}})
    assert (everything_in(resumed.out), len(server.seen)) == (whole, 2 * calls)


def test_a_survey_has_three_kinds_of_answer_and_changes_no_memory(server, sweep):
    answers = {"Trust?": '{"answer": "Agree"}', "Mood?": "9", "Why?": '{"answer": "=1+1"}'}

    def behaviour(seen):
        question = seen.body["messages"][1]["content"].rpartition("\n")[2]
        return Say(answers[question]) if question in answers else by_prompt(seen)

    server.behaviour = behaviour
    game = model_game(server, agents=1)
    game["agents"]["rules"] = {"policy": "random"}
    surveyed = sweep(game | {"events": [{"at": 2, "survey": SURVEY}]})
    rows = [
        (r["step"], r["agent"], r["question"], r["answer"], r["status"])
        for r in surveyed.rows("surveys")
    ]
    assert rows == [
        (2, 0, "mood", None, "invalid"),
        (2, 0, "trust", "agree", "ok"),
        (2, 0, "why", "=1+1", "ok"),
    ]
    prompts = [call["prompt"] for call in surveyed.rows("calls") if call["purpose"] == "decide"]
    digest = surveyed.run["digest"]
    plain = sweep(game)
    assert (plain.column("calls", "prompt"), plain.run["digest"]) == (prompts, digest)


def test_tell_reaches_its_group_whatever_the_template(server, sweep):
    game = model_game(server, agents=1, steps=1, policy={"prompt": "Well?"})
    game["agents"]["others"] = game["agents"]["subjects"]
    swept = sweep(game | {"events": [{"at": 1, "tell": "A secret.", "to": "others"}]})
    assert ["A secret." in prompt for prompt in swept.column("calls", "prompt")] == [False, True]


def test_an_ask_applies_once_and_is_on_the_record(server, sweep):
    server.behaviour = lambda seen: Say("```python\n[grant(a, n) for a in range(2)]\n```")
    event = {"at": 2, "ask": "Give all {n}.", "variables": {"n": 0}}
    swept = sweep(ledger_game(server, event, sweep={"grid": {"events.0.variables.n": [5, 10]}}))
    assert swept.column("runs", "total_balance") == [210, 220]
    assert {(a["step"], a["agent"], a["status"], a["result"]) for a in swept.rows("asks")} == {
        (2, None, "ok", "[105.0, 105.0]"),
        (2, None, "ok", "[110.0, 110.0]"),
    }


def test_an_intervention_whose_code_calls_no_tool_fails_the_run(server, sweep):
    server.behaviour = lambda seen: Say("```python\ndef main():\n  grant(0, 5)\n'Done.'\n```")
    assert "called no tool" in sweep(ledger_game(server, {"at": 1, "ask": "Give."})).run["error"]


@pytest.mark.parametrize("readonly", [False, True])
def test_an_intervention_that_cannot_be_applied_fails_the_run(readonly, server, sweep):
    server.behaviour = lambda seen: Say("```python\ngrant(0, 5)\nraise ValueError('no')\n```")
    swept = sweep(ledger_game(server, {"at": 2, "ask": "Give.", "readonly": readonly}))
    assert swept.run["status"] == ("done" if readonly else "failed")
    assert (swept.column("asks", "status"), len(swept.rows("calls"))) == (["error"], 3)
    assert set(swept.column("ledger_balances", "balance")) == {100}


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"at": 4, "tell": "x"}, "there is no step 4"),
        ({"at": 0, "tell": "x"}, "at least 1"),
        ({"at": 1, "tell": "x", "to": "al"}, "Did you mean 'all'"),
        ({"at": 1, "tell": "x", "ask": "y"}, "exactly one of"),
        ({"at": 1, "tell": "x", "readonly": True}, "readonly does not go with tell"),
        ({"at": 1, "tel": "x"}, "Did you mean 'tell'"),
        ({"at": 1, "ask": "{amount}", "variables": {"amout": 1}}, "not among its variables"),
        ({"at": 1, "ask": "x"}, "needs a model named coder"),
        ({"at": 1, "survey": SURVEY, "to": "all"}, "only model agents answer"),
        ({"at": 1, "set": {"environment.public_goods.multipler": 1}}, "Did you mean 'multiplier'"),
        ({"at": 1, "set": {"environment.public_goods.multiplier": -1}}, "at least 0"),
        (
            {"at": 1, "set": {"environment.public_goods.endowment": 5}},
            "after this event.*10 is not",
        ),
        ({"at": 1, "set": {"environment.ledger.initial": 1}}, "cannot change in mid-run"),
        ({"at": 1, "set": {"agents.all.count": 1}}, "no parameter of a module or policy"),
    ],
)
def test_an_event_that_cannot_happen_is_refused(event, message, sweep):
    world = {"public_goods": {}, "ledger": {}}
    game = plugin_game(policy={"type": "constant", "action": 10}, environment=world, events=[event])
    with pytest.raises(InputError, match=rf"experiment\.yaml:1: .*{message}"):
        sweep(game)


def test_spans_link_up_across_the_commands_that_made_a_run(server, sweep):
    server.behaviour = by_schema
    game = ledger_game(server, *({"at": at, "ask": "Give."} for at in (1, 3)))
    sweep(game | {"budget": {"calls": 1}})
    spans = sweep(game).rows("spans")
    names = {span["span_id"]: span["name"] for span in spans}
    links = sorted((span["name"], names.get(span["parent_span_id"], "")) for span in spans)
    per_ask = [("ask", "step"), ("call openai/fake", "ask"), ("tool grant", "ask")]
    assert links == sorted([("run", ""), *[("step", "run")] * 3, *per_ask * 2])
    assert len({span["trace_id"] for span in spans}) == 1
    assert all(span["start_time"] <= span["end_time"] for span in spans)


def test_a_run_without_models_has_one_span(sweep):
    assert sweep(rule_game()).column("spans", "name") == ["run"] * 4


def test_spans_reach_a_collector_and_its_absence_stops_nothing(server, sweep):
    received = []

    class Collector(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                received.extend(span.span_id.hex() for span in resource.scope_spans[0].spans)
            self.send_response(200 if self.path == "/v1/traces" else 404)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        swept = sweep(
            model_game(server, traces={"otlp": f"http://127.0.0.1:{collector.server_port}"})
        )
        collector.shutdown()
    assert sorted(received) == sorted(swept.column("spans", "span_id"))
    assert (len(received), swept.notices) == (1 + 3 + 6, [])

    alone = sweep(
        model_game(server, traces={"otlp": f"http://127.0.0.1:{free_port()}"}), out="alone"
    )
    assert (alone.run["status"], "does not take traces" in json.dumps(alone.notices)) == (
        "done",
        True,
    )
