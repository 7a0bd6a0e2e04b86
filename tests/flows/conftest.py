import contextlib
import time
from pathlib import Path

import httpx
import pytest

from benchmarks.chaos import victims
from sim_core.child_process import free_port
from sim_core.cluster.jobs_api import Cluster
from tests.support import database
from tests.support.command import SIMSWEEP, Lab

WORKERS_KEY = "sk-worker-5d2c8e1f7a9b3046"


class Stack:
    """The services of `simsweep up`, in a home that only commands given `env` know."""

    workers_key = WORKERS_KEY

    def __init__(self, folder):
        self._lab = Lab(folder)
        self.home = folder / "home"
        self.env = {"SIMSWEEP_HOME": str(self.home)}
        self.keeper = None
        database.lend_to(self.home)

    def up(self):
        # A proxy that httpx does not know, and that nothing on loopback may use.
        proxy = f"socks://127.0.0.1:{free_port()}"
        env = self.env | {"WORKERS_KEY": WORKERS_KEY, "ALL_PROXY": proxy}
        self.command = self._lab.spawn(SIMSWEEP, "up", "--json", env=env)
        finished = self.command.finish(400)
        assert finished.code == 0, finished.err
        self.told = finished.json
        (self.keeper,) = (p for p in self.command.survivors() if "flows.updown" in p.cmdline())

    def down(self):
        if self.keeper and self.keeper.is_running():
            self._lab.call("down", "--force", env=self.env)

    def call(self, lab, *arguments, expect=0):
        finished = lab.call(*arguments, env=self.env)
        assert finished.code == expect, finished
        return finished

    def start(self, lab, *flags, env=None, **options):
        return lab.start(*flags, engine="ray", env=self.env | (env or {}), **options)

    def find(self, role):
        return victims.find(self.keeper.pid, role)

    @property
    def ray_home(self):
        return Path(self.find("ray_head")[0].cwd())

    def ray_jobs(self):
        with contextlib.closing(Cluster(self.told["ray_ui"], self.told["ray_token"])) as ray:
            return ray.request("GET", "jobs/")

    def ask(self, method, path, **body):
        auth = tuple(self.told["prefect_password"].split(":"))
        url = f"{self.told['prefect_ui']}/api/{path}"
        for _ in range(20):
            answer = httpx.request(method, url, json=body or None, auth=auth, timeout=60)
            if answer.status_code != 503:  # Its database is locked. Its own client retries too.
                break
            time.sleep(0.5)
        return answer.raise_for_status().json()

    def read(self, what, **filters):
        return self.ask("POST", f"{what}/filter", offset=0, **filters)

    def flow_runs(self, lab):
        runs = self.read("flow_runs", sort="EXPECTED_START_TIME_ASC")
        return [run for run in runs if run["parameters"].get("out") == str(lab.out)]

    def of_flow_run(self, what, run):
        return self.read(what, flow_runs={"id": {"any_": [run["id"]]}})

    def log_of(self, run):
        logs = self.read("logs", logs={"flow_run_id": {"any_": [run["id"]]}})
        return "\n".join(log["message"] for log in logs)


@pytest.fixture(scope="session")
def _stack(tmp_path_factory, simsweep_home):
    stack = Stack(tmp_path_factory.mktemp("up"))
    yield stack
    stack.down()


@pytest.fixture
def stack(_stack):
    """One `up` for all tests. The last of them, in test_up_and_down.py, ends it."""
    if not (_stack.keeper and _stack.command.survivors()):
        _stack.up()
    return _stack
