"""A learner from an earlier sweep meets fresh draws, and keeps the parameters of its training."""

import pytest

import simsweep
from sim_core.resolve.reading import resolve

# Each state comes once, with a fair coin to guess: only a learner that has seen these very tosses
# can do better than 0.
COINS = """
import gymnasium as gym
import numpy as np
from simsweep import *

class Coins(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(20_000), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return int(self.np_random.integers(20_000)), {}

    def step(self, action):
        return 0, 1.0 if action == self.np_random.integers(2) else -1.0, True, False, {}

gym.registry.pop("Coins-v0", None)
gym.register("Coins-v0", Coins)

class Tosses(Module):
    def action_type(self):
        return Integer(0, 1)

    def n_states(self):
        return 1000

    def observe(self):
        return {"state": np.array([self.now.step])}

    def act(self, agents, actions):
        return np.where(actions == self.rng.integers(2), 1.0, -1.0)

class Scaled(Learner):
    learned = ("weight",)
    scale: int = 1
    offset: int = 0

    def setup(self):
        self.weight = 0

    def infer(self, seen, rng):
        return [self.weight * self.scale + self.offset]

    explore = infer

    def update(self, outcomes):
        self.weight = 2
"""
FROZEN = {"type": "q_learning", "train": False}


def game(world, policy, steps=300, **keys):
    return {"steps": steps, "environment": world, "agents": {"it": {"policy": policy}}, **keys}


def mean_reward(swept):
    rewards = swept.column("decisions", "reward")
    return sum(rewards) / len(rewards)


@pytest.mark.parametrize("world", [{"gymnasium": {"id": "Coins-v0"}}, "tosses"])
def test_nobody_guesses_a_fair_coin_however_long_the_line_of_training(world, sweep):
    def play(policy, out, **keys):
        return sweep(game(world, policy, **keys), out=out, plugin=COINS)

    learner = {"type": "q_learning", "discount": 0}
    play(learner, "first")
    assert abs(mean_reward(play({**FROZEN, "start_from": "first"}, "a"))) < 0.2
    play({**learner, "start_from": "first"}, "second")
    play({**learner, "start_from": "second"}, "third", seed=5)
    for seed in (0, 5):
        assert (
            abs(mean_reward(play({**FROZEN, "start_from": "third"}, f"b{seed}", seed=seed))) < 0.2
        )

    swap = {"set": {"agents.it.policy": {**FROZEN, "start_from": "first"}}}
    assert abs(mean_reward(play("random", "c", events=[{"at": 2, **swap}]))) < 0.2
    assert abs(mean_reward(play("random", "d", fork={"at": 2, "arms": {"x": [swap]}}))) < 0.15


def test_only_the_seed_of_the_training_is_replaced_and_that_is_said(sweep, tmp_path):
    sweep(game("commons", "q_learning", 2), out="trained")
    grid = {"grid": {"seed": [0, 1]}}
    sweep(game("commons", {**FROZEN, "start_from": "trained"}, 2, sweep=grid))
    plan, _ = resolve(tmp_path / "experiment.yaml")
    fresh, own = (condition.spec.seed for condition in plan.conditions)
    (notice,) = simsweep.check(tmp_path / "experiment.yaml")["notices"]
    assert fresh not in (0, 1) and own == 1 and f"have the seed {fresh}" in notice


def test_a_learner_keeps_its_parameters_unless_the_file_gives_others(sweep):
    def action(out, events=(), **params):
        policy = {"type": "scaled", **params}
        swept = sweep(game("public_goods", policy, 3, events=events), out=out, plugin=COINS)
        return swept.column("decisions", "action_value")[-1]

    later = [{"at": 2, "set": {"agents.it.policy.offset": 4}}]
    assert action("trained", later, scale=3) == 10
    assert action("a", start_from="trained", train=False) == 10
    assert action("b", start_from="trained", scale=1) == 6
    assert action("c", start_from="b") == 6


def test_q_learning_goes_on_as_it_was_trained(sweep):
    def learnt(out, **params):
        policy = {"type": "q_learning", **params}
        return sweep(game("commons", policy, 20), out=out).column("policies", "state")

    how = {"learning_rate": 0.7, "discount": 0.2, "exploration": {"steps": 10}, "tables": "shared"}
    learnt("trained", **how)
    inherited = learnt("a", start_from="trained")
    assert inherited == learnt("b", start_from="trained", **how)
    assert inherited != learnt("c", start_from="trained", learning_rate=0.1)
