"""Puts labels to a model in such a way that the first token of its answer tells which it chose."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any, NamedTuple

from sim_core.actions import ActionType, Choice, Integer
from sim_core.llm.logprobs import MOST_ALTERNATIVES, are_told_apart
from sim_core.policies.masks import LegalActions

MOST_LABELS = MOST_ALTERNATIVES


@dataclass(frozen=True, init=False)
class Lettered(Choice):
    """Letters that stand for `meanings`."""

    meanings: tuple[Any, ...]

    def __init__(self, meanings: Sequence[Any]) -> None:
        super().__init__([*ascii_uppercase[: len(meanings)]])
        object.__setattr__(self, "meanings", tuple(meanings))

    def describe(self) -> str:
        """Return the letters in words, each with its meaning."""
        pairs = zip(self.labels, self.meanings, strict=True)
        return "one of " + ", ".join(
            f'"{letter}" (for {json.dumps(meaning, ensure_ascii=False)})'
            for letter, meaning in pairs
        )


class Offer(NamedTuple):
    """The labels as a prompt words them. The model writes one of `written` for that of `meant`."""

    legal: LegalActions
    written: tuple[str, ...]
    meant: tuple[Any, ...]


def labels_of(kind: ActionType | None) -> tuple[Any, ...]:
    """Return a type's values in order, or none unless they are few enough to be labels."""
    if not isinstance(kind, Choice | Integer) or kind.high - kind.low >= MOST_LABELS:
        return ()
    return tuple(kind.decode(code) for code in range(kind.low, kind.high + 1))


def offer_of(legal: LegalActions) -> Offer:
    """Return the labels as an ordinary call offers them, or as letters if some begin alike."""
    labels = legal.allowed or labels_of(legal.shown)
    if are_told_apart(written := tuple(map(str, labels))):
        return Offer(legal, written, labels)
    letters = Lettered(labels)
    return Offer(LegalActions(letters), letters.labels, labels)
