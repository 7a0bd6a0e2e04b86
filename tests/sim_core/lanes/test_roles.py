"""Groups play the PettingZoo agents that their names, or `plays`, say."""

import pytest

from sim_core.errors import InputError

ADVERSARY = {"id": "mpe2.simple_adversary_v3", "kwargs": {"max_cycles": 5}}
TIC_TAC_TOE = {"id": "pettingzoo.classic.tictactoe_v3"}


def game(world, **groups):
    agents = {
        name: {"policy": {"type": "constant", "action": 0}, **group}
        for name, group in groups.items()
    }
    return {"steps": 5, "environment": {"pettingzoo": world}, "agents": agents}


@pytest.mark.parametrize(
    ("good", "bad", "plays"),
    [
        ("agent", "adversary", {}),
        ("good", "Adversaries", {}),
        ("prey", "hunter", {"plays": "adversary_*"}),
        ("prey", "agent", {"plays": ["adversary_0"]}),
    ],
)
def test_the_order_of_the_groups_changes_no_return(good, bad, plays, sweep):
    in_order = sweep(game(ADVERSARY, first={"count": 1}, second={"count": 2}), out="a").run
    run = sweep(game(ADVERSARY, **{good: {"count": 2}, bad: plays})).run
    assert run[f"mean_return_{bad}"] == in_order["mean_return_first"] < 0
    assert run[f"mean_return_{good}"] == in_order["mean_return_second"]


def test_a_game_of_turns_binds_by_name_and_only_another_binding_changes_the_id(sweep):
    def played(**groups):
        swept = sweep(game(TIC_TAC_TOE, **groups) | {"steps": 1})
        return swept.column("decisions", "group"), swept.run["run_id"]

    assert played(player_2={}, player_1={})[0] == ["player_1"]
    plain, same, other = (played(a=a, b={}) for a in ({}, {"plays": "*_1"}, {"plays": "*_2"}))
    assert plain == same and other[0] == ["b"] and other[1] != plain[1]


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"adversary": {"count": 2}, "rest": {}}, "adversary has 2 agents, but 1 .* its name"),
        (
            {"a": {"plays": "foe_*"}, "b": {"count": 2}},
            "plays 'foe_\\*', but .* adversary_0, agent_0",
        ),
        ({"a": {"plays": "adv*"}, "b": {"plays": "adv*"}, "c": {}}, "b has 1 agents, but 0"),
    ],
)
def test_groups_that_cannot_play_their_agents_are_refused(groups, message, sweep):
    with pytest.raises(InputError, match=message):
        sweep(game(ADVERSARY, **groups))


def test_plays_needs_a_pettingzoo_env(sweep):
    with pytest.raises(InputError, match="plays names agents of a pettingzoo env"):
        sweep(game({}, a={"plays": "x"}) | {"environment": "commons"})


def test_the_table_of_agents_has_their_names_in_the_env(sweep):
    swept = sweep(game(ADVERSARY, agent={"count": 2}, adversary={}))
    assert swept.column("agents", "env_agent") == ["agent_0", "agent_1", "adversary_0"]
