import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sim_core.store.arrays import from_list

VALUES = {
    pa.string(): st.text(),
    pa.large_binary(): st.binary(),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.float64(): st.floats(),
    pa.bool_(): st.booleans(),
    pa.timestamp("us", "UTC"): st.integers(0, 2**52),
}


@pytest.mark.parametrize("kind", VALUES, ids=str)
@given(data=st.data())
def test_a_list_becomes_the_array_that_pyarrow_makes_of_it(kind, data):
    values = data.draw(st.lists(st.none() | VALUES[kind]))
    ours, theirs = from_list(values, kind), pa.array(values, kind)
    assert (ours.type, repr(ours.to_pylist())) == (kind, repr(theirs.to_pylist()))
