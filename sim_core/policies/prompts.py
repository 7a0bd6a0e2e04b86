"""The wording of a model agent's prompt. Any change here needs a new `LLM.version`."""

import functools
from typing import Any

from sim_core.llm.transport import Messages, Schema
from sim_core.policies.templates import always_printed, render, variables_in

# The system message is the same for all agents and steps, so that prefix caches apply.
SYSTEM = "{{ rules }}\n\n{{ answer_format }}"
MOMENT = (
    "This is step {{ step }}{% if time %}, at {{ time }}{% endif %}."
    "{% if situation %} {{ situation }}{% endif %}\n"
)
_BODY = (
    "{% if told %}You have been told:\n{{ told }}\n\n{% endif %}"
    "{% if history %}Your recent steps:\n{{ history }}\n\n{% endif %}"
    f"{MOMENT}{{{{ question }}}}"
)
PROMPT = (
    "You are agent {{ agent }}.{% if persona %} About you:\n{{ persona }}{% endif %}\n\n" + _BODY
)
# Without the agent's number, so that agents that are alike have the same prompt.
SHARED_PROMPT = "{% if persona %}About you:\n{{ persona }}\n\n{% endif %}" + _BODY
UNUSABLE = "That reply could not be used:"
_REPLY_WITH = "Reply with one JSON object and nothing else"
# What is put before a prompt whose templates leave it out, since the agent must get it.
_NEVER_LEFT_OUT = {"persona": "About you:", "told": "You have been told:"}
_SO_FAR = "So far in this step:"
_ASKING = {
    "question": "\n\nFor now, take no action, and answer this question instead.\n{{ question }}",
    "answer_format": "\n\n{{ answer_format }}",
}


class PromptTemplates:
    """The templates of a prompt's two messages, with `values` besides the usual variables."""

    def __init__(self, system: str = SYSTEM, prompt: str = PROMPT, **values: Any) -> None:
        self.system, self.prompt, self.values = system, prompt, values
        self.question: str | None = None

    def asking(self, question: str, moment: str | None = None) -> "PromptTemplates":
        """Return the same prompt with `question` in place of the one for an action.

        `moment` takes the place of the default prompt's sentence about the step.
        """
        asked = type(self).__new__(type(self))  # As `copy.copy` does, in a tenth of its time.
        vars(asked).update(vars(self))
        asked.question = question
        if moment is not None:
            asked.prompt = self.prompt.replace(MOMENT, moment)
        return asked

    def reads(self, variable: str) -> bool:
        """Return whether either template shows `variable`."""
        return variable in variables_in(self.prompt) or variable in variables_in(self.system)

    def filled(self, usual: dict[str, Any], *, with_tools: bool) -> Messages:
        """Return the messages, with whatever the agent must get and the templates leave out."""
        system, prompt, values = self.system, self.prompt, {"question": "", **usual, **self.values}
        if self.question is not None:
            values["question"] = self.question
            if ending := survey_ending(system, prompt):
                prompt = prompt.rstrip("\n") + ending
            # A branch of the templates may leave out what they name elsewhere.
            hidden = [name for name in _ASKING if not _shows([system, prompt], values, name)]
            prompt += _ASKING["question"] * ("question" in hidden)
            prompt += _ASKING["answer_format"] * bool(hidden)
        used = variables_in(system) | variables_in(prompt)
        if so_far := values.pop("so_far", ""):
            # Right before the question, which it leads up to, unless the templates show none.
            if _shows([system, prompt], values, "question"):
                values["question"] = f"{_SO_FAR}\n{so_far}\n\n{values['question']}"
            else:
                values["told"] = f"{values['told']}\n{so_far}".lstrip()
        read = tuple((name, values.get(name)) for name in variables_in(system))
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


def completed(prompt: str | Messages, how_to_answer: str, told: list[str], so_far: str) -> Messages:
    """Return a policy's own prompt with how to answer, and what it leaves out of what was said."""
    given = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    messages = [{"role": message["role"], "content": str(message["content"])} for message in given]
    if messages[-1]["role"] != "user":
        messages.append({"role": "user", "content": ""})
    missing = [text for text in told if not any(text in one["content"] for one in messages)]
    before = "\n".join([_NEVER_LEFT_OUT["told"], *missing]) if missing else ""
    is_missing = not any(so_far in one["content"] for one in messages)
    parts = before, f"{_SO_FAR}\n{so_far}" * is_missing, messages[-1]["content"], how_to_answer
    messages[-1]["content"] = "\n\n".join(filter(None, parts))
    return messages


def survey_ending(*templates: str) -> str:
    """Return the template of what a survey must add to an agent's prompt in order to be asked."""
    used = {name for template in templates for name in variables_in(template)}
    question = "" if "question" in used else _ASKING["question"]
    # After the question, since what the templates say of the reply is then about an action.
    has_format = "answer_format" in used and not question
    return question + ("" if has_format else _ASKING["answer_format"])


def _shows(templates: list[str], values: dict[str, Any], name: str) -> bool:
    """Return whether a variable makes a difference to what these templates give."""
    if any(name in always_printed(text) for text in templates):
        return True
    blank = values | {name: f"{values[name]} or not"}
    reading = (text for text in templates if name in variables_in(text))
    return any(render(text, values) != render(text, blank) for text in reading)


def answer_format(key: str, legal: str, reason: bool) -> str:
    """Return the sentence that asks for an `action` or an `answer`, or for `done` in its place."""
    last = '"done": true' if key == "done" else f'"{key}": {key.upper()}'
    shape = f'{{"reason": REASON, {last}}}' if reason else f"{{{last}}}"
    where = ["REASON is one short sentence"] if reason else []
    where += [] if key == "done" else [f"{key.upper()} is {legal}"]
    clause = f", where {' and '.join(where)}" if where else ""
    return f"{_REPLY_WITH}: {shape}{clause}."


def answer_schema(key: str, legal: Schema, reason: bool) -> Schema:
    """Return the JSON schema of a reply. The reason comes first, so that it informs the answer."""
    keys: dict[str, Schema] = {"reason": {"type": "string"}} if reason else {}
    keys[key] = {"type": "boolean", "enum": [True]} if key == "done" else legal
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
        {"role": "user", "content": f"{UNUSABLE} {problem}. {how_to_answer}"},
    ]


def spell(number: float) -> str:
    """Return a number as a prompt shows it: to 6 significant digits, or whole if it is larger."""
    return f"{number:.0f}" if abs(number) >= 100_000 else f"{number:.6g}"


@functools.lru_cache(maxsize=64)
def _system_message(template: str, values: tuple[tuple[str, Any], ...]) -> str:
    """Render once what is, as a rule, the same for all agents."""
    return render(template, dict(values)).strip()
