"""Turns waiting calls into a batch's requests, and its responses into the journal's entries.

The ordinary transports do both, with a stand-in for their HTTP client, so that a request in a
batch is the one that would have been sent alone.
"""

import json
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from sim_core.experiment.schema import Model
from sim_core.llm.batch_apis import AnthropicBatches, BatchApi, OpenAiBatches
from sim_core.llm.direct import DirectTransport, batch_provider
from sim_core.llm.endpoint import reply_in
from sim_core.llm.faults import Fault
from sim_core.llm.http import HttpClient
from sim_core.llm.prices import Pricing
from sim_core.llm.routing import through_litellm
from sim_core.llm.transport import Prompt, RequestFormat, Response
from sim_core.store.batches import WaitingCall
from sim_core.store.records import Entry, Reply


class _Request(NamedTuple):
    url: str
    headers: Mapping[str, str]
    body: Any


class _StandIn:
    """Keeps the `request` that it is given, and answers with `response`."""

    request: _Request | None = None
    response = Response(500, {}, b"")

    async def post(self, url: str, headers: Mapping[str, str], body: bytes) -> Response:
        self.request = _Request(url, headers, json.loads(body))
        return self.response

    async def close(self) -> None:
        pass


class BatchFormat:
    """For one model, and one call at a time. Its methods raise `Fault`."""

    def __init__(self, model: Model) -> None:
        self.model = model
        if (provider := batch_provider(model)) is None:
            raise Fault("settings", "its batch API cannot be found. Give api_base.", sent=False)
        self._is_openai, self._stand_in = provider == "openai", _StandIn()
        opening = DirectTransport if self._is_openai else through_litellm
        self._transport = opening(model, self._stand_in)
        self._format, self._pricing = RequestFormat(model), Pricing(model)
        self._client = HttpClient(model.options.get("ssl_verify", True))

    async def api(self, call: WaitingCall) -> BatchApi:
        """Return the API that takes a batch with this call."""
        url, headers, _ = await self._request(call)
        return (OpenAiBatches if self._is_openai else AnthropicBatches)(self._client, url, headers)

    async def body(self, call: WaitingCall) -> Any:
        """Return a call's request, as the provider takes it."""
        return (await self._request(call)).body

    async def entry(self, call: WaitingCall, response: Response, sent_at: float) -> Entry:
        """Return what the journal keeps of a call's response."""
        prompt, now = self._prompt(call), round(time.time(), 6)
        try:
            reply = self._format.unwrapped(prompt, await self._send(call, response))
        except Fault as fault:
            reply = reply_in(fault)
        return replace(
            call.entry,
            messages=prompt.messages,
            with_schema=prompt.schema is not None,
            reply=reply,
            cost_usd=self._pricing.cost(reply),
            latency_s=max(now - sent_at, 0),
            received_at=now,
        )

    async def aclose(self) -> None:
        """Release connections."""
        await self._transport.close()
        await self._client.close()

    async def _request(self, call: WaitingCall) -> _Request:
        try:
            await self._send(call, _StandIn.response)
        except Fault:
            if self._stand_in.request is None:
                raise
        assert self._stand_in.request
        return self._stand_in.request

    async def _send(self, call: WaitingCall, response: Response) -> Reply:
        self._stand_in.request, self._stand_in.response = None, response
        return await self._transport.send(self._format.body(self._prompt(call), call.place))

    def _prompt(self, call: WaitingCall) -> Prompt:
        prompt = Prompt(*call.prompt)
        return prompt if self.model.response_schema else prompt._replace(schema=None)
