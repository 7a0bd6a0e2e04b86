"""What the coder model is told, and how its code is found in its reply."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from sim_core.env.sandbox import ScriptError
from sim_core.env.toolbox import as_json
from sim_core.env.tools import Tool
from sim_core.llm.replies import Unusable, usable_text
from sim_core.llm.transport import Messages
from sim_core.store.records import Reply

_TASK = (
    "You turn an instruction about a simulated world into a short Python program. Reply with one "
    "```python block. Call the functions below directly, without importing or awaiting them. The "
    "program's last expression is its result. It has no files, network or third-party packages. "
    "Call the functions in loops or comprehensions, never from key= or map. "
    "If the instruction cannot be carried out, raise an exception that says why."
)
_BLOCK = re.compile(r"```(?:python3?|py)?[ \t]*\n(.*?)```", re.S | re.I)


def stubs(tools: Sequence[Tool]) -> str:
    """Return tools as Python signatures with their descriptions."""
    lines = []
    for tool in tools:
        lines.append(f"def {tool.signature}:  # {tool.description}")
        schema = tool.whole_schema
        if any(of.keys() - {"type", "default"} for of in schema["properties"].values()):
            lines.append(f"    # The arguments' JSON schema: {as_json(schema)}")
    return "\n".join(lines)


def coding_prompt(
    world: str,
    tools: Sequence[Tool],
    instruction: str,
    variables: Mapping[str, Any],
    *,
    by_agent: bool,
    template: bool,
) -> Messages:
    """Return the request for code. That for a `template` holds no values, so it fits any."""
    lines = []
    if by_agent:
        own = sorted({name for tool in tools for name in tool.callers})
        passing = (
            f" Pass it as {' and '.join(own)} where a function acts for an agent." if own else ""
        )
        lines.append(f"An agent asks. The variable `agent` holds its number.{passing}")
    for name, value in sorted(variables.items()):
        held = f"a {type(value).__name__}" if template else as_json(value)[:2000]
        lines.append(f"The variable `{name}`, written {{{name}}} in the instruction, holds {held}.")
    lines.append(f"The instruction, as a JSON string: {as_json(instruction)}")
    return [
        {"role": "system", "content": f"{_TASK}\n\n{world}\n\n{stubs(tools)}"},
        {"role": "user", "content": "\n".join(lines)},
    ]


def after_error(messages: Messages, code: str | None, error: str) -> Messages:
    """Return the request for another try."""
    return [
        *messages,
        {"role": "assistant", "content": f"```python\n{code or ''}\n```"},
        {"role": "user", "content": f"That failed, and changed nothing: {error}\nWrite it anew."},
    ]


def summary_prompt(instruction: str, result: Any) -> Messages:
    """Return the request for a result in plain language."""
    task = "An instruction was carried out. Say in one or two plain sentences what came of it."
    facts = f"Instruction: {as_json(instruction)}\nResult: {as_json(result)[:8000]}"
    return [{"role": "system", "content": task}, {"role": "user", "content": facts}]


def code_in(reply: Reply) -> str:
    """Return the one program in a reply. Raises `ScriptError`."""
    try:
        text = usable_text(reply)
    except Unusable as unusable:
        raise ScriptError(f"The reply could not be used: {unusable}") from None
    blocks = _BLOCK.findall(text) or [text]
    if len(blocks) > 1:
        raise ScriptError("The reply had more than one block of code")
    code: str = blocks[0].strip("\n")
    if all(re.fullmatch(r"\s*+(pass|\.\.\.)?\s*+(#.*)?", line) for line in code.splitlines()):
        raise ScriptError("The code does nothing")
    return code
