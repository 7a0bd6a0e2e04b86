"""No file makes a reader hang. On these, one that took quadratic time would need many seconds."""

import contextlib
import time

import pytest

from sim_core.errors import InputError
from sim_core.experiment.networks import read_network
from sim_core.experiment.tables import read_table

UNITS = [" ", "1", "1.", "1,", "id", '"', "{", "[", " {'", " # ", "(", "\n,", ";", "é", '{"a":1}']
FORMS = ["X!", "a,b\nX!,X!\n1,2\n3,4\n", "X! x\na b\nc d\n", "a;b\nX!;1\n"]


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("read", [read_table, read_network])
def test_a_repetitive_file_is_read_or_refused_quickly(read, unit):
    for form in FORMS:
        content, began = (
            form.replace("X", unit * (60_000 // len(unit))).encode(),
            time.thread_time(),
        )
        with contextlib.suppress(InputError):
            read(content, "file.csv", None)
        assert time.thread_time() - began < 3
