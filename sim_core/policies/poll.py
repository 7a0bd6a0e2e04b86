"""Asks a model once for each distinct prompt, and draws many agents' labels from its replies."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from sim_core.actions import Array
from sim_core.env.dialogue import ModelRequest, together
from sim_core.errors import RunFailed, brief
from sim_core.experiment.spec import Column
from sim_core.llm.logprobs import masses_of
from sim_core.llm.transport import Prompt
from sim_core.policies.generation import Generation
from sim_core.policies.offers import Offer
from sim_core.policies.prompts import PromptTemplates

TABLE = "probabilities"
COLUMNS = [
    Column("agent", "int", "The first agent with this prompt, under which `calls` lists it"),
    Column("group", "str", "The agents' group"),
    Column("question", "str", "The name of the survey's question; null for a decision"),
    Column("label", "str", "The action or answer"),
    Column("probability", "float", "The probability with which it was drawn"),
    Column("agents", "int", "How many agents had this prompt"),
    Column("outside", "float", "The share of the model's probability that was on no label"),
]
# What `draw` gives in place of a label's position.
NOT_ASKED, REFUSED = -1, -2

_REFUSALS = ("content_filter", "refusal")
_ASK_ANEW = "These replies are journaled, so use another --out after a change to the server."


@dataclass
class _Call:
    """A distinct prompt, the first `agent` that has it, and how many `agents` do."""

    prompt: Prompt
    offer: Offer
    agent: int
    agents: int = 0


class Poll:
    """One decision of a group, or one `question`. `add` each kind of agent, and then `draw`."""

    def __init__(
        self,
        generation: Generation,
        labels: Sequence[Any],
        max_outside: float,
        question: str | None = None,
    ) -> None:
        self._generation, self._policy = generation, generation.policy
        self._labels, self._max_outside, self._question = labels, max_outside, question
        self._key, self._purpose = ("answer", "survey") if question else ("action", "decide")
        self._calls: list[_Call] = []
        self._places: dict[object, int] = {}

    def add(self, agent: int, count: int, templates: PromptTemplates, offer: Offer) -> int:
        """Add the prompt that `count` agents share with `agent`, and return its place."""
        prompt = self._generation.for_probabilities(agent, templates, offer, self._key)
        text = *(message["content"] for message in prompt.messages), offer
        place = self._places.setdefault(text, len(self._calls))
        if place == len(self._calls):
            self._calls.append(_Call(prompt, offer, agent))
        self._calls[place].agents += count
        return place

    async def draw(self, places: Array, rng: Generator) -> Array:
        """Return a label's position for each agent, given its prompt's place or `NOT_ASKED`.

        Raises `RunFailed` if a reply does not give the labels' probabilities.
        """
        # The last row, to which NOT_ASKED points, stays empty.
        shares = np.zeros((len(self._calls) + 1, len(self._labels)))
        for place, found in enumerate(await together(*map(self._ask, self._calls))):
            shares[place] = found
        bounds = shares.cumsum(axis=1)
        points = rng.random(len(places)) * bounds[places, -1]
        drawn = np.zeros(len(places), np.int64)
        for bound in bounds.T[:-1]:
            drawn += points >= bound[places]
        drawn[bounds[places, -1] == 0] = REFUSED
        drawn[places == NOT_ASKED] = NOT_ASKED
        return drawn

    async def _ask(self, call: _Call) -> Array:
        """Return and record each label's probability. All are 0 if the prompt was refused."""
        model, offer = self._generation.model_named(None), call.offer
        shares = np.zeros(len(self._labels))
        for _ in range(self._policy.retries + 1):
            reply = await ModelRequest(model, call.prompt, call.agent, self._purpose)
            if reply.finish_reason in _REFUSALS:
                return shares
            if reply.text and not reply.logprobs:
                raise RunFailed(
                    f"The model {model!r} gave no log-probabilities, which `sampling: "
                    "probabilities` needs. Use a model and a server that take `logprobs` and "
                    f"`top_logprobs`, or remove `sampling`. {_ASK_ANEW}"
                )
            masses = np.array(masses_of(offer.written, reply.logprobs, self._key))
            outside = max(1 - float(masses.sum()), 0.0)
            if masses.any() and round(outside, 9) <= self._max_outside:
                places = [self._labels.index(label) for label in offer.meant]
                shares[places] = _tempered(masses, self._policy.world.temperatures.get(model))
                self._record(call, shares, outside)
                return shares
        raise RunFailed(
            f"In step {self._policy.now.step}, {outside:.0%} of the probability of agent "
            f"{call.agent}'s {self._key} falls outside the labels {', '.join(offer.written)}, "
            f"where max_outside is {self._max_outside:g}. Reword the prompt, use another model, "
            f"raise the policy's max_outside, or remove `sampling`. The reply: "
            f"{brief(reply.text, 200)}"
        )

    def _record(self, call: _Call, shares: Array, outside: float) -> None:
        self._policy.world.sink.log_many(
            TABLE,
            len(shares),
            agent=call.agent,
            group=self._policy.group,
            question=self._question,
            label=[*map(str, self._labels)],
            probability=shares,
            agents=call.agents,
            outside=outside,
        )


def _tempered(masses: Array, temperature: float | None) -> Array:
    """Return the probabilities with which a server would draw at this temperature."""
    weights = masses / masses.max()
    if temperature is not None:
        weights = weights ** (1 / temperature) if temperature else weights == 1
    shares: Array = weights / weights.sum()
    return shares
