"""Opinions that change in random encounters (Deffuant, Neau, Amblard and Weisbuch 2000)."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from sim_core.actions import Array, Integer, Number
from sim_core.env.toolbox import as_json
from sim_core.env.tools import Caller, tool
from sim_core.policies.prompts import spell
from sim_core.worlds.opinions import OPINION_DESCRIPTIONS, Start, first_opinions, opinion_metrics
from sim_core.worlds.pairing import _InPairs


class PairwiseOpinions(_InPairs):
    """Agents meet in random pairs, hear each other's opinions, and may change their own.

    An agent's action is its new opinion. One that takes no action keeps the old, and is heard.
    With `turns`, only the listener hears, and a speaker may put its view into words.
    """

    concurrent = True
    undoes_itself = True
    observes = ("opinion", "other_opinion")
    fixed = ("turns", "start", "scale", "whole")
    tables = {"arguments": {"speaker": int, "listener": int, "text": str}}

    scale: tuple[float, float] = (0.0, 1.0)
    whole: bool = False
    start: Start = "random"
    topic: str = "A proposal is under debate."
    max_length: Annotated[int, Field(ge=1)] = 280

    descriptions = {
        **OPINION_DESCRIPTIONS,
        "turns": (
            "Whether one agent of a pair speaks and the other listens, rather than both hearing"
        ),
        "scale": "The lowest and the highest opinion",
        "whole": "Whether opinions are whole numbers",
        "max_length": "The most characters in an argument",
    }

    def check(self) -> None:
        super().check()
        first_opinions(self.start, self.action_type(), 0, np.random.default_rng(0))

    def action_type(self) -> Integer | Number:
        low, high = self.scale
        if not low < high or (self.whole and (low % 1 or high % 1)):
            kind = "whole number" if self.whole else "number"
            raise ValueError(f"scale must be a {kind} and then a higher one")
        return Integer(int(low), int(high)) if self.whole else Number(low, high)

    def setup(self) -> None:
        super().setup()
        self.opinion = first_opinions(self.start, self.action_type(), self.n_agents, self.rng)
        self.words: dict[int, str] = {}  # By listener, in the meetings in progress.
        self.last_heard = np.full(self.n_agents, math.nan)
        self.last_words: dict[int, str] = {}

    @tool
    def argue(self, speaker: Caller, text: str) -> None:
        """When it is your turn to speak, put your view into words for your listener."""
        self.meet()
        if not self.turns or self.answering or speaker not in self.speakers:
            raise ValueError("it is not your turn to speak.")
        if not text.strip() or len(text) > self.max_length:
            raise ValueError(f"an argument has from 1 to {self.max_length} characters.")
        if (listener := int(self.partner[speaker])) in self.words:
            raise ValueError("you have spoken already.")
        self.words[listener] = text
        self.on_undo(self.words.pop, listener)
        self.record("arguments", speaker=speaker, listener=listener, text=text)

    def observe(self) -> Mapping[str, Any]:
        return {"opinion": self.opinion, "other_opinion": self._heard()}

    def act(self, agents: Array, actions: Array) -> None:
        self.last_heard, self.last_words = self._heard(), self.words
        self.opinion[agents] = actions
        if self.answering:
            self.words = {}

    def metrics(self) -> Mapping[str, Any]:
        summary = opinion_metrics(self.opinion, self.action_type())
        return {**summary, "meetings": float(self.meetings)}

    def rules(self) -> str:
        low, high = map(spell, self.scale)
        how = "one speaks and the other listens" if self.turns else "each hears the other's opinion"
        return (
            f"{self.topic} Everyone has an opinion on this, from {low} (wholly against) to {high} "
            f"(wholly for). People meet in random pairs, in which {how}. Your action is the "
            "opinion that you hold now, changed or not."
        )

    def describe(self, agent: int, seen: Mapping[str, Any]) -> str:
        own = f"Your opinion is {spell(seen['opinion'])}."
        if self.turns and not self.answering and agent in self.speakers:
            return f"{own} It is your turn to speak, to agent {self.partner[agent]}."
        return f"{own} {self._told(agent, seen['other_opinion'], self.words)}".rstrip()

    def recount(self, agent: int) -> str:
        return self._told(agent, self.last_heard[agent], self.last_words)

    def _heard(self) -> Array:
        self.meet()
        heard = np.full(self.n_agents, math.nan)
        if self.answering or not self.turns:
            heard[self.listeners] = self.opinion[self.speakers]
        if not self.turns:
            heard[self.speakers] = self.opinion[self.listeners]
        return heard

    def _told(self, agent: int, opinion: float, words: Mapping[int, str]) -> str:
        if math.isnan(opinion):
            return ""
        if agent in words:
            return f"Agent {self.partner[agent]} said to you: {as_json(words[agent])}"
        return f"Agent {self.partner[agent]} told you their opinion: {spell(opinion)}."
