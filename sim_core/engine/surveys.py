"""Puts a survey's questions to model agents, and records their answers."""

from collections.abc import Callable, Iterator
from string import ascii_uppercase
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from sim_core.actions import ActionType, Choice, Structured
from sim_core.env.dialogue import Dialogue
from sim_core.env.toolbox import as_json
from sim_core.errors import RunFailed
from sim_core.experiment.events import END, Event, Question
from sim_core.llm import replies
from sim_core.policies import templates
from sim_core.policies.generation import AnswerForm, NoAnswer
from sim_core.policies.model_policy import ModelPolicy, begin
from sim_core.policies.prompts import PromptTemplates
from sim_core.store.records import Reply

_YES_OR_NO = Choice(["yes", "no"])


class SurveyRow(NamedTuple):
    """One row of the table `surveys`."""

    agent: int
    question: str
    status: str
    wording: str | None = None
    answer: str | None = None
    answer_value: float | None = None
    option_order: str | None = None


class Asked(NamedTuple):
    """A question's `wording` for one agent, and the prompt that puts it."""

    wording: str
    templates: PromptTemplates


class Questionnaire:
    """Words a survey for one group. The questions of each of its `parts` are put in order."""

    def __init__(
        self, event: Event, policy: ModelPolicy, values_of: Callable[[int], dict[str, Any]]
    ) -> None:
        self._event, self._policy, self._values_of = event, policy, values_of
        self.questions = event.questions
        names = list(self.questions)
        self.parts = [names] if event.is_sequential else [[name] for name in names]
        has_world, is_over = bool(policy.world.modules), event.at == END
        self._moment = "" if not has_world else "The last step is over.\n" if is_over else None

    def put(
        self,
        agent: int,
        name: str,
        options: list[str],
        answers: dict[str, Any],
        rows: list[SurveyRow],
    ) -> Asked | None:
        """Return a question as it follows these `answers` and `rows`, or None if it is skipped."""
        policy, question = self._policy, self.questions[name]

        def worded(text: str) -> str:
            if not templates.is_template(text):
                return text
            return templates.render(text, self._values_of(agent) | {"answers": answers})

        intro = worded(self._event.intro or "")
        if not _applies(question, worded, answers):
            return None
        wording = worded(question.question) + _legend(question, options)
        earlier = _recalled(rows) if self._event.remember else ""
        asked = "\n\n".join(filter(None, [intro, earlier, wording]))
        return Asked(wording, type(policy).templates(policy, agent).asking(asked, self._moment))


class Interviews:
    """One survey of one group. `values_of` gives what an agent's templates can read."""

    def __init__(
        self,
        event: Event,
        policy: ModelPolicy,
        values_of: Callable[[int], dict[str, Any]],
        stream: Callable[[str], Generator],
    ) -> None:
        self._form, self._generation = Questionnaire(event, policy, values_of), begin(policy)
        self._agents = [*map(int, policy.world.census.groups[policy.group])]
        self._orders = {
            name: dict(
                zip(self._agents, _shuffled(one, len(self._agents), stream(name)), strict=True)
            )
            for name, one in self._form.questions.items()
            if one.shuffle
        }

    def dialogues(self) -> Iterator[Dialogue[list[SurveyRow]]]:
        """Yield one for each agent or, if no question depends on another, for each answer."""
        return (self._interview(agent, part) for agent in self._agents for part in self._form.parts)

    async def _interview(self, agent: int, names: list[str]) -> list[SurveyRow]:
        answers: dict[str, Any] = {}
        rows: list[SurveyRow] = []
        for name in names:
            question = self._form.questions[name]
            options = self._orders[name][agent] if question.shuffle else question.options or []
            if (asked := self._form.put(agent, name, options, answers, rows)) is None:
                answers[name] = None
                rows.append(SurveyRow(agent, name, "skipped"))
                continue
            answers[name], status = await self._answer(agent, asked.templates, question, options)
            rows.append(
                row_of(agent, name, question, asked.wording, options, answers[name], status)
            )
        return rows

    async def _answer(
        self, agent: int, prompt: PromptTemplates, question: Question, options: list[str]
    ) -> tuple[Any, str]:
        generation = self._generation
        form = generation.survey_form(answer_type(question, options))
        if question.letters:
            form = _read_as_options(form, options)
        try:
            value, was_repaired = await generation.ask(agent, prompt, form, "survey", None)
        except NoAnswer as failure:
            return None, "refused" if failure.was_refused else "invalid"
        if question.several:
            value = [option for option in question.options or () if value[option] == "yes"]
        return value, "repaired" if was_repaired else "ok"


def row_of(
    agent: int,
    name: str,
    question: Question,
    wording: str,
    options: list[str],
    answer: Any,
    status: str,
) -> SurveyRow:
    """Return the row of a question that was put."""
    order = as_json(options) if question.shuffle else None
    return SurveyRow(agent, name, status, wording, *_cells(answer), order)


def _shuffled(question: Question, count: int, rng: Generator) -> Any:
    return rng.permuted(np.tile(np.array(question.options, object), (count, 1)), axis=1).tolist()


def _applies(question: Question, worded: Callable[[str], str], answers: dict[str, Any]) -> bool:
    """Return whether a question is put. It is not if it needs an answer that is missing."""
    needed = templates.members_read(question.question, "answers") if answers else ()
    if any(answers[name] is None for name, *_ in needed):
        return False
    try:
        return bool(worded(question.test))
    except RunFailed:
        if all(
            answers[n] is not None for n, *_ in templates.members_read(question.test, "answers")
        ):
            raise
        return False


def answer_type(question: Question, options: list[str]) -> ActionType | None:
    """Return what the model is asked for, given the options in the order offered."""
    if question.several:
        return Structured(dict.fromkeys(options, _YES_OR_NO))
    if question.letters:
        return Choice([*ascii_uppercase[: len(options)]])
    return Choice(options) if options else question.answer_type()


def _legend(question: Question, options: list[str]) -> str:
    """Return what follows a question, to say what its answers mean."""
    if question.letters:
        return "".join(
            f"\n{mark}: {one}" for mark, one in zip(ascii_uppercase, options, strict=False)
        )
    points = ", ".join(f"{point} = {label}" for point, label in sorted(question.labels.items()))
    return f" ({points})" if points else " Say yes to each that applies." * question.several


def _read_as_options(form: AnswerForm, options: list[str]) -> AnswerForm:
    """Return a form that asks for a letter, and gives its option. The option itself will do."""

    def read(reply: Reply, turns: int) -> Any:
        try:
            return options[ascii_uppercase.index(form.read(reply, turns))]
        except replies.Unusable as unusable:
            try:
                return replies.read_value(reply, Choice(options), "answer")
            except replies.Unusable:
                raise unusable from None

    return form._replace(read=read)


def _recalled(rows: list[SurveyRow]) -> str:
    return "\n".join(
        f"You were asked: {as_json(row.wording)} "
        + ("You gave no answer." if row.answer is None else f"You answered: {as_json(row.answer)}")
        for row in rows
        if row.wording is not None
    )


def _cells(answer: Any) -> tuple[str | None, float | None]:
    if isinstance(answer, int | float):
        return repr(answer).removesuffix(".0"), float(answer)
    return as_json(answer) if isinstance(answer, list) else answer, None
