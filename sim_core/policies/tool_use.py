"""How a model agent is offered tools, and how its use of them is read and carried out."""

import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from sim_core.env.asking import Ask, check_variables
from sim_core.env.dialogue import Pause
from sim_core.env.toolbox import Rejected, as_json
from sim_core.env.world import World
from sim_core.errors import brief, suggest
from sim_core.llm.replies import Unusable, read_object, require_whole
from sim_core.llm.transport import Messages, Prompt, Schema
from sim_core.store.records import Reply

Mode = Literal["native", "json", "ask"]

MAX_CALLS_PER_TURN = 16
MAX_RESULT_CHARACTERS = 4000

_ASK: dict[str, Any] = {
    "name": "ask",
    "description": (
        "Do something in the world, or find something out, by saying it in plain words. Write "
        "{name} for each value, give the values in variables, and word the same wish the same way."
    ),
    "parameters": {
        "type": "object",
        "properties": {
            "instruction": {"type": "string"},
            "variables": {"type": "object"},
            "readonly": {"type": "boolean"},
        },
        "required": ["instruction"],
    },
}


class ToolUse(NamedTuple):
    """A tool that a model wants called. `arguments` is whatever it wrote."""

    name: str
    arguments: Any


class AgentTools:
    """One group's tools. `names` are of tools or modules, with None for all that agents may use."""

    def __init__(self, world: World, names: list[str] | None, mode: Mode) -> None:
        self._world = world
        self._names = names
        self._mode = mode
        self._tools = {tool.name: tool for tool in world.toolbox.offered(0, names)}
        self._listing: list[dict[str, Any]] = [
            {"name": tool.name, "description": tool.description, "parameters": tool.schema}
            for tool in self._tools.values()
        ]

    def explain(self, max_turns: int) -> str:
        """Return what the system message says of tools."""
        turns = f"First you may use tools, in up to {max_turns} replies per step."
        if self._mode == "native":
            return f"{turns} Then:"
        shape = 'To use one, reply with only {"tool": NAME, "arguments": {...}}.'
        listing = "\n".join(map(as_json, self._listing if self._mode == "json" else [_ASK]))
        if self._mode == "ask":
            listing += "\nYou can ask to: " + " ".join(t.description for t in self._tools.values())
        return f"{turns} {shape} The tools:\n{listing}\nThen:"

    def prompt(self, messages: Messages, ending: Schema, *, may_call: bool) -> Prompt:
        """Return the request for a turn. `ending` is the schema of the reply that ends the step."""
        if self._mode == "native":
            return Prompt(messages, None, self._listing, may_call)
        if not may_call:
            return Prompt(messages, ending)
        uses = [
            {
                "type": "object",
                "properties": {
                    "tool": {"enum": [tool["name"]]},
                    "arguments": _inlined(tool["parameters"]),
                },
                "required": ["tool", "arguments"],
                "additionalProperties": False,
            }
            for tool in (self._listing if self._mode == "json" else [_ASK])
        ]
        return Prompt(messages, {"type": "object", "anyOf": [*uses, ending]})

    def read(self, reply: Reply) -> list[ToolUse]:
        """Return the calls that `reply` makes, if any. Raises `Unusable`."""
        if reply.tool_calls:
            require_whole(reply)
            if len(reply.tool_calls) > MAX_CALLS_PER_TURN:
                raise Unusable(f"it made more than {MAX_CALLS_PER_TURN} tool calls")
            return [ToolUse(call.name, _parsed(call.arguments)) for call in reply.tool_calls]
        if (stated := read_object(reply, "tool")) is None:
            return []
        return [ToolUse(str(stated["tool"]), stated.get("arguments", {}))]

    async def perform(self, agent: int, requests: Sequence[ToolUse]) -> list[str]:
        """Make the calls in order, and return each one's result or error as text."""
        results, may_write = [], False
        for name, arguments in requests:
            known = ["ask"] if self._mode == "ask" else list(self._tools)
            if name not in known or not isinstance(arguments, dict):
                error = f"there is no tool {brief(name)}. {suggest(name, known)}"
                error = "its arguments must be a JSON object." if name in known else error
                self._world.toolbox.log(agent, name, arguments, error=error)
                results.append(f"Error: {error}")
            elif self._mode == "ask":
                results.append(await self._ask(agent, arguments))
            else:
                if not (self._tools[name].readonly or may_write):
                    await Pause.TO_WRITE
                    may_write = True
                try:
                    results.append(as_json(self._world.toolbox.use(agent, name, arguments)))
                except Rejected as rejection:
                    results.append(f"Error: {rejection}")
        limit = MAX_RESULT_CHARACTERS
        return [text if len(text) <= limit else f"{text[:limit]} [cut]" for text in results]

    def exchange(self, turn: int, reply: Reply, results: Sequence[str], *, last: bool) -> Messages:
        """Return the messages that record a turn."""
        closing = "You can use no more tools in this step." if last else ""
        if not reply.tool_calls or self._mode != "native":
            said = f"Result: {' '.join(results)}\n{closing}".rstrip()
            return [
                {"role": "assistant", "content": reply.text or "(a tool call)"},
                {"role": "user", "content": said},
            ]
        # Our own ids, since a provider's are random. Some insist on nine letters or digits.
        ids = [f"call{turn:03}{position:02}" for position in range(len(results))]
        signatures = reply.to_send_back.get("tool_calls") or [{}] * len(ids)
        made = [
            {
                "id": id_,
                "type": "function",
                "function": {"name": c.name, "arguments": _valid(c.arguments)},
                **signed,
            }
            for id_, c, signed in zip(ids, reply.tool_calls, signatures, strict=True)
        ]
        told = [*results[:-1], f"{results[-1]}\n{closing}".rstrip()]
        return [
            {"role": "assistant", "content": reply.text, **reply.to_send_back, "tool_calls": made},
            *(
                {"role": "tool", "tool_call_id": i, "content": t}
                for i, t in zip(ids, told, strict=True)
            ),
        ]

    async def _ask(self, agent: int, given: dict[str, Any]) -> str:
        instruction, variables = given.get("instruction"), given.get("variables") or {}
        try:
            if not (isinstance(instruction, str) and instruction and isinstance(variables, dict)):
                raise ValueError("ask takes an instruction as text, and variables as an object.")
            check_variables(variables, self._world.toolbox.tools)
        except ValueError as error:
            self._world.toolbox.log(agent, "ask", given, error=str(error))
            return f"Error: {error}"
        assert self._world.asker
        readonly = given.get("readonly") is True
        done = await self._world.asker.ask(
            Ask(
                instruction,
                agent,
                variables,
                readonly,
                template=True,
                tools=self._names,
                of_run=True,
            )
        )
        return f"Error: {done.error}" if done.error else as_json(done.result)


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(as_json(json.loads(arguments or "{}")))
    except (ValueError, RecursionError):
        return arguments


def _valid(arguments: str) -> str:
    """Return arguments as providers accept them back: a JSON object."""
    return as_json(parsed if isinstance(parsed := _parsed(arguments), dict) else {})


def _inlined(schema: Schema) -> Schema:
    """Return a schema that can stand inside another, where its references would lead nowhere."""
    return {"type": "object"} if "$defs" in schema else schema
