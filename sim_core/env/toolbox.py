"""Calls a world's tools: checked, on behalf of a caller, and all or nothing."""

import contextlib
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic_core import PydanticSerializationError, to_jsonable_python

from sim_core.env import streams, undo
from sim_core.env.refusals import is_deliberate
from sim_core.env.tools import Tool, tools_of
from sim_core.env.traces import Span
from sim_core.errors import RunFailed, brief, suggest

if TYPE_CHECKING:
    from sim_core.env.world import World

_ENCODER = json.JSONEncoder(ensure_ascii=False, default=lambda x: getattr(x, "tolist", x.__str__)())


class Rejected(Exception):
    """A call that changed nothing. `cause` is the exception that generated code is shown.

    That is a `ValueError` if the tool itself refused, a `PermissionError` if the caller may not
    make the call, and a `TypeError` or `NameError` if it is malformed.
    """

    def __init__(self, cause: Exception) -> None:
        super().__init__(str(cause))
        self.cause = cause


class ToolFailed(Exception):
    """Stands for a tool's accidental `ValueError`, which its caller would take for a refusal."""


class Toolbox:
    """The tools of all modules of a world. A `caller` is an agent, or None for the experimenter."""

    def __init__(self, world: "World") -> None:
        self._world = world
        for module in world.modules:
            arrays = {id(v): v for v in module.get_state().values() if isinstance(v, np.ndarray)}
            if any(np.shares_memory(*pair) for pair in itertools.combinations(arrays.values(), 2)):
                raise RunFailed(
                    f"{type(module).__name__} keeps two views of one array, which undoing a call "
                    "would part. Keep one, and slice it where it is needed."
                )
        self._owners = {name: module for module in world.modules for name in tools_of(type(module))}
        self.tools = {name: tools_of(type(module))[name] for name, module in self._owners.items()}
        # Any tool may ask who hears whom, and so run the code of every module that has a say.
        self.self_undoing = {
            name
            for name, module in self._owners.items()
            if undo.undoes_itself(module) and world.hearing_undoes_itself
        }

    def offered(self, caller: int | None, names: list[str] | None = None) -> list[Tool]:
        """Return the tools that `caller` may use, out of the tools and modules in `names`."""
        return [
            tool
            for name, tool in self.tools.items()
            if (caller is None or not tool.experimenter)
            and (names is None or name in names or self._owners[name].name in names)
        ]

    def call(
        self,
        caller: int | None,
        name: str,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        parent: Span | None = None,
    ) -> Any:
        """Return the tool's result as plain data. Raises `Rejected`, or a bug in the tool."""
        if name not in self.tools:
            known = [tool.name for tool in self.offered(caller)]
            raise Rejected(NameError(f"there is no tool {brief(name)}. {suggest(name, known)}"))
        world, tool = self._world, self.tools[name]
        try:
            arguments = tool.bind(caller, world.census, args, kwargs)
        except (TypeError, PermissionError) as error:
            raise Rejected(error) from None
        with (
            world.tracer.span(f"tool {name}", caller, parent),
            self._only_reading(name) if tool.readonly else self.transaction(name),
        ):
            if not tool.readonly and caller is not None:
                world.writes.append(f"{caller} {name} {arguments.model_dump_json()}".encode())
            try:
                result = getattr(self._owners[name], name)(**vars(arguments))
            except ValueError as error:
                if is_deliberate(error, world.modules):
                    raise Rejected(ValueError(str(error))) from None
                raise ToolFailed(f"The tool {name} failed: ValueError: {error}") from error
            return _as_data(name, result)

    def use(self, caller: int | None, name: str, arguments: Mapping[str, Any]) -> Any:
        """Do as `call` does, and add a row to `tool_calls`."""
        try:
            result = self.call(caller, name, (), arguments)
        except Rejected as rejection:
            self.log(caller, name, arguments, error=str(rejection))
            raise
        self.log(caller, name, arguments, result=result)
        return result

    def log(
        self,
        caller: int | None,
        name: str,
        arguments: Any,
        result: Any = None,
        error: str | None = None,
    ) -> None:
        """Add a row to `tool_calls`."""
        self._world.counts.tool_calls += 1
        self._world.counts.refused_tool_calls += error is not None
        self._world.sink.log(
            "tool_calls",
            agent=caller,
            tool=name,
            arguments=as_json(arguments),
            status="ok" if error is None else "error",
            result=as_json(result) if error is None else None,
            error=error,
        )

    @contextlib.contextmanager
    def _only_reading(self, name: str) -> Iterator[None]:
        """Catch the kinds of writing that are cheap to see."""

        def marks() -> tuple[Any, ...]:
            world, stream = self._world, self._owners[name].rng.bit_generator
            others = world.talk.mark(), len(world.payments), world.census.changes
            return len(world.sink.recorded), stream.state, others

        before = marks()
        try:
            yield
        finally:
            if marks() != before:
                raise RunFailed(
                    f"The tool {name} is readonly, but records rows, draws from rng, or calls "
                    "tell, reward, spawn or remove. Take away its readonly=True."
                )

    @contextlib.contextmanager
    def transaction(self, tool: str | None = None, *, keep: bool = True) -> Iterator[None]:
        """Undo the block's changes to state, streams and rows if it raises, or unless `keep`.

        The block calls one `tool`, or else any. Unless all that it may call note how to undo their
        changes, every module's state is copied first, since a tool can reach them all.
        """
        world = self._world
        is_noted = self.self_undoing.issuperset([tool] if tool else self.tools)
        restore = undo.by_notes(world) if is_noted else undo.by_copy(world)
        draws = [module.rng.bit_generator.state for module in world.modules]
        of_globals = streams.get_globals() if world.uses_globals else None
        rows, writes = len(world.sink.recorded), len(world.writes)
        said, paid = world.talk.mark(), len(world.payments)
        kept, was_in_tool, world.in_tool = False, world.in_tool, True
        try:
            yield
            kept = keep
        finally:
            world.in_tool = was_in_tool
            if not kept:
                restore()
                for module, drawn in zip(world.modules, draws, strict=True):
                    module.rng.bit_generator.state = drawn
                if of_globals:
                    streams.set_globals(of_globals)
                del world.sink.recorded[rows:], world.writes[writes:], world.payments[paid:]
                world.talk.undo(said)
            if not was_in_tool:
                world.undo_notes.clear()


def as_json(value: Any) -> str:
    """Return `value` as one line of JSON, which no text in it can break out of."""
    if (text := _ENCODER.encode(value)).isascii():
        return text
    for separator in "\x85\u2028\u2029":
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    return text.encode(errors="replace").decode()


def _as_data(name: str, result: Any) -> Any:
    if isinstance(result, dict) and all(isinstance(key, int | np.integer) for key in result):
        return {int(key): _as_data(name, value) for key, value in result.items()}
    if isinstance(result, dict):
        return {str(key): _as_data(name, value) for key, value in result.items()}
    if isinstance(result, list | tuple):
        return [_as_data(name, item) for item in result]
    try:
        return to_jsonable_python(result, fallback=lambda value: value.tolist())
    except (PydanticSerializationError, AttributeError):
        raise RunFailed(f"The tool {name} must return plain data, not {brief(result)}.") from None
