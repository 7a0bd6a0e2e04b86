import pytest

from sim_core.cluster.addresses import way_back

HERE = "192.0.2.1"


class Route:
    """Stands in for the socket that asks the system for a route."""

    def __init__(self, family, kind):
        self.getsockname = lambda: (HERE, 0)
        self.connect = lambda where: None

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass


@pytest.mark.parametrize(
    ("dashboard", "nodes", "has_cores", "expected"),
    [
        ("127.0.0.1", ["127.0.0.1"], False, ("127.0.0.1", True)),
        (HERE, ["127.0.0.1"], True, ("127.0.0.1", True)),
        ("127.0.0.1", [HERE], True, (HERE, True)),
        ("127.0.0.1", [HERE], False, (HERE, False)),
        ("127.0.0.1", [HERE, "192.0.2.2"], True, (HERE, False)),
        ("192.0.2.2", ["127.0.0.1"], True, (HERE, False)),
    ],
)
def test_the_command_leaves_loopback_only_if_other_machines_can_join(
    dashboard, nodes, has_cores, expected, monkeypatch
):
    monkeypatch.setattr("socket.socket", Route)
    assert way_back(dashboard, nodes, has_cores=has_cores) == expected
