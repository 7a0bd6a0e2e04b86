"""How a job asks the sweep's owner for leave to send a request, and reports how it went."""

from typing import Protocol

from msgspec import Struct

from sim_core.experiment.schema import Model
from sim_core.experiment.spec import fingerprint
from sim_core.llm.faults import Kind


class PermitRequest(Struct, frozen=True, array_like=True):
    """One request, at its worst: `tokens` and `usd` are the most it can take.

    `calls_left` is what its run expects to need from this step on, and `delay` is its backoff
    after so many `failures`. With `reported`, nothing is to be sent: the question is whether
    replies that the server reports under that name may be used.
    """

    limiter: str
    model: str
    run_id: str
    calls_left: int
    tokens: int
    usd: float
    delay: float = 0.0
    failures: int = 0
    reported: str | None = None


class RequestOutcome(Struct, frozen=True, array_like=True):
    """How a request ended. `tokens` and `usd` are None where unknown, and `fault` after a reply."""

    tokens: int | None
    usd: float | None
    sent: bool = True
    fault: Kind | None = None
    message: str = ""
    retry_after: float | None = None


class Permits(Protocol):
    """The job's side of the sweep's limits and budget."""

    async def acquire(self, request: PermitRequest) -> int:
        """Wait for a permit and return its number. Raises `Paused` if none will come."""

    def release(self, permit: int, outcome: RequestOutcome | None) -> None:
        """Give a permit back. `outcome` is None if the request was cut short."""


def limiter_key(name: str, model: Model) -> str:
    """Return a key that is the same for all conditions that share a model's limits."""
    address = model.api_base or model.api_base_env
    return fingerprint([name, address, model.limits.model_dump(), model.patience_s])[:8]
