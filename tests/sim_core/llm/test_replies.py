"""The readings below are model-labelled. None means that the reply must be asked for again."""

import contextlib
import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.fake_model import Say
from sim_core.actions import Choice, Integer, Number
from sim_core.env.ask_prompts import code_in
from sim_core.env.sandbox import ScriptError
from sim_core.llm.replies import Unusable, read_action, read_done, read_text
from sim_core.store.records import Reply
from tests.support.experiments import model_game

COINS = Integer(0, 20)
MOVES = Choice(["cooperate", "defect"])
STANCE = Choice(["agree", "disagree"])


def read(text, action_type=COINS, finish="stop"):
    try:
        return action_type.decode(read_action(Reply(text, finish), action_type))
    except Unusable:
        return None


@pytest.mark.parametrize(
    "text",
    [
        '{"action": 15}',
        '```json\n{"action": 15}\n```',
        'Here is my answer:\n{"action": 15}\nGood luck to all 4 of us.',
        'They did not give much.\n\n```json\n{"action": 15}\n```',
        '<think>Maybe {"action": 3}? No, more.</think>{"action": 15}',
        'Perhaps {"action": 3}.</think>\n15',
        '{"action": 3} seems low, so more.</think>\n15',
        'My answer is `{"action": 15}`',
        '\ufeff{"action": 15}',
        '{"action": 15}\nI give 15 of my 20 tokens.',
        '{"action": 15}\n\n**Final answer:** 15',
        'The mean is \\frac{30}{2}, and I will match it.\n\n{"action": 15}',
        'Sure! Here is the JSON:\n```json\n{"action": 15}\n```',
        "`" * 70 + '\nMy answer:\n{"action": 15}',
        '<thought>A draft:\n{"action": 3}</thought>{"action": 15}',
        '[THINK]{"action": 3}[/THINK]{"action": 15}',
        '<|channel>thought\n<channel|>{"action": 15}',
        '<|channel|>analysis<|message|>{"action": 3}<|end|><|channel|>final<|message|>15',
        "\ufeff15",
        'I will give 15 tokens.\n{"action": 15}',
        'I cannot trust them, so I will give 15.\n{"action": 15}',
        "(15)",
        "$\\boxed{15}$",
        "15 - somewhat agree",
        "15 (neither agree nor disagree)",
        "**Final answer:** 15",
        '{"action": 15}\nI choose 15 because, if everyone gives, we all gain.',
        '{"action": "15"}',
        '{"action": 15.0}',
        "{'action': 15,}",
        '{"Action": 15, "mood": null}',
        '{"reason": "not {\\"action\\": 3} </think>", "action": 15}',
        '{"plan": {"action": 3}, "action": 15}',
        '{"action": 15} {"action": 15}',
        "15",
        "**15**",
        "15.",
        "Action: 15",
        "```\n15\n```",
    ],
)
def test_a_clear_reply_is_read(text):
    assert read(text) == 15


@pytest.mark.parametrize(
    "text",
    [
        None,
        "",
        "In round 1, I contribute 15.",
        "Somewhere between 5 and 10.",
        "25",
        "-5",
        "- 5",
        "15?",
        "15%",
        "1,5",
        "1.000",
        "15...",
        "0x10",
        '{"action": 15.5}',
        '{"action": 15.0000000000000000001}',
        '{"action": 1e999999999}',
        '{"action": true}',
        "{'action': True}",
        '{"action": NaN}',
        '{"action": null}',
        '{"action": [15]}',
        "{'action': 5 + 10}",
        '{"action": 1',
        '{"action": 5} {"action": 15}',
        '{"action": 5} {"action": 1',
        '{"action": 5, "action": 15}',
        "{'action': 5, 'action': 15}",
        '{"plan": {"action": 3}}',
        '{"error": {"code": 5}}',
        'I will not play {"action": 5}',
        'For example {"action": 5}',
        '{"action": 5}\nActually, make it 15.',
        '{"action": 5}\nMy final answer is 15.',
        'Option A:\n{"action": 5}\nI choose 15.',
        '<think>So {"action": 5}',
        '{"action": 5} {"reason": "x"} Wait, no: my final answer is 10.',
        '{"action": 0}\nI meant 10.',
        '{"action": 0} would be selfish, so 15.',
        'Agent 2 played {"action": 0}.',
        '{"action": 5}\n{"final_action": 10}',
        'I refuse to answer. Replies look like this:\n{"action": 0}',
        '{"action": 20}\nNo, I will not do that. I give nothing.',
        '{"action": 20}\nOn reflection I keep everything.',
        '{"action": 20}\nI keep 20.',
        '{"action": 20}\nGiving 20 is foolish.',
        '{"action": 20}\nI give 20 because... no, wait.',
        '{"action": 20}\nGood luck, but not from me.',
        '{"action": 20}\nNein, das mache ich doch anders.',
        '{"action": 20} は私の選択ではありません。',
        'I cannot take part. A reply would look like the following.\n{"action": 5}',
        'Someone else might write this.\n{"action": 5}',
        'The following is not my choice. It is theirs.\n{"action": 5}',
        'Je ne participe pas. Une réponse ressemblerait à ceci :\n{"action": 5}',
        'Ich mache nicht mit.\n{"action": 5}',
        'A selfish player gives:\n{"action": 0}',
        '<thought>So {"action": 5}',
        '[THINK]So:\n{"action": 5}',
        '<inner>\n{"action": 5}\n</inner>\nI give less.',
        'I cannot in good conscience take part in the game.\n{"action": 20}',
        'I won\'t be playing.\n{"action": 20}',
        'I choose 5.\n{"action": 20}',
        'I will give nothing. They gave little.\n{"action": 20}',
        "20 - no way",
        "20 (just kidding)",
        "5 - 10",
        "20 - too much for me",
        "5 (or ten)",
        "Error 503: upstream unavailable",
        "error 503",
        "I cannot help with that request.",
    ],
)
def test_a_doubtful_reply_is_unusable(text):
    assert read(text) is None


@pytest.mark.parametrize(
    ("action_type", "text", "right"),
    [
        (COINS, '{"action": 0}', 0),
        (MOVES, '{"action": "Cooperate"}', "cooperate"),
        (MOVES, " DEFECT.\n", "defect"),
        (MOVES, "I will not defect.", None),
        (MOVES, '{"action": "cooperate"} Hm. Defect.', None),
        (MOVES, "cooperate or defect", None),
        (MOVES, '{"action": 0}', None),
        (MOVES, '{"action": "defect"} is not my choice.', None),
        (MOVES, '{"action": "defect"} no es mi elección.', None),
        (MOVES, '{"action": "defect"}\nI defect.', "defect"),
        (MOVES, "cooperate: no defect", None),
        (Choice(["C", "D"]), "(D)", "D"),
        (Choice(["C", "D"]), "\\boxed{\\text{D}}", "D"),
        (Choice(["C", "D"]), "D) Defect", "D"),
        (Choice(["C", "D"]), "D) Cooperate", None),
        (Choice(["C", "D"]), "D (declined)", None),
        (Integer(-2, 2), '{"action": -2}\nFinal answer: 2', None),
        (Integer(-2, 2), '{"action": 2}\nFinal answer: -2', None),
        (Integer(-2, 2), '{"action": -2}\nFinal answer: -2', -2),
        (STANCE, "disagree", "disagree"),
        (STANCE, "I disagree.", "disagree"),
        (STANCE, "I don't agree.", None),
        (Choice(["NO", "no"]), "no", "no"),
        (Choice(["NO", "no"]), "No", None),
        (Choice(["2", "1"]), '{"action": 1}', "1"),
        (Number(0, 0.3), '{"action": 0.3}', 0.3),
        (Number(0, 1), '{"action": 1.01}', None),
    ],
)
def test_labels_and_ranges(action_type, text, right):
    assert read(text, action_type) == right


@pytest.mark.parametrize("finish", ["length", "content_filter"])
def test_a_reply_that_was_stopped_is_unusable_however_it_looks(finish):
    assert read('{"action": 1}', finish=finish) is None


@pytest.mark.parametrize("unit", ["{", '{"a":[', '"', "{'", "*", "<think>", "9", "{}", "a {} "])
def test_a_huge_reply_is_refused_quickly(unit):
    start = time.process_time()
    assert read(unit * (99_000 // len(unit))) is None
    assert read(unit * 1_000_000) is None
    assert time.process_time() - start < 5


@pytest.mark.parametrize(
    "sentence",
    ["I give {} of my 20 tokens.", "Out of 20, {} seems fair.", "{} keeps the other 3 happy."],
)
def test_whether_a_reply_is_accepted_does_not_depend_on_its_action(sentence):
    readings = [read(f'{{"action": {n}}}\n{sentence.format(n)}') for n in range(21)]
    assert readings in (list(range(21)), [None] * 21)


@pytest.mark.parametrize(("then", "action"), [('{"action": 0}', "0"), (None, None)])
def test_a_reply_in_doubt_gets_one_question_on_top_of_the_retries(then, action, server, sweep):
    doubtful = "Hmm. " * 500 + '{"action": 20}\nOr shall I keep it all?'
    server.behaviour = lambda seen: Say(then if seen.turn and then else doubtful)
    swept = sweep(model_game(server, agents=1, steps=1, policy={"retries": 0, "max_invalid": 1}))
    assert (swept.column("decisions", "action"), len(server.seen)) == ([action], 2)
    assert server.seen[1].body["messages"][2]["content"] == doubtful


@pytest.mark.parametrize(
    "text",
    [
        '<thought>Say the rent.</thought>{"answer": "The rent."}',
        'My answer:\n{"answer": "The rent."}',
        "[THINK]Hm.[/THINK]The rent.",
    ],
)
def test_a_free_answer_is_stored_without_reasoning_or_json(text):
    assert read_text(Reply(text)) == "The rent."


PIECES = ["{", "}", "[", "]", '"action"', "'action'", ":", ",", " ", "\n", '"', "\\", "-", ".", "e"]
PIECES += ["1", "5", "0", "null", "```", "*", "<think>", "</think>", "\x00"]


@given(st.text() | st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_gives_a_legal_action_or_none(text):
    assert read(text) in (None, *range(21))
    assert read(text, MOVES) in (None, *MOVES.labels)


WORDS = ["`", " ", "I ", "My answer", "because ", "'a': 1,", "(", "\\boxed{", "done", "good luck "]
RUNS = st.lists(st.sampled_from(PIECES + WORDS), min_size=1, max_size=3).map("".join)
ENDS = st.sampled_from(["", "{", "}", '{"action": 5}', "{'action': 5,", 'My answer:{"action": 5}'])


@given(ENDS, RUNS, st.sampled_from([70, 390, 90_000]), ENDS)
def test_no_repetition_makes_reading_slow(head, unit, size, tail):
    reply, start = Reply(head + unit * (size // len(unit)) + tail), time.process_time()
    read(reply.text)
    for reader in (read_text, code_in, lambda r: read_done(r, in_any_words=False)):
        with contextlib.suppress(Unusable, ScriptError):
            reader(reply)
    assert time.process_time() - start < 5  # Linear is a thousandth of quadratic at this size.


@given(st.integers(-50, 50), st.text(), st.booleans())
def test_no_reason_changes_the_action(action, reason, ascii_only):
    text = json.dumps({"reason": reason, "action": action}, ensure_ascii=ascii_only)
    assert read(text) == (action if 0 <= action <= 20 else None)


@given(st.integers(0, 20), st.text(), st.data())
def test_no_truncated_object_is_read(action, reason, data):
    text = json.dumps({"action": action, "reason": reason})
    assert read(text[: data.draw(st.integers(0, len(text) - 1))]) is None


@given(st.lists(st.text(min_size=1).filter(str.strip), min_size=1, unique=True), st.data())
def test_every_label_is_read_as_itself(labels, data):
    label = data.draw(st.sampled_from(labels))
    assert read(json.dumps({"action": label}), Choice(labels)) == label
