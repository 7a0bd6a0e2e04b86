"""Gets one reply from a model: a permit for every request, and retries for passing faults."""

import asyncio
import contextlib
import math
import random
import time
from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple

import msgspec

from sim_core.errors import Paused, RunFailed, StoreUnwritable, without_paths
from sim_core.experiment.schema import Model
from sim_core.experiment.secrets import known_keys
from sim_core.llm.faults import Fault
from sim_core.llm.permits import PermitRequest, Permits, RequestOutcome, limiter_key
from sim_core.llm.prices import BATCH_SHARE, Pricing
from sim_core.llm.routing import open_transport
from sim_core.llm.transport import Prompt, RequestFormat, Transport, as_json
from sim_core.llm.truncation import TruncationCheck, padded
from sim_core.store.journal import reported_name
from sim_core.store.records import Reply

TICK_S = 0.05
FIRST_BACKOFF_S = 0.5
LONGEST_BACKOFF_S = 30.0
# What a chat template may add to the text that we send, in tokens.
TOKENS_PER_MESSAGE = 16
TOKENS_PER_REQUEST = 64


class ModelResponse(NamedTuple):
    """A reply and the circumstances of the request that brought it."""

    reply: Reply
    with_schema: bool
    cost_usd: float | None
    latency_s: float


class RequestOrigin(NamedTuple):
    """Who wants a reply. `place` is the request's in the sweep, the same in every condition.

    `calls_left` is what the run expects to need, and `midway` says that it has had replies before.
    """

    run_id: str
    calls_left: int
    midway: bool
    place: tuple[Any, ...] = ()


class Endpoint:
    """One model of the experiment, for all runs of a job. Make it inside the event loop.

    It `batches` if its model does and `turned_down` is given, which is as in a `JobSpec`.
    """

    def __init__(
        self,
        name: str,
        model: Model,
        permits: Permits,
        turned_down: Mapping[str, str] | None = None,
    ) -> None:
        self.model = model
        self.batches = model.batch and turned_down is not None
        self.turned_down = turned_down or {}
        self._limiter = limiter_key(name, model)
        self._permits = permits
        self._pricing = Pricing(model, alone=True)
        self._transport: Transport | None = None
        self._format = RequestFormat(model)
        self._truncation = TruncationCheck(model)
        self._keys = [key.encode() for key in known_keys(model.variables)]
        self._takes_schema = model.response_schema
        self.replies = 0
        self._admitted: set[str | None] = set()
        self.not_admitted: set[str | None] = set()
        self._hidden_tokens = 0
        self._jitter = random.Random()
        # When each request in flight was sent, oldest first, less the time `_blocked` until then.
        self._in_flight: dict[asyncio.Timeout, float] = {}
        self._blocked = 0.0
        self._deadline = math.inf
        self._ticking = False

    @contextlib.asynccontextmanager
    async def answer(self, prompt: Prompt, caller: RequestOrigin) -> AsyncIterator[ModelResponse]:
        """Give a reply, and hold a permit until the block has ended.

        Raises `Paused` or `RunFailed`.
        """
        async with self._request(prompt, caller) as answer:
            if not self._truncation.suspects(prompt, tokens := answer.reply.input_tokens):
                yield answer
                return
        async with self._request(padded(prompt), caller) as check:
            if not self._truncation.confirms(prompt, tokens or 0, check.reply.input_tokens):
                yield answer
                return
        raise RunFailed(
            f"The prompt is too long for {self.model.model}: its server cut it to {tokens:,} "
            "tokens, without an error. Raise the server's context length (for Ollama, "
            "OLLAMA_CONTEXT_LENGTH), or lower the policy's `history` or `memory_tokens`."
        )

    @contextlib.asynccontextmanager
    async def _request(self, prompt: Prompt, caller: RequestOrigin) -> AsyncIterator[ModelResponse]:
        """Send a prompt until it brings a reply, each time with a permit."""
        run_id, calls_left, midway, place = caller
        visible = self._most_tokens(prompt)
        transport = self._transport = self._transport or open_transport(self.model)
        failures, with_schema = 0, prompt.schema is not None
        while True:
            bounds = (visible + self._hidden_tokens, self.model.max_tokens or 0)
            usd, delay = self._pricing.ceiling(*bounds), self._backoff(failures)
            request = PermitRequest(
                self._limiter,
                self.model.model,
                run_id,
                calls_left,
                sum(bounds),
                usd,
                delay,
                failures,
            )
            permit = await self._permits.acquire(request)
            with_schema &= self._takes_schema
            token_limit = self._format.token_limit
            outcome: RequestOutcome | None = None
            try:
                answer = await self._send(
                    transport, prompt if with_schema else prompt._replace(schema=None), place
                )
            except Fault as fault:
                kind, used = fault.kind, None if fault.billed else 0
                if kind == "no_max_tokens" and token_limit != "max_tokens":
                    kind = "rejected"
                if kind == "rejected" and not (midway or self.replies):
                    kind = "settings"
                outcome = RequestOutcome(
                    used, used, fault.sent, kind, fault.message, fault.retry_after
                )
                if kind == "no_schema":
                    with_schema = False
                elif kind == "no_max_tokens":
                    self._format.token_limit = "max_completion_tokens"
                elif kind in ("busy", "timeout", "outage"):
                    failures += 1
                elif kind in ("too_long", "rejected"):
                    raise RunFailed(why_refused(self.model, fault)) from None
                else:
                    raise Paused from None
            else:
                reply = answer.reply
                self.replies += reply.provider_error is None
                self._takes_schema &= with_schema or prompt.schema is None
                self._hidden_tokens = max(self._hidden_tokens, (reply.input_tokens or 0) - visible)
                tokens = reply.input_tokens and reply.input_tokens + (reply.output_tokens or 0)
                outcome = RequestOutcome(tokens, answer.cost_usd)
                try:
                    yield answer
                except StoreUnwritable as error:
                    outcome = RequestOutcome(
                        tokens, answer.cost_usd, fault="unsaved", message=str(error)
                    )
                    raise
                if reply.served_by not in self._admitted:
                    await self._have_admitted(request, reply.served_by)
                return
            finally:
                self._permits.release(permit, outcome)

    def most_usd_in_batch(self, prompt: Prompt) -> float:
        """Return the most that a reply in a batch should cost. Raises `RunFailed`."""
        return BATCH_SHARE * self._pricing.ceiling(
            self._most_tokens(prompt), self.model.max_tokens or 0
        )

    def hurry(self, seconds: float) -> None:
        """Give up on whatever has not answered `seconds` from now."""
        self._deadline = min(self._deadline, asyncio.get_running_loop().time() + seconds)

    async def close(self) -> None:
        """Release connections."""
        if self._transport:
            await self._transport.close()

    def _most_tokens(self, prompt: Prompt) -> int:
        written = as_json(prompt)
        if any(key in written for key in self._keys):
            raise RunFailed("A prompt holds a key from the environment, and was not sent.")
        # No tokenizer makes more than one token of a byte.
        return len(written) + TOKENS_PER_MESSAGE * len(prompt.messages) + TOKENS_PER_REQUEST

    async def _have_admitted(self, request: PermitRequest, served_by: str | None) -> None:
        """Raise `Paused` unless the sweep takes replies that are reported under this name."""
        if name := reported_name(self.model.model, served_by):
            question = msgspec.structs.replace(request, reported=name)
            try:
                self._permits.release(await self._permits.acquire(question), None)
            except Paused:
                self.not_admitted.add(served_by)
                raise
        self._admitted.add(served_by)

    async def _send(self, transport: Transport, prompt: Prompt, place: object) -> ModelResponse:
        start, sent_at = asyncio.get_running_loop().time(), time.perf_counter()
        timeout = asyncio.timeout(None)  # `_tick` sets it off, which spares each a timer.
        try:
            async with timeout:
                self._in_flight[timeout] = start - self._blocked
                if not self._ticking:
                    self._tick(start)
                reply = await transport.send(self._format.body(prompt, place))
            reply = self._format.unwrapped(prompt, reply)
        except TimeoutError:
            if asyncio.get_running_loop().time() >= self._deadline:
                raise Fault("busy", "the sweep was stopped") from None
            said = f"no reply within the timeout of {self.model.timeout:g} s"
            raise Fault("timeout", said) from None
        except Fault as fault:
            reply = reply_in(fault)
        finally:
            self._in_flight.pop(timeout, None)
        latency = time.perf_counter() - sent_at
        return ModelResponse(reply, prompt.schema is not None, self._pricing.cost(reply), latency)

    def _tick(self, due: float) -> None:
        """End overdue requests. Time in which a run's step kept us from replies does not count."""
        loop = asyncio.get_running_loop()
        if (now := loop.time()) - due > TICK_S:
            self._blocked += now - due
        latest = math.inf if now >= self._deadline else now - self._blocked - self.model.timeout
        for timeout, sent in self._in_flight.items():
            if sent > latest:
                break
            if timeout.when() is None:
                timeout.reschedule(now)
        self._ticking = bool(self._in_flight)
        if self._ticking:
            loop.call_later(TICK_S, self._tick, now + TICK_S)

    def _backoff(self, failures: int) -> float:
        if not failures:
            return 0.0
        longest = min(FIRST_BACKOFF_S * 2.0 ** min(failures - 1, 16), LONGEST_BACKOFF_S)
        return self._jitter.uniform(longest / 4, longest)


def reply_in(fault: Fault) -> Reply:
    """Return a provider's verdict on a prompt as an unusable reply. Raises any other fault."""
    if fault.kind not in ("refusal", "malformed"):
        raise fault
    finish = "content_filter" if fault.kind == "refusal" else "malformed"
    return Reply(fault.written or None, finish, provider_error=without_paths(fault.message))


def why_refused(model: Model, fault: Fault) -> str:
    """Return the error of a run whose request is `too_long` or `rejected`."""
    if fault.kind == "too_long":
        return (
            f"The prompt is too long for {model.model}. Lower the policy's `history` or the "
            f"model's `max_tokens`. {fault.message}"
        )
    return f"{model.model} rejected a request of this run. {fault.message}"
