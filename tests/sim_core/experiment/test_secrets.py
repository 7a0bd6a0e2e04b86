import json
import uuid

import pytest

from benchmarks.fake_model import Fail
from sim_core.errors import InputError
from simsweep.publishing import bundle
from tests.support.bundles import files_in
from tests.support.experiments import model_game, world_with

TOKEN = "9f8e7d6c5b4a39281706f5e4"
PASTED = "sk-proj-" + TOKEN


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"model": {"options": {"extra_headers": {"Helicone-Auth": TOKEN}}}}, "headers_env"),
        ({"model": {"options": {"headers": {"X-Gate": f"Bearer {TOKEN}"}}}}, "headers_env"),
        ({"model": {"options": {"vertex_credentials": json.dumps({"a": TOKEN})}}}, "a secret"),
        ({"model": {"options": {"vertex_credentials": {"a": TOKEN}}}}, "a secret"),
        ({"model": {"options": {"extra_body": {"byok": [{"apiKey": TOKEN}]}}}}, "a secret"),
        ({"model": {"options": {"aws_session_token": TOKEN}}}, "a secret"),
        ({"model": {"api_base": f"http://127.0.0.1:1/{TOKEN}/v1"}}, "api_base_env"),
        ({"model": {"api_base": f"http://127.0.0.1:1/{uuid.UUID(int=7**44)}/v1"}}, "api_base_env"),
        ({"model": {"options": {"extra_headers": {"X-Auth-Header": TOKEN}}}}, "headers_env"),
        ({"model": {"options": {"headers": {"X-Config": f'{{"api_key":"{TOKEN}"}}'}}}}, "secret"),
        ({"model": {"headers_env": {"X-Gate": PASTED}}}, "looks like a key"),
        ({"policy": {"system": f"Use {PASTED}."}}, "policy.system holds"),
        ({"events": [{"at": 1, "tell": f"It is of-ours-{TOKEN}"}]}, "events.0.tell holds"),
        ({"name": PASTED}, "name holds"),
        ({"sweep": {"grid": {"agents.subjects.policy.system": ["Hi", PASTED]}}}, "holds"),
        ({"sweep": {"table": "arms.csv"}}, "arms.csv: row 2"),
    ],
)
def test_a_secret_is_refused_before_anything_is_stored(
    changes, said, server, sweep, tmp_path, monkeypatch
):
    monkeypatch.setenv("LAB_API_KEY", f"of-ours-{TOKEN}")
    (tmp_path / "arms.csv").write_text(f"agents.subjects.policy.system\nHi\n{PASTED}\n")
    with pytest.raises(InputError, match=said) as refusal:
        sweep(model_game(server, **changes))
    assert TOKEN not in str(refusal.value)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("flag", ["--set", "--sweep"])
def test_a_key_in_a_flag_is_refused(flag, lab, server):
    lab.write(model_game(server))
    assert TOKEN not in lab.run(flag, f"agents.subjects.policy.system={PASTED}", expect=2).err


def test_harmless_names_pass(server, sweep):
    options = {
        "prompt_cache_key": "study-1",
        "thinking": {"budget_tokens": 100},
        "extra_body": {"eos_token": "</s>", "return_tokens_as_token_ids": True},
        "extra_headers": {"Idempotency-Key": "a", "HTTP-Referer": "https://example.org"},
    }
    address = f"{server.root}/openai/deployments/gpt4omini20240718eastus/v1"
    policy = {"system": "Take a risk-free task-2024-of-many-more-than-twenty-letters."}
    game = model_game(server, policy=policy, model={"options": options, "api_base": address})
    assert sweep(game).run["status"] == "done"


@pytest.mark.parametrize("transport", ["direct", pytest.param("litellm", marks=pytest.mark.slow)])
def test_secrets_from_the_environment_are_sent_and_never_stored(transport, lab, server, tmp_path):
    model = {"api_base": None, "api_base_env": "GATE", "headers_env": {"X-Gate": "PASS"}}
    lab.write(model_game(server, model=model | {"transport": transport}))
    env = {"GATE": f"{server.root}/a{TOKEN}/v1"}
    assert "headers_env.X-Gate: the environment variable PASS" in lab.run(env=env, expect=2).err

    env["PASS"], answer = f"Bearer b{TOKEN}", server.behaviour
    server.behaviour = lambda seen: Fail(400, f"No route for a{TOKEN} and b{TOKEN}.")
    assert TOKEN not in lab.run(env=env, expect=2).err
    assert TOKEN not in repr(files_in(lab.out))
    server.behaviour = answer
    lab.run(env=env)
    assert server.seen[-1].headers["x-gate"] == env["PASS"]
    assert TOKEN not in repr(files_in(lab.out))
    bundle(lab.out, tmp_path / "study.zip")


def test_a_key_that_a_plugin_puts_into_a_prompt_is_not_sent(server, sweep, monkeypatch):
    monkeypatch.setenv("LAB_API_KEY", TOKEN)
    plugin = world_with("    def rules(self):\n        return os.environ['LAB_API_KEY']")
    swept = sweep(model_game(server, environment="world"), plugin=plugin)
    assert "holds a key" in swept.run["error"]
    assert server.seen == []
