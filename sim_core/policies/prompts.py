"""The wording of a model agent's prompt. Any change here needs a new `LLM.version`."""

import functools
import math
from typing import Any

from sim_core.actions import ActionType
from sim_core.llm.transport import Messages, Schema
from sim_core.policies.templates import render, variables_in

# The system message is the same for all agents and steps, so that prefix caches apply.
SYSTEM = "{{ rules }}\n\n{{ answer_format }}"
PROMPT = (
    "You are agent {{ agent }}.{% if persona %} About you:\n{{ persona }}{% endif %}\n\n"
    "{% if told %}You have been told:\n{{ told }}\n\n{% endif %}"
    "{% if history %}Your recent steps:\n{{ history }}\n\n{% endif %}"
    "This is step {{ step }}{% if time %}, at {{ time }}{% endif %}."
    "{% if situation %} {{ situation }}{% endif %}\n"
    "{{ question }}"
)
_REPLY_WITH = "Reply with one JSON object and nothing else"
# What is put before a prompt whose templates leave it out, since the agent must get it.
_NEVER_LEFT_OUT = {"persona": "About you:", "told": "You have been told:"}
_INSTEAD = "For now, take no action, and answer this question instead."


def messages(system: str, prompt: str, values: dict[str, Any], *, with_tools: bool) -> Messages:
    """Return the two templates filled in."""
    used = variables_in(system) | variables_in(prompt)
    read = tuple((name, values[name]) for name in variables_in(system))
    is_plain = all(type(value) is str for _, value in read)
    head = _system_message(system, read) if is_plain else render(system, values).strip()
    if with_tools and "answer_format" not in used:
        head = f"{head}\n\n{values['answer_format']}".lstrip()
    added = [
        f"{title}\n{values[k]}"
        for k, title in _NEVER_LEFT_OUT.items()
        if values[k] and k not in used
    ]
    user = {"role": "user", "content": "\n\n".join([*added, render(prompt, values)])}
    return [{"role": "system", "content": head}, user] if head else [user]


def survey_ending(system: str, prompt: str) -> str:
    """Return the template of what a survey must add to an agent's prompt in order to be asked."""
    used = variables_in(system) | variables_in(prompt)
    question = "" if "question" in used else f"\n\n{_INSTEAD}\n{{{{ question }}}}"
    # After the question, since what the templates say of the reply is then about an action.
    has_format = "answer_format" in used and not question
    return question + ("" if has_format else "\n\n{{ answer_format }}")


def answer_format(action_type: ActionType | None, *, reason: bool) -> str:
    """Return the sentence that says how to end a step, in a world with actions or without."""
    last = '"action": ACTION' if action_type else '"done": true'
    shape = f'{{"reason": REASON, {last}}}' if reason else f"{{{last}}}"
    where = ["REASON is one short sentence"] if reason else []
    where += [f"ACTION is {action_type.describe()}"] if action_type else []
    clause = f", where {' and '.join(where)}" if where else ""
    return f"{_REPLY_WITH}: {shape}{clause}."


def answer_schema(action_type: ActionType | None, *, reason: bool) -> Schema:
    """Return the JSON schema of a reply. The reason comes first, so that it informs the action."""
    last = (
        {"action": action_type.schema()}
        if action_type
        else {"done": {"type": "boolean", "enum": [True]}}
    )
    return _object_of({"reason": {"type": "string"}, **last} if reason else last)


def survey_format(legal: ActionType | None) -> str:
    """Return the sentence that says how to answer a survey."""
    what = legal.describe() if legal else "your answer in a sentence or two, in quotes"
    return f'{_REPLY_WITH}: {{"answer": ANSWER}}, where ANSWER is {what}.'


def survey_schema(legal: ActionType | None) -> Schema:
    """Return the JSON schema of an answer to a survey."""
    return _object_of({"answer": legal.schema() if legal else {"type": "string"}})


def _object_of(keys: dict[str, Any]) -> Schema:
    return {
        "type": "object",
        "properties": keys,
        "required": list(keys),
        "additionalProperties": False,
    }


def correction(reply: str | None, problem: str, how_to_answer: str, whole: bool) -> Messages:
    """Return the messages that follow an unusable reply, which is shown `whole` or cut."""
    said = (reply or "").strip()
    return [
        {"role": "assistant", "content": (said if whole else said[:2000]) or "(nothing)"},
        {"role": "user", "content": f"That reply could not be used: {problem}. {how_to_answer}"},
    ]


def outcome(action: object, reward: float) -> str:
    """Return what an agent did and got."""
    did = "you took no action" if action is None else f"you chose {action}"
    return f"{did}." if math.isnan(reward) else f"{did} and got {spell(reward)}."


def memory(step: int, did: str | None, recounted: str, deeds: list[str]) -> str:
    """Return an agent's memory of a step, or nothing if nothing happened to it."""
    line = " ".join(filter(None, [f"Step {step}:", did, recounted])).replace(" \n", "\n")
    return "\n".join([line, *deeds]) if did or recounted or deeds else ""


def spell(number: float) -> str:
    """Return a number as a prompt shows it: to 6 significant digits, or whole if it is larger."""
    return f"{number:.0f}" if abs(number) >= 100_000 else f"{number:.6g}"


@functools.lru_cache(maxsize=64)
def _system_message(template: str, values: tuple[tuple[str, str], ...]) -> str:
    """Render once what is, as a rule, the same for all agents."""
    return render(template, dict(values)).strip()
