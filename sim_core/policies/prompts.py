"""The wording of a model agent's prompt. Any change here needs a new `LLM.version`."""

import functools
from typing import TYPE_CHECKING, Any

from sim_core.actions import ActionType
from sim_core.errors import RunFailed, suggest

if TYPE_CHECKING:
    from jinja2 import Environment, Template

# The system message is the same for all agents and steps, so that prefix caches apply.
SYSTEM = "{{ rules }}\n\n{{ answer_format }}"
PROMPT = (
    "You are agent {{ agent }}.\n\n"
    "{% if history %}Your recent steps:\n{{ history }}\n\n{% endif %}"
    "This is step {{ step }}.{% if situation %} {{ situation }}{% endif %}\n"
    "What is your action?"
)
VARIABLES = (
    "rules",
    "answer_format",
    "legal",
    "agent",
    "group",
    "step",
    "steps",
    "history",
    "situation",
    "seen",
)


def answer_format(action_type: ActionType, *, reason: bool) -> str:
    """Return the sentence that says how to reply."""
    shape = '{"reason": REASON, "action": ACTION}' if reason else '{"action": ACTION}'
    because = "REASON is one short sentence and " if reason else ""
    return (
        f"Reply with one JSON object and nothing else: {shape}, "
        f"where {because}ACTION is {action_type.describe()}."
    )


def answer_schema(action_type: ActionType, *, reason: bool) -> dict[str, Any]:
    """Return the JSON schema of a reply. The reason comes first, so that it informs the action."""
    keys = {"reason": {"type": "string"}} if reason else {}
    keys["action"] = action_type.schema()
    return {
        "type": "object",
        "properties": keys,
        "required": list(keys),
        "additionalProperties": False,
    }


def correction(problem: str, how_to_answer: str) -> str:
    """Return the message that follows an unusable reply."""
    return f"That reply could not be used: {problem}. {how_to_answer}"


def memory(step: int, action: object, reward: float | None, recounted: str) -> str:
    """Return one line of an agent's history."""
    did = "you took no action" if action is None else f"you chose {action}"
    got = "" if reward is None else f" and got {spell(reward)}"
    return f"Step {step}: {did}{got}. {recounted}".rstrip()


def spell(number: float) -> str:
    """Return a number as a prompt shows it: to 6 significant digits, or whole if it is larger."""
    return f"{number:.0f}" if abs(number) >= 100_000 else f"{number:.6g}"


@functools.lru_cache(maxsize=1024)
def variables_in(template: str) -> frozenset[str]:
    """Return the variables that a template reads. Raises `ValueError` if it is malformed."""
    from jinja2 import TemplateSyntaxError, meta

    try:
        used = meta.find_undeclared_variables(_environment().parse(template))
        _compiled(template)
    except (TemplateSyntaxError, RecursionError, SyntaxError) as error:
        raise ValueError(f"this is not a valid Jinja template: {error}") from None
    for name in sorted(used - {*VARIABLES}):
        raise ValueError(f"there is no variable {name!r}. {suggest(name, VARIABLES)}")
    return frozenset(used)


def render(template: str, values: dict[str, Any]) -> str:
    """Fill in a template. The values stay text: nothing in them is evaluated."""
    from jinja2 import TemplateError

    try:
        return _compiled(template).render(values)
    except TemplateError as error:
        raise RunFailed(f"The prompt's template failed: {error}.") from None


@functools.lru_cache(maxsize=1024)
def _compiled(template: str) -> "Template":
    return _environment().from_string(template)


@functools.cache
def _environment() -> "Environment":
    from jinja2 import StrictUndefined
    from jinja2.sandbox import SandboxedEnvironment

    environment = SandboxedEnvironment(undefined=StrictUndefined)
    # These draw on a random stream that is not the run's.
    del environment.filters["random"], environment.globals["lipsum"]
    return environment
