import contextlib
import functools

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

from sim_core.actions import Choice, Number, Structured
from sim_core.env.module import Module
from sim_core.errors import InputError
from sim_core.lanes.errors import InvalidAction, ResetNeeded
from sim_core.plugins.registry import Registry
from sim_core.router.parallel import parallel_env

NEEDED = {
    "gymnasium": ({"id": "Pendulum-v1"}, 2),
    "pettingzoo": ({"id": "pettingzoo.classic.tictactoe_v3"}, 2),
    "schelling": ({"side": 4}, 8),
}
ACTING = [n for n, cls in Registry().modules.items() if cls.action_type is not Module.action_type]


class Auction(Module):
    def action_type(self):
        return Structured({"side": Choice(["buy", "sell"]), "price": Number(0, 9)})

    def observe(self):
        return {"news": "calm", "best": None, "names": ["a", "b"]}

    def act(self, agents, actions):
        return actions.sum(axis=1)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ACTING)
def test_a_built_in_world_passes_pettingzoos_tests(name):
    params, agents = NEEDED.get(name, ({}, 4))
    make = functools.partial(parallel_env, {name: params}, agents, steps=12)
    parallel_seed_test(make)
    with contextlib.closing(make()) as env:
        parallel_api_test(env)
        observations, _ = env.reset()
        while env.agents:
            assert all(seen in env.observation_space(a) for a, seen in observations.items())
            observations, *_ = env.step({a: env.action_space(a).sample() for a in env.agents})


def test_episodes_are_the_replicates_of_a_sweep(sweep):
    town = {"schelling": {"side": 6}}
    agents = {"all": {"count": 20, "policy": {"type": "constant", "action": "move"}}}
    swept = sweep({"seed": 7, "replicates": 2, "steps": 3, "environment": town, "agents": agents})
    env, found = parallel_env(town, 20, steps=3), []
    for seed in (7, None):
        env.reset(seed=seed)
        while env.agents:
            *_, terminated, truncated, _ = env.step(dict.fromkeys(env.agents, 1))
        assert (terminated["agents_0"], truncated["agents_0"]) == (False, True)
        found.append(env.metrics["similarity"])
    assert found == swept.column("runs", "similarity") and found[0] != found[1]


def test_a_world_that_ends_terminates_its_agents():
    env = parallel_env("commons", {"fishers": 2})
    env.reset()
    _, rewards, terminated, _, _ = env.step({"fishers_0": 100})
    assert (rewards, all(terminated.values())) == ({"fishers_0": 100, "fishers_1": 0}, True)
    with pytest.raises(ResetNeeded):
        env.step({})


def test_text_goes_to_infos_and_a_structured_action_is_a_vector():
    env = parallel_env(Auction, 2, missing=-1)
    observations, infos = env.reset()
    assert observations["agents_1"] == {"best": [-1], "present": 1}
    assert infos["agents_1"] == {"news": "calm", "names": "b"}
    assert env.step({"agents_0": np.array([0.8, 2.5])})[1]["agents_0"] == 3.5


def test_a_mistake_is_named():
    with pytest.raises(InputError, match="takes actions"):
        parallel_env("ledger", 2)
    env = parallel_env("matrix_game", 2)
    env.reset()
    with pytest.raises(InvalidAction, match="agents_1: 2 is not in Discrete"):
        env.step({"agents_0": 0, "agents_1": 2})
    with pytest.raises(InvalidAction, match="no agent 'agent_0'"):
        env.step({"agent_0": 0})
