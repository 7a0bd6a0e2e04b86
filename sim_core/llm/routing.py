"""Chooses the transport, and the server, that each request to a model takes."""

import math
from time import monotonic

from sim_core.experiment.schema import Model
from sim_core.llm.direct import DirectTransport, is_same_as_litellm
from sim_core.llm.faults import Fault
from sim_core.llm.transport import Body, Poster, Transport
from sim_core.store.records import Reply

# How long a server that has failed is passed over, while another has not.
REST_S = 30.0


def open_transport(model: Model) -> Transport:
    """Return the model's transport, which the caller closes."""
    from sim_core.llm.http import HttpClient  # Too slow to import for a sweep without models.

    if len(model.addresses) > 1:
        each = (model.model_copy(update={"api_base": address}) for address in model.addresses)
        return _SharedLoad([open_transport(one) for one in each])
    client = HttpClient(model.options.get("ssl_verify", True))
    if model.transport == "direct":
        return DirectTransport(model, client)
    if model.transport == "auto" and is_same_as_litellm(model):
        return _DirectButForTools(model, client)
    return through_litellm(model, client)


def through_litellm(model: Model, client: Poster) -> Transport:
    """Return litellm's transport. The first call takes seconds, as it imports litellm."""
    from sim_core.llm.via_litellm import LitellmTransport

    return LitellmTransport(model, client)


class _DirectButForTools:
    """Leaves requests with native tools to litellm, which adapts those to the provider."""

    def __init__(self, model: Model, client: Poster) -> None:
        self._model, self._client = model, client
        self._direct = DirectTransport(model, client)
        self._litellm: Transport | None = None

    async def send(self, body: Body) -> Reply:
        if "tools" not in body:
            return await self._direct.send(body)
        self._litellm = self._litellm or through_litellm(self._model, self._client)
        return await self._litellm.send(body)

    async def close(self) -> None:
        await (self._litellm or self._direct).close()


class _SharedLoad:
    """Sends a request to the server with the fewest in flight, of those that are not resting."""

    def __init__(self, servers: list[Transport]) -> None:
        self._in_flight = dict.fromkeys(servers, 0)
        self._rests_until = dict.fromkeys(servers, -math.inf)

    async def send(self, body: Body) -> Reply:
        now = monotonic()
        server = min(
            self._in_flight,
            key=lambda one: (max(self._rests_until[one], now), self._in_flight[one]),
        )
        self._in_flight[server] = (
            self._in_flight.pop(server) + 1
        )  # Last, so that equals take turns.
        rests_until = now + REST_S  # Also if the request times out.
        try:
            reply = await server.send(body)
            rests_until = -math.inf
            return reply
        except Fault as fault:
            if fault.kind not in ("busy", "outage"):
                rests_until = -math.inf
            raise
        finally:
            self._in_flight[server] -= 1
            self._rests_until[server] = rests_until + monotonic() - now

    async def close(self) -> None:
        for server in self._in_flight:
            await server.close()
