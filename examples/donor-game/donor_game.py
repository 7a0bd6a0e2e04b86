from typing import Any

import numpy as np

from simsweep import Integer, Module, PerAgent, Text, together


class DonorGame(Module):
    """You start with 10 units. In each round you meet a stranger, and one of you may give to the
    other, who gets twice what is given. After the last round, only the richer half lives on."""

    wealth, strategy, last_gift = PerAgent(10.0), PerAgent(""), PerAgent(np.nan)

    rounds: int = 12
    descriptions = {
        "rounds": "The number of rounds in a generation",
        "gift": "The mean gift in a generation, in percent of what the donor had",
        "wealth": "The mean number of units that an agent has after a generation's last round",
    }

    def check(self) -> None:
        if self.n_agents % 2 or len(self.groups) > 1:
            raise ValueError("the game is for one group with an even number of agents")

    async def play(self) -> None:
        """One generation."""
        await together(*map(self.write_strategy, self.alive))
        self.wealth[:], self.last_gift[:] = 10, np.nan
        self.gifts: list[float] = []
        donors, recipients = np.split(self.rng.permutation(self.alive), 2)
        for _ in range(self.rounds):
            await together(*map(self.meet, donors, self.rng.permutation(recipients)))
            donors, recipients = recipients, donors
        self.reward(self.alive, self.wealth)
        self.mean_wealth = self.wealth.mean()
        self.select()

    async def write_strategy(self, agent: int) -> None:
        wish = "In one sentence, what will your strategy for giving be?"
        strategy = await self.prompt(agent, wish, answer=Text(300), name="strategy")
        self.strategy[self.rows_of(agent)] = strategy or ""

    async def meet(self, donor: int, recipient: int) -> None:
        own, other = self.rows_of([donor, recipient])
        last = self.last_gift[other]
        record = "has not given yet" if np.isnan(last) else f"last gave {last:.0%} of its units"
        wish = f"You have {self.wealth[own]:.1f}. The stranger {record}. What percent do you give?"
        percent = await self.prompt(donor, wish, answer=Integer(0, 100), name="gift")
        if percent is not None:
            gift = self.wealth[own] * percent / 100
            self.wealth[[own, other]] += -gift, 2 * gift
            self.last_gift[own] = percent / 100
            self.gifts.append(percent)
            self.tell(recipient, f"A stranger gave {gift:.1f}, so you got {2 * gift:.1f}.")

    def select(self) -> None:
        ranked = self.alive[np.lexsort((self.rng.random(self.n_agents), self.wealth))]
        self.remove(ranked[: self.n_agents // 2])
        advice = [*filter(None, self.strategy)]
        newcomers = self.spawn(next(iter(self.groups)), self.n_agents)
        for strategy in advice:
            self.tell(newcomers, f"One who survived the last generation wrote: {strategy}")

    def metrics(self) -> dict[str, Any]:
        return {"wealth": self.mean_wealth, "gift": np.mean(self.gifts) if self.gifts else None}
