"""The names that levels go by."""

import pytest

from sim_core.analysis.naming import number_format, short_names, spelled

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


@pytest.mark.parametrize(
    ("value", "name"),
    [
        ({"type": "scripted", "actions": ["C", "D"]}, "scripted(actions=[C, D])"),
        ({"type": "grim"}, "grim"),
        ({"type": 3, "on": True}, "{type=3, on=true}"),
        ([], "[]"),
    ],
)
def test_a_policy_or_a_list_is_named_without_quotes(value, name):
    assert spelled(value) == name


def test_a_small_number_is_not_written_as_zero_unless_only_rounding_left_it():
    assert [*map(number_format(0.3), (7e-6, 7e-17))] == ["7e\N{MINUS SIGN}06", "0.000"]
