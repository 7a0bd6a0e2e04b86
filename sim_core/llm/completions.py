"""Reads a chat completion, in the forms that providers give it."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from sim_core.llm.faults import Fault, from_response
from sim_core.llm.keys import redact
from sim_core.store.records import Reply, Token, ToolCall

# The provider broke off. What it had written by then is no answer of the model's.
_BROKEN_OFF = ("error", "network_error", "abort", "insufficient_system_resource")
_CUT_OFF = ("length", "max_tokens", "max_output_tokens", "model_length", "context_length")
_MALFORMED = re.compile(
    r"malformed_(function_call|tool_use|model_output|response)|unexpected_tool_call"
)
# With these, a reply that has no content is still a verdict on this prompt.
UNUSABLE_FINISHES = ("length", "content_filter", "refusal", "malformed")
# What thinking models want back with their tool calls.
_OF_A_MESSAGE = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks")
_OF_A_CALL = ("extra_content", "provider_specific_fields")
_XAI_TICKS_PER_USD = 1e10


def read_response(
    status: int, headers: Mapping[str, str], content: bytes, *, with_schema: bool
) -> Reply:
    """Return the reply in the response of an OpenAI-compatible server, or raise `Fault`."""
    text = content.decode(errors="replace")
    try:
        body = json.loads(text) if status == 200 else None
    except (ValueError, RecursionError):
        raise Fault("outage", f"the response is not JSON: {text}") from None
    if status != 200 or _has_error(body):
        raise from_response(status, text, headers, with_schema=with_schema)
    return read_completion(body)


def read_completion(body: Any) -> Reply:
    """Return the reply in a chat completion. Raises `Fault` if it holds none."""
    try:
        choice = body["choices"][0]
        finish = _finish_reason(choice)
        message = (
            (choice.get("message") or {}) if finish in UNUSABLE_FINISHES else choice["message"]
        )
        text = message.get("content")
        if isinstance(text, list):
            text = _joined(text, "text")
        extras = message.get("provider_specific_fields") or {}
        if refusal := message.get("refusal") or extras.get("refusal"):
            text, finish = refusal, "content_filter"
        calls = message.get("tool_calls") or ()
        usage = body.get("usage") or {}
        cached = usage.get("prompt_tokens_details") or {}
        # litellm fills in zeros where the server reported nothing, and no prompt is that short.
        read, written = _count(usage.get("prompt_tokens")), _tokens_written(usage)
        reply = Reply(
            text=None if text is None else redact(text),
            finish_reason=finish and redact(finish),
            served_by=redact(str(body["model"])) if body.get("model") else None,
            input_tokens=read or None,
            output_tokens=written if read and (written or not (text or calls)) else None,
            cached_tokens=_count(cached.get("cached_tokens")),
            tool_calls=[_tool_call(call["function"]) for call in calls],
            cache_write_tokens=_count(
                usage.get("cache_creation_input_tokens") or cached.get("cache_write_tokens")
            ),
            service_tier=str(tier)[:20] if (tier := body.get("service_tier")) else None,
            billed_usd=_billed(usage),
            reasoning=redact(_reasoning(message)) or None,
            to_send_back=_to_send_back(message) if calls else {},
            logprobs=_logprobs(choice),
        )
    except (LookupError, TypeError, AttributeError, RecursionError):
        raise Fault("outage", f"the response holds no reply: {body}") from None
    if is_blank(reply) and not written:
        raise Fault("outage", "the response has no content and no tokens")
    return reply


def is_blank(reply: Reply) -> bool:
    """Return whether nothing shows that a model or a filter has seen the prompt."""
    has_content = reply.text or reply.tool_calls or reply.reasoning or reply.output_tokens
    return not has_content and reply.finish_reason not in UNUSABLE_FINISHES


def _has_error(body: Any) -> bool:
    try:
        body = body[0] if isinstance(body, list) else body
        if body.get("error"):
            return True
        return bool(body["choices"][0].get("error")) and not _is_malformed(body["choices"][0])
    except (LookupError, TypeError, AttributeError):
        return False


def _reasons(choice: dict[str, Any]) -> list[str]:
    """Return why the reply ended, in the provider's own words first."""
    native = (choice.get("provider_specific_fields") or choice).get("native_finish_reason")
    return [str(reason) for reason in (native, choice.get("finish_reason")) if reason]


def _is_malformed(choice: dict[str, Any]) -> bool:
    return any(_MALFORMED.search(reason.lower()) for reason in _reasons(choice))


def _finish_reason(choice: dict[str, Any]) -> str | None:
    if not (reasons := _reasons(choice)) or reasons == ["stop"]:
        return reasons[0] if reasons else None
    if _is_malformed(choice):
        return "malformed"
    lowered = {reason.lower() for reason in reasons}
    if lowered & {*_BROKEN_OFF}:
        raise Fault("outage", "the provider broke off its reply")
    if lowered & {*_CUT_OFF}:
        return "length"
    # Gemini's compatible endpoint adds the filter's name.
    return "content_filter" if reasons[-1].startswith("content_filter") else reasons[-1]


def _tokens_written(usage: dict[str, Any]) -> int | None:
    """Gemini counts thinking only in the total, and xAI beside the completion."""
    if (written := _count(usage.get("completion_tokens"))) is None:
        written = 0 if usage.get("total_tokens") else None
    if written is None:
        return None
    thought = _count((usage.get("completion_tokens_details") or {}).get("reasoning_tokens")) or 0
    rest = (_count(usage.get("total_tokens")) or 0) - (_count(usage.get("prompt_tokens")) or 0)
    return max(written + thought if thought > written else written, rest)


def _billed(usage: dict[str, Any]) -> float | None:
    """Return the cost that OpenRouter, Perplexity or xAI reports."""
    cost: Any = usage.get("cost")
    if isinstance(cost, dict):
        cost = cost.get("total_cost")
    if ticks := _count(usage.get("cost_in_usd_ticks")):
        cost = ticks / _XAI_TICKS_PER_USD
    if not isinstance(cost, int | float) or not 0 <= cost < math.inf:
        return None
    if usage.get("is_byok"):  # Then `cost` is OpenRouter's fee alone.
        cost += (usage.get("cost_details") or {}).get("upstream_inference_cost") or 0
    return float(cost)


def _reasoning(message: dict[str, Any]) -> str:
    for key in ("reasoning_content", "reasoning"):
        if isinstance(text := message.get(key), str) and text:
            return text
    if isinstance(parts := message.get("content"), list):
        return _joined(parts, "thinking")
    details = message.get("reasoning_details") or ()
    return "".join(part.get("text") or part.get("summary") or "" for part in details)


def _joined(parts: list[dict[str, Any]], kind: str) -> str:
    found = (part[kind] for part in parts if part["type"] == kind)
    return "".join(_joined(one, "text") if isinstance(one, list) else one for one in found)


def _to_send_back(message: dict[str, Any]) -> dict[str, Any]:
    kept = {key: message[key] for key in _OF_A_MESSAGE if message.get(key) is not None}
    if isinstance(message.get("content"), list):
        kept["content"] = message["content"]
    if signed := (message.get("provider_specific_fields") or {}).get("thought_signatures"):
        kept["provider_specific_fields"] = {"thought_signatures": signed}
    calls = [{key: c[key] for key in _OF_A_CALL if c.get(key)} for c in message["tool_calls"]]
    kept |= {"tool_calls": calls} if any(calls) else {}
    return json.loads(redact(json.dumps(kept, ensure_ascii=False))) if kept else {}


def _logprobs(choice: dict[str, Any]) -> list[Token]:
    """Return the reply's tokens, or none if they are in another form than OpenAI's."""
    try:
        tokens = [
            Token(_token(one), _alternatives(one["top_logprobs"]))
            for one in choice["logprobs"]["content"]
        ]
    except (LookupError, TypeError, AttributeError):
        return []
    text = "".join(token.text for token in tokens)
    is_usable = any(token.alternatives for token in tokens) and redact(text) == text
    return tokens if is_usable else []


def _alternatives(listed: list[dict[str, Any]] | None) -> list[tuple[str, float]]:
    """JSON has no infinity, so llama.cpp gives null for a token that cannot come."""
    possible = (one for one in listed or () if one["logprob"] is not None)
    return [
        (_token(one), float(one["logprob"])) for one in possible if math.isfinite(one["logprob"])
    ]


def _token(entry: dict[str, Any]) -> str:
    """A token may be part of a character."""
    return redact(entry["token"].encode(errors="replace").decode())


def _tool_call(function: dict[str, Any]) -> ToolCall:
    arguments = function.get("arguments") or ""
    written = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return ToolCall(redact(str(function["name"])), redact(written))


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**40 else None
