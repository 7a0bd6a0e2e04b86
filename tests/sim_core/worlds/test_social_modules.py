import contextlib
import random

import numpy as np
import pytest

import simsweep
from sim_core.store.state import decode_state, encode_state
from simsweep import EnvRouter, InputError, Module, tool
from simsweep.testing import check_module
from tests.support.experiments import plugin_game


@pytest.fixture
def world():
    with contextlib.ExitStack() as stack:
        yield lambda modules, agents=4: stack.enter_context(EnvRouter(modules, agents))


def heard(router, agents=4):
    return [[m["text"] for m in router.call("messages", agent)] for agent in range(agents)]


def test_chat_reaches_everyone_a_group_or_one(world):
    router = world("chat", {"a": 2, "b": 2})
    router.call("say", 0, text="all")
    router.call("say", 0, text="b", group="b")
    router.call("send", 3, receiver=0, text="you")
    router.step()
    assert heard(router) == [["you"], ["all"], ["all", "b"], ["all", "b"]]
    assert router.table("chat_messages")["heard_by"].to_pylist() == [3, 2, 1]
    router.step()
    assert heard(router) == [[]] * 4


def test_chat_resumes_from_messages_whose_audiences_are_all_bits(world):
    router = world("chat")
    rng, _ = decode_state(router.get_state()["chat"])
    state = {"current": [(3, "you", True, b"\x01")], "past": [(0, "all", False, b"\x0e")]}
    router.set_state({"chat": encode_state((rng, state))})
    router.call("say", 1, text="new")
    assert heard(router) == [["you", "new"], ["all"], ["all", "new"], ["all", "new"]]


def test_a_feed_reaches_back_past_any_number_of_unseen_posts(world):
    router = world({"feed": {"size": 2}})
    for author, text in [(1, "a"), (1, "b"), *[(0, "own")] * 50, (2, "c")]:
        router.call("post", author, text=text)
    assert [post["text"] for post in router.call("read_feed", 0)] == ["c", "b"]


def test_an_edge_list_decides_who_hears_whom(world, tmp_path):
    (edges := tmp_path / "edges.csv").write_text("Source;Target\n0;1\n2;0\n")
    router = world({"chat": {}, "network": {"edges": str(edges), "directed": True}})
    router.call("say", 0, text="x")
    assert heard(router) == [[], ["x"], [], []]
    with pytest.raises(InputError, match="agent 2 cannot hear agent 0"):
        router.call("send", 0, receiver=2, text="y")
    router.call("link", source=0, target=2)
    router.call("unlink", source=0, target=1)
    assert router.call("neighbours", 0) == [2]
    assert router.table("network_edges")["linked"].to_pylist() == [True, True, True, False]
    with pytest.raises(InputError, match="edges names '2', but agents are 0 to 1"):
        world({"network": {"edges": str(edges)}}, 2)


@pytest.mark.parametrize(
    ("kind", "degree"),
    [("ring", 4), ("small_world", 4), ("random", 4), ("scale_free", 3.84), ("complete", 49)],
)
def test_generated_networks_have_their_degree(kind, degree, world):
    assert world({"network": {"kind": kind}}, 50).step()["metrics"]["mean_degree"] == degree


def test_a_post_spreads_along_the_network_by_reposts(world):
    router = world({"feed": {}, "network": {"kind": "ring", "degree": 2}}, 6)

    def reached():
        return [agent for agent in range(6) if router.call("read_feed", agent)]

    post = router.call("post", 0, text="rumour")
    assert reached() == [1, 5]
    with pytest.raises(InputError, match="can see no post 0"):
        router.call("repost", 3, post=post)
    router.call("repost", 1, post=post)
    router.call("follow", 3, followed=0)
    assert reached() == [0, 1, 2, 3, 5]
    assert router.table("feed_posts")["origin"].to_pylist() == [0, 0]


@pytest.mark.parametrize(("ranking", "order"), [("recent", "cb"), ("popular", "ac")])
def test_the_ranking_rule_orders_the_feed(ranking, order, world):
    router = world({"feed": {"ranking": ranking, "size": 2}})
    for text in "abc":
        router.call("post", 0, text=text)
    router.call("like", 1, post=0)
    with pytest.raises(InputError, match="already"):
        router.call("like", 1, post=0)
    assert "".join(post["text"] for post in router.call("read_feed", 2)) == order


def test_travel_takes_time_and_only_those_nearby_hear(world):
    router = world(
        {"chat": {}, "places": {"names": ["farm", "town"], "routes": {"town": {"farm": 2}}}}
    )
    assert router.call("go", 0, place="town") == 3
    for _ in range(2):
        assert (
            router.call("where", 0),
            router.call("say", 0, text="x"),
            router.call("nearby", 2),
        ) == (None, 0, [])
        router.step()
    assert (router.call("nearby", 0), router.call("say", 0, text="x")) == ([1, 3], 2)


def test_a_rule_policy_uses_tools_and_the_ledger_keeps_its_total(sweep):
    plugin = """
from simsweep import AgentPolicy

class Tithe(AgentPolicy):
    def choose(self, agent, seen, rng):
        if agent:
            self.use(agent, "pay", receiver=0, amount=self.use(agent, "balance", agent=agent) / 2)
"""
    swept = sweep(plugin_game("ledger", "tithe", steps=2), plugin=plugin)
    assert swept.column("ledger_balances", "balance") == [150, 50, 175, 25]
    assert (swept.run["total_balance"], swept.run["gini"]) == (200, 0.375)


@pytest.mark.parametrize("name", [entry["name"] for entry in simsweep.available()["worlds"]])
def test_every_built_in_module_keeps_the_contract(name):
    if name not in ("gymnasium", "pettingzoo", "mesa", "function"):  # They have their own tests.
        calls = [("go", {"agent": 0, "place": "work"})] if name == "places" else []
        check_module(name, calls=calls)


class Unseeded(Module):
    def metrics(self):
        return {"x": random.SystemRandom().random()}


class Forgetful(Module):
    def setup(self):
        self.total = 0

    def advance(self):
        self.total += 1

    def metrics(self):
        return {"total": self.total}

    def get_state(self):
        return {}


class Unsavable(Module):
    def setup(self):
        self.seen = iter([1])


class Fidgety(Module):
    @tool(readonly=True)
    def look(self) -> float:
        return np.random.rand()


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (Unseeded, "same seed differ"),
        (Forgetful, "resumed after step 1"),
        (Unsavable, "of type list_iterator"),
        (Fidgety, "readonly tool look"),
    ],
)
def test_the_checker_finds_a_breach(module, message):
    with pytest.raises(AssertionError, match=message):
        check_module(module)


def test_an_installed_package_offers_a_module_through_an_entry_point(lab):
    (info := lab.folder / "site/theirs-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: theirs\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[simsweep.modules]\nsky = theirs:Sky\nbroken = nowhere:X\n"
    )
    source = (
        "import simsweep\nclass Sky(simsweep.Module):\n    def metrics(self): return {'sun': 1}"
    )
    (lab.folder / "site/theirs.py").write_text(source)
    lab.write(plugin_game("sky", "idle"))
    lab.run(env={"PYTHONPATH": str(lab.folder / "site")})
    assert lab.rows("runs")[0]["sun"] == 1
