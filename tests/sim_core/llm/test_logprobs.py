import math

import pytest

from sim_core.llm.completions import read_completion
from sim_core.llm.logprobs import are_told_apart, masses_of
from sim_core.store.records import Token


def tokens(*parts):
    """Each part is a certain token, or the odds of several, of which the first was written."""
    odds = [{part: 1} if isinstance(part, str) else part for part in parts]
    return [Token(next(iter(of)), [(t, math.log(p)) for t, p in of.items()]) for of in odds]


@pytest.mark.parametrize(
    "parts",
    [
        ('{"', "action", '":', ' "', {"co": 0.6, "def": 0.3, "I": 0.1}, "operate", '"}'),
        ('{"action":', {' "cooperate': 0.6, ' "defect"}': 0.3, " null": 0.1}),
        ('{"action": "', {"coop": 0.3, " Co": 0.2, "C": 0.1, "DEF": 0.3, "cooperates": 0.1}),
        ("\n", {"cooperate": 0.6, "**defect": 0.3, "The": 0.1}),
        ('Maybe {"action": "defect"}', '{"action": "', {"c": 0.6, "d": 0.3, '"': 0.1}),
    ],
)
def test_labels_are_read_where_the_value_begins_whatever_the_tokens(parts):
    masses = masses_of(["cooperate", "defect"], tokens(*parts), "action")
    assert masses == pytest.approx([0.6, 0.3])


def test_a_longer_word_or_number_is_not_the_label():
    assert masses_of(["C", "1"], tokens({"Can": 0.5, "10": 0.5}), "answer") == [0, 0]


@pytest.mark.parametrize("labels", [["go on", "Give"], ["1", "10"], ["-1", "0"], ["是", "no"]])
def test_labels_that_may_share_a_first_token_are_not_told_apart(labels):
    assert not are_told_apart(labels)


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (None, []),
        ({"content": None}, []),
        ({"content": [{"token": "C", "top_logprobs": []}]}, []),
        ({"content": [{"token": "C", "top_logprobs": [{"token": "C", "logprob": "x"}]}]}, []),
        (
            {
                "content": [
                    {
                        "token": "C",
                        "top_logprobs": [
                            {"token": "C", "logprob": 0},
                            {"token": "D", "logprob": None},
                            {"token": "E", "logprob": -math.inf},
                        ],
                    }
                ]
            },
            [Token("C", [("C", 0.0)])],
        ),
    ],
)
def test_a_reply_keeps_only_log_probabilities_that_can_be_used(given, kept):
    body = {"choices": [{"message": {"content": "C"}, "logprobs": given}]}
    assert read_completion(body).logprobs == kept
