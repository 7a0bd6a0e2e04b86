"""A real model, SmolLM2-135M-Instruct, served by llama.cpp. The first use downloads both."""

import contextlib
import json
import math
import os
import sys
from pathlib import Path

import httpx
import pytest

from sim_core.child_process import Tethered, free_port
from tests.support.bundles import Contents
from tests.support.command import ROOT, wait_until
from tests.support.societies import ULTIMATUM, ultimatum

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("small_model")]


@pytest.fixture(scope="module")
def servers():
    """Holds the server between tests, unless one has stopped it."""
    with contextlib.ExitStack() as stack:
        stack.url = None
        yield stack


@pytest.fixture
def small_model(servers, tmp_path):
    if servers.url:
        return servers.url
    cache = (
        Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "simsweep-small-model"
    )
    log, port = tmp_path / "model.log", free_port()
    command = ["bash", str(Path(__file__).with_name("serve")), str(cache), str(port)]

    def healthy():
        assert server.alive, log.read_text()
        with contextlib.suppress(httpx.HTTPError):
            return httpx.get(f"http://127.0.0.1:{port}/health").is_success

    with log.open("wb") as output:
        # Its threads spin while they wait for each other, and other tests share the cores.
        server = Tethered(command, env={**os.environ, "LLAMA_ARG_THREADS": "1"}, output=output)
    servers.callback(server.close)
    servers.callback(setattr, servers, "url", None)
    wait_until(healthy, 900)
    servers.url = f"http://127.0.0.1:{port}/v1"
    return servers.url


@pytest.fixture
def example(lab, small_model):
    text = (ROOT / "examples/model-agents/experiment.yaml").read_text()
    lab.write(text.replace("http://127.0.0.1:8080/v1", small_model))


def test_a_sweep_runs_through_prefect_ray_and_litellm(lab, example):
    finished = lab.run("--set", "models.main.price={input: 1, output: 2}", engine="ray").json
    assert finished["runs"]["done"] == 4
    last_calls = {(c["run_id"], c["step"], c["agent"]): c for c in lab.rows("calls")}
    decided = [d for d in lab.rows("decisions") if d["group"] == "subjects"]
    assert len(decided) == len(last_calls) == 4 * 3 * 3
    for decision in decided:
        call = last_calls[decision["run_id"], decision["step"], decision["agent"]]
        assert decision["action_value"] == json.loads(call["reply"])["action"]
        assert call["with_schema"]
        assert call["input_tokens"] > 50
        assert call["cost_usd"] == pytest.approx(
            (call["input_tokens"] + 2 * call["output_tokens"]) / 1e6
        )


def test_a_real_servers_overlong_prompt_fails_the_run(lab, example):
    flags = ["--set", f"agents.subjects.policy.prompt={'one two ' * 5000}", "--set", "replicates=1"]
    assert lab.run(*flags, expect=1).json["spent"]["calls"] == 6
    assert all("prompt is too long" in run["error"] for run in lab.rows("runs"))


def test_agents_discuss_a_commons_with_tools_and_answer_a_survey(lab, small_model):
    text = (ROOT / "examples/fishery-talks/experiment.yaml").read_text()
    lab.write(text.replace("http://127.0.0.1:8080/v1", small_model))
    small = [
        "steps=2",
        "replicates=1",
        "agents.fishers.count=3",
        "agents.fishers.policy.tools=[say]",
        "hypotheses={}",
        "models.default.max_tokens=200",
    ]
    # So small a model may take the whole lake at once, or ramble past max_tokens.
    lenient = [
        "environment.commons.collapse_below=0",
        "agents.fishers.policy.max_invalid=1",
        "events.1.at=2",
    ]
    lab.run(*(f"--set={change}" for change in small + lenient))
    assert (len(lab.rows("decisions")), len(lab.rows("surveys"))) == (6, 3)
    assert any(row["action"] is not None for row in lab.rows("decisions"))
    assert all(1 <= row["answer_value"] <= 5 for row in lab.rows("surveys"))
    assert all(call["with_schema"] for call in lab.rows("calls"))
    said = [use for use in lab.rows("tool_calls") if use["status"] == "ok"]
    assert len(said) == len(lab.rows("chat_messages"))


def test_an_agent_of_ones_own_plans_and_reflects_and_resumes_after_a_kill(lab, small_model):
    folder = ROOT / "examples/own-agent"
    text = (folder / "experiment.yaml").read_text().replace("http://127.0.0.1:8080/v1", small_model)
    lab.write(text, planner=(folder / "planner.py").read_text())
    # So small a model leaves about 1 plan in 20 blank. Of four, one will be usable.
    changes = [
        "steps=2",
        "replicates=1",
        "agents.subjects={count: 2, policy: {type: planner, max_invalid: 1}}",
        "sweep=null",
    ]
    flags = [f"--set={change}" for change in (*changes, "models.default.transport=direct")]
    running = lab.start(*flags)
    running.until(lambda: any(lab.out.glob("store/journal/*/*")), 300)
    running.process.kill()
    running.finish()
    finished = lab.run(*flags).json
    assert {call["purpose"] for call in lab.rows("calls")} == {"plan", "decide", "reflect"}
    statuses = [decision["status"] for decision in lab.rows("decisions")]
    assert len(statuses) == 4 > statuses.count("invalid")
    assert finished["new_model_calls"] < finished["model_calls"]
    assert lab.call("replay", "out", "--trust").code == 0


def test_an_ultimatum_is_played_and_resumes_after_a_kill_in_mid_conversation(lab, small_model):
    # About 1 offer in 8 is above 100. Of six, one will be usable.
    lab.write(ultimatum(pairs=3, url=small_model), plugin=ULTIMATUM)
    flags = ["--set=models.default.max_tokens=120"]
    flags += [f"--set=agents.{group}.policy.max_invalid=1" for group in ("proposers", "responders")]
    running = lab.start(*flags)
    running.until(lambda: any(lab.out.glob("store/journal/*/*")), 300)
    running.process.kill()
    running.finish()
    finished = lab.run(*flags).json
    assert {turn["name"] for turn in lab.rows("turns") if turn["answer"]} == {"offer", "reply"}
    assert finished["new_model_calls"] < finished["model_calls"]
    assert lab.call("replay", "out", "--trust").code == 0


def test_a_pilot_foretells_the_cost_and_the_bundle_replays_elsewhere(lab, example, servers):
    changes = [
        "replicates=10",
        "steps=2",
        "agents.subjects.count=1",
        "models.main.price={input: 1, output: 4}",
        "models.main.transport=direct",
    ]
    flags = [f"--set={change}" for change in changes]
    line = ["plan", lab.file, "--out=out", "--engine=local", "--json", *flags]
    blind, piloted = lab.call(*line).json, lab.call(*line, "--pilot=2").json
    final = lab.run(*flags).json
    print(f"Without a pilot: {blind}\nWith one: {piloted}\nIn the end: {final}")
    assert (piloted["runs"], final["runs"]["reused"]) == (18, 2)
    assert piloted["total_cost_usd"] == pytest.approx(final["cost_usd"], rel=0.15)
    low, high = blind["ranges"]["cost_usd"]
    assert low < final["cost_usd"] < high

    (elsewhere := lab.folder / "elsewhere").mkdir()
    file = elsewhere / "study.zip"
    assert lab.call("bundle", "out", file).code == 0
    digests = lab.digests()
    servers.close()
    lab.out.rename(lab.folder / "gone")
    uv, venv = Path(sys.executable).with_name("uv"), elsewhere / "venv"
    pins = ["--constraint", ROOT / "requirements.lock"]
    for step in (["venv", "-p", sys.executable, venv], ["pip", "install", "-p", venv, *pins, ROOT]):
        finished = lab.spawn(uv, *step).finish(900)
        assert finished.code == 0, finished.err
    replayed = lab.spawn(venv / "bin/simsweep", "replay", file, "--json").finish()
    assert (replayed.code, replayed.json["runs"]["whole"]) == (0, 20), replayed.err
    contents = Contents(file)
    assert {run["run_id"]: run["digest"] for run in contents.rows("runs")} == digests

    def alter(entries):
        entries[-1]["reply"]["text"] += " "
        return entries

    contents.change_journal(alter)
    altered = lab.spawn(
        venv / "bin/simsweep", "replay", contents.save(redo_checksums=True)
    ).finish()
    assert altered.code == 1
    assert "step 2, agent 0" in altered.err


def test_a_vignette_study_takes_two_commands(lab, small_model):
    text = (ROOT / "examples/vignette/experiment.yaml").read_text()
    assert len(text.splitlines()) < 25
    lab.write(text.replace("http://127.0.0.1:8080/v1", small_model))
    lab.run("--set", "people.count=16")
    rows = lab.call("compare", "out", "--metric=support", "--by=job", "--json").json
    assert [(row["level"], row["n"]) for row in rows] == [("janitor", 8), ("doctor", 8)]
    assert all(1 <= row["mean"] <= 7 for row in rows)


def one_decision(url, policy, agents, **settings):
    model = {"model": "openai/smollm2", "api_base": url, "transport": "direct", "max_tokens": 50}
    return {
        "steps": 1,
        "environment": {"matrix_game": {"actions": ["no", "yes"]}},
        "agents": {"all": {"count": agents, "policy": {"type": "llm", **policy}}},
        "models": {"main": model | settings},
    }


def test_probabilities_are_read_inside_a_real_servers_json(sweep, small_model):
    swept = sweep(one_decision(small_model, {"sampling": "probabilities"}, 1000))
    assert swept.run["error"] is None
    assert all(0 < p < 1 for p in swept.column("probabilities", "probability"))
    assert set(swept.column("decisions", "action")) == {"no", "yes"}


def test_actions_drawn_from_probabilities_agree_with_300_ordinary_calls(sweep, small_model):
    # A bare label takes two tokens, where this model's JSON takes 16 and the test many minutes.
    # By default, llama.cpp draws at a temperature of 0.8, and never an unlikely token.
    options = {"grammar": 'root ::= [Nn] "o" | [Yy] "es"', "top_p": 1, "min_p": 0}
    settings = {"response_schema": False, "temperature": 1, "options": options}
    prompt = {"system": "", "prompt": "Is it raining? Answer yes or no.", "max_outside": 0.9}

    def share_of_yes(sampling, agents):
        experiment = one_decision(small_model, prompt | {"sampling": sampling}, agents, **settings)
        swept = sweep(experiment, out=sampling)
        assert swept.run["error"] is None
        assert set(swept.column("decisions", "status")) == {"ok"}
        return swept.column("decisions", "action").count("yes") / agents, len(swept.rows("calls"))

    drawn, few = share_of_yes("probabilities", 20_000)
    assert 0.05 < drawn < 0.95  # Or any way of drawing would agree.
    asked, many = share_of_yes("replies", 300)
    print(f"yes: {drawn:.3f} drawn from {few} call, and {asked:.3f} in {many} ordinary ones")
    assert (few, many) == (1, 300)
    assert asked == pytest.approx(drawn, abs=4 * math.sqrt(drawn * (1 - drawn) / 300))
