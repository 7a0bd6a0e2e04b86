import functools
import json
import signal

import gymnasium as gym
import pytest

from benchmarks.fake_model import by_schema
from sim_core.errors import InputError
from sim_core.lanes import TOKEN_VARIABLE
from sim_core.lanes.remote import RemoteVectorEnv
from sim_core.lanes.server import EnvServer
from tests.support.command import SIMSWEEP
from tests.support.experiments import model_game

TOKEN = "s3cret-of-the-lake"
LAKE = {"id": "FrozenLake-v1", "kwargs": {"map_name": "8x8"}}


@pytest.fixture
def address(monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    with EnvServer([functools.partial(gym.make, LAKE["id"], **LAKE["kwargs"])] * 3) as server:
        yield server.address


def skating(count=2, **params):
    return {
        "steps": 40,
        "replicates": 4,
        "environment": {"gymnasium": {**LAKE, **params}},
        "agents": {"all": {"count": count, "policy": "random"}},
    }


def test_a_served_env_gives_the_ids_and_digests_of_a_local_one(address, sweep):
    served = sweep(skating(address=address), out="served")
    assert served.digests == sweep(skating()).digests
    assert len(set(served.digests.values())) == 4
    files = [path for path in served.out.rglob("*") if path.is_file()]
    assert not any(TOKEN.encode() in path.read_bytes() for path in files)


def test_model_runs_take_turns_at_a_served_env_and_resume_there(address, sweep, server):
    server.behaviour = by_schema
    local = model_game(server, replicates=3, environment={"gymnasium": LAKE})
    served = {**local, "environment": {"gymnasium": {**LAKE, "address": address}}}
    assert "paused" in sweep({**served, "budget": {"calls": 10}}).column("runs", "status")
    assert sweep(served).digests == sweep(local, out="local").digests


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"id": "CartPole-v1"}, "serves 'FrozenLake-v1', not 'CartPole-v1'"),
        ({"kwargs": {}}, "with map_name='8x8'"),
        ({"kwargs": {"map_name": "8x8", "is_slippery": False}}, "without is_slippery"),
        ({"count": 4}, "4 agents need a lane each"),
    ],
)
def test_a_server_of_another_env_is_refused(changes, said, address, sweep):
    with pytest.raises(InputError, match=said):
        sweep(skating(address=address, **changes))


def test_an_address_cannot_be_swept(address, sweep):
    grid = {"environment.gymnasium.address": [address, None]}
    with pytest.raises(InputError, match="cannot be swept"):
        sweep({**skating(), "sweep": {"grid": grid}})


@pytest.mark.slow
def test_the_command_serves_two_workers_until_it_is_stopped(lab, sweep):
    token = {TOKEN_VARIABLE: TOKEN}
    flags = ["--lanes", 2, "--port", 0, "--kwargs", json.dumps(LAKE["kwargs"]), "--json"]
    serving = lab.spawn(SIMSWEEP, "serve-env", LAKE["id"], *flags, "--mode", "processes", env=token)
    serving.until(lambda: serving.printed.endswith("\n"))
    address = json.loads(serving.printed)["address"]
    with RemoteVectorEnv(address, token=TOKEN) as env:
        assert env.reset()[0].tolist() == [0, 0]
    lab.write(skating(address=address))
    lab.run("--runs-per-job", 2, env=token)
    assert lab.digests() == sweep(skating(), out="local").digests
    serving.process.send_signal(signal.SIGTERM)
    finished = serving.finish()
    assert (finished.code, finished.json["lanes"], serving.survivors()) == (0, 2, [])


def test_a_run_whose_server_dies_fails_and_is_made_good_at_another(sweep, server):
    def answer_and_stop(seen):
        if seen.step == 2:
            first.stop()
        return by_schema(seen)

    def game(**params):
        lake = {"id": LAKE["id"], **params}
        return model_game(server, agents=1, environment={"gymnasium": lake})

    server.behaviour = answer_and_stop
    with EnvServer(LAKE["id"]) as first:
        assert first.address in sweep(game(address=first.address)).run["error"]
    with EnvServer(LAKE["id"]) as second:
        assert sweep(game(address=second.address)).digests == sweep(game(), out="local").digests
