"""Gets one reply from a model: a permit for every request, and retries for passing faults."""

import asyncio
import contextlib
import math
import random
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

from sim_core.errors import Paused, RunFailed, StoreUnwritable
from sim_core.experiment.schema import Model
from sim_core.llm.faults import Fault
from sim_core.llm.permits import Outcome, Permits, Request, gate_of
from sim_core.llm.prices import Tariff
from sim_core.llm.transport import Prompt, Transport, as_json
from sim_core.store.records import Reply

TICK_S = 0.05
FIRST_BACKOFF_S = 0.5
LONGEST_BACKOFF_S = 30.0
# What a chat template may add to the text that we send, in tokens.
TOKENS_PER_MESSAGE = 16
TOKENS_PER_REQUEST = 64


class Answer(NamedTuple):
    """A reply and the circumstances of the request that brought it."""

    reply: Reply
    with_schema: bool
    cost_usd: float | None
    latency_s: float


class Endpoint:
    """One model of the experiment, for all runs of a job. Make it inside the event loop."""

    def __init__(self, name: str, model: Model, permits: Permits) -> None:
        self.model = model
        self._gate = gate_of(name, model)
        self._permits = permits
        self._tariff = Tariff(model)
        self._transport: Transport | None = None
        self._takes_schema = model.response_schema
        self.replies = 0
        self._hidden_tokens = 0
        self._jitter = random.Random()
        self._timeouts: set[asyncio.Timeout] = set()
        self._deadline = math.inf
        self._ticking = False

    @contextlib.asynccontextmanager
    async def answer(
        self, prompt: Prompt, run_id: str, calls_left: int, *, midway: bool
    ) -> AsyncIterator[Answer]:
        """Give a reply, and hold its permit until the block has ended.

        `midway` says that the run has had replies before. Raises `Paused` or `RunFailed`.
        """
        transport = self._transport = self._transport or _open(self.model)
        # No tokenizer makes more than one token of a byte.
        visible = len(as_json(prompt))
        visible += TOKENS_PER_MESSAGE * len(prompt.messages) + TOKENS_PER_REQUEST
        failures, with_schema = 0, prompt.schema is not None
        while True:
            bounds = (visible + self._hidden_tokens, self.model.max_tokens or 0)
            usd, delay = self._tariff.ceiling(*bounds), self._backoff(failures)
            permit = await self._permits.acquire(
                Request(self._gate, self.model.model, run_id, calls_left, sum(bounds), usd, delay)
            )
            with_schema &= self._takes_schema
            outcome: Outcome | None = None
            try:
                answer = await self._send(
                    transport, prompt if with_schema else prompt._replace(schema=None)
                )
            except Fault as fault:
                kind, used = fault.kind, None if fault.billed else 0
                if kind == "rejected" and not (midway or self.replies):
                    kind = "settings"
                outcome = Outcome(used, used, fault.sent, kind, fault.message, fault.retry_after)
                if kind == "no_schema":
                    with_schema = False
                elif kind in ("busy", "outage"):
                    failures += 1
                elif kind in ("too_long", "rejected"):
                    raise RunFailed(_why_refused(self.model, fault)) from None
                else:
                    raise Paused from None
            else:
                reply = answer.reply
                self.replies += 1
                self._takes_schema &= with_schema or prompt.schema is None
                self._hidden_tokens = max(self._hidden_tokens, (reply.input_tokens or 0) - visible)
                tokens = reply.input_tokens and reply.input_tokens + (reply.output_tokens or 0)
                outcome = Outcome(tokens, answer.cost_usd)
                try:
                    yield answer
                except StoreUnwritable as error:
                    outcome = Outcome(tokens, answer.cost_usd, fault="unsaved", message=str(error))
                    raise
                return
            finally:
                self._permits.release(permit, outcome)

    def hurry(self, seconds: float) -> None:
        """Give up on whatever has not answered `seconds` from now."""
        self._deadline = min(self._deadline, asyncio.get_running_loop().time() + seconds)
        self._reschedule(0)

    async def close(self) -> None:
        """Release connections."""
        if self._transport:
            await self._transport.close()

    async def _send(self, transport: Transport, prompt: Prompt) -> Answer:
        start, sent_at = asyncio.get_running_loop().time(), time.perf_counter()
        timeout = asyncio.timeout_at(min(start + self.model.timeout, self._deadline))
        try:
            async with timeout:
                self._timeouts.add(timeout)
                if not self._ticking:
                    self._tick(start)
                reply = await transport.send(prompt)
        except TimeoutError:
            raise Fault(
                "busy", f"no reply within the timeout of {self.model.timeout:g} s"
            ) from None
        except Fault as fault:
            if fault.kind != "refusal":
                raise
            reply = Reply(fault.message, finish_reason="content_filter")
        finally:
            self._timeouts.discard(timeout)
        latency = time.perf_counter() - sent_at
        return Answer(reply, prompt.schema is not None, self._tariff.cost(reply), latency)

    def _tick(self, due: float) -> None:
        """Leave out of the timeouts any time in which a run's step kept us from reading replies."""
        loop = asyncio.get_running_loop()
        if (blocked := loop.time() - due) > TICK_S:
            self._reschedule(blocked)
        self._ticking = bool(self._timeouts)
        if self._ticking:
            loop.call_later(TICK_S, self._tick, loop.time() + TICK_S)

    def _reschedule(self, later: float) -> None:
        for timeout in self._timeouts:
            if not timeout.expired():
                timeout.reschedule(min((timeout.when() or math.inf) + later, self._deadline))

    def _backoff(self, failures: int) -> float:
        if not failures:
            return 0.0
        longest = min(FIRST_BACKOFF_S * 2.0 ** min(failures - 1, 16), LONGEST_BACKOFF_S)
        return self._jitter.uniform(longest / 4, longest)


def _why_refused(model: Model, fault: Fault) -> str:
    if fault.kind == "too_long":
        return (
            f"The prompt is too long for {model.model}. Lower the policy's `history` or the "
            f"model's `max_tokens`. {fault.message}"
        )
    return f"{model.model} rejected a request of this run. {fault.message}"


def _open(model: Model) -> Transport:
    if model.transport == "direct":
        from sim_core.llm.direct import DirectTransport

        return DirectTransport(model)
    from sim_core.llm.via_litellm import LitellmTransport

    return LitellmTransport(model)
