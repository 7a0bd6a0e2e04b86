"""Which transport and which server a request takes."""

import asyncio
import contextlib
import os
import subprocess
import sys

import pytest

from benchmarks.fake_model import Fail, FakeModel, by_prompt
from sim_core.errors import InputError
from sim_core.experiment.schema import Model
from sim_core.llm.direct import PROVIDERS, direct_address, is_same_as_litellm
from sim_core.llm.keys import variables_of
from sim_core.llm.routing import open_transport
from sim_core.llm.transport import Prompt, RequestFormat
from tests.support.experiments import model_game

NAMES = {
    "openai": "gpt-4o-mini",
    "cerebras": "llama3.1-8b",
    "deepseek": "deepseek-chat",
    "together_ai": "meta-llama/Llama-3.3-70B-Instruct-Turbo",
    "xai": "grok-4",
}
SCHEMA = {"type": "object", "properties": {"action": {"type": "integer", "minimum": 0}}}
TALK = [
    {"role": role, "content": f"Ça va, {role}?"} for role in ("system", "user", "assistant", "user")
]
PROMPTS = [
    Prompt(TALK[:2]),
    Prompt(TALK, SCHEMA | {"required": ["action"], "additionalProperties": False}),
    Prompt(TALK, {"anyOf": [SCHEMA]}),
    Prompt(TALK, None, [{"name": "look", "description": "Look.", "parameters": SCHEMA}]),
]


@pytest.fixture(autouse=True)
def no_providers_variables(monkeypatch):
    for name in [n for n in os.environ if n.lower().startswith(tuple(PROVIDERS))]:
        monkeypatch.delenv(name)


def send_all(model, prompts):
    async def send():
        transport, form = open_transport(model), RequestFormat(model)
        for prompt in prompts:
            await transport.send(form.body(prompt))
        await transport.close()

    asyncio.run(send())


@pytest.mark.parametrize(
    "name", [*(f"{p}/{NAMES.get(p, 'a/b')}" for p in PROVIDERS), "gpt-4.1", "openai/gpt-5-mini"]
)
def test_auto_sends_what_litellm_would(name, server):
    settings = {"model": name, "api_base": server.url, "max_tokens": 9}
    if "gpt-5" not in name:
        settings |= {"temperature": 0.5, "options": {"top_p": 0.9, "seed": 1}}
    assert is_same_as_litellm(Model(**settings))
    for transport in ("auto", "litellm"):
        send_all(Model(**settings, transport=transport), PROMPTS)
    sent = [(seen.body, seen.key) for seen in server.seen]
    assert sent[: len(PROMPTS)] == sent[len(PROMPTS) :]


@pytest.mark.parametrize(
    "provider", [name for name in PROVIDERS if PROVIDERS[name] and name != "openai"]
)
def test_a_providers_address_and_key_are_those_that_litellm_takes(provider, monkeypatch):
    from sim_core.llm.via_litellm import litellm

    monkeypatch.setenv(f"{provider.upper()}_API_KEY", "the key")
    model = Model(model=f"{provider}/{NAMES.get(provider, 'a/b')}")
    assert is_same_as_litellm(model)
    assert litellm.get_llm_provider(model.model)[2:] == ("the key", direct_address(model))


@pytest.mark.parametrize(
    ("settings", "variables"),
    [
        ({"model": "openai/o3"}, {}),
        ({"model": "openai/gpt-5-pro"}, {}),
        ({"model": "anthropic/claude-haiku-4-5"}, {}),
        ({"options": {"stop": ["x"]}}, {}),
        ({"options": {"api_version": "1"}, "api_base": "http://127.0.0.1:1/v1"}, {}),
        ({}, {"OPENAI_BASE_URL": "http://127.0.0.1:1/v1"}),
        ({}, {"OPENAI_API_KEY": ""}),
    ],
)
def test_whatever_litellm_may_change_is_left_to_it(settings, variables, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the key")
    assert is_same_as_litellm(Model(model="openai/gpt-4o-mini"))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert not is_same_as_litellm(Model(**{"model": "openai/gpt-4o-mini", **settings}))


def test_by_default_a_server_of_ones_own_is_called_without_importing_litellm(server):
    code = f"""
import asyncio, sys
from sim_core.experiment.schema import Model
from sim_core.llm.routing import open_transport
async def ask():
    transport = open_transport(Model(model="openai/fake", api_base="{server.url}"))
    await transport.send({{"messages": [{{"role": "user", "content": "Hi"}}]}})
    await transport.close()
asyncio.run(ask())
assert "litellm" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert len(server.seen) == 1


def test_only_a_system_message_that_comes_again_is_marked_for_anthropics_cache(server):
    other = [{"role": "system", "content": "Other."}, TALK[1]]
    prompts = [Prompt(TALK[:2]), Prompt(other), Prompt(TALK)]
    send_all(Model(model="anthropic/fake", api_base=server.root), prompts)
    marks = [seen.body["system"][-1].get("cache_control") for seen in server.seen]
    assert marks == [None, None, {"type": "ephemeral"}]


@pytest.fixture
def second():
    with contextlib.closing(FakeModel()) as model:
        yield model


def test_servers_share_the_load_and_change_no_result(server, second, sweep):
    alone = sweep(model_game(server, agents=10), out="alone")
    server.seen.clear()
    both = sweep(model_game(server, agents=10, model={"api_base": [server.url, second.url]}))
    assert both.digests == alone.digests
    assert len(server.seen) + len(second.seen) == 30
    assert min(len(server.seen), len(second.seen)) >= 10


@pytest.mark.usefixtures("quick_backoff")
@pytest.mark.parametrize("behaviour", [lambda seen: Fail(500), lambda seen: by_prompt(seen, 30)])
def test_a_server_covers_for_one_that_fails_or_hangs(behaviour, server, second, sweep):
    server.behaviour = behaviour
    model = {"api_base": [server.url, second.url], "timeout": 1}
    swept = sweep(model_game(server, agents=4, model=model))
    assert swept.column("decisions", "status") == ["ok"] * 12
    assert len(server.seen) == 2


@pytest.mark.parametrize(
    ("addresses", "said"),
    [
        ([], "give an address such as"),
        (["http://127.0.0.1:1/v1", "127.0.0.1:2"], "give an address such as"),
        (["http://127.0.0.1:1/v1", "http://me:secret@127.0.0.1:2/v1"], "no password"),
    ],
)
def test_each_of_several_addresses_is_checked(addresses, said, server, sweep):
    with pytest.raises(InputError, match=said):
        sweep(model_game(server, model={"api_base": addresses}))


def test_a_job_that_is_lent_a_key_is_lent_the_address_that_it_is_for(monkeypatch):
    lent = {"GATEWAY_KEY": "of-the-gateway", "OPENAI_BASE_URL": "http://127.0.0.1:1/v1"}
    for name, value in lent.items():
        monkeypatch.setenv(name, value)
    model = Model(model="openai/fake", api_key_env="GATEWAY_KEY")
    assert lent.items() <= variables_of([model]).items()
