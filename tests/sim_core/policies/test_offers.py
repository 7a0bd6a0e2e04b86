import pytest

from benchmarks.fake_model import Say
from sim_core.errors import InputError
from tests.support.experiments import model_game, plugin_game, world_with


def masked(mask):
    return world_with(f"""
    def action_type(self):
        return Integer(5, 7)

    def observe(self):
        return {{"action_mask": np.array({mask})}}
""")


def test_a_random_agent_takes_every_legal_action_and_no_other(sweep):
    swept = sweep(plugin_game(steps=30), plugin=masked([[1, 0, 1], [0, 0, 0]]))
    taken = {(row["agent"], row["action"]) for row in swept.rows("decisions")}
    assert taken == {(0, "5"), (0, "7"), (1, None)}


def test_a_mask_of_the_wrong_width_fails_the_run(sweep):
    assert "shape (2, 2)" in sweep(plugin_game(), plugin=masked([[1, 0], [0, 1]])).run["error"]


def test_shuffled_labels_come_in_each_agents_own_order_and_keep_their_meaning(sweep, server):
    server.behaviour = lambda seen: Say('{"action": "D"}')
    game = model_game(server, steps=6, policy={"shuffle": True}, environment={"matrix_game": {}})
    assert set(sweep(game).column("decisions", "action")) == {"D"}
    orders = set()
    for seen in server.seen:
        schema = seen.body["response_format"]["json_schema"]["schema"]
        first, second = schema["properties"]["action"]["enum"]
        assert f'one of "{first}", "{second}"' in seen.body["messages"][0]["content"]
        orders.add(first + second)
    assert orders == {"CD", "DC"}
    with pytest.raises(InputError, match="the action is no label"):
        sweep(model_game(server, policy={"shuffle": True}))


def test_a_survey_is_judged_by_the_policy_that_the_group_has_by_then(sweep, server):
    survey = {"at": 2, "to": "subjects", "survey": {"mood": {"question": "How are you?"}}}
    swap = {"set": {"agents.subjects.policy": {"type": "random"}}}
    assert sweep(model_game(server, events=[survey, {"at": 2, **swap}])).run["status"] == "done"
    with pytest.raises(InputError, match="only model agents answer"):
        sweep(model_game(server, events=[survey, {"at": 1, **swap}]))
