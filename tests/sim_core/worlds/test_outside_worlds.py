import json
import math
from collections import defaultdict

import pytest

from benchmarks.fake_model import Say, by_schema
from sim_core.errors import InputError
from simsweep.testing import check_module
from tests.support.experiments import model_game

LAKE = {"id": "FrozenLake-v1", "kwargs": {"is_slippery": False}}
TIC_TAC_TOE = {"id": "pettingzoo.classic.tictactoe_v3"}
SPREAD = {"id": "mpe2.simple_spread_v4", "kwargs": {"max_cycles": 3}}

OWN_ENVS = """
import os
import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

class Robot(gym.Env):
    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Dict(
        arm=spaces.Box(-0.4, 0.4, (2,)),
        free=spaces.Box(-np.inf, np.inf, (1,)),
        keys=spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]),
        mode=spaces.Discrete(2, start=5),
    )

    def __init__(self, noisy=False, breaks=False, actions=None, eyes=1):
        self.noisy, self.breaks = noisy, breaks
        self.observation_space = spaces.Box(-1, 1, (eyes,))
        if actions:
            self.action_space = {"text": spaces.Text(3), "two": spaces.Discrete(2)}[actions]

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, "f"), {}

    def step(self, action):
        assert action in self.action_space and not self.breaks, "the arm fell off"
        noise = np.random.default_rng().random() * self.noisy
        return np.array([noise], "f"), 1.0, False, False, {}

gym.registry.pop("Robot-v0", None)
gym.register("Robot-v0", Robot)

class parallel_env(ParallelEnv):
    "Agent n leaves after n + 1 steps."
    possible_agents = ["a", "b", "c"]

    def observation_space(self, agent):
        return spaces.Discrete(4)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        gone = {name: name == self.agents[0] for name in actions}
        self.agents = self.agents[1:]
        every = lambda value: dict.fromkeys(actions, value)
        return every(self.time), every(1), gone, every(False), every({})
"""

WATCHER = """
import json
from simsweep import Policy

class Watcher(Policy):
    plan: list[int]

    def decide(self, seen, rng):
        shown = [seen[key].item() for key in ("state", "episode_start", "terminated")]
        with open("seen", "a") as file:
            print(json.dumps([*shown, self.world.actor.n_states()]), file=file)
        return [self.plan[seen.step - 1]]
"""


def game(world, params, count=1, policy="random", steps=10, **changes):
    return {
        "steps": steps,
        "environment": {world: params},
        "agents": {"all": {"count": count, "policy": policy}},
        **changes,
    }


def by_step(swept, column):
    found = defaultdict(list)
    for row in swept.rows("decisions"):
        found[row["step"]].append(row[column])
    return list(found.values())


def test_a_run_goes_on_over_episodes_until_their_limit(sweep):
    to_the_goal = {"type": "scripted", "actions": [1, 1, 2, 2, 1, 2]}
    run = sweep(game("gymnasium", LAKE, 2, to_the_goal, steps=20)).run
    assert (run["steps"], run["episodes"], run["mean_return"], run["mean_length"]) == (20, 6, 1, 6)
    run = sweep(game("gymnasium", {**LAKE, "episodes": 2}, 1, to_the_goal, steps=20)).run
    assert (run["steps"], run["episodes"], run["total_reward"]) == (12, 2, 2)


def test_a_learner_is_told_how_each_episode_ended(sweep, tmp_path):
    lake = {"id": "FrozenLake-v1", "kwargs": {"is_slippery": False, "max_episode_steps": 3}}
    into_a_hole_then_a_wall = {"type": "watcher", "plan": [2, 1, 0, 0, 0, 0]}
    sweep(game("gymnasium", lake, 1, into_a_hole_then_a_wall, steps=6), plugin=WATCHER)
    assert list(map(json.loads, (tmp_path / "seen").read_text().splitlines())) == [
        [0, True, False, 16],
        [1, False, False, 16],
        [0, True, True, 16],
        [0, False, False, 16],
        [0, False, False, 16],
        [0, True, False, 16],
    ]


def test_the_loser_of_a_game_of_turns_is_paid_in_the_winners_step(sweep):
    moves = {"type": "scripted", "actions": [0, 3, 1, 4, 2]}
    groups = {name: {"count": 1, "policy": moves} for name in "xo"}
    swept = sweep(game("pettingzoo", TIC_TAC_TOE, steps=5, agents=groups))
    assert by_step(swept, "agent") == [[0], [1], [0], [1], [0, 1]]
    assert (by_step(swept, "action")[-1], by_step(swept, "reward")[-1]) == (["2", None], [1, -1])
    assert (swept.run["mean_return_x"], swept.run["mean_return_o"]) == (1, -1)


@pytest.mark.parametrize("name", [TIC_TAC_TOE["id"], "classic/tictactoe-v3"])
def test_random_agents_heed_masks(name, sweep):
    swept = sweep(game("pettingzoo", {"id": name}, 2, steps=200))
    # An illegal move would end a game with -1 for one player and nothing for the other.
    assert swept.run["total_reward"] == 0 and swept.run["episodes"] > 20


def test_a_model_is_offered_only_legal_moves_and_asked_again_after_another(sweep, server):
    server.behaviour = lambda seen: by_schema(seen) if seen.turn else Say('{"action": 4}')
    swept = sweep(model_game(server, steps=2, environment={"pettingzoo": TIC_TAC_TOE}))
    assert swept.column("decisions", "status") == ["ok", "repaired"]
    second = server.seen[1]
    schema = second.body["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["action"]["enum"] == [0, 1, 2, 3, 5, 6, 7, 8]
    assert "You play player_2" in second.prompt and "one of 0, 1, 2, 3, 5," in second.prompt
    assert server.seen[0].body["messages"][0] == second.body["messages"][0]


def test_labels_and_a_description_word_the_prompt(sweep, server):
    server.behaviour = lambda seen: Say('{"action": "down"}')
    lake = {**LAKE, "labels": ["left", "down", "right", "up"], "description": "Cross the lake."}
    swept = sweep(model_game(server, agents=1, steps=2, environment={"gymnasium": lake}))
    assert swept.column("decisions", "action") == ["down", "down"]
    assert "Cross the lake." in server.seen[1].prompt and "You observe: 4" in server.seen[1].prompt


def test_agents_that_leave_come_back_with_the_next_episode(sweep):
    swept = sweep(game("pettingzoo", {"id": "plugin"}, 3, steps=4), plugin=OWN_ENVS)
    assert by_step(swept, "agent") == [[0, 1, 2], [1, 2], [2], [0, 1, 2]]
    assert (swept.run["episodes"], swept.run["mean_return"]) == (1, 2)


def test_no_action_is_invented_unless_the_file_names_one(sweep):
    run = sweep(game("pettingzoo", SPREAD, 3, "idle", steps=3)).run
    assert (run["stalled"], run["episodes"]) == (3, 0)
    run = sweep(game("pettingzoo", {**SPREAD, "noop": 0}, 3, "idle", steps=3)).run
    assert (run["stalled"], run["episodes"]) == (0, 1)


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("api", ["parallel", "aec"])
def test_agents_may_have_different_spaces(api, continuous, sweep):
    kwargs = {"continuous_actions": continuous, "max_cycles": 10}
    params = {"id": "mpe2.simple_speaker_listener_v4", "kwargs": kwargs, "api": api}
    run = sweep(game("pettingzoo", params, 2, steps=40)).run
    assert (run["error"], run["episodes"]) == (None, 4 if api == "parallel" else 2)


@pytest.mark.parametrize("continuous", [False, True])
def test_a_speaker_and_a_listener_each_get_their_own_actions(continuous, sweep, server):
    server.behaviour = by_schema if not continuous else lambda seen: Say('{"action": [0, 1, 0]}')
    kwargs = {"continuous_actions": continuous, "max_cycles": 10}
    params = {"id": "mpe2.simple_speaker_listener_v4", "kwargs": kwargs}
    experiment = model_game(server, environment={"pettingzoo": params}, steps=4)
    experiment["agents"] = {"listener": {"policy": "random"}, "speaker": {"policy": "llm"}}
    whole = sweep(experiment, out="whole")
    legal = "a list of 3 items" if continuous else "a whole number from 0 to 2."
    assert all(legal in seen.prompt and "Right now" not in seen.prompt for seen in server.seen)
    assert sweep(experiment | {"budget": {"calls": 2}}).halt
    assert sweep(experiment).digests == whole.digests


def test_structured_actions_reach_the_env_and_are_recorded_as_json(sweep, server):
    action = {"arm": [-0.4, 0.25], "free": [1e6], "keys": [[1, 2], [0, 1]], "mode": 6}
    replies = [{**action, "mode": 7}, action]
    server.behaviour = lambda seen: Say(json.dumps({"action": replies[seen.step - 1]}))
    policies = ["random", "idle", {"type": "constant", "action": action}]
    policies.append({"type": "llm", "retries": 0, "max_invalid": 1})
    experiment = model_game(server, steps=2, environment={"gymnasium": {"id": "Robot-v0"}})
    experiment["agents"] = {f"g{n}": {"count": 1, "policy": p} for n, p in enumerate(policies)}
    swept = sweep(experiment, plugin=OWN_ENVS)
    assert swept.run["error"] is None
    first, second = ([a and json.loads(a) for a in row] for row in by_step(swept, "action"))
    assert (first[1:], second[1:]) == ([None, action, None], [None, action, action])
    assert first[0].keys() == action.keys() and first[0] != second[0]


def test_an_action_of_one_number_also_has_a_value(sweep):
    push = {"type": "constant", "action": 0.5}
    (row,) = sweep(game("gymnasium", {"id": "Pendulum-v1"}, 1, push, steps=1)).rows("decisions")
    assert (row["action"], row["action_value"], math.isfinite(row["reward"])) == (
        "[0.5]",
        0.5,
        True,
    )


@pytest.mark.parametrize(
    ("world", "params", "agents"),
    [
        ("gymnasium", {"id": "FrozenLake-v1"}, 2),
        ("gymnasium", {"id": "Blackjack-v1", "episodes": 5}, 3),
        ("gymnasium", {"id": "Pendulum-v1"}, 1),
        ("pettingzoo", TIC_TAC_TOE, 2),
        ("pettingzoo", SPREAD, 3),
    ],
)
def test_a_world_resumes_exactly_after_any_step(world, params, agents):
    check_module(world, params, agents=agents)


@pytest.mark.parametrize("noisy", [False, True])
def test_an_env_that_does_not_replay_is_reported(noisy, sweep, server):
    server.behaviour = by_schema
    robot = {"id": "Robot-v0", "kwargs": {"noisy": noisy, "actions": "two"}}
    experiment = model_game(server, agents=1, steps=4, environment={"gymnasium": robot})
    assert sweep({**experiment, "budget": {"calls": 2}}, plugin=OWN_ENVS).run["status"] == "paused"
    error = sweep(experiment, plugin=OWN_ENVS).run["error"]
    assert "Robot-v0 does not replay" in error if noisy else error is None


def test_an_envs_exception_fails_the_run_with_its_traceback(sweep):
    broken = {"id": "Robot-v0", "kwargs": {"breaks": True}}
    error = sweep(game("gymnasium", broken), plugin=OWN_ENVS).run["error"]
    assert "Lane 0: AssertionError: the arm fell off" in error and "plugin.py" in error


@pytest.mark.parametrize(
    ("world", "params", "said"),
    [
        ("gymnasium", {"id": "CartPool-v1"}, "Did you mean 'CartPole-v1'"),
        ("gymnasium", {"id": "CartPole-v1", "kwargs": {"poles": 2}}, "argument 'poles'"),
        ("gymnasium", {**LAKE, "labels": ["left"]}, "1 labels for 4 actions"),
        ("gymnasium", {**LAKE, "noop": 9}, "noop: 9 is not"),
        ("gymnasium", {**LAKE, "address": "nowhere"}, "HOST:PORT"),
        ("gymnasium", {"id": "Robot-v0", "kwargs": {"actions": "text"}}, "of a Text space"),
        ("gymnasium", {"id": "Robot-v0", "kwargs": {"eyes": 5000}}, "has 5,000 numbers"),
        ("pettingzoo", {"id": "mpe2.simple_spraed_v3"}, "mean 'mpe2.simple_spread_v4'"),
        ("pettingzoo", {"id": "json"}, "neither parallel_env"),
        ("pettingzoo", {**TIC_TAC_TOE, "api": "parallel"}, "no parallel form"),
        ("pettingzoo", SPREAD, r"has 3 agents \(agent_0, .* have 2"),
    ],
)
def test_a_mistake_is_refused_before_any_run(world, params, said, sweep, server):
    with pytest.raises(InputError, match=said):
        sweep(model_game(server, environment={world: params}), plugin=OWN_ENVS)
