"""A continuous double auction (Gode and Sunder 1993)."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from sim_core.actions import Array, Integer
from sim_core.env.module import Module

NOBODY = -1
MOST_UNITS = 50_000_000
SHOWN_PRICES = 10

_Limits = Annotated[list[Annotated[int, Field(ge=1)]], Field(min_length=1)]


class DoubleAuction(Module):
    """Buyers bid and sellers ask, one unit at a time, and trade whenever two quotes cross.

    A step's quotes arrive in random order. A trade is at the price of the earlier quote, and clears
    the standing ones. A trader that takes no action makes no new quote.
    """

    fixed_population = True
    concurrent = True
    observes = ("is_buyer", "limit", "units_left", "bid", "ask")
    fixed = ("buyers", "units", "values", "costs", "max_price", "period")
    tables = {
        "trades": {
            "buyer": int,
            "seller": int,
            "price": int,
            "surplus": Annotated[int, "The unit's value to the buyer less its cost to the seller"],
        }
    }

    buyers: Annotated[int, Field(ge=1)] | None = None
    units: Annotated[int, Field(ge=1)] = 5
    max_price: Annotated[int, Field(ge=2, le=10**9)] = 200
    values: _Limits | None = None
    costs: _Limits | None = None
    period: Annotated[int, Field(ge=1)] | None = None

    descriptions = {
        "buyers": "How many of the agents buy, by default half. The others sell",
        "units": "The number of units that each trader can trade",
        "max_price": "The highest price that can be quoted",
        "values": "What the buyers' units are worth to them, by default drawn at random",
        "costs": "What the sellers' units cost them, by default drawn at random",
        "period": "The number of steps after which all traders start anew",
        "efficiency": "The period's surplus so far, as a share of the most that is possible",
        "surplus": "The traders' total gain in the period so far",
        "trades": "The number of trades in the period so far",
        "mean_price": "The mean price of the period's trades so far",
    }

    def check(self) -> None:
        if not 0 < self._buyers() < self.n_agents:
            raise ValueError(f"among {self.n_agents} agent(s), there must be a buyer and a seller")
        if self.n_agents * self.units > MOST_UNITS:
            raise ValueError(f"all traders together can have at most {MOST_UNITS:,} units")
        for name, given, traders in self._sides():
            if given and max(given) > self.max_price:
                raise ValueError(f"{name} cannot be above max_price, which is {self.max_price}")
            if given and len(given) not in (self.units, traders * self.units):
                raise ValueError(
                    f"{name} must have one number for each of {self.units} units, or for each of "
                    f"{traders * self.units} units of {traders} traders, not {len(given)}"
                )

    def action_type(self) -> Integer:
        return Integer(1, self.max_price)

    def setup(self) -> None:
        values, costs = (
            np.sort(
                np.resize(given, (traders, self.units))
                if given
                else self.rng.integers(1, self.max_price + 1, (traders, self.units))
            )
            for _, given, traders in self._sides()
        )
        # Each trader's best unit comes first. The last column stands for having none left.
        self.limits = np.pad(np.vstack([values[:, ::-1], costs]), ((0, 0), (0, 1)))
        self.is_buyer = np.arange(self.n_agents) < self._buyers()
        gains = zip(
            np.sort(values, None)[::-1].tolist(), np.sort(costs, None).tolist(), strict=False
        )
        self.possible = sum(value - cost for value, cost in gains if value > cost)
        self.prices: list[int] = []  # Of the last step's trades.
        self.deals: dict[int, int] = {}  # The same, by trader.
        self._open()

    def present(self) -> Array:
        self._reopen()
        here: Array = self.traded < self.units
        return here

    def observe(self) -> Mapping[str, Any]:
        self._reopen()
        return {
            "is_buyer": self.is_buyer,
            "limit": self.limits[np.arange(self.n_agents), self.traded],
            "units_left": self.units - self.traded,
            "bid": None if self.bid[1] == NOBODY else self.bid[0],
            "ask": None if self.ask[1] == NOBODY else self.ask[0],
        }

    def act(self, agents: Array, actions: Array) -> Array:
        order = self.rng.permutation(len(agents))
        trades = self._match(agents[order].tolist(), actions[order].tolist())
        rewards = np.full(self.n_agents, math.nan)
        rewards[agents] = 0
        self.prices = [price for _, _, price in trades]
        if trades:
            buyer, seller, price = np.array(trades).T
            value, cost = (self.limits[side, self.traded[side]] for side in (buyer, seller))
            rewards[buyer], rewards[seller] = value - price, price - cost
            self.traded[buyer] += 1
            self.traded[seller] += 1
            self.surplus += int((value - cost).sum())
            self.turnover += sum(self.prices)
            self.record("trades", buyer=buyer, seller=seller, price=price, surplus=value - cost)
        return rewards

    def advance(self) -> None:
        self.closed = self.period is not None and self.now.step % self.period == 0

    def metrics(self) -> Mapping[str, Any]:
        trades = int(self.traded.sum()) // 2
        return {
            "efficiency": self.surplus / self.possible if self.possible else None,
            "surplus": float(self.surplus),
            "trades": float(trades),
            "mean_price": self.turnover / trades if trades else None,
        }

    def done(self) -> bool:
        sides = np.split(self.traded, [self._buyers()])
        return not self.period and any(side.min() == self.units for side in sides)

    def rules(self) -> str:
        again = f" After every {self.period} steps, all start anew." if self.period else ""
        return (
            f"{self._buyers()} buyers and {self.n_agents - self._buyers()} sellers trade up to "
            f"{self.units} units each, one at a time. In every step, each buyer bids a price and "
            "each seller asks one, in random order. The highest bid and the lowest ask stand until "
            "the next trade. When a bid reaches an ask, the two trade at the earlier of their "
            "prices. The buyer gets the unit's value less the price, and the seller gets the price "
            f"less the unit's cost. Either can be a loss.{again} Your action is your price."
        )

    def describe(self, agent: int, seen: Mapping[str, Any]) -> str:
        role, limit = ("buyer", "is worth") if seen["is_buyer"] else ("seller", "costs")
        unit = f" The next one {limit} {seen['limit']} to you." if seen["units_left"] else ""
        return (
            f"You are a {role}, with {seen['units_left']} unit(s) left to trade.{unit} "
            f"Standing bid: {seen['bid'] or 'none'}. Standing ask: {seen['ask'] or 'none'}."
        )

    def recount(self, agent: int) -> str:
        if not self.world.is_present(agent):
            return ""
        if not self.prices:
            return "Nobody traded."
        own = f"You traded at {self.deals[agent]}." if agent in self.deals else "You did not trade."
        return f"{own} Latest prices: {', '.join(map(str, self.prices[-SHOWN_PRICES:]))}."

    def _open(self) -> None:
        self.traded = np.zeros(self.n_agents, int)
        self.bid, self.ask = self._no_quotes()
        self.surplus = self.turnover = 0
        self.closed = False

    def _reopen(self) -> None:
        """Start a new period only now, so that the last step's metrics were of the old one."""
        if self.closed:
            self._open()

    def _match(self, traders: list[int], quotes: list[int]) -> list[tuple[int, int, int]]:
        """Return each trade's buyer, seller and price. A loop, as each changes the next."""
        buyers, bid, ask, trades = self._buyers(), self.bid, self.ask, []
        self.deals = {}
        for trader, quote in zip(traders, quotes, strict=True):
            if trader in self.deals:
                continue  # Its standing quote was taken, and this one was for the same unit.
            if trader < buyers:
                if quote < ask[0]:
                    bid = (quote, trader) if quote > bid[0] else bid
                    continue
                trades.append((trader, ask[1], ask[0]))
            else:
                if quote > bid[0]:
                    ask = (quote, trader) if quote < ask[0] else ask
                    continue
                trades.append((bid[1], trader, bid[0]))
            self.deals.update(dict.fromkeys(trades[-1][:2], trades[-1][2]))
            bid, ask = self._no_quotes()
        self.bid, self.ask = bid, ask
        return trades

    def _no_quotes(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """Return a bid and an ask, each a price and its trader, that no quote can meet."""
        return (0, NOBODY), (self.max_price + 1, NOBODY)

    def _buyers(self) -> int:
        return self.buyers or self.n_agents // 2

    def _sides(self) -> list[tuple[str, list[int] | None, int]]:
        buyers = self._buyers()
        return [("values", self.values, buyers), ("costs", self.costs, self.n_agents - buyers)]
