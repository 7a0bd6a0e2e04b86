"""A fake model server on loopback, for injecting faults, with three providers' APIs."""

import asyncio
import json
import math
import random
import re
import socket
import threading
import time
import uuid
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

INPUT_TOKENS, OUTPUT_TOKENS = 100, 10
_KEY_HEADERS = ("x-api-key", "x-goog-api-key", "authorization")


@dataclass
class Seen:
    """A request that reached the server. `number` counts from 0."""

    number: int
    at: float
    body: dict[str, Any]
    key: str | None
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def prompt(self) -> str:
        """All the text that was sent."""
        system = self.body.get("system") or self.body.get("system_instruction")
        if isinstance(system, list):  # A mark for the cache is no part of what a model reads.
            system = [{k: v for k, v in part.items() if k != "cache_control"} for part in system]
        return json.dumps([system, self.messages], ensure_ascii=False)

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The conversation, in its API's form."""
        return list(self.body.get("messages") or self.body["contents"])

    @property
    def agent(self) -> int:
        """The agent that the default prompt names."""
        return int(re.findall(r"You are agent (\d+)", self.prompt)[0])

    @property
    def turn(self) -> int:
        """How many replies came before this request in its conversation."""
        return sum(message["role"] in ("assistant", "model") for message in self.messages)

    @property
    def step(self) -> int:
        """The step that the default prompt names."""
        return int(re.findall(r"This is step (\d+)", self.prompt)[0])


@dataclass
class Say:
    """A completion. `changes` replace keys of its body, and None removes one."""

    text: str | None
    finish: str | None = None
    delay: float = 0.0
    changes: dict[str, Any] = field(default_factory=dict)
    tools: list[tuple[str, Any]] = field(default_factory=list)  # Native calls: name and arguments.
    # The text's tokens, each with the probabilities of those that might have taken its place.
    tokens: list[tuple[str, dict[str, float]]] = field(default_factory=list)


@dataclass
class Fail:
    """A response of any other kind."""

    status: int
    body: Any = "failed"
    headers: dict[str, str] = field(default_factory=dict)


class Reset:
    """A connection that is dropped without a response."""


Behaviour = Callable[[Seen], Say | Fail | Reset]


def by_prompt(seen: Seen, delay: float = 0.0) -> Say:
    """Answer with a number from 0 to 20 that depends on the prompt alone."""
    return Say(json.dumps({"action": zlib.crc32(seen.prompt.encode()) % 21}), delay=delay)


def by_schema(seen: Seen) -> Say:
    """Answer with something legal that depends on the prompt alone: a tool at first, if it may."""
    rng = random.Random(seen.prompt)

    def legal(of: dict[str, Any]) -> Any:
        if "anyOf" in of:
            return legal(of["anyOf"][-1] if seen.turn else rng.choice(of["anyOf"]))
        if "enum" in of:
            return rng.choice(of["enum"])
        if of.get("type") == "object":
            return {key: legal(of["properties"][key]) for key in of.get("required", ())}
        if of.get("type") == "string":
            return "Hello."
        low = of.get("minimum", 1)
        draw = rng.uniform if of.get("type") == "number" else rng.randint
        return draw(low, min(of.get("maximum", 3), low + 9))

    if "response_format" not in seen.body:
        return Say("```python\ngrant(agent=0, amount=1)\n```")
    return Say(json.dumps(legal(seen.body["response_format"]["json_schema"]["schema"])))


def with_odds(seen: Seen, odds: dict[str, float]) -> Say:
    """Answer with the likeliest of these tokens, and with their probabilities if asked for."""
    ((key, of),) = seen.body["response_format"]["json_schema"]["schema"]["properties"].items()
    quote, best = '"' * (of["type"] == "string"), max(odds, key=odds.__getitem__)
    before, after = f'{{"{key}": {quote}', f"{quote}}}"
    tokens = [(before, {before: 1.0}), (best, odds), (after, {after: 1.0})]
    return Say(before + best + after, tokens=tokens if seen.body.get("logprobs") else [])


class FakeModel:
    """Serves from a thread until closed. `behaviour` may be replaced at any time."""

    def __init__(self, behaviour: Behaviour = by_prompt) -> None:
        self.behaviour = behaviour
        self.seen: list[Seen] = []
        self.in_flight = self.peak_in_flight = 0
        listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
        self.port: int = listener.getsockname()[1]
        self.root = f"http://127.0.0.1:{self.port}"
        self.url = f"{self.root}/v1"
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        asyncio.run_coroutine_threadsafe(self._start(listener), self._loop).result()

    def close(self) -> None:
        """Stop serving."""
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def add_routes(self, router: web.UrlDispatcher) -> None:
        """Serve more than chat. A subclass may do this."""

    async def _start(self, listener: socket.socket) -> None:
        app = web.Application(client_max_size=100_000_000)
        self.add_routes(app.router)
        app.router.add_post("/{start:.*}v1/chat/completions", self._handle)
        app.router.add_post("/v1/messages", self._handle)
        app.router.add_post("/v1/models/{model}:generateContent", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.SockSite(self._runner, listener, backlog=2048).start()

    async def _handle(self, request: web.Request) -> web.Response:
        body = await request.json()
        headers = {name.lower(): value for name, value in request.headers.items()}
        key = next(filter(None, map(headers.get, _KEY_HEADERS)), None)
        self.seen.append(seen := Seen(len(self.seen), time.monotonic(), body, key, headers))
        answer = self.behaviour(seen)
        if isinstance(answer, Reset):
            assert request.transport
            request.transport.abort()
            return web.Response()
        if isinstance(answer, Fail):
            text = answer.body if isinstance(answer.body, str) else json.dumps(answer.body)
            headers = {"Content-Type": "application/json", **answer.headers}
            return web.Response(status=answer.status, text=text, headers=headers)
        self.in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        try:
            await asyncio.sleep(answer.delay)
        finally:
            self.in_flight -= 1
        api = "anthropic" if request.path.endswith("messages") else "openai"
        model = body.get("model") or request.match_info["model"]
        return web.json_response(as_body(answer, "gemini" if "contents" in body else api, model))


def as_body(say: Say, api: str, model: str) -> dict[str, Any]:
    """Return a completion in the form of the API "openai", "anthropic" or "gemini"."""
    shape = {"openai": _openai, "anthropic": _anthropic, "gemini": _gemini}[api]
    reply = shape(say, model) | say.changes
    return {key: value for key, value in reply.items() if value is not None}


def _openai(say: Say, model: str) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": say.text}
    for name, arguments in say.tools:
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": uuid.uuid4().hex, "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(call)
    choice = {"index": 0, "message": message, "finish_reason": say.finish or "stop"}
    if say.tokens:
        choice["logprobs"] = {"content": [_with_alternatives(*token) for token in say.tokens]}
    return {
        "id": "fake",
        "object": "chat.completion",
        "created": 0,
        "model": model,
        "choices": [choice],
        "usage": {
            "prompt_tokens": INPUT_TOKENS,
            "completion_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        },
    }


def _with_alternatives(token: str, odds: dict[str, float]) -> dict[str, Any]:
    listed = {one: {"token": one, "logprob": math.log(p), "bytes": None} for one, p in odds.items()}
    return listed[token] | {"top_logprobs": list(listed.values())}


def _anthropic(say: Say, model: str) -> dict[str, Any]:
    text: list[dict[str, Any]] = [] if say.text is None else [{"type": "text", "text": say.text}]
    uses = [
        {"type": "tool_use", "id": uuid.uuid4().hex, "name": n, "input": a} for n, a in say.tools
    ]
    return {
        "id": "fake",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": text + uses,
        "stop_reason": say.finish or "end_turn",
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
    }


def _gemini(say: Say, model: str) -> dict[str, Any]:
    parts: list[dict[str, Any]] = [] if say.text is None else [{"text": say.text}]
    parts += [{"functionCall": {"name": name, "args": args}} for name, args in say.tools]
    return {
        "modelVersion": model,
        "candidates": [
            {"content": {"role": "model", "parts": parts}, "finishReason": say.finish or "STOP"}
        ],
        "usageMetadata": {
            "promptTokenCount": INPUT_TOKENS,
            "candidatesTokenCount": OUTPUT_TOKENS,
            "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
        },
    }
