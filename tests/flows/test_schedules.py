import asyncio
import json
import re
import shutil
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.fake_model import by_prompt
from flows.cron import check, next_tick
from flows.server import Access
from flows.service_discovery import Services
from sim_core.errors import InputError
from sim_core.experiment.schema import Model
from simsweep import services
from simsweep.cli import scheduling
from tests.support.command import ROOT, digests_in, read_rows, wait_until
from tests.support.experiments import model_game, rule_game

KEY = "sk-block-9c4e1a7d3b5f8026"
SAMPLES = Path(__file__).with_name("samples")


@pytest.mark.parametrize(
    ("cron", "timezone", "said"),
    [
        ("every night", "UTC", "five fields"),
        ("* * * * * *", "UTC", "five fields"),
        ("61 * * * *", "UTC", "'61' is not a valid minute"),
        ("*/0 * * * *", "UTC", "not a valid minute"),
        ("0 2 * * FUN", "UTC", "'FUN' is not a valid weekday"),
        ("0 0 30 2 *", "UTC", "never comes"),
        ("1," * 500 + "1 * * * *", "UTC", "longer than"),
        ("@daily", "Europe/Pariss", "Did you mean 'Europe/Paris'"),
        ("@daily", "new york", "Did you mean 'America/New_York'"),
        ("@daily", "../UTC\0", "not a time zone"),
    ],
)
def test_a_bad_cron_line_or_time_zone_is_named(cron, timezone, said):
    with pytest.raises(InputError, match=re.escape(said)):
        check(cron, timezone)


def test_usual_cron_lines_are_accepted():
    for cron in ("0 2 * * *", "*/15 9-17 * * mon-fri", "0 0 29 2 *", "0 0 L * *", "@weekly"):
        assert check(cron, "Europe/Paris") is None


@pytest.mark.parametrize(
    "cron", ["0 2 * * *", "0 0 */7 * mon", "5 4 13 * */3", "0 0 L * *", "0 0 * * 5#2", "@weekly"]
)
def test_the_next_tick_is_the_one_that_prefect_schedules(cron):
    from prefect.server.schemas.schedules import CronSchedule

    (due,) = asyncio.run(CronSchedule(cron=cron, timezone="Asia/Tokyo").get_dates(n=1))
    assert next_tick(cron, "Asia/Tokyo") == due


@given(st.lists(st.text("019*/-,#L²", min_size=1, max_size=4), min_size=5, max_size=5))
def test_any_cron_line_is_accepted_or_named(fields):
    try:
        check(" ".join(fields), "UTC")
    except InputError as error:
        assert str(error).startswith("--cron")


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"secrets": [KEY]}, "never the key"),
        ({"secrets": ["A=b", "A=c"]}, "given twice"),
        ({"sets": [f"name={KEY}"]}, "name holds what looks like a key"),
        ({"options": {"ray-address": f"http://me:{KEY}@127.0.0.1:1"}}, "--ray-address holds a key"),
        ({"out": "."}, "holds other files"),
        ({"out": "out", "dated": True}, "dated folders cannot go inside"),
        ({"sets": ["steps=-1"]}, "steps"),
        ({}, "simsweep up"),
    ],
)
def test_a_schedule_that_cannot_work_or_would_show_a_key_is_refused(
    changes, said, lab, sweep, monkeypatch
):
    monkeypatch.chdir(lab.folder)
    monkeypatch.setattr("os.environ", {"SIMSWEEP_HOME": str(lab.folder), "SOME_KEY": KEY})
    monkeypatch.setattr("sim_core.llm.keys._secrets", [])
    if changes.get("dated"):
        sweep(rule_game())
    work = scheduling.Work(lab.write(rule_game()), None, False, [], [], [], {})._replace(**changes)
    with pytest.raises(InputError, match=said) as refusal:
        scheduling.deploy(work, None, "@daily", "UTC")
    assert KEY not in str(refusal.value)


def test_deploy_names_the_variables_that_the_worker_lacks(monkeypatch):
    mine = ["AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "RAY_AUTH_TOKEN"]
    monkeypatch.setattr("os.environ", dict.fromkeys(mine, "set"))
    worker = Services(Access(1, ""), "", "", "", variables=["AWS_ACCESS_KEY_ID"])

    def notices(out, *flags, models=()):
        parameters = {"out": out, "flags": flags, "secrets": {"AWS_SECRET_ACCESS_KEY": "block"}}
        return "".join(scheduling._missing_variables(models, parameters, worker))

    assert notices("/out") == ""
    assert "lacks MINE, so" in notices("/out", models=[Model(model="openai/x", api_key_env="MINE")])
    assert "lacks AWS_ENDPOINT_URL, RAY_AUTH_TOKEN, so" in notices("s3://lab/a", "--ray-address=b")


def stored_schedule(version):
    """Return what `deploy` left in Prefect. A sample is never rewritten; a new format adds one."""
    return json.loads((SAMPLES / f"format-{version}" / "schedule.json").read_text())


# In a process of its own, because importing Prefect sets up logging and reads the user's profile.
TICK = """
import json, pkgutil, sys
from prefect.blocks.system import Secret
from prefect.logging import disable_run_logger

Secret.load = lambda block: Secret(value="held")
stored = json.loads(sys.argv[1])
flow = pkgutil.resolve_name(stored["entrypoint"])
parameters = flow.validate_parameters(stored["parameters"])
with disable_run_logger():
    state, newer = flow.fn(**parameters), flow.fn(**parameters | {"version": 99})
print(json.dumps([flow.name, state.name, newer.message]))
"""


@pytest.mark.parametrize("version", [1])
@pytest.mark.slow
def test_a_stored_schedule_ticks_and_a_newer_one_says_so(version, lab):
    stored = stored_schedule(version)
    stored["parameters"] |= {"file": str(lab.write(rule_game())), "out": str(lab.out)}
    stored["parameters"]["flags"] += ["--engine=local"]
    env = {"PREFECT_HOME": str(lab.folder / "prefect")}
    finished = lab.spawn(sys.executable, "-c", TICK, json.dumps(stored), env=env).finish()
    assert finished.code == 0, finished.err
    flow, state, refusal = finished.json
    assert (flow, state) == (stored["flow"], "Completed")
    (dated,) = lab.out.iterdir()
    assert len(digests_in(dated)) == 3
    assert "newer version" in refusal


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["killed", "paused", "edited since"])
def test_a_tick_first_finishes_the_dated_folder_that_the_last_one_left(stop, server, lab, sweep):
    game, left = model_game(server, steps=10), lab.out / "2026-01-31T020000Z"
    expected = sweep(game, out="clean").digests
    server.seen.clear()
    if stop == "killed":
        server.behaviour = lambda seen: by_prompt(seen, delay=0.2)
        lab.write(game)
        running = lab.start(out=left)
        running.until(lambda: len(server.seen) > 4)
        running.process.kill()
        wait_until(lambda: not running.survivors())
        server.behaviour = by_prompt
    else:
        sweep(game | {"budget": {"calls": 4}}, out=left)
    stored = stored_schedule(1)
    file = lab.write(game | {"seed": 1} if stop == "edited since" else game)
    stored["parameters"] |= {"file": str(file), "out": str(lab.out), "flags": ["--engine=local"]}
    env = {"PREFECT_HOME": str(lab.folder / "prefect")}
    finished = lab.spawn(sys.executable, "-c", TICK, json.dumps(stored), env=env).finish()
    assert finished.json[1] == "Completed", finished.err
    first, second = sorted(lab.out.iterdir())
    if stop == "edited since":
        assert [run["status"] for run in read_rows(first, "runs")] == ["paused"]
    else:
        assert digests_in(first) == digests_in(second) == expected
        assert len(server.seen) <= 20 + 20 + 2


def test_a_schedule_with_no_cron_line_or_tick_is_listed_in_words():
    schedule = {"name": "a", "cron": None, "next": None, "last": None, "out": "/b", "dated": False}
    assert scheduling._listing([schedule]).split()[-4:] == ["a", "none", "yet", "/b"]


def make_secret(stack, name, value):
    (kind,) = stack.read("block_types", block_types={"slug": {"any_": ["secret"]}})
    (schema,) = stack.read("block_schemas", block_schemas={"block_type_id": {"any_": [kind["id"]]}})
    ids = {"block_type_id": kind["id"], "block_schema_id": schema["id"]}
    stack.ask("POST", "block_documents/", name=name, data={"value": value}, **ids)


@pytest.mark.slow
@pytest.mark.xdist_group("stack")
def test_a_worker_fires_a_schedule_and_leaves_parquet(stack, server, lab, sweep, monkeypatch):
    game = model_game(server, name="drift", model={"api_key_env": "FROM_BLOCK"})
    monkeypatch.setenv("FROM_BLOCK", "another")
    expected = sweep(game | {"seed": 5}, out="inline").digests
    server.seen.clear()
    lab.write(game)
    make_secret(stack, "my-key", KEY)
    monkeypatch.setenv("SIMSWEEP_HOME", str(stack.home))

    options = {"dated": True, "set": {"seed": 5}, "secrets": {"FROM_BLOCK": "my-key"}}
    made = services.deploy(lab.file, "* * * * *", lab.out, timezone="Asia/Tokyo", **options)
    due = datetime.fromisoformat(made["next"])
    assert due.utcoffset() == due.astimezone(ZoneInfo("Asia/Tokyo")).utcoffset()

    def fired(*states):
        return [run for run in stack.flow_runs(lab) if run["state_type"] in states]

    # The first tick is brought forward, so as not to wait for the minute's end.
    wait_until(lambda: fired("SCHEDULED"), 120)
    first = stack.flow_runs(lab)[0]
    now = {"type": "SCHEDULED", "state_details": {"scheduled_time": datetime.now(UTC).isoformat()}}
    if datetime.fromisoformat(first["expected_start_time"]) - datetime.now(UTC) > timedelta(0, 10):
        stack.ask("POST", f"flow_runs/{first['id']}/set_state", state=now, force=True)
    wait_until(lambda: fired("RUNNING", "COMPLETED", "FAILED", "CRASHED"), 120)
    stack.ask("POST", f"deployments/{first['deployment_id']}/pause_deployment")
    wait_until(lambda: fired("COMPLETED", "FAILED", "CRASHED"), 400)

    (tick,) = fired("COMPLETED", "FAILED", "CRASHED")
    assert (tick["state_type"], tick["auto_scheduled"]) == ("COMPLETED", True), tick["state"]
    (folder,) = lab.out.iterdir()
    started = datetime.strptime(folder.name, "%Y-%m-%dT%H%M%S%z")
    assert abs(started - datetime.fromisoformat(tick["start_time"])) < timedelta(minutes=1)
    assert digests_in(folder) == expected
    stored = stored_schedule(tick["parameters"]["version"])
    assert tick["parameters"].keys() == stored["parameters"].keys()
    assert tick["name"].startswith("drift 20")
    tasks = {task["name"] for task in stack.of_flow_run("task_runs", tick)}
    assert tasks == {"pack 1", "compact", "summarise"}
    assert {seen.key for seen in server.seen} == {f"Bearer {KEY}"}
    files = [path for path in (*stack.home.rglob("*"), *folder.rglob("*")) if path.is_file()]
    assert not [path for path in files if KEY.encode() in path.read_bytes()]

    removed = services.undeploy("drift")
    assert (removed["next"], removed["last"]["state"]) == (None, "completed")
    assert "drift" not in [deployment["name"] for deployment in stack.read("deployments")]


@pytest.mark.slow
@pytest.mark.xdist_group("stack")
def test_plain_prefect_deploys_the_shipped_file(stack, server, lab):
    for name in ("deployments", "examples"):
        shutil.copytree(ROOT / name, lab.folder / name)
    script = 'eval "$("$0/simsweep" up --env)" && cd deployments && "$0/prefect" deploy --all'
    finished = lab.spawn("sh", "-c", script, Path(sys.executable).parent, env=stack.env).finish()
    assert finished.code == 0, finished

    found = [d for d in stack.read("deployments") if d["name"].startswith("free-riding")]
    assert len(found) == 2
    for deployment in found:
        stack.ask("POST", f"deployments/{deployment['id']}/pause_deployment")
        assert deployment["global_concurrency_limit"]["limit"] == 1
        assert deployment["concurrency_options"]["collision_strategy"] == "CANCEL_NEW"

    # The file is read at each tick, and a sweep that does not finish fails the flow run.
    paused = json.dumps(model_game(server, budget={"calls": 4}))
    (lab.folder / "examples/free-riding/experiment.yaml").write_text(paused)
    tick = stack.call(lab, "trigger", "free-riding-nightly", "--wait", "--json", expect=1).json
    assert (tick["state"], len(server.seen)) == ("failed", 4)
    assert re.search("budget.*1 paused.*results/free-riding-nightly", tick["message"], re.S)
