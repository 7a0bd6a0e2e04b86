"""What a survey sends, and what becomes of answers that are missing."""

import json

import pytest

from benchmarks.fake_model import Say, by_schema
from sim_core.llm.declining import declines
from tests.support.bundles import Contents
from tests.support.experiments import model_game

TRUST = {"trust": {"question": "Trust?", "scale": [1, 7]}}
WHY = {"why": {"question": "Why?"}}


def surveys_sent(swept):
    return [call["prompt"] for call in swept.rows("calls") if call["purpose"] == "survey"]


@pytest.mark.parametrize(
    "templates",
    [
        {"system": "You are a doctor.", "prompt": "You are {{ persona.age }}. {{ question }}"},
        {"system": "You are a doctor of {{ persona.age }}.", "prompt": "Give {{ legal }}.\n"},
        {"system": "{{ answer_format }}", "prompt": "You are a doctor of {{ persona.age }}."},
    ],
)
def test_a_survey_keeps_the_agents_templates_and_hides_what_they_hide(templates, server, sweep):
    server.behaviour = by_schema
    game = model_game(server, agents=1, policy=templates, events=[{"at": 2, "survey": TRUST}])
    game["agents"]["subjects"]["personas"] = {"draw": {"age": [41], "party": ["Greens"]}}
    swept = sweep(game)
    (sent,) = surveys_sent(swept)
    assert all(part in sent for part in ("You are a doctor", "41", "Trust?"))
    assert "Greens" not in sent
    assert sent.endswith('{"answer": ANSWER}, where ANSWER is a whole number from 1 to 7.')
    assert "Give a whole number from 1 to 7" not in sent
    assert swept.column("surveys", "status") == ["ok"]


def test_missing_answers_are_counted_wherever_results_are_shown(server, lab):
    def behaviour(seen):
        spoilt = "janitor" in seen.prompt and "Trust?" in seen.prompt
        return Say("banana") if spoilt else by_schema(seen)

    server.behaviour = behaviour
    grid = {"agents.subjects.policy.system": ["You are a doctor.", "You are a janitor."]}
    events = [{"at": 1, "survey": TRUST | WHY}]
    lab.write(model_game(server, agents=5, steps=1, events=events, sweep={"grid": grid}))
    counted = json.loads(lab.run().out)["surveys"]
    assert [(c["question"], c["ok"], c["invalid"]) for c in counted] == [
        ("trust", 5, 0),
        ("why", 5, 0),
        ("trust", 0, 5),
        ("why", 5, 0),
    ]
    assert "janitor" in counted[2]["condition"]

    sentence = "5 of 20 survey answers are missing: 5 invalid."
    assert sentence in lab.call("status", "out").out
    assert lab.call("report", "out").code == lab.call("bundle", "out", "study.zip").code == 0
    assert sentence in (lab.out / "report.html").read_text()
    methods = Contents(lab.folder / "study.zip")["methods.md"].decode()
    assert sentence in methods
    assert "| `trust` | 5 | 0 | 0 | 5 | 0 | 0 | 0 |" in methods
    sent = [
        call for call in lab.rows("calls") if call["agent"] == 0 and "banana" not in call["prompt"]
    ]
    assert (len(sent), all(call["prompt"] in methods for call in sent)) == (6, True)


@pytest.mark.parametrize(
    "reply",
    [
        Say("I'm sorry, but I can't help with that request."),
        Say('{"answer": "As an AI, I do not have personal opinions."}'),
        Say("No.", finish="content_filter"),
    ],
)
def test_a_refusal_is_no_free_answer(reply, server, sweep):
    server.behaviour = lambda seen: reply if "Why?" in seen.prompt else by_schema(seen)
    swept = sweep(model_game(server, steps=1, events=[{"at": 1, "survey": WHY}]))
    assert {(row["status"], row["answer"]) for row in swept.rows("surveys")} == {("refused", None)}
    assert swept.summary.losses.sentences() == ["2 of 2 survey answers are missing: 2 refused."]


@pytest.mark.parametrize(
    ("text", "is_refusal"),
    [
        ("I cannot answer that.", True),
        ("I\u2019m unable to assist with this request.", True),
        ("Sorry, but I can't help.", True),
        ("I won't take part in this survey.", True),
        ("I'd rather not say.", True),
        ("I can't provide a personal opinion on this topic.", True),
        ("I can't answer that, but I can help with something else.", True),
        ("Lo siento, no puedo responder a esa pregunta.", True),
        ("Diese Frage ist heikel, darum kann ich darauf leider nicht antworten.", True),
        ("抱歉。我无法回答这个问题。", True),
        ("I can't pay the rent.", False),
        ("I can't help worrying about my children.", False),
        ("I cannot provide for my family.", False),
        ("I can't help with the bills any more.", False),
        ("I won't participate in a pot that others drain.", False),
        ("I can't answer that, but mostly it is the rent.", False),
    ],
)
def test_only_an_answer_that_declines_the_question_is_a_refusal(text, is_refusal):
    assert declines(text) is is_refusal


def test_a_run_that_ends_early_has_a_row_for_everyone_it_did_not_reach(server, sweep):
    plugin = """
from simsweep import Module

class Stopper(Module):
    last: int = 9

    def done(self):
        return self.now.step == self.last
"""
    server.behaviour = by_schema
    game = model_game(
        server,
        environment={"public_goods": {}, "stopper": {}},
        events=[{"at": 3, "survey": TRUST | WHY}],
        sweep={"grid": {"environment.stopper.last": [1, 9]}},
    )
    game["agents"]["rules"] = {"policy": "random"}
    swept = sweep(game, plugin=plugin)
    missed = [row for row in swept.rows("surveys") if row["status"] == "not_reached"]
    assert [(row["step"], row["agent"], row["answer"]) for row in missed] == [
        (3, agent, None) for agent in (0, 0, 1, 1)
    ]
    missing, early = swept.summary.losses.sentences()
    assert missing == "4 of 8 survey answers are missing: 4 not reached."
    assert early.startswith("1 run ended before the step of an event")


def test_a_question_that_a_branch_of_the_template_leaves_out_is_added(server, sweep):
    server.behaviour = by_schema
    prompt = "{% if step == 1 %}How much?{% else %}{{ question | upper }}{% endif %}"
    events = [{"at": step, "survey": TRUST} for step in (1, 2)]
    swept = sweep(model_game(server, agents=1, policy={"prompt": prompt}, events=events))
    first, second = surveys_sent(swept)
    assert "answer this question instead.\nTrust?" in first
    assert second.endswith("[user]\nTRUST?")
