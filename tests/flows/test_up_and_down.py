import contextlib
import json
import shutil
import socket
from pathlib import Path

import httpx
import pytest

from benchmarks.fake_model import by_prompt
from flows import service_discovery, updown
from flows.server import Access
from sim_core.cluster.jobs_api import Cluster
from sim_core.errors import InputError
from sim_core.sweep.capacity import usable_cores
from tests.support.command import wait_until
from tests.support.experiments import model_game


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMSWEEP_HOME", str(tmp_path))
    service_discovery.folder().mkdir()


def test_what_a_reboot_leaves_counts_for_nothing(home):
    with (
        service_discovery.using("/a/sweep"),
        service_discovery.posted(service_discovery.record(), b"{}"),
    ):
        assert service_discovery.sweeps() == ["/a/sweep"]
        with pytest.raises(InputError, match="damaged, or of another version"):
            service_discovery.find()
        left = {
            path: path.read_bytes()
            for path in service_discovery.folder().rglob("*")
            if path.is_file()
        }
    for path, content in (left | {service_discovery.folder() / "lock": b""}).items():
        path.write_bytes(content)
    assert (service_discovery.find(), service_discovery.sweeps()) == (None, [])
    assert updown.down(force=False) == (False, [])


def test_a_stored_port_and_password_are_kept(home, monkeypatch):
    shutil.copy(
        Path(__file__).with_name("samples") / "format-1/access.json", service_discovery.folder()
    )
    monkeypatch.setattr(updown, "free_port", lambda wanted: wanted)
    updown._choose_access(None)
    assert updown._access() == Access(4200, "sample")


def test_a_port_in_use_is_named(home):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="in use"):
        updown.up(taken.getsockname()[1], print)
    assert not service_discovery.is_kept()


@pytest.mark.slow
@pytest.mark.xdist_group("stack")
def test_the_web_uis_answer_and_their_data_needs_the_password(stack):
    for address, data in ((stack.told["prefect_ui"], "flows/x"), (stack.told["ray_ui"], "jobs/")):
        page = httpx.get(address, headers={"Accept": "text/html"}, follow_redirects=True)
        assert "<script" in page.raise_for_status().text
        assert httpx.get(f"{address}/api/{data}").status_code == 401


@pytest.mark.slow
@pytest.mark.xdist_group("stack")
def test_a_sweep_that_names_the_ray_of_up_gets_one_job_for_each_real_core(stack):
    with contextlib.closing(Cluster(stack.told["ray_ui"], stack.told["ray_token"])) as ray:
        ray.check()
        assert ray.cores == usable_cores()


@pytest.mark.slow
@pytest.mark.xdist_group("stack")
def test_a_schedule_resumes_its_folder_past_a_budget_a_kill_and_down(
    stack, server, lab, sweep, monkeypatch
):
    game = model_game(server, name="nightly", steps=10_000, model={"api_key_env": "WORKERS_KEY"})
    monkeypatch.setenv("WORKERS_KEY", "another")
    assert sweep(game | {"budget": {"calls": 4}}).halt.kind == "paused"
    lab.write(game)
    made = stack.call(lab, "deploy", lab.file.name, "--cron", "0 0 29 2 *", "--out", "out")
    assert "lacks" not in made.err
    (deployment,) = stack.read("deployments", deployments={"name": {"any_": ["nightly"]}})

    def tick(until=None):
        run = stack.ask("POST", f"deployments/{deployment['id']}/create_flow_run", tags=[])
        if until:
            wait_until(lambda: state_of(run)["type"] not in ("SCHEDULED", "PENDING"), 200)
            assert state_of(run)["type"] == "RUNNING"
            wait_until(until, 400)
        return run

    def state_of(run):
        return stack.ask("GET", f"flow_runs/{run['id']}")["state"]

    server.behaviour = lambda seen: by_prompt(seen, delay=0.3)
    killed = tick(until=lambda: len(server.seen) > 8)
    assert (server.seen[4].step, server.seen[4].key) == (3, f"Bearer {stack.workers_key}")
    second = tick()
    assert str(lab.out) in stack.call(lab, "down", expect=2).err
    wait_until(lambda: state_of(second)["type"] != "SCHEDULED")
    assert (state_of(killed)["type"], state_of(second)["type"]) == ("RUNNING", "CANCELLED")

    address = stack.told["prefect_ui"]
    stack.keeper.kill()
    wait_until(lambda: not stack.command.survivors())
    stack.up()
    assert (stack.told["started"], stack.told["prefect_ui"]) == (True, address)
    assert state_of(killed)["type"] == "CRASHED"

    enough = len(server.seen) + 4
    tick(until=lambda: len(server.seen) > enough)
    bystander = lab.spawn("sleep", "600", env=stack.env)
    stopped = stack.call(lab, "down", "--force", "--json").json
    assert stopped == {"stopped": True, "interrupted": [str(lab.out)]}
    wait_until(lambda: not stack.command.survivors())
    assert bystander.process.poll() is None
    asked = {json.dumps(seen.body) for seen in server.seen}
    assert len(lab.rows("calls")) == len(asked) >= len(server.seen) - 2
