"""A model agent that keeps notes, and recalls older steps."""

import math
import re
from collections import Counter
from typing import Annotated, Any

from pydantic import Field

from sim_core.actions import Array, Text
from sim_core.policies import prompts
from sim_core.policies.llm import LLM
from sim_core.policies.memory import BYTES_PER_TOKEN, Outcome
from sim_core.policies.model_policy import Template
from sim_core.policies.prompts import PromptTemplates

PROMPT = prompts.PROMPT.replace(
    "{% if history %}",
    "{% if notes %}Your private notes:\n{{ notes }}\n\n{% endif %}"
    "{% if recalled %}Earlier steps that come to mind:\n{{ recalled }}\n\n{% endif %}"
    "{% if history %}",
)
REFLECTION = (
    "This step is over. Rewrite your private notes: what you have learnt, and what you plan to do. "
    "They replace your old notes, and nobody else reads them."
)
MOST_KEPT = 1000


class Reflective(LLM):
    """Like `llm`, but it rewrites private notes after each step, and recalls older steps."""

    template_variables = ("notes", "recalled")

    history: Annotated[int, Field(ge=0)] = 5
    prompt: Annotated[Template, Field(min_length=1)] = PROMPT
    reflection: Annotated[str, Field(min_length=1)] = REFLECTION
    notes_length: Annotated[int, Field(ge=1)] = 1000
    recall: Annotated[int, Field(ge=0)] = 3
    recency: Annotated[float, Field(ge=0, le=1)] = 0.95

    descriptions = {
        "reflection": "What the model is asked after each step, to rewrite its notes",
        "notes_length": "The most characters in an agent's notes",
        "recall": "The number of older steps that the prompt recalls",
        "recency": "The factor by which a memory's weight falls with each step of its age",
    }

    def setup(self) -> None:
        super().setup()
        self.notes = dict.fromkeys(self.agents, "")
        self.past: dict[int, list[tuple[int, str]]] = {agent: [] for agent in self.agents}

    def born(self, agents: Array) -> None:
        for agent in agents.tolist():
            self.notes[agent], self.past[agent] = "", []

    def died(self, agents: Array) -> None:
        super().died(agents)
        for agent in agents.tolist():
            del self.notes[agent], self.past[agent]

    def templates(self, agent: int, cue: str = "") -> PromptTemplates:
        recent, notes = self.memory.of(agent), self.notes[agent]
        older = [(step, text) for step, text in self.past[agent] if text not in recent]
        recalled = self._recalled(older, f"{cue} {notes} {recent.rpartition('Step ')[2]}")
        return PromptTemplates(
            self.system, self.prompt, history=recent, notes=notes, recalled=recalled
        )

    async def choose(self, agent: int, seen: dict[str, Any]) -> Any:
        prompt = self.templates(agent, self.world.situation(agent, seen))
        return await self.generate(agent, prompt, reason=self.reason, shuffle=self.shuffle)

    async def reflect(self, agent: int, outcome: Outcome) -> None:
        await super().reflect(agent, outcome)
        if text := str(outcome):
            self.past[agent] = [*self.past[agent][1 - MOST_KEPT :], (outcome.step, text)]
        prompt, form = self.templates(agent).asking(self.reflection), Text(self.notes_length)
        self.notes[agent] = await self.generate(agent, prompt, answer=form, purpose="reflect")

    def _recalled(self, older: list[tuple[int, str]], cue: str) -> str:
        """Return the steps with the highest sum of relevance and recency, each from 0 to 1."""
        relevance = _relevance(cue, [text for _, text in older])
        scores = [
            r + self.recency ** (older[-1][0] - s)
            for r, (s, _) in zip(relevance, older, strict=True)
        ]
        best = sorted(range(len(older)), key=lambda n: (-scores[n], -n))[: self.recall]
        while sum(len(older[n][1].encode()) for n in best) > self.memory_tokens * BYTES_PER_TOKEN:
            best.pop()
        return "\n".join(older[n][1] for n in sorted(best))


def _relevance(cue: str, texts: list[str]) -> list[float]:
    """Return how many of the cue's words each text has, rare words counting more, from 0 to 1."""
    wanted = set(re.findall(r"\w+", cue.lower()))
    shared = [wanted.intersection(re.findall(r"\w+", t.partition(":")[2].lower())) for t in texts]
    frequency = Counter(word for words in shared for word in words)
    sums = [math.fsum(math.log(len(texts) / frequency[word]) for word in of) for of in shared]
    most = max(sums, default=0) or 1
    return [round(total / most, 9) for total in sums]  # Logarithms differ in their last bit.
