"""Worlds with turns, births and deaths."""

ULTIMATUM = """
from simsweep import Choice, Module, Number, Structured, Text, together

class Ultimatum(Module):
    \"""One agent proposes how to split 100. The other accepts, or both get nothing.\"""

    async def play(self):
        await together(*map(self.bargain, self.groups["proposers"], self.groups["responders"]))

    async def bargain(self, proposer, responder):
        form = Structured({"say": Text(80), "offer": Number(0, 100)})
        made = await self.prompt(proposer, "What do you offer?", answer=form, name="offer")
        if made is None:
            return
        self.tell(responder, f"You are offered {made['offer']}: {made['say']}")
        choice = Choice(["yes", "no"])
        if await self.prompt(responder, "Do you accept?", answer=choice, name="reply") == "yes":
            self.reward(proposer, 100 - made["offer"])
            self.reward(responder, made["offer"])
"""


def ultimatum(proposers="llm", responders="llm", pairs=2, url=None, **changes):
    model = {"model": "openai/smollm2", "api_base": url, "transport": "direct"}
    return {
        "steps": 2,
        "plugins": ["plugin.py"],
        "environment": "ultimatum",
        "agents": {
            "proposers": {"count": pairs, "policy": proposers},
            "responders": {"count": pairs, "policy": responders},
        },
        **({"models": {"default": model}} if url else {}),
        **changes,
    }


def module_with(body):
    """Return the source of a module named `world` that has nothing else."""
    return f"import os, numpy as np\nfrom simsweep import *\n\nclass World(Module):{body}"


# In each step the oldest agent dies, and the youngest has a child.
GENERATIONS = module_with("""
    age, name_of = PerAgent(0), PerAgent("", inherit=True)

    def action_type(self):
        return Integer(0, 20)

    def n_states(self):
        return 2

    def setup(self):
        self.name_of = [f"line {agent}" for agent in self.alive]

    def observe(self):
        return {"age": self.age, "line": self.name_of, "state": self.alive % 2}

    def act(self, agents, actions):
        self.age += 1
        self.spawn(next(iter(self.groups)), 1, parents=self.alive[-1])
        self.remove(self.alive[0])
        return actions + self.rng.random()

    def metrics(self):
        return {"oldest": self.age.max(), "living": self.n_agents}
""")
