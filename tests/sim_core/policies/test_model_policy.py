import json
import random
import signal
import textwrap

import pytest

import simsweep
from benchmarks.fake_model import Say, by_schema
from sim_core.errors import InputError
from sim_core.forecast.forecast import forecast
from sim_core.publishing.replay import replay
from sim_core.resolve.reading import resolve
from sim_core.store.disk import Folder
from simsweep import Choice, ModelPolicy, NoAnswer, Number, Structured, Text, together
from simsweep.testing import ScriptedModel, check_policy
from tests.support.command import ROOT
from tests.support.experiments import model_game

PLANNER = (ROOT / "examples/own-agent/planner.py").read_text()


def mine(choose, rest=""):
    """Return the source of the policy `mine`."""
    return f"""
import asyncio
import simsweep
from simsweep import *

class Mine(ModelPolicy):
    async def choose(self, agent, seen):
{textwrap.indent(textwrap.dedent(choose).strip(), " " * 8)}

{textwrap.indent(textwrap.dedent(rest), " " * 4)}
"""


@pytest.fixture
def game(server):
    server.behaviour = by_schema

    def game(kind="mine", policy=None, **changes):
        return model_game(server, policy={"type": kind, **(policy or {})}, **changes)

    return game


def test_a_planner_has_its_own_purposes_and_is_planned_forked_and_replayed(
    game, server, sweep, tmp_path
):
    arms = {"rich": [{"set": {"environment.public_goods.multiplier": 1.9}}]}
    game = game("planner", fork={"at": 3, "arms": arms})
    swept = sweep(game, plugin=PLANNER)
    assert swept.column("runs", "status") == ["done", "done"]
    assert len(server.seen) == 2 * 3 * (3 + 1)
    assert set(swept.column("calls", "purpose")) == {"plan", "decide", "reflect"}
    assert sum(span["name"].startswith("call") for span in swept.rows("spans")) == 24
    assert '{"answer": ANSWER}' in server.seen[0].body["messages"][0]["content"]
    assert "Your lesson so far: Hello." in server.seen[-5].prompt

    plan = resolve(tmp_path / "experiment.yaml").plan
    assert forecast(plan, Folder(tmp_path / "new"), workers=1, local=True).total.calls.likely == 24
    shown = simsweep.show(swept.out, swept.rows("runs")[0]["run_id"], step=1, agent=0)
    assert [call["purpose"] for call in shown["moments"][0]["calls"]] == [
        "plan",
        "decide",
        "reflect",
    ]
    simsweep.bundle(swept.out, tmp_path / "study.zip")
    assert replay(str(tmp_path / "study.zip"), trust=True).identical


@pytest.mark.slow
def test_killed_between_its_two_calls_it_repeats_none_that_was_journaled(game, server, lab):
    lab.write(game("planner", agents=1, plugins=["planner.py"]), planner=PLANNER)
    lab.run(out="clean")
    server.seen.clear()
    server.behaviour = lambda seen: Say("", delay=60) if seen.number == 4 else by_schema(seen)
    running = lab.start()
    running.until(lambda: len(server.seen) == 5)
    running.process.send_signal(signal.SIGKILL)
    running.finish()
    lab.run()
    assert lab.digests() == lab.digests("clean")
    assert len(server.seen) == 9 + 1
    assert server.seen[4].body == server.seen[5].body


PANEL = mine("""
    async def opinion(model):
        first = await self.generate(agent, f"Agent {agent}, think.", answer=Text(), model=model)
        return await self.generate(agent, f"{agent} {model}: {first}", model=model)

    pair = together(opinion("main"), opinion("other"))
    both, (third,) = await together(pair, together(opinion("main")))
    return max(*both, third)
""")


def test_calls_side_by_side_to_two_models_do_not_depend_on_timing(game, server, sweep, tmp_path):
    game = game()
    game["models"]["other"] = game["models"]["main"] | {"model": "openai/other"}
    digests = []
    for rng in map(random.Random, range(2)):
        server.behaviour = lambda seen, rng=rng: Say(by_schema(seen).text, delay=rng.random() / 20)
        swept = sweep(game, plugin=PANEL, out=f"out{len(digests)}")
        digests.append(swept.digests)
    assert digests[0] == digests[1]
    assert server.peak_in_flight == 6
    calls = {model: usage.calls for model, usage in swept.summary.models.items()}
    assert calls == {"openai/fake": 24, "openai/other": 12}
    plan = resolve(tmp_path / "experiment.yaml").plan
    needs = forecast(plan, Folder(tmp_path / "new"), workers=1, local=True).models
    assert {model: need.calls.likely for model, need in needs.items()} == calls

    game["models"]["other"]["temperature"] = 0.5
    assert sweep(game, plugin=PANEL, out="out1").digests.keys().isdisjoint(digests[0])


@pytest.mark.parametrize(
    ("on_invalid", "action", "status"),
    [("abstain", None, "invalid"), ({"action": 3}, "3", "fallback")],
)
def test_no_answer_that_leaves_choose_is_dealt_with_by_on_invalid(
    on_invalid, action, status, game, server, sweep
):
    server.behaviour = lambda seen: Say("")
    policy = {"on_invalid": on_invalid, "max_invalid": 1, "retries": 1}
    swept = sweep(game("planner", policy, agents=1, steps=1), plugin=PLANNER)
    assert [(d["action"], d["status"]) for d in swept.rows("decisions")] == [(action, status)]
    assert swept.column("calls", "purpose").count("plan") == 2
    assert "1 time, an agent's reflection on a step got no usable reply" in swept.page


@pytest.mark.parametrize(
    ("choose", "said"),
    [
        ("await asyncio.sleep(0)", "simsweep.together(a(), b())"),
        ("await asyncio.sleep(0.01)", "simsweep.together(a(), b())"),
        ("await asyncio.gather(self.generate(agent, 'Hi'))", "simsweep.together(a(), b())"),
        ("return self.generate(agent, 'Hi')", "Write `await self.generate(...)`"),
        ("self.generate(agent, 'Hi')\nreturn 1", "Write `await self.generate(...)`"),
        ("self.note()\nreturn 1", "Write `await self.note(...)`"),
        ("together()\nreturn 1", "Write `await together(...)`"),
        ("return await self.generate(agent, f'{self.generate(agent, 1)}')", "Write `await`"),
        ("await together([self.generate(agent, 'Hi')])", "together(*calls)"),
        ("await together(await self.generate(agent, 'Hi'))", "without `await`"),
        ("await self.generate(agent, 'Hi', model='mian')", "no 'mian'. Its models are main"),
        ("await self.generate('Hi', agent)", "one of the group's agents first"),
        ("await self.generate(agent, 'Hi', answer=str)", "such as Text()"),
        ("await self.generate(agent, ['Hi'])", "list of messages"),
        ("return 21", "choose returned 21 for agent 0"),
        (
            "while True:\n  try: await self.generate(agent, 'Hi')\n  except BaseException as e:\n"
            "    if type(e) is GeneratorExit: raise",
            "limit of 100 times in step 1",
        ),
    ],
)
def test_a_mistake_fails_the_run_and_says_what_to_write(choose, said, game, sweep):
    plugin = mine(choose, "async def note(self): pass")
    assert said in sweep(game(agents=1), plugin=plugin).run["error"]


@pytest.mark.parametrize(
    ("plugin", "policy", "said"),
    [
        (mine("pass").replace("async def", "def"), {}, "Write `async def choose`"),
        (mine("pass", "def reflect(self, agent, outcome): pass"), {}, "`async def reflect`"),
        (mine("pass", "async def setup(self): pass"), {}, "Write `def setup`"),
        (mine("pass").replace("(ModelPolicy)", "(AgentPolicy)"), {}, "subclass ModelPolicy"),
        (mine("pass"), {"model": "mian"}, "no 'mian'. Did you mean 'main'"),
        (mine("pass", "ask: simsweep.Template = '{{ mood }}'"), {}, "no variable 'mood'"),
    ],
)
def test_a_policy_that_cannot_work_is_refused(plugin, policy, said, game, sweep):
    with pytest.raises(InputError, match=said):
        sweep(game(policy=policy), plugin=plugin)


def test_its_agents_use_tools_and_are_told_and_surveyed(game, server, sweep):
    def behaviour(seen):
        uses = [("balance", {})] if "tools" in seen.body and not seen.turn else []
        return Say(None if uses else '{"answer": 2}' if "Mood?" in seen.prompt else "4", tools=uses)

    server.behaviour = behaviour
    events = [{"at": 1, "tell": "It rains."}]
    events += [{"at": 1, "survey": {"mood": {"question": "Mood?", "scale": [1, 3]}}}]
    game = game(policy={"tools": True}, agents=1, steps=1, events=events)
    game["environment"]["ledger"] = {}
    game["agents"]["subjects"]["personas"] = {"draw": {"job": ["baker"]}}
    plugin = mine("return await self.generate(agent, f'You are: {self.persona(agent)}')")
    swept = sweep(game, plugin=plugin)
    assert (swept.column("surveys", "answer"), swept.column("decisions", "action")) == (
        ["2"],
        ["4"],
    )
    assert swept.column("tool_calls", "tool") == ["balance"]
    assert [("It rains." in s.prompt, "job: baker" in s.prompt) for s in server.seen] == [
        (True, True)
    ] * 3


def test_a_plugin_may_have_the_name_of_a_later_built_in(sweep):
    plugin = "from simsweep import *\nclass Reflective(AgentPolicy):\n choose = lambda *given: 3"
    game = {
        "steps": 1,
        "environment": "public_goods",
        "agents": {"all": {"count": 2, "policy": "reflective"}},
    }
    assert sweep(game, plugin=plugin).column("decisions", "action") == ["3", "3"]


class Haggler(ModelPolicy):
    def setup(self):
        self.history = []

    async def choose(self, agent, seen):
        form = Structured({"say": Text(5), "offer": Number(0, 20)})
        try:
            self.history.append(await self.generate(agent, "Offer.", answer=form, purpose="offer"))
        except NoAnswer:
            return 0
        talk = [{"role": "system", "content": str(self.history)}]
        (sure,) = await together(self.generate(agent, talk, answer=Choice(["yes", "no"])))
        return int(self.history[-1]["offer"]) if sure == "yes" else None


def test_check_policy_plays_a_script_and_returns_the_decisions():
    offers = [{"answer": {"say": "Too long", "offer": 9}}, {"answer": {"say": "Hi", "offer": 7.5}}]
    model = ScriptedModel({"offer": offers, "decide": "yes"})
    rows = check_policy(Haggler, agents=1, steps=2, model=model).to_pylist()
    assert [(row["action"], row["status"]) for row in rows] == [("7", "repaired")] * 2
    assert [call.purpose for call in model.calls] == ["offer", "offer", "decide"] * 2
    assert "{'say': 'Hi', 'offer': 7.5}" in model.calls[-1].prompt

    rows = check_policy(Haggler, agents=1, steps=1, model=ScriptedModel(["No."])).to_pylist()
    assert rows[0]["action"] == "0"


class Forgetful(Haggler):
    def get_state(self):
        return {}

    def set_state(self, state):
        pass


class Erratic(simsweep.AgentPolicy):
    def choose(self, agent, seen, rng):
        return random.SystemRandom().randrange(21)


@pytest.mark.parametrize(("policy", "said"), [(Forgetful, "after step 1"), (Erratic, "two runs")])
def test_check_policy_finds_a_breach(policy, said):
    with pytest.raises(AssertionError, match=said):
        check_policy(policy, model=ScriptedModel({"decide": "yes"}))


@pytest.mark.parametrize("policy", ["llm", "reflective", "random", "conditional_cooperator"])
def test_the_built_in_policies_pass(policy):
    assert len(check_policy(policy, personas={"draw": {"job": ["baker", "smith"]}})) == 12


def test_a_reflective_agent_reads_its_notes_and_recalls_what_bears_on_them():
    def script(call):
        if call.purpose == "decide":
            return {"action": 17 if call.step == 2 else 1}
        return json.dumps({"answer": "Why 17?" if call.step == 9 else f"Note {'x' * call.step}."})

    model = ScriptedModel(script)
    check_policy("reflective", {"history": 2, "recall": 1}, agents=1, steps=10, model=model)
    ninth, tenth = (c.prompt for c in model.calls if c.purpose == "decide" and c.step > 8)
    assert (
        "Your private notes:\nNote xxxxxxxx.\n\nEarlier steps that come to mind:\nStep 6:" in ninth
    )
    assert "Why 17?\n\nEarlier steps that come to mind:\nStep 2: you chose 17" in tenth
    assert "Your recent steps:\nStep 8:" in tenth
