"""`ask`: a model turns an instruction into code, which runs as one transaction."""

import functools
import json
import keyword
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sim_core.env import ask_prompts
from sim_core.env.dialogue import ModelRequest, Pause
from sim_core.env.sandbox import ScriptError, run_script
from sim_core.env.toolbox import Rejected, ToolFailed, as_json
from sim_core.env.traces import Span, new_span
from sim_core.errors import RunFailed, brief
from sim_core.experiment.events import AskLimits
from sim_core.experiment.spec import fingerprint
from sim_core.llm.keys import redact
from sim_core.llm.replies import Unusable, usable_text
from sim_core.llm.transport import Prompt

if TYPE_CHECKING:
    from sim_core.env.world import World

MAX_RESULT_CHARACTERS = 1_000_000
MAX_TEMPLATES = 1000


@dataclass(frozen=True)
class Ask:
    """An instruction from `agent`, or from the experimenter. `tools` narrows what it may use.

    Code for an `intervention` must at least call a tool. A bug in a tool fails only the ask,
    unless it is part of a run: that fails too, since nobody is there to see the error.
    """

    instruction: str
    agent: int | None = None
    variables: Mapping[str, Any] = field(default_factory=dict)
    readonly: bool = False
    template: bool = False
    summary: bool = False
    tools: list[str] | None = None
    parent: Span | None = None
    intervention: bool = False
    of_run: bool = False


@dataclass(frozen=True)
class AskResult:
    """How an ask ended. With the `status` "error" it changed nothing, and `error` says why."""

    status: str
    result: Any
    code: str | None
    error: str | None
    summary: str | None = None
    trace_id: str | None = None
    span_id: str | None = None


class _Declined(ScriptError):
    """A tool refused. That is the world's answer to these values, and no fault of the code."""


def check_variables(variables: Mapping[str, Any], tools: Any) -> None:
    """Raise `ValueError` unless generated code could be given these variables."""
    for name in variables:
        if not str(name).isidentifier() or keyword.iskeyword(name) or name in (*tools, "agent"):
            raise ValueError(f"{brief(name)} cannot be a variable's name.")


class Asker:
    """A world's asks. `templates` has each one's code, and how often it may yet be written anew."""

    def __init__(
        self, world: "World", limits: AskLimits, coder: str, writer: str, seed: str
    ) -> None:
        self._world = world
        self._limits = limits
        self._coder, self._writer = coder, writer
        self._seed = seed
        self._being_written: set[str] = set()
        self.templates: dict[str, tuple[str | None, int]] = {}

    async def ask(self, ask: Ask) -> AskResult:
        """Carry out `ask`, and add its row to `asks`."""
        world, started = self._world, time.time()
        parent = ask.parent or world.tracer.step
        assert parent
        span = new_span(parent)
        code, result, error, tries = await self._try(ask, span)
        summary = None
        if ask.summary and error is None:
            prompt = Prompt(ask_prompts.summary_prompt(ask.instruction, result))
            reply = await ModelRequest(self._writer, prompt, ask.agent, "summary", span)
            try:
                summary = usable_text(reply)
            except Unusable:
                summary = None
        status = "ok" if error is None else "error"
        world.tracer.add("ask", span, parent, started, time.time(), ask.agent, ok=error is None)
        world.counts.asks += 1
        world.counts.failed_asks += error is not None
        world.sink.log(
            "asks",
            agent=ask.agent,
            instruction=redact(ask.instruction),
            variables=as_json(ask.variables) if ask.variables else None,
            readonly=ask.readonly,
            code=code,
            tries=tries,
            status=status,
            result=as_json(result) if error is None else None,
            error=error,
            summary=summary,
        )
        return AskResult(status, result, code, error, summary, *span)

    async def _try(self, ask: Ask, span: Span) -> tuple[str | None, Any, str | None, int]:
        world, by_agent = self._world, ask.agent is not None
        offered = world.toolbox.offered(ask.agent, ask.tools)
        tools = [tool for tool in offered if tool.readonly or not ask.readonly]
        messages = ask_prompts.coding_prompt(
            world.describe(),
            tools,
            ask.instruction,
            ask.variables,
            by_agent=by_agent,
            template=ask.template,
        )
        names = [sorted(ask.variables), [tool.name for tool in tools]]
        key = fingerprint([ask.instruction, by_agent, *names]) if ask.template else None
        code, problem = None, ""
        for tries in range(1, self._limits.retries + 2):
            try:
                code = None  # Until this try has some.
                code = await self._code(
                    key, ModelRequest(self._coder, Prompt(messages), ask.agent, "code", span)
                )
                if not ask.readonly:
                    await Pause.TO_WRITE
                result = self._run(ask, code, span, {tool.name for tool in tools})
            except ScriptError as error:
                problem = redact(str(error))
                current, rewrites = self.templates.get(key or "", (None, 0))
                if key in self.templates and current == code:
                    if not rewrites or isinstance(error, _Declined):
                        return code, None, problem, tries
                    self.templates[key] = (None, rewrites)
                messages = ask_prompts.after_error(messages, code, problem)
            else:
                if key in self.templates:
                    self.templates[key] = (code, 0)  # It works, so later errors lie in the values.
                return code, result, None, tries
        return code, None, problem, self._limits.retries + 1

    async def _code(self, key: str | None, question: ModelRequest) -> str:
        """Return the code of the template `key`, having it written once however many want it."""
        if key is None:
            return ask_prompts.code_in(await question)
        while key in self._being_written:
            await Pause.FOR_OTHERS
        code, writings = self.templates.get(key, (None, self._limits.retries + 1))
        if code is None and writings:
            self._being_written.add(key)
            try:
                reply = await question
            finally:
                self._being_written.discard(key)
            if key not in self.templates and len(self.templates) >= MAX_TEMPLATES:
                del self.templates[next(iter(self.templates))]
            self.templates[key] = (None, writings - 1)
            code = ask_prompts.code_in(reply)
            self.templates[key] = (code, writings - 1)
        if code is None:
            raise ScriptError("No usable code was written for this instruction")
        return code

    def _run(self, ask: Ask, code: str, span: Span, allowed: set[str]) -> Any:
        world, limits = self._world, self._limits
        # Code can catch what a tool raises, so these are noted out here, where it cannot reach.
        fatal: list[str] = []
        declined: set[str] = set()
        bugs: list[Exception] = []
        made = 0

        def call(name: str, /, *args: Any, **kwargs: Any) -> Any:
            nonlocal made
            if (made := made + 1) > limits.tool_calls:
                fatal.append(
                    f"RuntimeError: more than the limit of {limits.tool_calls:,} tool calls"
                )
            elif name not in allowed:
                writes = ask.readonly and not world.toolbox.tools[name].readonly
                why = "writes, and this ask is readonly" if writes else "is not yours to use"
                fatal.append(f"PermissionError: {name} {why}")
            if fatal:
                raise RuntimeError(fatal[0])
            try:
                return world.toolbox.call(ask.agent, name, args, kwargs, span)
            except Rejected as rejection:
                if isinstance(rejection.cause, PermissionError):
                    fatal.append(f"PermissionError: {rejection}")
                elif isinstance(rejection.cause, ValueError):
                    declined.add(f"ValueError: {rejection}")
                raise rejection.cause from None
            except Exception as bug:
                cause = bug.__cause__ if isinstance(bug, ToolFailed) else bug
                fatal.append(f"The tool {name} failed: {type(cause).__name__}: {cause}")
                if isinstance(bug, MemoryError):  # The machine's fault, and not the model's.
                    bugs.append(RunFailed(f"The tool {name} ran out of memory."))
                elif ask.of_run:
                    bugs.append(bug)
                raise RuntimeError(fatal[0]) from None

        functions = {name: functools.partial(call, name) for name in world.toolbox.tools}
        variables = {**ask.variables, **({} if ask.agent is None else {"agent": ask.agent})}
        seed = f"{self._seed} {world.now.step} {ask.agent} {len(world.writes)} {ask.instruction}"
        with world.toolbox.transaction(keep=not ask.readonly):
            try:
                result = run_script(code, variables, functions, limits, world.now.time, seed)
            except ScriptError as error:
                if not fatal:
                    raise (_Declined if str(error) in declined else ScriptError)(error) from None
            if bugs:
                raise bugs[0]
            if fatal:
                raise ScriptError(fatal[0])
            if not made and (ask.intervention or result is None or _is_coroutine(result)):
                raise ScriptError("The code called no tool. Call what it defines, without async")
            return _as_data(result)


def _is_coroutine(result: Any) -> bool:
    return isinstance(result, str) and result.startswith("<coroutine ")


def _as_data(result: Any) -> Any:
    """Return a script's result as JSON data, giving up early on one that is too large."""

    def plain(value: Any) -> Any:
        return list(value) if isinstance(value, set | frozenset) else str(value)

    pieces, size = [], 0
    try:
        for piece in json.JSONEncoder(default=plain).iterencode(result):
            if (size := size + len(piece)) > MAX_RESULT_CHARACTERS:
                raise ValueError(f"it is over the limit of {MAX_RESULT_CHARACTERS:,} characters")
            pieces.append(piece)
    except (TypeError, ValueError, RecursionError) as error:
        raise ScriptError(f"The result cannot be kept as JSON: {error}") from None
    return json.loads("".join(pieces))
