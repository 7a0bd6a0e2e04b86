import dataclasses
import enum
import random
from collections import Counter, OrderedDict, defaultdict, deque
from typing import NamedTuple

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from sim_core.store.state import NotData, UnknownClass, decode_state, encode_state

KEYS = st.integers() | st.text() | st.booleans() | st.none() | st.tuples(st.integers())
DTYPES = st.sampled_from(["?", "u1", "<i8", ">i4", "<f4", "<f8", "<c16", "<U3", "<M8[s]"])
ARRAYS = arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
STATES = st.recursive(
    KEYS
    | st.floats()
    | st.binary()
    | ARRAYS
    | ARRAYS.map(np.transpose)
    | st.floats().map(np.float64),
    lambda inner: st.one_of(
        st.lists(inner),
        st.lists(inner).map(tuple),
        st.lists(inner).map(lambda items: deque(items, 4)),
        st.dictionaries(KEYS, inner),
        st.dictionaries(KEYS, inner).map(OrderedDict),
        st.dictionaries(KEYS, inner).map(lambda items: defaultdict(list, items)),
        st.lists(KEYS).map(Counter),
    ),
    max_leaves=8,
)


@given(STATES)
def test_state_comes_back_with_its_types_and_order(state):
    with np.printoptions(floatmode="unique"):
        assert repr(decode_state(encode_state(state))) == repr(state)


def test_what_was_shared_is_shared_again_and_can_be_changed():
    wealth, ring = np.zeros(3), []
    ring.append(ring)
    back = decode_state(encode_state({"a": wealth, "b": [wealth, ring], "c": np.zeros(3)}))
    back["a"] += 1
    assert (back["b"][0].sum(), back["c"].sum()) == (3, 0)
    assert back["b"][1][0] is back["b"][1]


def test_random_streams_go_on_where_they_were():
    ours, theirs = np.random.default_rng(1), random.Random(1)
    ours.integers(5, dtype=np.int32), ours.spawn(1), theirs.gauss()
    again = decode_state(encode_state([ours, theirs]))
    draws = [
        (a.integers(99, dtype=np.int32), a.spawn(1)[0].random(), b.gauss())
        for a, b in (again, (ours, theirs))
    ]
    assert draws[0] == draws[1]


@pytest.mark.parametrize(
    "state",
    [
        object(),
        nx.path_graph(3).subgraph([0]),
        dataclasses.make_dataclass("Local", ["x"])(1),
        np.array([None]),
        defaultdict(lambda: 1),
        [grid := np.zeros((2, 2)), grid[0]],
    ],
)
def test_what_would_not_come_back_exactly_is_refused(state):
    with pytest.raises(NotData):
        encode_state(state)


def change(members, choices, times, reach):
    """Add and remove at random, and return all that the set's order decided."""
    shown = []
    for _ in range(times):
        number = choices.randrange(reach)
        member = choices.choice([number, number * 64, str(number), (number, 1)])
        if (draw := choices.random()) < 0.55:
            members.add(member)
        elif draw < 0.8:
            members.discard(member)
        elif draw < 0.9:
            shown += [members.pop()] if members else []
        elif draw < 0.99:
            members.update(dict.fromkeys(range(number, number + choices.randrange(9))))
        else:
            members -= set(list(members)[2:])
    return shown, list(members), list(members | {-5})


@given(st.integers(), st.integers(0, 600), st.sampled_from([4, 40, 4000]))
def test_a_set_keeps_its_order_through_all_that_follows(seed, times, reach):
    change(members := set(), random.Random(seed), times, reach)
    back, again = decode_state(encode_state([members, members]))
    assert back is again and list(back) == list(members)
    futures = [change(one, random.Random(1), 300, reach) for one in (members, back)]
    assert futures[0] == futures[1]


def test_a_large_set_keeps_its_order():
    members = set(random.Random(0).sample(range(10**9), 90_000))
    assert list(decode_state(encode_state(members))) == list(members)


@given(st.lists(st.integers(0, 999), max_size=4), st.sampled_from([list, set]))
def test_a_frozenset_keeps_its_order(members, made_from):
    frozen = frozenset(made_from(members))
    assert repr(decode_state(encode_state({frozen: 1}))) == repr({frozen: 1})


class Health(enum.IntEnum):
    WELL = 0
    ILL = 1


class Rights(enum.Flag):
    VOTE = 1
    TRADE = 2


class Place(NamedTuple):
    x: int
    y: int


@dataclasses.dataclass(frozen=True, slots=True)
class Good:
    name: str


@dataclasses.dataclass(eq=False)
class Person:
    health: Health
    friends: set

    def __post_init__(self):
        self.made = random.random()


def test_dataclasses_enums_and_named_tuples_come_back_without_being_made_anew():
    plain = {Good("tea"): Place(1, 2), Health.ILL: Rights.VOTE | Rights.TRADE, 3: Rights(0)}
    one = Person(Health.ILL, set())
    one.friends.add(Person(Health.WELL, {one}))
    back, person = decode_state(encode_state([plain, one]))
    assert repr(back) == repr(plain)
    assert (person.made, person.health is Health.ILL) == (one.made, True)
    assert [friend.friends for friend in person.friends] == [{person}]


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
def test_a_graph_keeps_the_order_of_every_nodes_neighbours(kind):
    graph = kind(name="town")
    graph.add_edges_from([(3, 1), (2, 0), (1, 2), (0, 3), (2, 3), (3, 1)], weight=1)
    graph.nodes[2]["health"] = Health.ILL
    assert graph.degree[3] and graph.edges and graph.adj
    back = decode_state(encode_state(graph))
    for one in (graph, back):
        one.add_edge(1, 0)
        next(data for *_, data in one.edges(data=True))["weight"] = 5

    def described(one):
        turned = one.pred if one.is_directed() else one.adj
        return repr([type(one), one.graph, one.nodes(data=True), one.adj, turned])

    assert described(back) == described(graph)


@pytest.mark.parametrize("name", ["subprocess:Popen", "antigravity:Thing"])
def test_a_forged_state_makes_no_other_object_and_imports_nothing(name):
    forged = encode_state(Good("tea")).replace(f"{__name__}:Good".encode(), name.encode())
    with pytest.raises(UnknownClass):
        decode_state(forged)
