from collections import Counter

import numpy as np
import pytest

ALTERNATOR = {"type": "scripted", "actions": ["C", "D"]}


def constant(action):
    return {"type": "constant", "action": action}


def game(world, steps, *groups, **changes):
    agents = {
        f"g{n}": {"count": count, "policy": policy} for n, (count, policy) in enumerate(groups)
    }
    return {"steps": steps, "environment": world, "agents": agents, **changes}


def totals(swept):
    sums = Counter()
    for row in swept.rows("decisions"):
        sums[row["agent"]] += row["reward"]
    return [sums[agent] for agent in sorted(sums)]


@pytest.mark.parametrize(
    ("row", "column", "scores"),
    [
        ("tit_for_tat", "tit_for_tat", [600, 600]),
        ("tit_for_tat", constant("D"), [199, 204]),
        ("tit_for_tat", ALTERNATOR, [498, 503]),
        ("grim", ALTERNATOR, [597, 107]),
        ("win_stay_lose_shift", constant("D"), [100, 600]),
        (ALTERNATOR, "grim", [107, 597]),
    ],
)
def test_prisoners_dilemma(row, column, scores, sweep):
    assert totals(sweep(game("matrix_game", 200, (1, row), (1, column)))) == scores


def test_an_asymmetric_game_pays_each_side_of_each_pair(sweep):
    world = {
        "matrix_game": {"actions": ["J", "F"], "payoffs": [[[10, 7], [1, 2]], [[3, 4], [7, 10]]]}
    }
    swept = sweep(game(world, 1, *((1, constant(action)) for action in "JJJFFJFF")))
    assert totals(swept) == [10, 7, 1, 2, 3, 4, 7, 10]


def test_a_pair_plays_only_if_both_act(sweep):
    swept = sweep(game("matrix_game", 2, (1, "idle"), (3, constant("C"))))
    assert swept.column("decisions", "reward") == [None, None, 3, 3] * 2
    assert swept.run["mean_payoff"] == 3


def test_public_goods(sweep):
    assert totals(sweep(game("public_goods", 1, (4, constant(20))))) == [32] * 4
    assert totals(sweep(game("public_goods", 1, (1, constant(0)), (3, constant(20))))) == [
        44,
        24,
        24,
        24,
    ]


def test_public_goods_groups_have_their_own_pots(sweep):
    world = {"public_goods": {"group_size": 2}}
    assert totals(sweep(game(world, 1, (1, constant(0)), (3, constant(20))))) == [36, 16, 32, 32]


def test_conditional_cooperators_match_the_others_mean(sweep):
    swept = sweep(game("public_goods", 4, (3, "conditional_cooperator"), (1, constant(0))))
    assert swept.column("decisions", "action_value")[::4] == [20, 13, 9, 6]


@pytest.mark.parametrize(("take", "steps", "each"), [(10, 12, 120), (11, 4, 39), (20, 1, 20)])
def test_commons(take, steps, each, sweep):
    swept = sweep(game("commons", 12, (5, constant(take))))
    assert totals(swept) == [each] * 5
    assert (swept.run["status"], swept.run["steps"]) == ("done", steps)
    assert swept.run["collapsed"] == (steps < 12)


def test_wanting_30_percent_like_neighbours_gives_70_to_79(sweep):
    policy = {"type": "threshold", "homophily": 0.3}
    swept = sweep(
        game("schelling", 200, (2000, policy), replicates=10, record={"decisions": False})
    )
    assert swept.column("runs", "moved") == [0] * 10
    assert 0.70 <= np.mean(swept.column("runs", "similarity")) <= 0.79


def test_schelling_counts_neighbours_without_wrapping(sweep):
    full = sweep(game({"schelling": {"side": 2}}, 3, (4, constant("move"))))
    assert full.column("decisions", "reward") == [1 / 3] * 12
    alone = sweep(game({"schelling": {"side": 1}}, 3, (1, "threshold")))
    assert alone.column("decisions", "action") == ["move"] * 3
    assert alone.run["similarity"] is None
