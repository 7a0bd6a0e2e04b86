"""A real model, SmolLM2-135M-Instruct, served by llama.cpp. The first use downloads both."""

import contextlib
import json
import os
from pathlib import Path

import httpx
import pytest

from sim_core.tether import Tethered, free_port
from tests.support.command import ROOT, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def small_model(tmp_path_factory):
    cache = (
        Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "simsweep-small-model"
    )
    log, port = tmp_path_factory.mktemp("model") / "log", free_port()
    command = ["bash", str(Path(__file__).with_name("serve")), str(cache), str(port)]

    def healthy():
        assert server.alive, log.read_text()
        with contextlib.suppress(httpx.HTTPError):
            return httpx.get(f"http://127.0.0.1:{port}/health").is_success

    with (
        log.open("wb") as output,
        contextlib.closing(Tethered(command, env=os.environ, output=output)) as server,
    ):
        wait_until(healthy, 900)
        yield f"http://127.0.0.1:{port}/v1"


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
    ]
    # So small a model may take the whole lake at once, or ramble past max_tokens.
    lenient = [
        "environment.commons.collapse_below=0",
        "agents.fishers.policy.max_invalid=1",
        "events.0.at=2",
    ]
    lab.run(*(f"--set={change}" for change in small + lenient))
    assert (len(lab.rows("decisions")), len(lab.rows("surveys"))) == (6, 3)
    assert any(row["action"] is not None for row in lab.rows("decisions"))
    assert all(1 <= row["answer_value"] <= 5 for row in lab.rows("surveys"))
    assert all(call["with_schema"] for call in lab.rows("calls"))
    said = [use for use in lab.rows("tool_calls") if use["status"] == "ok"]
    assert len(said) == len(lab.rows("chat_messages"))
