"""Asks a model one question outside any world, and reads its answer."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from sim_core.actions import ActionType
from sim_core.errors import RunFailed
from sim_core.experiment.spec import Run, fingerprint
from sim_core.llm import replies
from sim_core.llm.calls import Calls, settings_hash
from sim_core.llm.transport import Prompt
from sim_core.policies import prompts

RETRIES = 2


class Answer(NamedTuple):
    """`status` is ok, repaired, invalid, refused, or failed if the model could not be asked."""

    value: Any
    status: str
    error: str | None = None


class PlainQuestion(NamedTuple):
    """A system message and a text, to be answered with a `kind` of value."""

    system: str
    text: str
    kind: ActionType
    reason: bool = False

    @property
    def how(self) -> str:
        """How to answer."""
        return prompts.answer_format("answer", self.kind.describe(), self.reason)

    def prompt(self) -> Prompt:
        """Return what is sent first."""
        system = {"role": "system", "content": f"{self.system}\n\n{self.how}"}
        schema = prompts.answer_schema("answer", self.kind.schema(), self.reason)
        return Prompt([system, {"role": "user", "content": self.text}], schema)

    async def ask(self, calls: Calls, model: str, agent: int | None, purpose: str) -> Answer:
        """Ask, and ask again while the reply is unusable. Raises `Paused`."""
        prompt, failures = self.prompt(), 0
        while True:
            try:
                reply = (await calls.ask(model, prompt, agent, purpose)).reply
                value = replies.read_value(reply, self.kind, "answer")
                return Answer(value, "repaired" if failures else "ok")
            except RunFailed as failure:
                return Answer(None, "failed", str(failure))
            except replies.Unusable as unusable:
                if (failures := failures + 1) > RETRIES:
                    status = "refused" if isinstance(unusable, replies.Refused) else "invalid"
                    return Answer(None, status, f"The reply could not be used: {unusable}.")
                more = prompts.correction(replies.own_words(reply), str(unusable), self.how, False)
                prompt = prompt._replace(messages=[*prompt.messages, *more])


def asking_run(
    about: Run, model: str, settings: dict[str, Any], questions: list[PlainQuestion], *more: Any
) -> Run:
    """Return a run under which questions can be journaled. Its history is a hash of them."""
    sent = [question.prompt().fingerprint() for question in questions]
    history = fingerprint([settings_hash(settings), sent, *more])[:16]
    spec = replace(about.condition.spec, models={model: settings}, groups=[])
    condition = replace(about.condition, spec=spec, code="", control="", trunk="")
    return Run(history, condition, about.replicate, given_history=history)
