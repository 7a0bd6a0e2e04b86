"""Commands on services that outlast them: found after `simsweep up`, or named."""

import contextlib
import re
import signal
import sys
import time

import psutil
import pytest

from benchmarks.fake_model import Fail, Say, by_prompt, by_schema
from sim_core.child_process import free_port
from tests.support.command import SIMSWEEP, everything_in, wait_until
from tests.support.experiments import model_game, plugin_game, rule_game, world_with
from tests.support.manual import files_of, follow

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("stack")]

KEY = "sk-test-7b1e9d3c5a8f2e6d4c0b"


def test_a_dead_actor_job_or_command_costs_only_the_calls_in_flight(stack, server, lab, sweep):
    def get_on(calls=16):
        enough = len(server.seen) + calls
        running.until(lambda: len(server.seen) > enough)

    game = model_game(server, steps=80)
    clean = sweep(game, out="clean").out
    server.seen.clear()
    server.behaviour = lambda seen: by_prompt(seen, delay=0.1)
    lab.write(game)

    running = stack.start(lab)
    for role in ("actor", "job"):
        get_on()
        stack.find(role)[-1].kill()
    get_on()
    running.process.kill()
    wait_until(lambda: not stack.find("actor"), 10)

    # The next command is cancelled in Prefect's UI, which costs no call at all.
    server.behaviour = lambda seen: by_prompt(seen, delay=0.3)
    running = stack.start(lab)
    get_on(4)
    # Jobs start while Prefect loads, so the flow run may come after the first calls.
    running.until(lambda: [run["state_type"] for run in stack.flow_runs(lab)][1:] == ["RUNNING"])
    path = f"flow_runs/{stack.flow_runs(lab)[-1]['id']}/set_state"
    stack.ask("POST", path, state={"type": "CANCELLING"})
    assert running.finish(60).code == 130
    assert len(lab.rows("calls")) == len({str(seen.body) for seen in server.seen})

    server.behaviour = by_prompt
    assert everything_in(sweep(game).out) == everything_in(clean)
    assert len(server.seen) <= 160 + 3 * 2
    killed, cancelled = stack.flow_runs(lab)
    assert (killed["state_type"], cancelled["state_type"]) == ("CRASHED", "CANCELLED")
    assert [task["run_count"] for task in stack.of_flow_run("task_runs", killed)] == [3]
    assert "Another continues from its checkpoints" in stack.log_of(killed)
    assert re.search(r"resumes after step \d+, from store/checkpoints/", stack.log_of(killed))


def test_the_flow_in_the_docs_runs_a_sweep_as_a_subflow_and_then_a_task(stack, lab):
    code = files_of("docs/reference/schedules.md")["study.py"]
    (lab.folder / "flows").mkdir()  # A package of the user's, named as ours is.
    (lab.folder / "flows/__init__.py").touch()
    (lab.folder / "study.py").write_text(code.replace("results/study", str(lab.out)))
    lab.write(rule_game())
    line = f'eval "$({SIMSWEEP} up --env)" && {sys.executable} study.py'
    finished = lab.spawn("bash", "-c", line, env=stack.env).finish()
    assert (finished.code, finished.out.strip()) == (0, "6"), finished.err
    (run,) = stack.flow_runs(lab)
    assert (run["state_type"], run["parameters"]["set"]) == ("COMPLETED", {"replicates": 3})
    assert run["parent_task_run_id"]
    assert "pack 1" in [task["name"] for task in stack.of_flow_run("task_runs", run)]


def test_a_deployed_sweep_flow_is_started_with_other_values_as_prefects_ui_does(stack, lab):
    lab.write(rule_game())
    code = "import simsweep; simsweep.sweep_flow.serve('sweeps')"
    serving = lab.spawn(sys.executable, "-c", code, env=stack.env | stack.told["environment"])

    def deployed():
        return [one for one in stack.read("deployments") if one["name"] == "sweeps"]

    serving.until(deployed)
    (deployment,) = deployed()
    assert deployment["parameter_openapi_schema"]["required"] == ["experiment"]
    values = {"experiment": str(lab.file), "out": str(lab.out), "set": {"replicates": 1}}
    stack.ask("POST", f"deployments/{deployment['id']}/create_flow_run", parameters=values)
    serving.until(lambda: time.sleep(1) or stack.flow_runs(lab)[0]["end_time"])
    serving.process.terminate()
    assert stack.flow_runs(lab)[0]["state_type"] == "COMPLETED"
    assert [run["status"] for run in lab.rows("runs")] == ["done"] * 2


def test_a_node_that_is_being_shut_down_fails_no_run(stack, lab):
    mark = lab.folder / "signalled"
    plugin = world_with(f"""
    repeatable = False  # Or the dry run would take the signal.

    def advance(self):
        if not os.path.exists({str(mark)!r}):
            open({str(mark)!r}, "w").close()
            os.kill(os.getpid(), {signal.SIGTERM:d})
            time.sleep(60)
""")
    lab.write(plugin_game(plugins=["mine.py"]), mine=plugin)
    finished = stack.start(lab).finish()
    assert (finished.code, [run["status"] for run in lab.rows("runs")]) == (0, ["done"])
    assert "Another continues from its checkpoints" in finished.err


def test_a_job_that_is_told_to_end_holds_up_no_other(stack, server, lab):
    server.behaviour = lambda seen: by_prompt(seen, delay=0.01 if told else 0.5)
    lab.write(model_game(server, steps=30, replicates=4, model={"limits": {"concurrency": 3}}))
    told, running = False, stack.start(lab, "--workers=2")
    running.until(lambda: len(list(lab.out.glob("store/journal/*"))) == 2)
    stack.find("actor")[-1].terminate()
    told = True
    finished = running.finish(60)
    assert (finished.code, len(lab.rows("decisions"))) == (0, 240)
    assert len(server.seen) <= 240 + 3
    assert "Another continues from its checkpoints" in finished.err


def test_an_isolated_policys_exchange_that_is_told_to_end_fails_no_run(stack, lab):
    plugin = world_with(f"""
    repeatable = False  # Or the dry run would leave the mark.

    def advance(self):
        open({str(mark := lab.folder / "stepping")!r}, "w").close()
        time.sleep(0.1)
""")
    game = plugin_game(plugins=["mine.py"], steps=20)
    game["agents"]["all"]["isolation"] = "ray"
    lab.write(game, mine=plugin)
    running = stack.start(lab)
    running.until(mark.exists)
    stack.find("exchange")[0].terminate()
    finished = running.finish(120)
    assert finished.code == 0, finished.err
    assert "policies was killed." in finished.err


def test_a_hung_plugin_fails_its_run_and_the_flow_run(stack, lab):
    plugin = world_with("    def advance(self):\n        time.sleep(600)")
    # Its jobs have the command's environment, and not that of `up`.
    plugin += 'assert os.environ["MINE"] == "set" and "WORKERS_KEY" not in os.environ'
    lab.write(plugin_game(plugins=["mine.py"], run_timeout=1), mine=plugin)
    assert stack.start(lab, env={"MINE": "set"}).finish().code == 1
    (hung,) = lab.rows("runs")
    assert re.search(r"mine\.py.*run_timeout", hung["error"], re.S)
    assert [run["state_type"] for run in stack.flow_runs(lab)] == ["FAILED"]


def test_a_key_that_is_echoed_is_written_nowhere(stack, server, lab):
    def echo(seen):
        if seen.number < 2:
            return Fail(500, {"error": {"message": f"failed for {seen.key}"}})
        if seen.step == 3:
            return Fail(401, {"error": {"message": f"Incorrect API key provided: {seen.key}"}})
        return Say(f'{{"action": 1, "note": "{seen.key}"}}', changes={"model": seen.key})

    plugin = world_with("""
    def setup(self):
        if self.kind == "leaky":
            raise ValueError(dict(os.environ)["MY_SECRET"])
""")
    server.behaviour = echo
    game = model_game(server, model={"api_key_env": "MY_SECRET", "transport": "litellm"})
    game |= {"environment": "world", "plugins": ["mine.py"]}
    lab.write(
        game | {"sweep": {"grid": {"environment.world.kind": ["leaky", "plain"]}}}, mine=plugin
    )
    running = stack.start(lab, "--workers", 1, env={"MY_SECRET": KEY})
    running.until(lambda: server.seen)
    arguments = []
    for process in psutil.Process().children(recursive=True) + stack.command.survivors():
        with contextlib.suppress(psutil.Error):
            arguments += process.cmdline()
    finished = running.finish()

    assert (finished.code, server.seen[0].key) == (2, f"Bearer {KEY}")
    assert "[key]" in finished.err
    assert "[key]" in lab.rows("runs")[0]["error"]
    assert "[key]" in lab.rows("calls")[0]["reply"]
    records = [finished, arguments, everything_in(lab.out), stack.ray_jobs()]
    assert KEY not in repr(records)
    for folder in (lab.out, stack.home, stack.ray_home):
        files = [path for path in folder.rglob("*") if path.is_file()]
        assert files
        for path in files:
            with contextlib.suppress(FileNotFoundError):  # Prefect's leases come and go.
                assert KEY.encode() not in path.read_bytes(), path


def test_ray_runs_without_its_client_server(stack):
    lines = [" ".join(process.cmdline()) for process in stack.command.survivors()]
    assert any("gcs_server" in line for line in lines)
    assert not any("ray.util.client.server" in line for line in lines)


def test_services_that_do_not_answer_are_named(stack, lab):
    lab.write(rule_game())
    nowhere = f"http://127.0.0.1:{free_port()}"
    assert "No Ray cluster" in lab.run("--ray-address", nowhere, engine="ray", expect=2).err
    assert (
        "No Prefect server" in lab.run(engine="ray", env={"PREFECT_API_URL": nowhere}, expect=2).err
    )
    refused = stack.start(lab, "--ray-address", stack.told["ray_ui"], env={"RAY_AUTH_TOKEN": "no"})
    assert "refuses the token" in refused.finish().err


ASKER = """
import sys, ray, simsweep
ray.init(namespace="test", log_to_driver=False)
coder = {"model": "openai/fake", "api_base": sys.argv[1], "transport": "direct"}
actor = simsweep.env_actor("ledger", 2, models={"coder": coder}, name="world")
ray.get(actor.init.remote())

@ray.remote(num_cpus=0)
def elsewhere(instruction, readonly):
    return ray.get(ray.get_actor("world").ask.remote({}, instruction, readonly, trace_id="c" * 32))

for question in [("Fail.", False), ("Sneak.", True), ("Pay.", False)]:
    done = ray.get(elsewhere.remote(*question))
    print(done.status, done.trace_id[0], ray.get(actor.call.remote("balance", agent=0)))
print(ray.get(actor.step.remote())["step"])
ray.get(actor.close.remote())
"""


def test_an_ask_from_another_process_to_the_actor_is_a_transaction(stack, server, lab):
    scripts = {
        "Fail.": "pay(0, 1, 10)\n1 / 0",
        "Sneak.": "try: pay(0, 1, 10)\nexcept Exception: pass",
    }
    server.behaviour = lambda s: Say(
        next((c for k, c in scripts.items() if k in s.prompt), "pay(0, 1, 10)")
    )
    address = (stack.ray_home / "ray_current_cluster").read_text().strip()
    token = stack.told["ray_token"]
    env = {"RAY_ADDRESS": address, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
    finished = lab.spawn(sys.executable, "-c", ASKER, server.url, env=env).finish()
    assert finished.out.splitlines() == ["error c 100.0", "error c 100.0", "ok c 90.0", "1"], (
        finished.err
    )


def test_the_module_in_the_docs_works_on_both_engines(stack, server, lab, sweep):
    server.behaviour = by_schema
    source, experiment = files_of("docs/reference/tools.md").values()
    experiment = experiment.replace(
        '"http://127.0.0.1:8080/v1"', f"{server.url}, transport: direct"
    )
    lab.write(experiment, pond=source)
    named = stack.told["environment"] | {"RAY_AUTH_TOKEN": stack.told["ray_token"]}
    lab.run("--ray-address", stack.told["ray_ui"], engine="ray", env=named)
    assert [run["state_type"] for run in stack.flow_runs(lab)] == ["COMPLETED"]
    jobs = [job for job in stack.ray_jobs() if str(lab.out) in job["entrypoint"]]
    assert {job["status"] for job in jobs} == {"SUCCEEDED"}
    sweep(experiment, out="local")
    assert lab.rows("tool_calls")
    assert everything_in(lab.out) == everything_in(lab.folder / "local")


def test_the_page_on_schedules_can_be_followed(stack, lab):
    follow("docs/reference/schedules.md", lab, env=stack.env)
    assert len(list(lab.folder.glob("drift/*Z/report.html"))) == 1


def test_the_guide_to_clusters_can_be_followed(stack, s3, lab):
    out = s3.new_out()
    replaced = {"http://head:8265": stack.told["ray_ui"], "s3://lab/towns": out}
    env = stack.env | {"RAY_AUTH_TOKEN": stack.told["ray_token"]}
    follow("docs/guides/use-a-cluster.md", lab, replaced, env)
    assert "report.html" in s3.objects(out)
