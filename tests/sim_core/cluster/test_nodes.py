"""A real Ray cluster on loopback: a head without cores, and two worker nodes of one core each."""

import contextlib
import json
import os
import shutil
import sys
import time
from pathlib import Path

import pytest

from benchmarks.fake_model import by_prompt
from sim_core.child_process import Tethered
from sim_core.cluster.embedded import EmbeddedRay
from sim_core.cluster.jobs_api import Cluster
from sim_core.cluster.preflight import inspect_nodes
from sim_core.cluster.release import release
from sim_core.errors import InputError
from sim_core.resolve.reading import resolve
from sim_core.store.disk import Folder
from sim_core.store.layout import open_folder
from sim_core.sweep.coordinator import own
from sim_core.sweep.options import Options
from tests.s3.seaweed import KEY_ID, SECRET, files_in
from tests.support.command import SIMSWEEP, everything_in, wait_until
from tests.support.experiments import model_game, rule_game, world_with
from tests.support.simulated_disk import SimulatedDisk

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("nodes")]

WORLD = world_with("""
    def setup(self):
        from rates import RATE
        with open(os.path.join(os.path.dirname(__file__), "data", "bonus.txt")) as file:
            self.bonus = RATE * float(file.read())

    def act(self, agents, actions):
        return actions + self.bonus + self.rng.random()
""")


class Nodes:
    """No node has any S3 setting."""

    def __init__(self, stack):
        with pytest.MonkeyPatch.context() as patch:
            for name in [name for name in os.environ if name.startswith("AWS_")]:
                patch.delenv(name)
            self.head = stack.enter_context(contextlib.closing(EmbeddedRay(0)))
            self.env = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": self.head.token}
            env = os.environ | self.env | {"HOME": str(self.head.home)}
        self.head.wait_until_up(lambda: False)
        written = self.head.home / "ray_current_cluster"
        wait_until(lambda: written.exists() and written.read_text(), 180)
        address = written.read_text().strip()
        command = [sys.executable, str(Path(__file__).with_name("worker_node.py")), address]
        self.workers = []
        # Ray gives a node 30 s to start, which a busy machine can miss.
        for _ in range(6):
            worker = Tethered(command, env=env, output=2, cwd="/")
            stack.callback(worker.close)
            while worker.alive and self.connect().cores <= len(self.workers):
                time.sleep(1)
            self.workers += [worker] * worker.alive
            if len(self.workers) == 2:
                return
        pytest.fail("The worker nodes do not start.")

    def connect(self):
        cluster = Cluster(self.head.address, self.head.token)
        cluster.check()
        return cluster

    def jobs(self, action):
        jobs = self.head.request("GET", "jobs/")
        return [job for job in jobs if f"entry {action} " in job["entrypoint"]]


@pytest.fixture(scope="module")
def nodes(seaweed):  # Which warms up meanwhile.
    with contextlib.ExitStack() as stack:
        yield Nodes(stack)


@pytest.fixture
def refusal(nodes, tmp_path):
    def inspect(experiment, folder, **options):
        (file := tmp_path / "e.json").write_text(json.dumps(experiment))
        refused = pytest.raises(InputError, match="No run was started")
        with own(folder, resolve(file).plan, Options(**options), print) as sweep, refused as error:
            inspect_nodes(nodes.connect(), sweep, lambda: False)
        assert not nodes.jobs("run")
        return str(error.value)

    return inspect


def test_other_versions_are_named(refusal, nodes, tmp_path, monkeypatch):
    others = release() | {"Python": "3.99", "simsweep": "9.9"}
    monkeypatch.setattr("sim_core.cluster.preflight.release", lambda: others)
    message = refusal(rule_game(), open_folder(tmp_path / "out"))
    assert f"Python {release()['Python']}, where this command has 3.99" in message
    assert f"simsweep {release()['simsweep']}, where this command has 9.9" in message

    monkeypatch.setattr("sim_core.cluster.jobs_api.version", lambda name: "2.0.0")
    with pytest.raises(InputError, match=r"has Ray .*, where this command has 2\.0\.0"):
        nodes.connect()


def test_a_folder_that_the_nodes_cannot_see_is_named(refusal, tmp_path):
    message = refusal(rule_game(), Folder(tmp_path / "only-here", SimulatedDisk()))
    assert f"and 2 more: it cannot see {tmp_path / 'only-here'}" in message


def test_credentials_do_not_cross_a_network(refusal, s3):
    # Any host but 127.0.0.1 counts as another machine.
    message = refusal(rule_game(), open_folder(s3.new_out()), host="localhost")
    assert "There are no credentials" in message


def test_a_package_that_the_nodes_lack_is_named(refusal, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "only_here", json)
    (tmp_path / "mine.py").write_text(f"import only_here\n{world_with('')}")
    message = refusal(rule_game(plugins=["mine.py"]), open_folder(tmp_path / "out"))
    assert "No module named 'only_here'" in message


def test_a_sweep_survives_the_loss_of_a_node(nodes, s3, server, lab, sweep):
    (project := lab.folder / "project/data").mkdir(parents=True)
    files = {"mine.py": WORLD, "rates.py": "RATE = 2", "data/bonus.txt": "1.5"}
    for name, text in (files | {"people.csv": "name\nAda\nBo\n"}).items():
        (project.parent / name).write_text(text)
    game = model_game(server, steps=30, replicates=4, model={"limits": {"concurrency": 3}})
    game |= {"environment": "world", "plugins": ["mine.py", "data/bonus.txt"]}
    game["agents"]["subjects"]["personas"] = "people.csv"
    local = sweep(game, folder=project.parent, out=lab.folder / "local")
    calls, in_flight = len(server.seen), 3
    server.seen.clear()
    server.peak_in_flight = 0
    server.behaviour = lambda seen: by_prompt(seen, delay=0.1 if lost else 0.5)

    wait_until(lambda: nodes.connect().cores == 2, 120)  # A node that failed to start may linger.
    lost, out = False, s3.new_out()
    flags = ["--out", out, "--ray-address", nodes.head.address, "--json"]
    running = lab.spawn(SIMSWEEP, "run", "project/experiment.yaml", *flags, env=nodes.env)
    running.until(lambda: "store/lock" in s3.objects(out))
    shutil.rmtree(project.parent)  # So the bucket is all that the nodes share with the command.

    def both_have_committed():
        return len(open_folder(out).names("store/commits")) == 2

    running.until(lambda: len(server.seen) > 20, 600)
    running.until(both_have_committed, 600)
    assert len({job["driver_node_id"] for job in nodes.jobs("run")}) == 2
    assert server.peak_in_flight == in_flight  # The limit is the sweep's, not each node's.
    nodes.workers[0].close()
    lost = True
    finished = running.finish(900)

    assert finished.code == 0, finished.err
    assert "Another continues from its checkpoints" in finished.err
    assert everything_in(s3.download(out, lab.folder / "copy")) == everything_in(local.out)
    assert calls <= len(server.seen) <= calls + in_flight
    # Ray may first give a job to the node that it does not yet know is lost. That one never runs.
    assert len([job for job in nodes.jobs("run") if job["job_id"]]) == 3
    assert [job["status"] for job in nodes.jobs("compact")] == ["SUCCEEDED"]
    records = [finished, nodes.head.request("GET", "jobs/"), s3.objects(out)]
    records += [files_in(nodes.head.home), files_in(Path(os.environ["SIMSWEEP_HOME"]))]
    assert KEY_ID not in repr(records)
    assert SECRET not in repr(records)
