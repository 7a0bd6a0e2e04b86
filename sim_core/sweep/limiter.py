"""One model's limits and health, over all jobs of the sweep."""

from sim_core.experiment.schema import Model
from sim_core.llm.permits import PermitRequest, RequestOutcome

SHRINK = 0.7
GROW = 0.25
# Requests may make up for a timer that fired this late, and no more, so there are no bursts.
SLACK_S = 0.005


class ModelLimiter:
    """Says when a request may leave. Times are seconds on any one monotonic clock."""

    def __init__(self, name: str, model: Model) -> None:
        self.name = name
        self.model = model
        self.in_flight = 0
        self._allowed = float(model.limits.concurrency)
        self._lowered_at = self._held_until = self._next_request = self._next_token = -1e18
        self._failing_since: dict[str, float] = {}

    @property
    def has_room(self) -> bool:
        """Whether another request may be in flight."""
        return self.in_flight < int(self._allowed)

    @property
    def opens_at(self) -> float:
        """The earliest time at which the rates, and any `Retry-After`, let a request leave."""
        return max(self._held_until, self._next_request, self._next_token)

    def enter(self, request: PermitRequest, now: float) -> None:
        """Count a request as in flight."""
        self.in_flight += 1
        limits = self.model.limits
        if limits.rpm:
            self._next_request = max(self._next_request, now - SLACK_S) + 60 / limits.rpm
        if limits.tpm:
            self._next_token = max(self._next_token, now) + request.tokens * 60 / limits.tpm

    def leave(
        self, request: PermitRequest, outcome: RequestOutcome | None, entered: float, now: float
    ) -> None:
        """Count a request as over. `outcome` is None if it was cut short."""
        self.in_flight -= 1
        if outcome is None:
            return
        if self.model.limits.tpm and outcome.tokens is not None:
            unused = (request.tokens - outcome.tokens) * 60 / self.model.limits.tpm
            self._next_token -= unused
        if outcome.fault is None:
            self._failing_since.pop(request.model, None)
            self._allowed = min(self._allowed + GROW, self.model.limits.concurrency)
        elif outcome.fault in ("busy", "timeout", "outage"):
            self._failing_since.setdefault(request.model, now)
            if outcome.retry_after:
                self._held_until = max(self._held_until, now + outcome.retry_after)
            # Once per round: requests sent before the last cut say nothing about its effect.
            if outcome.fault != "outage" and entered > self._lowered_at:
                self._allowed = max(1.0, min(self._allowed, self.in_flight + 1) * SHRINK)
                self._lowered_at = now

    def patience_left(self, request: PermitRequest, now: float) -> float:
        """Return how much longer the model may go on failing. A `Retry-After` counts as gone."""
        if (since := self._failing_since.get(request.model)) is None:
            return self.model.patience_s
        return since + self.model.patience_s - max(now, self._held_until)
