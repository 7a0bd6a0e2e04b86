"""How providers behave, with the bodies that they document, through every transport."""

import asyncio
import dataclasses
import itertools
import json
import random
import re
import time
from email.utils import formatdate

import pytest

from benchmarks.fake_model import Fail, Reset, Say, by_prompt
from sim_core.child_process import free_port
from sim_core.experiment.schema import Model
from sim_core.llm.faults import Fault
from sim_core.llm.http import HttpClient
from sim_core.llm.prices import Pricing
from sim_core.llm.routing import open_transport
from sim_core.llm.via_litellm import TAKE_A_CLIENT, litellm
from sim_core.publishing.replay import replay
from tests.support.experiments import model_game, world_with

pytestmark = pytest.mark.usefixtures("quick_backoff")

KEY = "sk-test-4f9a7c1e5b2d8a6f0c3e"


def openai(status, message, kind="invalid_request_error", code=None, **headers):
    error = {"message": message, "type": kind, "param": None, "code": code}
    return Fail(status, {"error": error}, headers)


def anthropic(status, kind, message, **headers):
    return Fail(status, {"type": "error", "error": {"type": kind, "message": message}}, headers)


def gemini(status, name, message, *details):
    error = {"code": status, "message": message, "status": name, "details": list(details)}
    return Fail(status, {"error": error})


def quota(name):
    return {
        "@type": "type.googleapis.com/google.rpc.QuotaFailure",
        "violations": [{"quotaId": name}],
    }


def retry_in(delay):
    return {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}


def completion(message, finish="stop", usage=None, **choice):
    choices = [{"message": {"role": "assistant", **message}, "finish_reason": finish, **choice}]
    return Say(None, changes={"choices": choices} | ({"usage": usage} if usage else {}))


OVER_QUOTA = "You exceeded your current quota, please check your plan and billing details."
NO_TOKENS = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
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
        "blank": completion({"content": ""}, usage=NO_TOKENS),
        "malformed": completion({}, "function_call_filter: MALFORMED_FUNCTION_CALL"),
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
        "blank": Say(None, changes={"usage": {"input_tokens": 0, "output_tokens": 0}}),
        "malformed": Say("", finish="max_tokens"),
    },
    "gemini": {
        "rate": gemini(429, "RESOURCE_EXHAUSTED", OVER_QUOTA, quota("RequestsPerMinute")),
        "server": gemini(500, "INTERNAL", "An internal error has occurred."),
        "overloaded": gemini(503, "UNAVAILABLE", "The model is overloaded."),
        "empty": Fail(200, {}),
        "key": gemini(400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
        "forbidden": gemini(403, "PERMISSION_DENIED", "The caller does not have permission"),
        "model": gemini(404, "NOT_FOUND", "models/fake is not found for API version v1."),
        "credit": gemini(400, "FAILED_PRECONDITION", "Billing not active for this project"),
        "long": gemini(400, "INVALID_ARGUMENT", "Input exceeds the maximum number of tokens."),
        "huge": gemini(413, "INVALID_ARGUMENT", "Request payload size exceeds the limit"),
        "setting": gemini(400, "INVALID_ARGUMENT", "top_p must be in the range [0.0, 1.0]."),
        "filter": Say(
            None, changes={"candidates": None, "promptFeedback": {"blockReason": "SAFETY"}}
        ),
        "refusal": Say("15", finish="SAFETY"),
        "cut": Say('{"action": 1}', finish="MAX_TOKENS"),
        "blank": Say("", changes={"usageMetadata": {"promptTokenCount": 9, "totalTokenCount": 9}}),
        "malformed": Say(None, finish="MALFORMED_FUNCTION_CALL"),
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
    "suspended": openai(400, "Your account is suspended under our usage policy."),
    "deactivated": openai(401, "This account has been deactivated.", code="account_deactivated"),
    "shut": openai(400, "Service suspended for violating our content policy."),
    "policy": openai(400, "Not available under our terms of service."),
    "daily": Fail(429, [gemini(429, "", OVER_QUOTA, quota("RequestsPerDay"), retry_in("3s")).body]),
    "daily tokens": openai(429, "Rate limit reached on tokens per day (TPD): Limit 100000"),
    # Groq withholds what does not fit, and quotes it.
    "invalid json": Fail(
        400,
        {
            "error": {
                "message": "Generated JSON does not match the expected schema.",
                "code": "json_validate_failed",
                "failed_generation": '{"action": 1, "why": "insufficient funds"}',
            }
        },
    ),
    "invalid call": openai(400, "tool call validation failed", code="tool_use_failed"),
    # OpenRouter quotes what its moderation flags, and reports late errors inside a 200.
    "moderation": Fail(
        403,
        {
            "error": {
                "code": 403,
                "message": 'fake requires moderation. Your input was flagged for "harassment"',
                "metadata": {"reasons": ["harassment"], "flagged_input": "my credit balance"},
            }
        },
    ),
    "rate in 200": Fail(200, {"error": {"code": 429, "message": "Provider returned error"}}),
    "credit in 200": Fail(200, {"error": {"code": 402, "message": "Add more."}}),
    "key in 200": Fail(200, {"error": {"code": 401, "message": "No auth."}}),
    "long in 200": Fail(200, {"error": {"code": 400, "message": "Maximum context length is 8"}}),
    "flagged in 200": Fail(200, {"error": {"code": 403, "message": "Your input was flagged."}}),
    "broken in 200": Fail(200, {"choices": [{"error": {"code": 502, "message": "Lost."}}]}),
}
RETRIED = [
    *("rate", "server", "overloaded", "empty", "blank", "reset", "slow", "gateway", "garbage"),
    *("rate in 200", "broken in 200"),
]


def through_litellm(*names):
    return [pytest.param(f"{name}-litellm", marks=pytest.mark.slow) for name in names]


WAYS = ["openai-direct", *through_litellm("anthropic", "gemini", "openai")]
COMPATIBLE = [
    "openai-direct",
    *through_litellm("openai", "hosted_vllm", "groq", "openrouter", "deepseek", "xai"),
]
on_compatible_servers = pytest.mark.parametrize("provider", COMPATIBLE, indirect=True)


@pytest.fixture(params=WAYS)
def provider(request, server, monkeypatch):
    style, transport = request.param.split("-")
    monkeypatch.setenv("TEST_MODEL_SECRET", KEY)

    class Provider:
        name = style
        faults = FAULTS.get(style, FAULTS["openai"]) | FOR_ALL

        @staticmethod
        def game(model=None, **changes):
            settings = {
                "model": f"{style}/{'gemini-2.5-flash' if style == 'gemini' else 'fake'}",
                "api_base": server.root if style == "anthropic" else server.url,
                "api_key_env": "TEST_MODEL_SECRET",
                "transport": transport,
                "max_tokens": 50,
                "patience": 3,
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


@pytest.mark.parametrize("header", ["seconds", "milliseconds", "date", "body"])
def test_retry_after_is_honoured(provider, header, server, sweep):
    def behaviour(seen):
        headers = {
            "seconds": {"Retry-After": "1"},
            "milliseconds": {"retry-after-ms": "1000"},
            "date": {"Retry-After": formatdate(time.time() + 2.2, usegmt=True)},
        }.get(header)
        if not headers:
            return first(gemini(429, "RESOURCE_EXHAUSTED", OVER_QUOTA, retry_in("1s")))(seen)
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
        ("suspended", "paused", "refuses the account"),
        ("deactivated", "paused", "refuses the account"),
        ("shut", "paused", "refuses the account"),
        ("policy", "paused", "refuses the account"),
        ("daily", "paused", "daily quota"),
        ("daily tokens", "paused", "daily quota"),
        ("credit in 200", "paused", "out of credit"),
        ("key in 200", "refused", "key is wrong"),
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
    assert (swept.summary.spent.usd == 0) != fault.endswith("200")
    assert swept.rows("decisions") == swept.rows("calls") == []


@pytest.mark.parametrize("fault", ["long", "huge", "long 500", "long in 200"])
def test_an_overlong_prompt_fails_its_own_run(provider, fault, server, sweep):
    server.behaviour = lambda s: provider.faults[fault] if "by 2 " in s.prompt else by_prompt(s)
    grid = {"environment.public_goods.multiplier": [2, 3]}
    swept = sweep(provider.game(agents=1, sweep={"grid": grid}))
    assert swept.column("runs", "status") == ["failed", "done"]
    assert "too long" in swept.rows("runs")[0]["error"]
    assert len(server.seen) == 1 + 3


@pytest.mark.parametrize(
    "fault",
    [
        *("refusal", "filter", "null", "cut", "malformed", "invalid json", "invalid call"),
        *("moderation", "flagged in 200"),
    ],
)
def test_a_refusal_or_a_malformed_reply_is_on_the_record(provider, fault, server, sweep):
    server.behaviour = first(provider.faults[fault])
    swept = sweep(provider.game(agents=1, steps=1))
    assert [(d["action"], d["status"]) for d in swept.rows("decisions")] == [("7", "repaired")]
    assert swept.column("calls", "attempt") == [0, 1]
    assert swept.column("calls", "with_schema") == [True, True]
    assert "could not be used" in server.seen[1].prompt
    if isinstance(given := provider.faults[fault], Fail):
        said = given.body["error"]["message"][:15]
        assert said in swept.rows("calls")[0]["provider_error"]
        assert said not in server.seen[1].prompt


def test_a_reply_without_usage_is_used_and_its_reservation_stays_spent(provider, server, sweep):
    server.behaviour = lambda seen: Say(
        '{"action": 7}', changes=dict.fromkeys(["usage", "usageMetadata"])
    )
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
        return '"properties"' in json.dumps(seen.body)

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


def test_a_slow_reply_is_waited_for_and_a_timeout_is_shown_with_its_cost(provider, server, sweep):
    assert Model(model="any").timeout == 600
    server.behaviour = first(provider.faults["slow"])
    swept = sweep(provider.game(agents=1, steps=1, model={"timeout": 1.5}))
    spent = swept.summary.spent
    assert (spent.timeouts, spent.timeouts_usd) == (1, pytest.approx(spent.usd - 0.0002))
    assert "1 request timed out, and may have been billed, for up to $" in swept.page


def test_a_condition_that_always_gets_a_500_holds_up_no_other(provider, server, sweep):
    server.behaviour = lambda s: provider.faults["server"] if "by 2 " in s.prompt else by_prompt(s)
    grid = {"environment.public_goods.multiplier": [2, 3]}
    model = {"patience": 0.3, "limits": {"concurrency": 2}}
    game = provider.game(agents=1, steps=1, replicates=25, sweep={"grid": grid}, model=model)
    swept = sweep(game)
    assert swept.column("runs", "status")[25:] == ["done"] * 25
    assert (swept.halt.kind, swept.summary.runs["failed"]) == ("paused", 0)
    assert "the condition 'multiplier=2'." in swept.halt.message

    server.behaviour = by_prompt
    assert sweep(game).summary.runs["done"] == 50


# Replies.


@on_compatible_servers
@pytest.mark.parametrize(
    "message",
    [
        {"content": '{"action": 7}', "reasoning_content": "Say 3?"},
        {"content": '{"action": 7}', "reasoning": "Say 3?"},
        {"content": '{"action": 7}', "reasoning_details": [{"type": "text", "text": "Say 3?"}]},
        {
            "content": [
                {"type": "thinking", "thinking": [{"type": "text", "text": "Say 3?"}]},
                {"type": "text", "text": '{"action": 7}'},
            ]
        },
    ],
    ids=["deepseek", "groq", "openrouter", "mistral"],
)
def test_reasoning_is_kept_apart_from_the_reply(provider, message, server, sweep):
    server.behaviour = lambda seen: completion(message)
    swept = sweep(provider.game(agents=1, steps=1))
    assert swept.column("decisions", "action") == ["7"]
    assert swept.column("calls", "reasoning") == ["Say 3?"]


@on_compatible_servers
def test_a_malformed_call_that_openrouter_passes_on_is_on_the_record(provider, server, sweep):
    broken = completion({"content": None}, "error", native_finish_reason="MALFORMED_FUNCTION_CALL")
    server.behaviour = first(broken)
    swept = sweep(provider.game(agents=1, steps=1))
    assert swept.column("calls", "finish_reason") == ["malformed", "stop"]


def with_tools(provider, **policy):
    environment = {"public_goods": {}, "ledger": {}}
    return provider.game(
        agents=1, steps=1, environment=environment, policy={"tools": True} | policy
    )


@pytest.mark.parametrize(
    "provider", [*COMPATIBLE[:2], *through_litellm("deepseek"), *WAYS[1:3]], indirect=True
)
def test_reasoning_and_signatures_go_back_with_tool_calls(provider, server, sweep):
    call = {"id": "a", "type": "function", "function": {"name": "balance", "arguments": "{}"}}
    call["extra_content"] = {"google": {"thought_signature": "c2lnbmVk"}}
    blocks = [
        {"type": "thinking", "thinking": "Look first.", "signature": "c2lnbmVk"},
        {"type": "tool_use", "id": "a", "name": "balance", "input": {}},
    ]
    parts = [
        {"text": "Look first.", "thought": True},
        {"functionCall": {"name": "balance", "args": {}}, "thoughtSignature": "c2lnbmVk"},
    ]
    candidates = [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]
    server.behaviour = first(
        {
            "anthropic": Say(None, "tool_use", changes={"content": blocks}),
            "gemini": Say(None, changes={"candidates": candidates}),
        }.get(provider.name)
        or completion({"content": None, "reasoning_content": "Look first.", "tool_calls": [call]})
    )
    swept = sweep(with_tools(provider))
    (turn,) = (m for m in server.seen[1].messages if m["role"] in ("assistant", "model"))
    assert "c2lnbmVk" in json.dumps(turn)
    assert "Look first." in json.dumps(turn)
    assert swept.column("calls", "reasoning") == ["Look first.", None]
    assert replay(str(swept.out)).identical


@pytest.mark.parametrize("provider", ["anthropic-litellm", "openai-direct"], indirect=True)
def test_only_anthropic_gets_a_choice_of_forms_inside_an_object(provider, server, sweep):
    def behaviour(seen):
        said = {"action": 7} if seen.turn else {"tool": "balance", "arguments": {}}
        if provider.name != "anthropic":
            assert "anyOf" in seen.body["response_format"]["json_schema"]["schema"]
            return Say(json.dumps(said))
        schema = (seen.body.get("output_format") or seen.body["output_config"]["format"])["schema"]
        if "anyOf" in schema:
            return anthropic(400, "invalid_request_error", "schema does not support anyOf")
        return Say(json.dumps(dict.fromkeys(schema["required"], said)))

    server.behaviour = behaviour
    game = with_tools(provider, tool_mode="json")
    if provider.name == "anthropic":
        game["models"]["main"]["model"] = "anthropic/claude-sonnet-4-5"
    swept = sweep(game)
    assert swept.column("calls", "with_schema") == [True, True]
    assert [(d["action"], d["status"]) for d in swept.rows("decisions")] == [("7", "ok")]
    assert swept.column("tool_calls", "tool") == ["balance"]


@pytest.mark.parametrize("provider", COMPATIBLE[:2], indirect=True)
@pytest.mark.parametrize(("name", "rejected"), [("gpt-5-mini", 0), ("my-deployment", 1)])
def test_a_thinking_model_gets_its_name_for_max_tokens(provider, name, rejected, server, sweep):
    said = "Unsupported parameter: 'max_tokens' is not supported with this model. "
    refusal = openai(400, said + "Use 'max_completion_tokens' instead.")
    server.behaviour = lambda seen: refusal if "max_tokens" in seen.body else by_prompt(seen)
    assert sweep(provider.game(agents=1, model={"model": f"openai/{name}"})).run["status"] == "done"
    limits = [seen.body.get("max_completion_tokens") for seen in server.seen]
    assert limits == [None] * rejected + [50] * 3


def test_a_rejected_temperature_is_named(provider, server, sweep):
    server.behaviour = lambda seen: openai(400, "'temperature' does not support 0.7.")
    assert "Remove models.main.temperature" in sweep(provider.game(model={"temperature": 0.7})).page


@pytest.mark.parametrize("policy", [{}, {"on_invalid": "fail"}])
def test_a_model_that_thinks_past_max_tokens_fails_with_that_name(provider, policy, server, sweep):
    server.behaviour = lambda seen: dataclasses.replace(provider.faults["cut"], text=None)
    swept = sweep(provider.game(policy=policy))
    assert "Raise the model's max_tokens" in swept.run["error"]
    assert "max_tokens cut off" in swept.page


def cutting_at(window, left):
    def behaviour(seen):
        tokens = len(seen.prompt) // 4
        usage = {"prompt_tokens": left if tokens > window else tokens, "completion_tokens": 5}
        return Say('{"action": 7}', changes={"usage": usage})

    return behaviour


@pytest.mark.parametrize("provider", COMPATIBLE[:2], indirect=True)
@pytest.mark.parametrize(("window", "left"), [(2048, 2048), (4096, 2050), (1500, 1500)])
def test_a_prompt_that_the_server_cuts_fails_its_run(provider, window, left, server, sweep):
    server.behaviour = cutting_at(window, left)
    words = window + 100 if window > 2000 else 2 * window
    grid = {"agents.subjects.policy.system": ["Play. " * 500, "Act " * words]}
    swept = sweep(provider.game(agents=1, steps=1, sweep={"grid": grid}))
    assert swept.column("runs", "status") == ["done", "failed"]
    assert f"cut it to {left:,} tokens" in swept.rows("runs")[1]["error"]
    assert len(swept.rows("calls")) == len(swept.rows("decisions")) == 1


def test_a_whole_prompt_that_happens_to_have_a_suspect_length_is_used(server, sweep):
    server.behaviour = cutting_at(100_000, 0)
    grid = {"agents.subjects.policy.prompt": ["Act " * words for words in range(1900, 2060, 4)]}
    swept = sweep(model_game(server, agents=1, steps=1, sweep={"grid": grid}))
    assert swept.column("decisions", "status") == ["ok"] * 40
    assert 40 < len(server.seen) == swept.summary.spent.calls <= 44


# Requests.


@pytest.mark.parametrize("prefix", ["openai", "hosted_vllm"])
def test_the_request_is_the_same_on_both_transports(prefix, server, sweep, monkeypatch):
    monkeypatch.setenv("GATEWAY", "Bearer gateway-5c1e7a9b3d")
    options = {
        "top_p": 0.9,
        "min_p": 0.1,
        "metadata": {"study": "a"},
        "prompt_cache_key": "a",
        "reasoning_effort": "low",
        "seed": 1,
        "extra_body": {"chat_template_kwargs": {"enable_thinking": False}},
        "extra_headers": {"X-Title": "Study"},
    }
    for transport in ("litellm", "direct"):
        model = {"model": f"{prefix}/a/b", "transport": transport, "options": options}
        model |= {"headers_env": {"Helicone-Auth": "GATEWAY"}, "max_tokens": 9, "temperature": 0.5}
        sweep(model_game(server, agents=1, steps=1, model=model), out=transport)
    one, other = server.seen
    assert one.body == other.body
    assert one.body["chat_template_kwargs"] == {"enable_thinking": False}
    for seen in server.seen:
        assert seen.headers["x-title"] == "Study"
        assert seen.headers["helicone-auth"] == "Bearer gateway-5c1e7a9b3d"


@pytest.mark.parametrize("option", [{"min_p": 0.1}, {"caching": True}, {"extra_body": {"a_b": 1}}])
def test_an_option_is_sent_or_refused(provider, option, server, sweep):
    swept = sweep(provider.game(agents=1, steps=1, model={"options": option}))
    (name,) = option.get("extra_body", option)
    if swept.halt:
        assert name in swept.halt.message
        assert not server.seen
    else:
        assert name in json.dumps(server.seen[0].body)
        assert "extra_body" not in server.seen[0].body


def test_a_seed_differs_between_requests_and_is_the_same_in_every_folder(server, sweep):
    game = model_game(server, replicates=3, model={"options": {"seed": 1}})
    seeds = []
    for out in "ab":
        server.seen.clear()
        sweep(game, out=out)
        seeds.append({seen.body["seed"] for seen in server.seen})
    assert seeds[0] == seeds[1]
    assert len(seeds[0]) == 18


# Vertex AI is left out, as Google's library would go looking for credentials.
@pytest.mark.parametrize("name", [name for name in TAKE_A_CLIENT if name != "vertex_ai"])
def test_litellm_lets_our_client_carry_these_providers(name, monkeypatch):
    async def refuse(client, url, headers, body):
        raise Fault("quota", "carried")

    monkeypatch.setattr(HttpClient, "post", refuse)
    for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION_NAME"):
        monkeypatch.setenv(variable, "us-east-1")
    known = {"bedrock": "amazon.nova-lite-v1:0"}
    address = f"http://127.0.0.1:{free_port()}/v1"
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("OLLAMA_API_BASE", address)
    model = Model(model=f"{name}/{known.get(name, 'fake')}", api_base=address)

    async def send():
        with pytest.raises(Fault, match="carried"):
            await open_transport(model).send({"messages": [{"role": "user", "content": "Hi"}]})

    asyncio.run(send())


# Money. Each row has a price per million tokens, a usage, and what the provider bills for it.

PLAIN = {"prompt_tokens": 100, "completion_tokens": 10}
PRICED = {"price": {"input": 1, "output": 10}}
MINI = {"model": "openai/gpt-5-mini", "price": None}
BILLS = {
    "gemini's thinking": (PRICED, {"usage": PLAIN | {"total_tokens": 5100}}, 0.0501),
    "xai's thinking": (
        PRICED,
        {"usage": PLAIN | {"completion_tokens_details": {"reasoning_tokens": 4990}}},
        0.0501,
    ),
    "thinking inside": (
        PRICED,
        {
            "usage": PLAIN
            | {"total_tokens": 110, "completion_tokens_details": {"reasoning_tokens": 8}}
        },
        0.0002,
    ),
    "openrouter's cost": (PRICED, {"usage": PLAIN | {"cost": 0.03}}, 0.03),
    "own key": (
        PRICED,
        {
            "usage": PLAIN
            | {"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}
        },
        0.03,
    ),
    "cache write": (
        PRICED,
        {"usage": PLAIN | {"prompt_tokens_details": {"cache_write_tokens": 80}}},
        0.00022,
    ),
    "standard": (MINI, {"usage": PLAIN}, 0.000045),
    "priority": (MINI | {"options": {"service_tier": "priority"}}, {"usage": PLAIN}, 0.000081),
    "priority unasked": (MINI, {"usage": PLAIN, "service_tier": "priority"}, 0.000081),
    "downgraded": (
        MINI | {"options": {"service_tier": "priority"}},
        {"usage": PLAIN, "service_tier": "default"},
        0.000045,
    ),
}


@pytest.mark.parametrize("provider", COMPATIBLE[:2], indirect=True)
@pytest.mark.parametrize("bill", BILLS)
def test_the_budget_holds_against_what_is_billed(provider, bill, server, sweep):
    model, changes, usd = BILLS[bill]
    server.behaviour = lambda seen: Say('{"action": 7}', changes=changes)
    limit = max(10.5 * usd, 0.004)
    game = provider.game(model=model, agents=20, steps=10, budget={"usd": limit})
    for _ in range(2):
        swept = sweep(game)
        assert swept.halt.kind == "paused"
        assert swept.column("calls", "cost_usd") == pytest.approx([usd] * len(server.seen))
        assert limit / 3 < usd * len(server.seen) <= limit


@pytest.mark.parametrize("provider", ["anthropic-litellm"], indirect=True)
def test_anthropics_cache_writes_are_billed(provider, server, sweep):
    usage = {"input_tokens": 20, "cache_creation_input_tokens": 80, "output_tokens": 10}
    server.behaviour = lambda seen: Say('{"action": 7}', changes={"usage": usage})
    model = {"model": "anthropic/claude-sonnet-4-5", "price": None}
    swept = sweep(provider.game(agents=1, steps=1, model=model))
    assert swept.summary.cost_usd == pytest.approx((20 * 3 + 80 * 3.75 + 10 * 15) / 1e6)


def test_every_price_in_litellms_table_is_found():
    missed = []
    for name, listed in litellm.model_cost.items():
        provider = re.sub(r"-.*|_converse$|_chat$", "", listed.get("litellm_provider", ""))
        is_priced = {"input_cost_per_token", "output_cost_per_token"} <= listed.keys()
        if is_priced and listed.get("mode") == "chat" and "/" not in name:
            missed += [name] * (not Pricing(Model(model=f"{provider}/{name}")).known)
    assert missed == []
    assert Pricing(Model(model="bedrock/converse/us.amazon.nova-lite-v1:0")).known
