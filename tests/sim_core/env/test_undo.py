import contextlib
import enum
import random
import threading
from collections import Counter, defaultdict, deque, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

from sim_core.env.toolbox import Rejected
from sim_core.resolve.compatibility import checked_builder
from sim_core.router.hosting import plan_for
from sim_core.store.state import decode_state, encode_state
from sim_core.worlds.ledger import Ledger
from simsweep import Caller, Module, tool
from simsweep.testing import check_module

AGENTS = 8


class Shop(Module):
    """Changes its own state and others' as it pleases, and notes nothing."""

    def setup(self):
        self.sold = {"to": []}

    @tool
    def buy(self, agent: Caller, refuse: bool) -> None:
        self.sold["to"].append((agent, self.rng.random()))
        self.world["ledger"].balances[agent] += 0.1
        self.world["feed"].post(agent, "bought")
        self.world["chat"].say(agent, "bought")
        if refuse:
            raise ValueError("no.")


class Stall(Module):
    undoes_itself = True
    tables = {"sales": {"agent": int}}

    def setup(self):
        self.sold = []

    @tool
    def buy(self, agent: Caller, refuse: bool) -> None:
        self.sold.append((agent, self.rng.random()))
        self.on_undo(self.sold.pop)
        self.record("sales", agent=agent)
        self.world["feed"].post(agent, "bought")
        self.world["ledger"].pay(agent, 0, 0.1)
        if refuse:
            raise ValueError("no.")


class Static(Module):
    def setup(self):
        self.asked = 0

    def hears(self, listeners, speakers):
        self.asked += 1
        return self.rng.random(listeners.shape) < 0.5


class Uncopyable(Module):
    def get_state(self):
        assert not self.now.step, "the state was copied"
        return {}


def world_of(modules):
    plan, registry = plan_for(modules, {"a": 3, "b": AGENTS - 3}, {"policy": {"type": "idle"}})
    world = checked_builder(plan.conditions[0].spec, registry, plan.data).world(
        0, uses_globals=False
    )
    assert world.toolbox.tools
    world.now.step = 1
    return world


def saved(world):
    return encode_state([(module.rng, module.get_state()) for module in world.modules])


def all_of(world):
    """Return the state, the rows, and what agents are shown, which comes from the indexes."""
    reads = [name for name in ("messages", "read_feed") if name in world.toolbox.tools]
    shown = [
        (world.recount(agent), [world.toolbox.call(agent, name, (), {}) for name in reads])
        for agent in range(AGENTS)
    ]
    return saved(world), repr(world.sink.recorded), world.writes[:], shown


def any_call(world, rng):
    one, other, post = rng.randrange(AGENTS), rng.randrange(AGENTS), rng.randrange(12)
    calls = {
        "pay": (one, other, rng.choice([0.1, 33.3, 500])),
        "grant": (one, rng.choice([0.7, -90])),
        "say": (one, rng.choice(["", f"{post}"]), rng.choice([None, "a", "b"])),
        "send": (one, other, f"{post}"),
        "post": (one, f"{post}"),
        "repost": (one, post),
        "like": (one, post),
        "follow": (one, other),
        "go": (one, rng.choice(["home", "work"])),
        "link": (one, other),
        "unlink": (one, other),
        "argue": (one, "because"),
        "buy": (one, rng.random() < 0.5),
    }
    name = rng.choice([name for name in calls if name in world.toolbox.tools])
    return name, calls[name]


def succeeds(world, name, args):
    try:
        world.toolbox.call(None, name, args, {})
    except Rejected:
        return False
    return True


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "beside",
    [
        {Shop: {}},
        {Stall: {}},
        {Stall: {}, "network": {"degree": 2}, "pairwise_opinions": {"turns": True}},
        {Shop: {}, "places": {"travel": 0}},
        {Stall: {}, "places": {}, "feed": {"ranking": "popular", "follows": "nobody"}},
    ],
)
def test_a_world_is_as_if_its_undone_calls_had_never_been_made(beside, seed):
    modules, rng = {"ledger": {}, "chat": {}, "feed": {}} | beside, random.Random(seed)
    tried, spared = world_of(modules), world_of(modules)
    for turn in range(1, 81):
        calls, keep = [any_call(tried, rng) for _ in range(rng.randint(1, 4))], rng.random() < 0.6
        is_one_ask = not keep or rng.random() < 0.5
        with tried.toolbox.transaction(keep=keep) if is_one_ask else contextlib.nullcontext():
            made = [call for call in calls if succeeds(tried, *call)]
        assert all(succeeds(spared, *call) for call in made if keep)
        for module in spared.modules:  # As on resuming, which makes the indexes anew.
            module.set_state(decode_state(encode_state(module.get_state())))
        assert all_of(tried) == all_of(spared)
        for world in (tried, spared) if turn % 10 == 0 else ():
            world.advance()
            world.now.step += 1


def test_built_in_tools_copy_no_state_even_if_they_refuse():
    modules = ["ledger", "chat", "feed", "places", "network", "pairwise_opinions", Uncopyable]
    world, rng = world_of(dict.fromkeys(modules)), random.Random(0)
    with world.toolbox.transaction(keep=False):
        assert {succeeds(world, *any_call(world, rng)) for _ in range(100)} == {True, False}


def test_what_a_module_changes_in_hears_is_undone_with_a_built_in_tool():
    world = world_of({"chat": {}, Static: {}})
    before = saved(world)
    assert not succeeds(world, "send", (0, 0, "x"))
    assert saved(world) == before


class TaxedLedger(Ledger):
    taxes = 0

    def balance(self, agent):
        self.taxes += 1
        return super().balance(agent)


def test_a_subclass_of_a_built_in_module_need_not_note_its_changes():
    world = world_of({TaxedLedger: {}})
    before = saved(world)
    assert not succeeds(world, "pay", (0, 1, 500))
    assert saved(world) == before


class Careless(Module):
    undoes_itself = True

    def setup(self):
        self.counts = np.zeros(2)

    @tool
    def count(self) -> None:
        self.on_undo(self.counts.put, 0, self.counts[0])
        self.counts += 1


def test_the_checker_finds_a_change_without_a_note():
    with pytest.raises(AssertionError, match="count makes a change that no on_undo takes back"):
        check_module(Careless)


Mood = enum.Enum("Mood", "calm cross")
Pair = namedtuple("Pair", "left right")


class Handle:
    """Something outside the world, which says that it must not be copied."""

    def __init__(self):
        self.lock = threading.Lock()

    def __deepcopy__(self, memo):
        return self


@pytest.mark.parametrize("other", [None, Handle()])
def test_a_refused_call_leaves_every_kind_of_state_as_it_was(other):
    @dataclass
    class Order:
        items: list

    class Attic(Module):
        def setup(self):
            self.items = [1.5]
            self.orders = Pair(Order(self.items), deque([Mood.calm], maxlen=2))
            self.counts = defaultdict(lambda: Counter(seen=1))
            self.grid = np.zeros((2, 3), np.float32, order="F")
            self.known, self.first = {3, 11}, np.int8(7)
            self.refers = [self, self.rng, self.world["ledger"], Order, len, other]

        @tool
        def rummage(self) -> None:
            self.items.append(2)
            self.orders.right.append(Mood.cross)
            self.counts["a"]["seen"] += 1
            self.grid += 1
            self.known.pop()
            self.refers.clear()
            self.first, self.new = 0, True
            raise ValueError("no.")

    world = world_of({Attic: {}, "ledger": {}})
    assert not succeeds(world, "rummage", ())
    attic = world["attic"]
    assert attic.orders == (Order([1.5]), deque([Mood.calm])) and attic.orders.right.maxlen == 2
    assert attic.orders.left.items is attic.items
    assert not attic.counts and attic.counts["b"] == {"seen": 1}
    assert not attic.grid.any() and attic.grid.dtype == np.float32 and attic.grid.flags.farray
    assert (attic.known, repr(attic.first)) == ({3, 11}, "np.int8(7)") and not hasattr(attic, "new")
    same = [attic, attic.rng, world["ledger"], Order, len, other]
    assert list(map(id, attic.refers)) == list(map(id, same))
