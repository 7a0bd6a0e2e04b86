"""Price competition under logit demand (Calvano, Calzolari, Denicolò and Pastorello 2020)."""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from sim_core.actions import Array, Integer, Number
from sim_core.env.module import Module
from sim_core.errors import RunFailed
from sim_core.policies.prompts import spell

# Beyond this many times the differentiation, the exponential of a utility leaves a double's range.
STEEPEST = 600
MOST_STATES = 10_000_000
# Up to this many states, profits are looked up, which learners' millions of steps need.
FEW_STATES = 5000

_sum = np.add.reduce


class LogitPricing(Module):
    """Firms in separate markets set prices again and again, and buyers favour the cheaper.

    A firm that names no price sells nothing in that step, and leaves the market to the others.
    """

    fixed_population = True
    concurrent = True
    observes = ("last_price", "state")
    fixed = ("firms", "prices", "converged_after")
    tables = {
        "markets": {
            "market": Annotated[int, "A market whose learners converged in this step"],
            "cycle": Annotated[int, "The length of the cycle that their greedy play ends in"],
            "price": Annotated[float, "The mean price over that cycle"],
            "profit_gain": Annotated[float, "Its mean profit: 0 is Nash's, 1 the monopoly's"],
        }
    }

    firms: Annotated[int, Field(ge=2, le=8)] = 2
    quality: float = 2.0
    outside: float = 0.0
    cost: Annotated[float, Field(ge=0)] = 1.0
    differentiation: Annotated[float, Field(gt=0)] = 0.25
    prices: Annotated[int, Field(ge=2, le=200)] | None = 15
    margin: Annotated[float, Field(ge=0, le=100)] = 0.1
    converged_after: Annotated[int, Field(ge=1)] | None = None

    descriptions = {
        "firms": "The number of firms in each market",
        "quality": "What a firm's product is worth to buyers",
        "outside": "What buying nothing is worth to buyers",
        "cost": "What it costs a firm to make one unit",
        "differentiation": (
            "How much the products differ. The lower it is, the more buyers favour the cheapest"
        ),
        "prices": "The number of prices that a firm chooses from, or null for any price",
        "margin": (
            "How far the prices reach beyond the Nash and monopoly prices, as a share of their gap"
        ),
        "converged_after": (
            "The steps for which a market's learners must keep their policies to have converged"
        ),
        "mean_price": "The firms' mean price in the step",
        "mean_profit": "The firms' mean profit in the step",
        "profit_gain": "The mean profit, on a scale from 0 (competition) to 1 (monopoly)",
        "nash_price": "The price under competition, in the Nash equilibrium",
        "monopoly_price": "The price that gives the firms the most profit together",
        "converged": "The number of markets that have converged",
        "converged_gain": "The mean profit gain of the markets that have converged",
    }

    def check(self) -> None:
        if self.n_agents % self.firms:
            raise ValueError(f"{self.n_agents} agents do not form markets of {self.firms} firms")
        if self.converged_after and not self.prices:
            raise ValueError("converged_after is for learners, who need a number of prices")

    def action_type(self) -> Integer | Number:
        nash, monopoly = self._benchmarks()
        if self.prices is None:
            return Number(0, math.ceil(2 * monopoly))
        if nash < self.margin * (monopoly - nash):
            raise ValueError(f"with a margin of {self.margin}, the lowest price is below 0")
        return Integer(0, self.prices - 1)

    def n_states(self) -> int:
        """Return how many states a learner can be in: each firm's last price, or none."""
        return int(((self.prices or 0) + 1) ** self.firms)

    def initial_values(self, discount: float) -> Array:
        """Return what each price is worth, for ever, against rivals who price at random."""
        if discount >= 1 or self.n_states() > MOST_STATES:
            raise RunFailed(
                f"initial_value: world needs a discount below 1 and at most {MOST_STATES:,} states."
            )
        weights, rivals = self._weight(self.grid), np.zeros(1)
        for _ in range(self.firms - 1):
            rivals = np.add.outer(rivals, weights).ravel()
        shares = np.array([np.mean(own / (1 + own + rivals)) for own in weights])
        values: Array = (self.grid - self.cost) * shares / (1 - discount)
        return values

    def best_replies(self, firms: Array) -> Array:
        """Return the actions that earn `firms` the most if their rivals keep their last prices."""
        weights = np.nan_to_num(self._weight(self.last_price))
        rest = 1 + (weights[self.market[firms]] * (self.market[firms] != firms[:, None])).sum(1)
        if self.prices is None:
            return self._price_where(lambda weight: 1 + weight / rest)
        own = self._weight(self.grid)
        best: Array = ((self.grid - self.cost) * own / (own + rest[:, None])).argmax(1)
        return best

    def retune(self) -> None:
        self.nash, self.monopoly = self._benchmarks()
        beyond = self.margin * (self.monopoly - self.nash)
        self.grid = np.linspace(self.nash - beyond, self.monopoly + beyond, self.prices or 0)
        self.nash_profit, self.monopoly_profit = (
            float(self._profits(np.full(self.firms, price))[0])
            for price in (self.nash, self.monopoly)
        )
        self.profit_in: Array | None = None
        if self.prices and self.n_states() <= FEW_STATES:
            levels = np.indices([self.prices + 1] * self.firms).reshape(self.firms, -1).T
            asked = np.append(math.inf, self.grid)[levels].ravel()
            with np.errstate(invalid="ignore"):  # For a firm with no price, which is not paid.
                self.profit_in = self._profits(asked)[:: self.firms].copy()

    def setup(self) -> None:
        self.retune()
        seats = np.arange(self.firms)
        self.market = seats + np.arange(self.n_agents)[:, None] // self.firms * self.firms
        # A firm's own price is the first digit of its state, so that all can share one table.
        self.digits = ((self.prices or 0) + 1) ** (seats[::-1][(seats[:, None] - seats)])
        self.state = np.zeros(self.n_agents, int)
        self.last_price = np.full(self.n_agents, math.nan)
        self.means: tuple[float, float] | None = None
        self.gains = np.full(self.n_agents // self.firms, math.nan)  # At convergence.
        self.converged, self.converged_gain = 0, math.nan
        self.next_look = self.converged_after

    def observe(self) -> Mapping[str, Any]:
        return {"last_price": self.last_price, "state": self.state}

    def act(self, agents: Array, actions: Array) -> Array:
        asked = self.grid[actions] if self.prices else actions
        acting: Array | slice
        if len(agents) == self.n_agents:
            self.last_price, levels, acting = asked, actions, slice(None)
        else:
            self.last_price, levels = np.full(self.n_agents, math.nan), np.full(self.n_agents, -1)
            self.last_price[agents], levels[agents] = asked, actions
            acting = agents
        if self.prices:
            self.state = self._states(levels)
        if self.profit_in is None:
            profits = self._profits(np.fmin(self.last_price, math.inf), acting)
        else:
            profits = self.profit_in[self.state[acting]]
        count = len(agents)
        self.means = (float(_sum(asked)) / count, float(_sum(profits)) / count) if count else None
        return profits

    def advance(self) -> None:
        if self.now.step == self.next_look:
            self._report_converged()

    def metrics(self) -> Mapping[str, Any]:
        price, profit = self.means or (None, None)
        found = {
            "mean_price": price,
            "mean_profit": profit,
            "profit_gain": None if profit is None else self._gain(profit),
            "nash_price": self.nash,
            "monopoly_price": self.monopoly,
        }
        if self.converged_after:
            found["converged"] = float(self.converged)
            found["converged_gain"] = self.converged_gain if self.converged else None
        return found

    def done(self) -> bool:
        return self.converged == len(self.gains)

    def rules(self) -> str:
        listed = ", ".join(f"{level} for {price:.4g}" for level, price in enumerate(self.grid))
        action = f"the number that stands for your price: {listed}" if listed else "your price"
        return (
            f"You run one of {self.firms} firms that sell similar products. In every step, all set "
            "their prices at the same time. The lower your price is, and the higher the others' "
            f"are, the more you sell. Each unit costs you {spell(self.cost)} to make. You get your "
            f"profit: your price less that cost, times what you sell. Your action is {action}."
        )

    def describe(self, agent: int, seen: Mapping[str, Any]) -> str:
        return ""

    def recount(self, agent: int) -> str:
        def told(firm: int) -> str:
            price = self.last_price[firm]
            return "none" if math.isnan(price) else f"{price:.4g}"

        rivals = ", ".join(told(firm) for firm in self.market[agent] if firm != agent)
        return f"Your price: {told(agent)}. Your rivals': {rivals}."

    def _weight(self, prices: Any) -> Any:
        """Return how buyers weigh a product at each price, where buying nothing weighs 1."""
        return np.exp((self.quality - self.outside - prices) / self.differentiation)

    def _profits(self, prices: Array, of: Array | slice = slice(None)) -> Array:
        weights = self._weight(prices).reshape(-1, self.firms)
        shares = (weights / (1 + weights.dot(np.ones((self.firms, 1))))).ravel()
        profits: Array = (prices[of] - self.cost) * shares[of]
        return profits

    def _states(self, levels: Array) -> Array:
        states: Array = (levels + 1).reshape(-1, self.firms).dot(self.digits).ravel()
        return states

    def _gain(self, profit: float) -> float:
        return (profit - self.nash_profit) / (self.monopoly_profit - self.nash_profit)

    def _benchmarks(self) -> tuple[float, float]:
        """Return the price of the one-shot Nash equilibrium, and that of joint monopoly."""
        if abs(self.quality - self.outside) > STEEPEST * self.differentiation:
            raise ValueError(f"quality and outside are over {STEEPEST} differentiations apart")
        nash = float(self._price_where(lambda own: 1 + own / (1 + (self.firms - 1) * own)))
        monopoly = float(self._price_where(lambda own: 1 + self.firms * own))
        if monopoly - nash < 1e-6 * self.differentiation:
            raise ValueError("at this cost and quality, hardly anybody buys")
        return nash, monopoly

    def _price_where(self, markup: Callable[[Array], Array]) -> Array:
        """Solve a first-order condition: price = cost + differentiation x markup(its weight)."""
        low = np.array(self.cost)
        high: Array = (
            low + abs(self.quality - self.outside) + (1 + self.firms) * self.differentiation
        )
        for _ in range(60):
            middle = (low + high) / 2
            short = middle < self.cost + self.differentiation * markup(self._weight(middle))
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return high

    def _report_converged(self) -> None:
        assert self.converged_after
        learners: list[Any] = [self.world.policies[g] for g in self.groups if self.groups[g]]
        for policy in learners:
            if not hasattr(policy, "stable"):
                raise RunFailed(f"converged_after needs learners, unlike the group {policy.group}.")
        stood = _by_agent(learners, "stable").reshape(-1, self.firms).min(1)
        left = np.where(np.isnan(self.gains), self.converged_after - stood, math.inf)
        if len(markets := np.flatnonzero(left <= 0)):
            greedy = _by_agent(learners, "greedy")
            for market in markets.tolist():
                prices = self._cycle(greedy, self.market[market * self.firms])
                gain = self.gains[market] = self._gain(float(self._profits(prices.ravel()).mean()))
                self.record(
                    "markets",
                    market=market,
                    cycle=len(prices),
                    price=prices.mean(),
                    profit_gain=gain,
                )
            self.converged += len(markets)
            self.converged_gain = float(np.nanmean(self.gains))
        # No market can converge before its policies have stood for the rest of the time.
        self.next_look = self.now.step + int(left[left > 0].min(initial=self.converged_after))

    def _cycle(self, greedy: Array, firms: Array) -> Array:
        """Return the prices, by step and firm, that one market's greedy play comes to repeat."""
        states, visited, played = self.state[firms], {}, list[Array]()
        while (key := int(states[0])) not in visited:
            visited[key] = len(played)
            played.append(greedy[firms, states].astype(int))
            states = self._states(played[-1])
        prices: Array = self.grid[np.array(played[visited[key] :])]
        return prices


def _by_agent(learners: list[Any], name: str) -> Array:
    """Return an array of the learners' with a row per agent, also where a group shares a table."""
    parts = [(getattr(one, name), len(one.agents)) for one in learners]
    return np.concatenate([rows.repeat(count // len(rows), 0) for rows, count in parts])
