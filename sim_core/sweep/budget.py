"""What an output folder has spent, and whether it may spend more."""

import math

from sim_core.llm.permits import PermitRequest, RequestOutcome
from sim_core.store import layout
from sim_core.store.disk import Folder
from sim_core.store.frames import save
from sim_core.store.records import Spend

# Spending is written ahead in lots of at most this many calls, which a kill forfeits.
LOT = 64
LOTS_IN_WHAT_IS_LEFT = 32
# Prompts grow with the agents' histories, so later calls cost more than those seen so far.
GROWTH = 1.5
# Some providers bill reasoning on top of `max_tokens`. Until a model has answered, a call is
# feared to cost this many times its reservation. After an overrun, twice the worst one so far.
FEARED_OVERRUN = 50
MARGIN = 2


class BudgetAccount:
    """`calls` and `usd` count requests in flight at their worst case."""

    def __init__(self, folder: Folder, spent: Spend, calls: int | None, usd: float | None) -> None:
        self._folder = folder
        self._stored = spent
        self.calls, self.usd = spent.calls, spent.usd
        self._timeouts, self._timeouts_usd = spent.timeouts, spent.timeouts_usd
        self._most_calls = math.inf if calls is None else calls
        self._most_usd = math.inf if usd is None else usd
        self._dearest = self._in_flight_usd = 0.0
        self._overrun = spent.overrun
        self._has_answered: set[str] = set()
        self._reserved_for_settled = self._cost_of_settled = 0.0

    def covers(self, request: PermitRequest, *, is_alone: bool = True) -> bool:
        """Return whether `request` fits, even at its worst, beside any others in flight."""
        factor = MARGIN * self._overrun if self._overrun > 1 else 1
        if not (is_alone or request.model in self._has_answered):
            factor = max(factor, FEARED_OVERRUN)
        worst = self.usd + factor * request.usd + (factor - 1) * self._in_flight_usd
        return self.calls < self._most_calls and worst <= self._most_usd

    def expects_to_cover(self, calls: float, worst_usd: float) -> bool:
        """Return whether calls with this worst case will probably fit, judging by past ones."""
        share = 1.0
        if self._reserved_for_settled:
            share = min(self._overrun, GROWTH * self._cost_of_settled / self._reserved_for_settled)
        fits = self.calls + calls <= self._most_calls
        return fits and self.usd + share * worst_usd <= self._most_usd

    def reserve(self, request: PermitRequest) -> None:
        """Count `request` as spent. It may be sent only after `secure`."""
        self.calls += 1
        self.usd += request.usd
        self._in_flight_usd += request.usd
        self._dearest = max(self._dearest, request.usd)

    def settle(self, request: PermitRequest, outcome: RequestOutcome | None) -> None:
        """Replace a reservation with what the request is known to have cost, if anything is."""
        self._in_flight_usd = max(0.0, self._in_flight_usd - request.usd)
        if outcome is None:
            return
        self.calls -= not outcome.sent
        if outcome.usd is not None:
            self.usd = max(0.0, self.usd + outcome.usd - request.usd)
            self._overrun = max(self._overrun, outcome.usd / (request.usd or math.inf))
        if outcome.fault is None:
            self._has_answered.add(request.model)
            self._reserved_for_settled += request.usd
            self._cost_of_settled += request.usd if outcome.usd is None else outcome.usd

    def count_timeout(self, most_usd: float | None) -> None:
        """Note a request that was given up on, with the most that it can cost if that is known."""
        self._timeouts += 1
        so_far = self._timeouts_usd
        self._timeouts_usd = None if so_far is None or most_usd is None else so_far + most_usd

    def secure(self) -> None:
        """Make sure that the store counts at least what is reserved. Raises `StoreUnwritable`."""
        if self.calls > self._stored.calls or self.usd > self._stored.usd:
            calls = min(LOT, (self._most_calls - self.calls) / LOTS_IN_WHAT_IS_LEFT)
            usd = min(LOT * self._dearest, (self._most_usd - self.usd) / LOTS_IN_WHAT_IS_LEFT)
            self._store(self._spend(self.calls + int(max(calls, 0)), self.usd + max(usd, 0)))

    def store(self) -> None:
        """Store just what is counted, which gives back what was written ahead and not used."""
        if self._stored != (spent := self._spend(self.calls, self.usd)):
            self._store(spent)

    def why_not(self) -> str:
        """Say which limit is reached, and how to go on."""
        if self.calls >= self._most_calls:
            return f"The budget of {self._most_calls:,} calls is spent. Raise budget.calls"
        return (
            f"The budget of ${self._most_usd:g} does not cover another call at its worst "
            f"(${self.usd:.4g} is spent). Raise budget.usd"
        )

    def _spend(self, calls: int, usd: float) -> Spend:
        return Spend(calls, usd, self._timeouts, self._timeouts_usd, self._overrun)

    def _store(self, spent: Spend) -> None:
        save(self._folder, layout.SPEND, spent)
        self._stored = spent
