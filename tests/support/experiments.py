"""Small experiments, as data."""


def rule_game(**changes):
    return {
        "steps": 5,
        "replicates": 2,
        "environment": {"public_goods": {}},
        "agents": {
            "erratic": {"count": 2, "policy": "random"},
            "followers": {"count": 2, "policy": "conditional_cooperator"},
        },
        "sweep": {"grid": {"environment.public_goods.multiplier": [1.2, 2.0]}},
        **changes,
    }


def model_game(server, *, agents=2, policy=None, model=None, **changes):
    settings = {"model": "openai/fake", "api_base": server.url, "transport": "direct"}
    return {
        "steps": 3,
        "environment": {"public_goods": {}},
        "agents": {"subjects": {"count": agents, "policy": {"type": "llm", **(policy or {})}}},
        "models": {"main": {**settings, **(model or {})}},
        **changes,
    }


def plugin_game(module="world", policy="random", agents=2, **changes):
    return {
        "steps": 3,
        "environment": {module: {}},
        "agents": {"all": {"count": agents, "policy": policy}},
        **changes,
    }


def world_with(body):
    """Return the source of a module named `world`, with these methods added."""
    return f"""
import ctypes, os, random, sys, time
import numpy as np
from simsweep import *

class World(Module):
    kind: str = "plain"

    def action_type(self):
        return Integer(0, 20)
{body}
"""


# Slow enough to be caught in mid-run, and with state in every place where a run can keep some.
SLOW_WORLD = world_with("""
    pace: float = 0.01
    repeatable = False  # It is, but the trial before a sweep would add to its log.

    def setup(self):
        self.wealth = np.zeros(self.n_agents)
        self.ticks = 0

    def act(self, agents, actions):
        self.ticks += 1
        with open("steps.log", "a") as log:
            print(self.ticks, file=log)
        time.sleep(self.pace if os.path.exists("slow") else 0)
        self.wealth[agents] += actions + self.rng.random() + random.random() + np.random.rand()
        return self.wealth

    def metrics(self):
        return {"wealth": self.wealth.sum() + len(self.kind)}
""")
