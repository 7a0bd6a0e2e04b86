"""What an output folder has spent, and whether it may spend more."""

import math

from sim_core.llm.permits import Outcome, Request
from sim_core.store import layout
from sim_core.store.disk import Folder
from sim_core.store.frames import save
from sim_core.store.records import Spend

# Spending is written ahead in lots of at most this many calls, which a kill forfeits.
LOT = 64
LOTS_IN_WHAT_IS_LEFT = 32
# Prompts grow with the agents' histories, so later calls cost more than those seen so far.
GROWTH = 1.5


class Budget:
    """`calls` and `usd` count requests in flight at their worst case."""

    def __init__(self, folder: Folder, spent: Spend, calls: int | None, usd: float | None) -> None:
        self._folder = folder
        self._stored = spent
        self.calls, self.usd = spent.calls, spent.usd
        self._most_calls = math.inf if calls is None else calls
        self._most_usd = math.inf if usd is None else usd
        self._dearest = 0.0
        self._reserved_for_settled = self._cost_of_settled = 0.0

    def covers(self, request: Request) -> bool:
        """Return whether `request` fits, even at its worst."""
        return self.calls < self._most_calls and self.usd + request.usd <= self._most_usd

    def expects_to_cover(self, calls: float, worst_usd: float) -> bool:
        """Return whether calls with this worst case will probably fit, judging by past ones."""
        share = 1.0
        if self._reserved_for_settled:
            share = min(1.0, GROWTH * self._cost_of_settled / self._reserved_for_settled)
        fits = self.calls + calls <= self._most_calls
        return fits and self.usd + share * worst_usd <= self._most_usd

    def reserve(self, request: Request) -> None:
        """Count `request` as spent. It may be sent only after `secure`."""
        self.calls += 1
        self.usd += request.usd
        self._dearest = max(self._dearest, request.usd)

    def settle(self, request: Request, outcome: Outcome) -> None:
        """Replace a reservation with what the request is known to have cost."""
        self.calls -= not outcome.sent
        if outcome.usd is not None:
            self.usd = max(0.0, self.usd + outcome.usd - request.usd)
        if outcome.fault is None:
            self._reserved_for_settled += request.usd
            self._cost_of_settled += request.usd if outcome.usd is None else outcome.usd

    def secure(self) -> None:
        """Make sure that the store counts at least what is reserved. Raises `StoreUnwritable`."""
        if self.calls > self._stored.calls or self.usd > self._stored.usd:
            calls = min(LOT, (self._most_calls - self.calls) / LOTS_IN_WHAT_IS_LEFT)
            usd = min(LOT * self._dearest, (self._most_usd - self.usd) / LOTS_IN_WHAT_IS_LEFT)
            self._store(Spend(self.calls + int(max(calls, 0)), self.usd + max(usd, 0)))

    def close(self) -> None:
        """Give back what was written ahead and not used."""
        if self._stored != (spent := Spend(self.calls, self.usd)):
            self._store(spent)

    def why_not(self) -> str:
        """Say which limit is reached, and how to go on."""
        if self.calls >= self._most_calls:
            return f"The budget of {self._most_calls:,} calls is spent. Raise budget.calls"
        return (
            f"The budget of ${self._most_usd:g} does not cover another call at its worst "
            f"(${self.usd:.4g} is spent). Raise budget.usd"
        )

    def _store(self, spent: Spend) -> None:
        save(self._folder, layout.SPEND, spent)
        self._stored = spent
