"""Every fault, with the bodies that the providers document, through every transport."""

import itertools
import random
import time
from email.utils import formatdate

import pytest

from benchmarks.fake_model import Fail, Reset, Say, by_prompt
from sim_core.tether import free_port
from tests.support.experiments import model_game, world_with

pytestmark = pytest.mark.usefixtures("quick_backoff")

KEY = "sk-test-4f9a7c1e5b2d8a6f0c3e"


def openai(status, message, kind="invalid_request_error", code=None, **headers):
    error = {"message": message, "type": kind, "param": None, "code": code}
    return Fail(status, {"error": error}, headers)


def anthropic(status, kind, message, **headers):
    return Fail(status, {"type": "error", "error": {"type": kind, "message": message}}, headers)


FAULTS = {
    "openai": {
        "rate": openai(429, "Rate limit reached for requests", "requests", "rate_limit_exceeded"),
        "server": openai(500, "The server had an error processing your request.", "server_error"),
        "overloaded": openai(503, "The engine is currently overloaded.", "server_error"),
        "empty": Say("", changes={"choices": []}),
        "key": openai(401, f"Incorrect API key provided: {KEY}.", code="invalid_api_key"),
        "forbidden": openai(403, "Country, region, or territory not supported"),
        "model": openai(404, "The model `fake` does not exist.", code="model_not_found"),
        "credit": openai(429, "You exceeded your current quota.", *["insufficient_quota"] * 2),
        "long": openai(400, "Your input is over the limit.", code="context_length_exceeded"),
        "huge": openai(429, "Request too large for fake on tokens per min.", "tokens"),
        "setting": openai(400, "Unsupported value: 'top_p'.", code="unsupported_value"),
        "filter": openai(400, "Your request was rejected.", code="content_policy_violation"),
        "refusal": Say(
            None,
            changes={
                "choices": [
                    {
                        "index": 0,
                        "message": {"role": "assistant", "content": None, "refusal": "15"},
                        "finish_reason": "stop",
                    }
                ]
            },
        ),
        "cut": Say('{"action": 1}', finish="length"),
    },
    "anthropic": {
        "rate": anthropic(429, "rate_limit_error", "This request would exceed your rate limit."),
        "server": anthropic(500, "api_error", "Internal server error"),
        "overloaded": anthropic(529, "overloaded_error", "Overloaded"),
        "empty": Fail(200, {}),
        "key": anthropic(401, "authentication_error", f"invalid x-api-key {KEY}"),
        "forbidden": anthropic(403, "permission_error", "Your API key does not have permission."),
        "model": anthropic(404, "not_found_error", "model: fake"),
        "credit": anthropic(400, "invalid_request_error", "Your credit balance is too low."),
        "long": anthropic(400, "invalid_request_error", "prompt is too long: 9 tokens > 8 maximum"),
        "huge": anthropic(413, "request_too_large", "Request exceeds the maximum size"),
        "setting": anthropic(400, "invalid_request_error", "top_p: range: 0..1"),
        "filter": anthropic(400, "invalid_request_error", "Blocked by content filtering policy"),
        "refusal": Say("15", finish="refusal"),
        "cut": Say('{"action": 1}', finish="max_tokens"),
    },
}
FOR_ALL = {
    "reset": Reset(),
    "slow": Say('{"action": 1}', delay=30),
    "gateway": Fail(502, "<html>Bad gateway</html>", {"Content-Type": "text/html"}),
    "garbage": Fail(200, "<html>Please sign in</html>", {"Content-Type": "text/html"}),
    "payment": Fail(402, {"error": {"message": "Payment required", "type": "billing_error"}}),
    "unprocessable": Fail(422, {"error": {"message": "top_p is out of range"}}),
    "blocked": Fail(403, {"error": {"message": "Blocked: this may violate our content policy"}}),
    "long 500": Fail(500, {"error": {"message": "The prompt exceeds the context length"}}),
    "null": Say(None),
}
RETRIED = ["rate", "server", "overloaded", "empty", "reset", "slow", "gateway", "garbage"]


@pytest.fixture(params=["openai-litellm", "anthropic-litellm", "openai-direct"])
def provider(request, server, monkeypatch):
    style, transport = request.param.split("-")
    monkeypatch.setenv("TEST_MODEL_SECRET", KEY)

    class Provider:
        faults = FAULTS[style] | FOR_ALL

        @staticmethod
        def game(model=None, **changes):
            settings = {
                "model": f"{style}/fake",
                "api_base": server.root if style == "anthropic" else server.url,
                "api_key_env": "TEST_MODEL_SECRET",
                "transport": transport,
                "max_tokens": 50,
                "price": {"input": 1, "output": 10},
            }
            return model_game(server, model=settings | (model or {}), **changes)

    return Provider


def first(fault):
    return lambda seen: fault if seen.number == 0 else Say('{"action": 7}')


def test_tokens_and_cost_are_recorded(provider, server, sweep):
    swept = sweep(provider.game())
    assert len(server.seen) == swept.summary.model_calls == 6
    assert {seen.key.removeprefix("Bearer ") for seen in server.seen} == {KEY}
    for call in swept.rows("calls"):
        assert (call["input_tokens"], call["output_tokens"]) == (100, 10)
        assert call["cost_usd"] == pytest.approx(0.0002)
    assert (swept.summary.cost_usd, swept.summary.spent.usd) == pytest.approx((0.0012, 0.0012))


@pytest.mark.parametrize("fault", RETRIED)
def test_a_passing_fault_is_retried_and_leaves_no_trace(provider, fault, server, sweep):
    server.behaviour = first(provider.faults[fault])
    swept = sweep(provider.game(agents=1, steps=1, model={"timeout": 1.5}))
    assert [(d["action"], d["status"]) for d in swept.rows("decisions")] == [("7", "ok")]
    assert len(swept.rows("calls")) == 1
    assert len(server.seen) == swept.summary.spent.calls >= 2


def test_with_30_percent_failing_the_digests_are_those_of_a_clean_sweep(provider, server, sweep):
    game = provider.game(agents=4, steps=5, replicates=3, model={"timeout": 1.5})
    clean = sweep(game, out="clean")
    rng, kinds = random.Random(1), itertools.cycle(RETRIED)
    server.behaviour = lambda s: (
        provider.faults[next(kinds)] if rng.random() < 0.3 else by_prompt(s)
    )
    server.seen.clear()
    assert sweep(game).digests == clean.digests
    assert len(server.seen) >= 60 + len(RETRIED)


@pytest.mark.parametrize("header", ["seconds", "milliseconds", "date"])
def test_retry_after_is_honoured(provider, header, server, sweep):
    def behaviour(seen):
        headers = {
            "seconds": {"Retry-After": "1"},
            "milliseconds": {"retry-after-ms": "1000"},
            "date": {"Retry-After": formatdate(time.time() + 2.2, usegmt=True)},
        }[header]
        return first(Fail(429, provider.faults["rate"].body, headers))(seen)

    server.behaviour = behaviour
    sweep(provider.game(agents=1, steps=1))
    assert server.seen[1].at - server.seen[0].at >= 0.99


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("key", "refused", "key is wrong"),
        ("forbidden", "refused", "key is wrong"),
        ("blocked", "refused", "Blocked"),
        ("model", "refused", "was not found"),
        ("setting", "refused", "top_p"),
        ("unprocessable", "refused", "top_p"),
        ("credit", "paused", "out of credit"),
        ("payment", "paused", "out of credit"),
    ],
)
def test_a_lasting_fault_stops_the_sweep_without_retries(
    provider, fault, kind, words, server, sweep
):
    server.behaviour = lambda seen: provider.faults[fault]
    swept = sweep(provider.game(replicates=20, model={"limits": {"concurrency": 1}}))
    assert len(server.seen) == 1
    assert swept.halt.kind == kind
    assert words in swept.halt.message
    assert KEY not in swept.halt.message
    assert swept.summary.runs["failed"] == swept.summary.runs["done"] == 0
    assert swept.summary.spent.usd == 0
    assert swept.rows("decisions") == []


@pytest.mark.parametrize("fault", ["long", "huge", "long 500"])
def test_an_overlong_prompt_fails_its_own_run(provider, fault, server, sweep):
    server.behaviour = lambda s: provider.faults[fault] if "by 2 " in s.prompt else by_prompt(s)
    grid = {"environment.public_goods.multiplier": [2, 3]}
    swept = sweep(provider.game(agents=1, sweep={"grid": grid}))
    assert swept.column("runs", "status") == ["failed", "done"]
    assert "too long" in swept.rows("runs")[0]["error"]
    assert len(server.seen) == 1 + 3


@pytest.mark.parametrize("fault", ["refusal", "filter", "null", "cut"])
def test_a_refusal_is_a_reply_on_the_record(provider, fault, server, sweep):
    server.behaviour = first(provider.faults[fault])
    swept = sweep(provider.game(agents=1, steps=1))
    assert [(d["action"], d["status"]) for d in swept.rows("decisions")] == [("7", "repaired")]
    assert swept.column("calls", "attempt") == [0, 1]
    assert "could not be used" in server.seen[1].prompt


def test_a_reply_without_usage_is_used_and_its_reservation_stays_spent(provider, server, sweep):
    server.behaviour = lambda seen: Say('{"action": 7}', changes={"usage": None})
    swept = sweep(provider.game(agents=1, steps=1, model={"patience": 1}))
    (call,) = swept.rows("calls")
    assert (call["cost_usd"], call["input_tokens"], call["output_tokens"]) == (None, None, None)
    assert swept.column("decisions", "action") == ["7"]
    assert swept.summary.cost_usd is None
    assert swept.summary.spent.usd > 50 * 10e-6


def test_past_patience_it_pauses_with_no_decision_and_later_finishes(provider, server, sweep):
    game = provider.game(model={"patience": 0.5})
    clean = sweep(game, out="clean")
    server.seen.clear()
    server.behaviour = lambda s: by_prompt(s) if s.number < 3 else provider.faults["overloaded"]
    paused = sweep(game)
    assert (paused.halt.kind, paused.run["status"], paused.run["digest"]) == (
        "paused",
        "paused",
        None,
    )
    assert paused.column("decisions", "step") == [1, 1]
    assert len(paused.rows("calls")) == 3

    server.seen.clear()
    server.behaviour = by_prompt
    finished = sweep(game)
    assert finished.digests == clean.digests
    assert len(server.seen) == 3
    assert len(finished.rows("calls")) == 6


def test_a_refused_connection_costs_no_budget(provider, sweep):
    address = f"http://127.0.0.1:{free_port()}/v1"
    swept = sweep(provider.game(model={"api_base": address, "patience": 0.3}, budget={"calls": 3}))
    assert "cannot connect" in swept.halt.message
    assert (swept.summary.spent.calls, swept.summary.spent.usd) == (0, pytest.approx(0))


def test_a_server_that_takes_no_schema_is_asked_without(provider, server, sweep):
    def has_schema(seen):
        return bool({"response_format", "tools", "output_format", "output_config"} & {*seen.body})

    rejection = openai(400, "response_format of type json_schema is not supported")
    server.behaviour = lambda seen: rejection if has_schema(seen) else by_prompt(seen)
    swept = sweep(provider.game(agents=1))
    assert list(map(has_schema, server.seen)) == [True, False, False, False]
    assert swept.column("calls", "with_schema") == [False] * 3
    assert swept.column("decisions", "status") == ["ok"] * 3


@pytest.mark.parametrize("finish", ["error", "model_length"])
def test_a_reply_that_the_provider_broke_off_is_no_action(finish, server, sweep):
    for transport in ("litellm", "direct"):
        server.seen.clear()
        server.behaviour = first(Say("1", finish=finish))
        game = model_game(server, agents=1, steps=1, model={"transport": transport})
        assert sweep(game, out=transport).column("decisions", "action") == ["7"]


def test_a_name_without_a_provider_is_refused_with_the_remedy(server, sweep):
    swept = sweep(model_game(server, model={"model": "smollm2", "transport": "litellm"}))
    assert swept.halt.kind == "refused"
    assert "openai/" in swept.halt.message
    assert server.seen == []


def test_a_server_of_ones_own_is_not_sent_the_providers_key(server, sweep, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    sweep(model_game(server, model={"transport": "litellm"}))
    assert {seen.key for seen in server.seen} == {"Bearer no-key"}


def test_time_in_which_another_run_computes_is_no_timeout(server, sweep):
    plugin = world_with("    def advance(self):\n        time.sleep(0.7)")
    server.behaviour = lambda seen: by_prompt(seen, delay=0.1 * seen.number)
    game = model_game(server, agents=1, steps=1, replicates=3, model={"timeout": 0.6})
    sweep(game | {"environment": "world"}, plugin=plugin)
    assert len(server.seen) == 3
