import pytest

from sim_core.errors import InputError
from tests.support.experiments import model_game, plugin_game, world_with

SHOWN = """
    def metrics(self):
        return {"rate": self.rate}
"""


@pytest.mark.parametrize(
    "init",
    [
        "def __init__(self):\n        self.rate = self.beta * 2",
        "def __init__(self, beta=0.3):\n        super().__init__()\n        self.rate = beta * 2",
    ],
)
def test_init_sees_the_swept_value(init, sweep):
    game = plugin_game(sweep={"grid": {"environment.world.beta": [0.1, 0.5]}})
    done = sweep(game, plugin=world_with(f"    beta: float = 0.3\n    {init}{SHOWN}"))
    assert done.column("runs", "rate") == [0.2, 1.0]


@pytest.mark.parametrize("isolation", [None, "process"])
def test_a_policy_that_is_a_dataclass_sees_its_parameter(isolation, sweep):
    plugin = world_with("""
import dataclasses

@dataclasses.dataclass(eq=False)
class Double(Policy):
    half: int = 1

    def __post_init__(self):
        self.whole = 2 * self.half

    def decide(self, seen, rng):
        return [self.whole] * len(seen.agents)
""")
    game = plugin_game(policy={"type": "double", "half": 4})
    game["agents"]["all"] |= {"isolation": isolation} if isolation else {}
    assert set(sweep(game, plugin=plugin).column("decisions", "action_value")) == {8}


def with_event(sweep, body):
    game = plugin_game(events=[{"at": 2, "set": {"environment.world.beta": 0.5}}])
    return sweep(game, plugin=world_with(f"    beta: float = 0.3\n{body}{SHOWN}"))


SETUP = "    def setup(self):\n        "


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (SETUP + "self.rate = self.beta", r"reads it only in setup\(\)"),
        (SETUP + "self.rate = 1\n    def advance(self):\n        self.rng.beta(1, 1)", "never"),
        (SETUP + "self.tune()\n    def tune(self):\n        self.rate = self.beta", r"in tune\(\)"),
        ("    def __init__(self):\n        self.rate = self.beta", "only in __init__"),
        (
            "    import functools\n    @functools.cached_property\n"
            "    def rate(self):\n        return self.beta",
            r"only in rate\(\)",
        ),
    ],
)
def test_an_event_that_would_change_nothing_is_refused(body, cause, sweep):
    with pytest.raises(InputError, match=f"environment.world.beta in mid-run.*{cause}"):
        with_event(sweep, body)


@pytest.mark.parametrize(
    "body",
    [
        "    @property\n    def rate(self):\n        return self.beta",
        SETUP + "self.rate = self.beta\n    def retune(self):\n        self.setup()",
        SETUP + "self.retune()\n    def retune(self):\n        self.rate = self.beta",
        "    def advance(self):\n        self.rate = getattr(self, 'be' + 'ta')",
        "    def advance(self):\n        self.rate = self.world['world'].beta",
        "    def advance(self):\n        self.rate = vars(self)['beta']",
        SETUP + "self.f = lambda: self.beta\n    def advance(self):\n        self.rate = self.f()",
        SETUP + "self.f = self.get\n    def get(self):\n        return self.beta\n"
        "    def advance(self):\n        self.rate = self.f()",
    ],
)
def test_an_event_on_a_parameter_that_is_read_in_any_way_works(body, sweep):
    assert with_event(sweep, body).column("metrics", "value") == [0.3, 0.5, 0.5]


def test_sets_dataclasses_enums_and_graphs_are_checkpointed(server, sweep):
    plugin = world_with("""
    def setup(self):
        self.graph = nx.gnm_random_graph(40, 90, seed=1)
        self.people = [Person(Health.WELL) for _ in self.graph]
        self.ill = {str(n) for n in range(9)}

    def advance(self):
        with open("steps.log", "a") as log:
            print(self.now.step, file=log)
        for name in list(self.ill):
            other = self.rng.choice(list(self.graph[int(name)]) or [0]).item()
            self.people[other].health = Health.ILL
            self.ill ^= {str(other)}
        self.ill.add(str(len(self.ill.pop())))

    def metrics(self):
        order = sum(n * int(name) for n, name in enumerate(self.ill))
        return {"order": order, "ill": sum(p.health is Health.ILL for p in self.people)}

import dataclasses, enum
import networkx as nx

Health = enum.Enum("Health", "WELL ILL")

@dataclasses.dataclass
class Person:
    health: Health
""")
    game = model_game(server, environment="world", steps=8)
    paused = sweep({**game, "budget": {"calls": 8}}, plugin=plugin)
    resumed = sweep(game, plugin=plugin)
    assert (paused.out.parent / "steps.log").read_text().split() == list("12345678")
    assert not any("checkpoint" in notice for notice in paused.notices)
    assert resumed.rows("metrics") == sweep(game, plugin=plugin, out="whole").rows("metrics")


def test_a_set_that_only_the_rules_show_is_refused_where_nobody_reads_them(sweep):
    plugin = world_with("""
    def setup(self):
        self.size = len(self.kind)

    def rules(self):
        return self.kind
""")
    with pytest.raises(InputError, match="would change nothing"):
        sweep(
            plugin_game(events=[{"at": 2, "set": {"environment.world.kind": "b"}}]), plugin=plugin
        )
