import random
from collections import Counter, OrderedDict, defaultdict, deque

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from sim_core.store.state import NotData, decode_state, encode_state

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
        {1, 2},
        np.array([None]),
        defaultdict(lambda: 1),
        [grid := np.zeros((2, 2)), grid[0]],
    ],
)
def test_what_would_not_come_back_exactly_is_refused(state):
    with pytest.raises(NotData):
        encode_state(state)
