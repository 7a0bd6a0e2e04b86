"""What a transport is, and the chat-completion request that every transport takes."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import msgspec

from sim_core.experiment.schema import Model
from sim_core.experiment.spec import fingerprint
from sim_core.llm.logprobs import MOST_ALTERNATIVES
from sim_core.store.records import Reply

Messages = list[dict[str, Any]]
Schema = dict[str, Any]
Body = dict[str, Any]

SEED_OPTIONS = ("seed", "random_seed")
# The prefixes of a model's name that say no more than "it speaks OpenAI's API".
OPENAI_COMPATIBLE = ("openai", "hosted_vllm")
# The options that go into headers or the connection, and not into the body.
_OF_THE_CONNECTION = ("extra_headers", "headers", "organization", "ssl_verify")
_OPENAI_REASONER = re.compile(r"(openai/)?(o\d|gpt-[5-9])")
_WRAPPER = "reply"
MOST_SYSTEM_MESSAGES = 10_000


class Prompt(NamedTuple):
    """What a model is sent: messages, the JSON schema of its reply, and any native tools."""

    messages: Messages
    schema: Schema | None = None
    tools: list[dict[str, Any]] | None = None
    may_call: bool = True
    logprobs: bool = False

    def fingerprint(self) -> str:
        """Return the hash under which the journal keeps its reply."""
        return fingerprint(list(self if self.logprobs else self[:-1]))


class Transport(Protocol):
    """Sends exactly one request per `send`. Retries, limits and the journal are not its job."""

    async def send(self, body: Body) -> Reply:
        """Return the reply to a chat completion's parameters, or raise `Fault`."""

    async def close(self) -> None:
        """Release connections."""


class Response(NamedTuple):
    """A whole response."""

    status: int
    headers: Mapping[str, str]
    body: bytes


class Poster(Protocol):
    """What carries a transport's requests."""

    async def post(self, url: str, headers: Mapping[str, str], body: bytes) -> Response:
        """Return the response, whatever its status. Raises `Fault`."""

    async def close(self) -> None:
        """Hang up."""


class RequestFormat:
    """How prompts are put to one model. `token_limit` is the name under which it takes that."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._options = body_options(model)
        is_reasoner = _OPENAI_REASONER.match(model.model)
        self.token_limit = "max_completion_tokens" if is_reasoner else "max_tokens"
        self._is_claude = model.model.startswith("anthropic/") or "claude" in model.model.lower()
        is_anthropic = model.model.startswith(("anthropic/", "claude-"))
        self._marks_cache = is_anthropic and "cache_control" not in json.dumps(self._options)
        self._system_messages: set[int] = set()

    def body(self, prompt: Prompt, place: object = None) -> Body:
        """Return the parameters of a chat completion, but for the model's name.

        A seed among the options is mixed with the request's `place` in the sweep, since it would
        otherwise make all replicates draw alike.
        """
        model, (messages, schema, tools, may_call, logprobs) = self._model, prompt
        body: Body = {**self._options, "messages": messages}
        if self._marks_cache and self._is_shared(messages[0]):
            marked = {**messages[0], "cache_control": {"type": "ephemeral"}}
            body["messages"] = [marked, *messages[1:]]
        for name in self._options.keys() & SEED_OPTIONS:
            body[name] = int(fingerprint([body[name], place])[:8], 16) >> 1
        if tools:
            body["tools"] = [{"type": "function", "function": tool} for tool in tools]
            body |= {} if may_call else {"tool_choice": "none"}
        if model.temperature is not None:
            # Servers differ in whether it changes log-probabilities, so their reader applies it.
            body["temperature"] = 1.0 if logprobs else model.temperature
        if logprobs:
            body |= {"logprobs": True, "top_logprobs": MOST_ALTERNATIVES}
        if model.max_tokens is not None:
            body[self.token_limit] = model.max_tokens
        if schema is not None:
            named = {"name": "decision", "strict": "anyOf" not in schema, "schema": schema}
            if self._wraps(prompt):
                named["schema"] = {
                    "type": "object",
                    "properties": {_WRAPPER: {"anyOf": schema["anyOf"]}},
                    "required": [_WRAPPER],
                    "additionalProperties": False,
                }
            body["response_format"] = {"type": "json_schema", "json_schema": named}
        return body

    def unwrapped(self, prompt: Prompt, reply: Reply) -> Reply:
        """Return the reply in the form that `prompt` asked for."""
        if self._wraps(prompt):
            try:
                ((key, inner),) = json.loads(reply.text or "").items()
            except (ValueError, RecursionError, AttributeError):
                return reply
            if key == _WRAPPER:
                text = inner if isinstance(inner, str) else json.dumps(inner)
                return msgspec.structs.replace(reply, text=text)
        return reply

    def _is_shared(self, message: dict[str, Any]) -> bool:
        """Return whether a system message has been sent before. Caching one costs extra."""
        if message["role"] != "system":
            return False
        if (text := hash(str(message["content"]))) in self._system_messages:
            return True
        if len(self._system_messages) >= MOST_SYSTEM_MESSAGES:
            self._system_messages.clear()
        self._system_messages.add(text)
        return False

    def _wraps(self, prompt: Prompt) -> bool:
        """Anthropic refuses a schema with `anyOf` at its root."""
        return self._is_claude and "anyOf" in (prompt.schema or ())


def body_options(model: Model) -> Body:
    """Return the options that are parameters of the request, with `extra_body` taken apart."""
    options = {key: value for key, value in model.options.items() if key not in _OF_THE_CONNECTION}
    extra = options.pop("extra_body", None)
    return options | (extra if isinstance(extra, dict) else {})


def _built_in(value: object) -> object:
    """Return a plug-in's kind of text or number, such as NumPy's, as msgspec needs it."""
    return json.loads(json.dumps(value))


as_json = msgspec.json.Encoder(enc_hook=_built_in).encode
