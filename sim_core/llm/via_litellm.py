"""`transport: litellm`: any provider that litellm knows. Importing this takes seconds.

litellm translates the request and the reply. Where it lets us, our own client carries them, so
that proxies, faults and OpenAI-compatible replies are dealt with as on `direct`.
"""

import contextlib
import copy
import json
import logging
import re
import warnings
from contextvars import ContextVar
from typing import Any

import httpx

from sim_core import offline
from sim_core.experiment.schema import Model
from sim_core.llm import keys
from sim_core.llm.completions import read_completion, read_response
from sim_core.llm.direct import FOR_LITELLM
from sim_core.llm.faults import Fault, from_response
from sim_core.llm.prices import provider_of
from sim_core.llm.transport import OPENAI_COMPATIBLE, Body, Poster, Response, body_options
from sim_core.store.records import Reply

offline.apply()

import litellm  # noqa: E402
from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler  # noqa: E402

litellm.suppress_debug_info = True
litellm.disable_hf_tokenizer_download = True
# Its log lines quote the provider's errors, which may quote the key.
for _name in ("LiteLLM", "LiteLLM Router", "LiteLLM Proxy"):
    logging.getLogger(_name).disabled = True
warnings.filterwarnings("ignore", message="Pydantic serializer warnings")
warnings.filterwarnings("ignore", message="Items? .* on TypedDict class")
warnings.filterwarnings("ignore", message="coroutine 'Logging.* was never awaited")

# These take our client as an argument. Those that go through OpenAI's library share one.
TAKE_A_CLIENT = (
    *("anthropic", "azure_ai", "bedrock", "deepseek", "fireworks_ai", "gemini"),
    *("groq", "hosted_vllm", "mistral", "ollama", "ollama_chat", "openrouter", "together_ai"),
    *("vertex_ai", "xai"),
)
_PREFIXES = re.compile(r"^((litellm\.)?\w+(Error|Exception|Timeout)(:| -) *)+")
_OF_THE_WIRE = ("host", "content-length", "content-encoding", "accept-encoding", "connection")


class _RoundTrip:
    """One request's way over the wire. `expected` has options that must be in its body."""

    def __init__(self, client: Poster, expected: list[str]) -> None:
        self._client, self._expected = client, expected
        self.result: Response | Fault | None = None

    async def carry(self, request: httpx.Request) -> httpx.Response:
        if self.result is None:  # Whatever makes litellm try again, nothing is sent twice.
            try:
                self._refuse_dropped(content := await request.aread())
                headers = {k: v for k, v in request.headers.items() if k not in _OF_THE_WIRE}
                self.result = await self._client.post(str(request.url), headers, content)
            except Fault as fault:
                self.result = fault
        if isinstance(self.result, Fault):
            return httpx.Response(400)
        headers = {"content-type": self.result.headers.get("content-type", "application/json")}
        return httpx.Response(self.result.status, headers=headers, content=self.result.body)

    def _refuse_dropped(self, content: bytes) -> None:
        sent = content.lower().replace(b"_", b"") if self._expected else b""
        for name in self._expected:
            if f'"{name.replace("_", "").lower()}"'.encode() not in sent:
                said = f"litellm would leave the option {name} out of the request. Remove it."
                raise Fault("settings", said, sent=False)


_round_trip: ContextVar[_RoundTrip] = ContextVar("round trip")


class _Relay(httpx.AsyncBaseTransport):
    """Hands litellm's request to the round trip of the call that makes it."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        return await _round_trip.get().carry(request)


class _SharedClient(httpx.AsyncClient):
    """The client of OpenAI's library. It holds no connection, and serves the process's next job."""

    async def aclose(self) -> None:
        pass


litellm.aclient_session = _SharedClient(transport=_Relay())


class LitellmTransport:
    """Calls `litellm.acompletion` with its own retries off, since hidden ones defeat a budget."""

    def __init__(self, model: Model, client: Poster) -> None:
        self._client = client
        provider, address = provider_of(model.model), keys.address_of(model)
        self._settings: dict[str, Any] = {
            "model": model.model,
            "api_base": address,
            "api_key": keys.key_of(model),
            "timeout": model.timeout + 3600,  # The caller has its own, which comes first.
            "max_retries": 0,
            "num_retries": 0,
        }
        if provider in TAKE_A_CLIENT:
            self._settings["client"] = AsyncHTTPHandler(transport=_Relay(), follow_redirects=False)
        self._headers = keys.headers_of(model)
        options = [name for name in body_options(model) if not FOR_LITELLM.fullmatch(name)]
        # What litellm is to pass on untouched, and what it translates or refuses.
        self._verbatim = [name for name in options if name not in model.options]
        translated: list[str] = []
        if address and provider in OPENAI_COMPATIBLE:
            self._verbatim = [*options, "max_tokens", "max_completion_tokens", "temperature"]
            self._verbatim += ["logprobs", "top_logprobs"]
        elif provider == "anthropic":  # It would be sent a key named extra_body.
            self._verbatim = []
        with contextlib.suppress(Exception):
            translated = litellm.get_supported_openai_params(model.model) or []
        self._expected = [name for name in options if name not in translated]

    async def send(self, body: Body) -> Reply:
        """Return the model's reply, or raise `Fault`."""
        arguments = copy.deepcopy(body)  # It rewrites what it is given.
        if verbatim := {name: arguments.pop(name) for name in self._verbatim if name in body}:
            arguments["extra_body"] = verbatim
        if self._headers:
            arguments["extra_headers"] = {**self._headers}
        with_schema, translated = "response_format" in body, None
        _round_trip.set(trip := _RoundTrip(self._client, self._expected))
        try:
            response = await litellm.acompletion(**self._settings, **arguments)
            translated = response.model_dump(warnings=False)
        except Exception as error:
            if trip.result is None:
                raise _fault(error, with_schema=with_schema) from None
        if trip.result is None:
            return read_completion(translated)
        if isinstance(trip.result, Fault):
            raise trip.result
        return _read(trip.result, translated, body)

    async def close(self) -> None:
        """Release connections."""
        await self._client.close()
        await litellm.close_litellm_async_clients()  # type: ignore[attr-defined,no-untyped-call,unused-ignore]


def _read(response: Response, translated: dict[str, Any] | None, body: Body) -> Reply:
    """Return the reply from the provider's own response where we can read that."""
    raw: Any = None
    with contextlib.suppress(ValueError, RecursionError):
        raw = json.loads(response.body) if response.status == 200 else None
    is_foreign = isinstance(raw, dict) and "choices" not in raw and not raw.get("error")
    if is_foreign and (completion := translated or _untranslated(raw, body)):
        return read_completion(_completed(completion, raw))
    reply = read_response(*response, with_schema="response_format" in body)
    # litellm asks some models for JSON by making them call a tool.
    if reply.tool_calls and "tools" not in body and translated:
        return read_completion(translated)
    return reply


def _completed(completion: dict[str, Any], raw: dict[str, Any]) -> dict[str, Any]:
    """Add what litellm leaves out of Gemini's and Bedrock's responses."""
    with contextlib.suppress(LookupError, TypeError):
        native = raw.get("stopReason") or raw["candidates"][0]["finishReason"]
        completion["choices"][0]["provider_specific_fields"] = {"native_finish_reason": native}
    return completion | {"model": raw.get("modelVersion") or completion.get("model")}


def _untranslated(raw: dict[str, Any], body: Body) -> dict[str, Any] | None:
    """Return as a completion what litellm rejects: a reply without usage, or a malformed call."""
    with contextlib.suppress(TypeError, LookupError, AttributeError):
        return _of_gemini(raw) if "candidates" in raw else _of_anthropic(raw, body)
    return None


def _of_gemini(raw: dict[str, Any]) -> dict[str, Any]:
    candidate, counts = raw["candidates"][0], raw.get("usageMetadata", {})
    parts = candidate.get("content", {}).get("parts", ())
    text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
    uses = (part["functionCall"] for part in parts if "functionCall" in part)
    calls = [{"function": {"name": use["name"], "arguments": use["args"]}} for use in uses]
    message = {"content": text or None, "tool_calls": calls}
    finish = "stop" if candidate["finishReason"] == "STOP" else "content_filter"
    read, total = counts.get("promptTokenCount"), counts.get("totalTokenCount")
    usage = {"prompt_tokens": read, "total_tokens": total}
    return {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}


def _of_anthropic(raw: dict[str, Any], body: Body) -> dict[str, Any]:
    uses = [block for block in raw["content"] if block["type"] == "tool_use"]
    calls = [{"function": {"name": use["name"], "arguments": use["input"]}} for use in uses]
    message = {"content": None if uses else raw["content"], "tool_calls": calls}
    if uses and "tools" not in body:
        message = {"content": json.dumps(uses[0]["input"])}
    choice = {"message": message, "finish_reason": raw["stop_reason"]}
    return {"model": raw.get("model"), "choices": [choice]}


def _fault(error: Exception, *, with_schema: bool) -> Fault:
    """Return the fault of a request that litellm refused, or sent with a client of its own."""
    text = _PREFIXES.sub("", str(error)).partition("Traceback (most recent")[0]
    if isinstance(error, litellm.exceptions.UnsupportedParamsError):
        text = re.split(r"To drop|\n\n", text)[0]  # The rest advises dropping them in silence.
    status = getattr(error, "status_code", None)
    headers = getattr(error, "litellm_response_headers", None) or {}
    guess = from_response(400, f"{text} {type(error).__name__}", {}, with_schema=with_schema)
    is_unsent = isinstance(error, litellm.exceptions.UnsupportedParamsError | ImportError)
    if is_unsent or (not headers and guess.kind in ("key", "unknown_model")):
        return Fault(guess.kind, text, sent=False)
    if not isinstance(status, int) or isinstance(error, litellm.exceptions.APIConnectionError):
        return Fault("outage", text)
    return from_response(status, text, headers, with_schema=with_schema)
