import contextlib
import copy
import functools
import socket
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import SyncVectorEnv

from sim_core.errors import InputError
from sim_core.lanes import TOKEN_VARIABLE, errors, wire
from sim_core.lanes.episodes import Episode
from sim_core.lanes.remote import RemoteEnv, RemoteVectorEnv
from sim_core.lanes.server import EnvServer
from tests.support.envs import Echo, Touchy, assert_identical

pytestmark = pytest.mark.filterwarnings("ignore:.*WARN")

POINT = spaces.Box(-1, 1, (2,))
SPACES = [
    spaces.Box(0, 255, (84, 84, 3), np.uint8),
    spaces.Box(-np.inf, np.inf, (), np.float64),
    spaces.Box(-np.inf, 3, (2,), np.int16),
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([[2, 3], [4, 5]], np.int32, start=[[0, 1], [2, 3]]),
    spaces.MultiBinary([2, 3]),
    spaces.Text(5, charset="aé\n"),
    spaces.Dict([("z", POINT), ("a", spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(2)]))]),
    spaces.Sequence(POINT),
    spaces.Sequence(POINT, stack=True),
    spaces.Graph(POINT, spaces.Discrete(3)),
    spaces.Graph(POINT, None),
    spaces.OneOf([POINT, spaces.Discrete(2)]),
]


def raw(server):
    return contextlib.closing(
        wire.Channel(socket.create_connection(wire.split_address(server.address), 60))
    )


def take_by_hand(channel):
    channel.receive(4096)
    channel.send({"protocol": wire.PROTOCOL, "proof": b""}, 4096)
    channel.receive(2**20)
    channel.send("take", 4096)
    assert channel.receive(4096) == (None, True)


def assert_serves(server, **options):
    with RemoteEnv(server.address, wait=60, **options) as env:
        env.reset()
        assert env.step(0)[0] == 1


@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1", "Pendulum-v1", "Blackjack-v1"])
def test_a_client_passes_gymnasiums_checks(name):
    with EnvServer(name) as server, RemoteEnv(server.address) as env:
        check_env(env)
        assert (env.contract.id, env.metadata) == (name, gym.make(name).metadata)


@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
def test_every_space_crosses_the_wire(space):
    def make():
        return Echo(copy.deepcopy(space))

    with EnvServer(make) as server, EnvServer([make] * 2) as of_two:
        pairs = [
            (RemoteEnv(server.address), make()),
            (RemoteVectorEnv(of_two.address), SyncVectorEnv([make] * 2)),
        ]
        for remote, local in pairs:
            assert remote.observation_space == remote.action_space == local.action_space
            assert_identical(remote.reset(seed=1), local.reset(seed=1))
            action = remote.action_space.sample()
            assert_identical(remote.step(action), local.step(action))
            remote.close()


@pytest.mark.parametrize(("name", "lanes"), [("CartPole-v1", 4), ("Pendulum-v1", None)])
@pytest.mark.slow
def test_remote_and_local_trajectories_are_identical(name, lanes):
    make = functools.partial(gym.make, name)
    local = SyncVectorEnv([make] * lanes) if lanes else make()
    local.action_space.seed(0)
    client = RemoteVectorEnv if lanes else RemoteEnv
    with EnvServer([make] * (lanes or 1)) as server, client(server.address) as remote:
        assert_identical(remote.reset(seed=3), local.reset(seed=3))
        for _ in range(10_000):
            action = local.action_space.sample()
            assert_identical(result := remote.step(action), local.step(action))
            if not lanes and result[3]:
                assert_identical(remote.reset(), local.reset())


def test_a_large_frame_crosses_in_pieces_up_to_the_limit():
    large = np.resize(np.arange(251, dtype=np.uint8), 6_000_000)
    with EnvServer(Touchy) as server, RemoteEnv(server.address) as env:
        assert_identical(env.reset(options={"show": large})[1]["show"], large)
        with pytest.raises(errors.Unsupported, match="over the limit"):
            env.reset(options={"show": np.zeros(wire.MAX_REQUEST_BYTES, np.uint8)})
        assert env.step(0)[0] == 1


def test_errors_come_back_typed_and_name_their_lane():
    with EnvServer([Touchy] * 2) as server, RemoteVectorEnv(server.address) as env:
        with pytest.raises(gym.error.ResetNeeded, match="Lane 0"):
            env.step([0, 0])
        env.reset()
        for actions, kind in [([0, 9], errors.InvalidAction), ([0, 2], errors.LaneFailed)]:
            with pytest.raises(kind, match="Lane 1") as raised:
                env.step(actions)
            assert raised.value.lane == 1
        with pytest.raises(errors.Unsupported, match="type object"):
            env.step([0, object()])
        env.reset(options={"reset_mask": np.array([False, True])})
        assert env.render() == ("step 1", "step 0")
        with pytest.raises(errors.Unsupported, match="Use RemoteVectorEnv"):
            RemoteEnv(server.address)


def test_a_reply_says_where_the_time_went():
    with EnvServer([Touchy] * 2) as server, RemoteVectorEnv(server.address) as env:
        env.reset()
        env.step([3, 0])
        assert env.timing.env >= 0.05 and env.timing.env >= env.timing.skew > 0
        assert env.timing.decode > 0 and env.timing.encode > 0


def test_a_natively_batched_env_is_served_and_says_that_it_cannot_reset_a_subset():
    served, local = (gym.make_vec("CartPole-v1", 3, "vector_entry_point") for _ in range(2))
    with EnvServer(served) as server, RemoteVectorEnv(server.address) as env:
        assert_identical(env.reset(seed=1), local.reset(seed=1))
        for _ in range(30):
            assert_identical(env.step([1, 0, 1]), local.step(np.array([1, 0, 1])))
        with pytest.raises(errors.Unsupported, match="cannot reset a subset"):
            env.reset(options={"reset_mask": np.array([True, False, False])})
        assert [episode.lane for episode in env.close()] == [0, 1, 2]


def test_the_env_outlives_its_clients_and_closes_once_with_the_server():
    served = Touchy()
    with EnvServer(served) as server:
        env = RemoteEnv(server.address)
        env.reset(seed=4)
        env.step(1)
        assert (env.close(), env.close()) == ([Episode(0, 4, 1, 0.5, True)], [])
        with RemoteEnv(server.address, wait=60) as env, pytest.raises(errors.ResetNeeded):
            env.step(0)
        assert served.closings == 0
    server.stop()
    assert served.closings == 1


def test_two_clients_never_interleave():
    def count_to_20(_):
        with RemoteEnv(server.address, wait=60) as env:
            env.reset()
            return [env.step(0)[0] for _ in range(20)]

    with EnvServer(Touchy) as server:
        with RemoteEnv(server.address) as first, RemoteEnv(server.address, wait=0) as second:
            first.reset()
            first.step(0)
            with pytest.raises(errors.EnvBusy):
                second.reset()
            assert first.step(0)[0] == 2
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(count_to_20, range(4))) == [list(range(1, 21))] * 4


def test_a_token_is_needed_beyond_loopback_and_is_checked(monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    with pytest.raises(InputError, match="needs a token"):
        EnvServer(Touchy, "0.0.0.0:0")
    monkeypatch.setenv(TOKEN_VARIABLE, "open sesame")
    with EnvServer(Touchy) as server:
        for wrong in ("open barley", ""):
            with pytest.raises(errors.AccessDenied):
                RemoteEnv(server.address, token=wrong)
        assert_serves(server)


@pytest.mark.parametrize("has_env", [False, True])
@pytest.mark.parametrize(
    ("sent", "said"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "not simsweep's protocol"),
        (wire.HEADER.pack(wire.MAGIC, 1, 2**40, 0, 0, 0, 0), "over the limit"),
        (wire.HEADER.pack(wire.MAGIC, 2, 0, 0, 0, 0, 0) + b"\xc1\xc1", "malformed"),
        (wire.HEADER.pack(wire.MAGIC, 100, 0, 0, 0, 0, 0) + b"half", None),
    ],
    ids=["garbage", "oversized", "malformed", "cut short"],
)
def test_the_server_survives_a_bad_frame(sent, said, has_env):
    with EnvServer(Touchy) as server:
        with raw(server) as channel:
            take_by_hand(channel) if has_env else channel.receive(4096)
            channel.socket.sendall(sent)
            if said:
                (kind, message, _), _ = channel.receive(4096)
                assert kind == "ProtocolError" and said in message
        assert_serves(server)


def test_the_server_survives_senseless_requests_and_a_client_that_leaves_in_mid_step():
    with EnvServer(Touchy) as server:
        with raw(server) as channel:
            take_by_hand(channel)
            for request in (None, (), ("close",), ("step_lanes", 5), ("reset_lanes", {9: 0})):
                channel.send(request, 4096)
                assert channel.receive(4096)[0][0] == "EnvError"
            channel.send(("reset", None, None), 4096)
            channel.receive(4096)
            channel.send(("step", [3]), 4096)
        assert_serves(server)


def test_another_version_of_the_protocol_is_refused():
    with EnvServer(Touchy) as server, raw(server) as channel:
        assert channel.receive(4096)[1]["protocol"] == wire.PROTOCOL
        channel.send({"protocol": wire.PROTOCOL + 1, "proof": b""}, 4096)
        assert "version 1" in channel.receive(4096)[0][1]


def test_a_dead_or_silent_server_gives_a_timeout():
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(TimeoutError, match="timed"),
    ):
        RemoteEnv(f"127.0.0.1:{silent.getsockname()[1]}", timeout=0.05)
    with EnvServer(Touchy) as server:
        env = RemoteEnv(server.address)
        env.reset()
    for _ in range(2):
        with pytest.raises(errors.ServerGone, match=server.address):
            env.step(0)
    assert env.close() == []
