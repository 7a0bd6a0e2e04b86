"""The names that levels go by."""

import pytest

from sim_core.analysis.naming import short_names

START = "You are playing a game with three others. "


@pytest.mark.parametrize(
    ("texts", "names"),
    [
        (["calm", "very\n wild", ""], ["calm", "very wild", '""']),
        ([START, "none"], ["You are playing a game with three…", "none"]),
        ([START + "Give.", START + "Keep.", "no"], ["…others. Give.", "…others. Keep.", "no"]),
        (["x" * 90 + "1", "x" * 90 + "2"], ["…" + "x" * 12 + "1", "…" + "x" * 12 + "2"]),
        (["a b", "a\nb"], ["#1 a b", "#2 a b"]),
    ],
)
def test_names_are_short_and_show_where_levels_differ(texts, names):
    assert short_names(texts) == names
