"""Reads the probabilities of labels from the log-probabilities of a reply's tokens."""

import math
import re
from collections.abc import Sequence

from sim_core.store.records import Token

# The most alternatives to a token that OpenAI's API gives.
MOST_ALTERNATIVES = 20

_OPENING = re.compile(r"""[\s"'*`]*""")


def are_told_apart(labels: Sequence[str]) -> bool:
    """Return whether any tokenizer gives each label a first token of its own, in either case."""
    initials = {label[0].lower() for label in labels}
    return len(initials) == len(labels) and all(x.isascii() and x.isalnum() for x in initials)


def masses_of(labels: Sequence[str], tokens: Sequence[Token], key: str) -> list[float]:
    """Return each label's probability at the token where the reply's value of `key` begins.

    The labels must be told apart. A reply without that key is taken to be the bare value. What
    the result lacks of 1 fell outside the labels.
    """
    text = "".join(token.text for token in tokens)
    named = re.compile(rf'"{key}"\s*:')
    start, masses = _start_of_value(text, named), [0.0] * len(labels)
    before = ""
    for token in tokens:
        if len(before) + len(token.text) > start:
            for other, logprob in token.alternatives:
                written = before + other
                value = written[_start_of_value(written, named) :].lower()
                for place, label in enumerate(labels):
                    if _begins(value, label.lower()):
                        masses[place] += math.exp(min(logprob, 0))
            break
        before += token.text
    return masses


def _start_of_value(text: str, named: re.Pattern[str]) -> int:
    # The last, since a thinking model may have drafted its reply before.
    after_key = max((found.end() for found in named.finditer(text)), default=0)
    opening = _OPENING.match(text, after_key)
    return opening.end() if opening else after_key


def _begins(value: str, label: str) -> bool:
    """Return whether `value` is the beginning of the label, or all of it and no longer word."""
    if len(value) <= len(label):
        return bool(value) and label.startswith(value)
    return value.startswith(label) and not value[len(label)].isalnum()
