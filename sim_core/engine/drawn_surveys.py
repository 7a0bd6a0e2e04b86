"""Puts a survey to a group with `sampling: probabilities`, once for each kind of agent."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from sim_core.actions import Array
from sim_core.engine.surveys import Questionnaire, SurveyRow, answer_type, row_of
from sim_core.env.dialogue import Dialogue
from sim_core.experiment.events import Event
from sim_core.policies import templates
from sim_core.policies.kinds import Kinds, kinds_by
from sim_core.policies.masks import LegalActions
from sim_core.policies.model_policy import begin
from sim_core.policies.offers import labels_of, offer_of
from sim_core.policies.poll import NOT_ASKED, REFUSED, Poll
from sim_core.policies.sampling import SamplingPolicy, prompted_alike_by, shuffled_places


class _SoFar(NamedTuple):
    """What the agents of one kind have been asked, and have answered."""

    answers: dict[str, Any]
    rows: list[SurveyRow]


class DrawnInterviews:
    """Does what `Interviews` does. A kind splits whenever its agents draw different answers."""

    def __init__(
        self,
        event: Event,
        policy: SamplingPolicy,
        values_of: Callable[[int], dict[str, Any]],
        stream: Callable[[str], Generator],
    ) -> None:
        self._policy, self._stream, self._generation = policy, stream, begin(policy)
        self._form = Questionnaire(event, policy, values_of)
        self._agents = np.asarray(policy.world.census.groups[policy.group], np.int64)
        columns = [self._agents] if _names_agent(event) else prompted_alike_by(policy, self._agents)
        self._kinds = kinds_by(columns, len(self._agents))

    def dialogues(self) -> Iterator[Dialogue[list[SurveyRow]]]:
        """Yield one for the survey or, if no question depends on another, for each question."""
        return map(self._interview, self._form.parts)

    async def _interview(self, names: list[str]) -> list[SurveyRow]:
        kinds, so_far = self._kinds, [_SoFar({}, [])] * len(self._kinds.first)
        for name in names:
            kinds, so_far = await self._put(name, kinds, so_far)
        return [
            SurveyRow(agent, *row[1:])
            for agent, kind in zip(self._agents.tolist(), kinds.of.tolist(), strict=True)
            for row in so_far[kind].rows
        ]

    async def _put(
        self, name: str, earlier: Kinds, so_far: list[_SoFar]
    ) -> tuple[Kinds, list[_SoFar]]:
        """Return the kinds after one more question, and what each has answered by then."""
        question, count = self._form.questions[name], len(self._agents)
        labels = labels_of(question.answer_type())
        orders: Array = np.zeros((count, 0), np.int8)
        if question.shuffle:
            orders = shuffled_places(labels, count, self._stream(name))
        kinds = kinds_by([earlier.of, *orders.T], count)
        poll = Poll(self._generation, labels, self._policy.max_outside, name)
        places, put = [], []
        for row, size in zip(kinds.first.tolist(), kinds.sizes.tolist(), strict=True):
            agent, own = int(self._agents[row]), so_far[earlier.of[row]]
            options = [labels[place] for place in orders[row]] or question.options or []
            asked = self._form.put(agent, name, options, *own)
            put.append((own, asked, options))
            if asked is None:
                places.append(NOT_ASKED)
                continue
            kind = answer_type(question, options)
            assert kind
            offer = offer_of(LegalActions(kind))
            offer = offer._replace(meant=tuple(options)) if question.letters else offer
            places.append(poll.add(agent, size, asked.templates, offer))
        rng = self._stream(f"{name} drawn")
        drawn = await poll.draw(np.array(places, np.int64)[kinds.of], rng)

        later, after = kinds_by([kinds.of, drawn], count), []
        for row in later.first.tolist():
            (own, asked, options), agent = put[kinds.of[row]], int(self._agents[row])
            answer = labels[drawn[row]] if drawn[row] >= 0 else None
            new = SurveyRow(agent, name, "skipped")
            if asked:
                status = "refused" if drawn[row] == REFUSED else "ok"
                new = row_of(agent, name, question, asked.wording, options, answer, status)
            after.append(_SoFar(own.answers | {name: answer}, [*own.rows, new]))
        return later, after


def _names_agent(event: Event) -> bool:
    questions = event.questions.values()
    texts = [event.intro or "", *(text for q in questions for text in (q.question, q.test))]
    return any("agent" in templates.variables_in(t) for t in texts if templates.is_template(t))
