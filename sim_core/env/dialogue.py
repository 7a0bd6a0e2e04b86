"""Runs coroutines that talk to models, in rounds, so that a model's latency decides nothing.

A dialogue is a coroutine that awaits only what this module offers. All code between its awaits,
tools included, runs in a fixed order while no call is in flight.
"""

import asyncio
import enum
import functools
import inspect
import itertools
from collections.abc import Callable, Coroutine, Generator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, ParamSpec, TypeVar

from numpy import random

from sim_core.env.traces import Span, Tracer
from sim_core.errors import Paused, RunFailed, brief
from sim_core.llm.calls import Calls
from sim_core.llm.transport import Prompt
from sim_core.store.records import Reply

_Result = TypeVar("_Result")
_Arguments = ParamSpec("_Arguments")

Dialogue = Coroutine[Any, Any, _Result]

# A dialogue's position, followed by its position in each `together` that it is inside.
_Path = tuple[int, ...]


class ModelRequest(NamedTuple):
    """A model call, whose `await` gives the reply. `agent` is None for the experimenter."""

    model: str
    prompt: Prompt
    agent: int | None
    purpose: str
    parent: Span | None = None

    def __await__(self) -> Generator[Any, Reply, Reply]:
        return (yield self)


class Pause(enum.Enum):
    """What a dialogue awaits when it wants no reply."""

    TO_WRITE = "until no dialogue waits for a reply, and it is this one's turn to write"
    FOR_OTHERS = "for one round, in which another dialogue's request is answered"

    def __await__(self) -> Generator[Any, None, None]:
        yield self


class Whereabouts:
    """Awaiting this gives the dialogue's `path`, and the `thread` that it is part of.

    Each branch of an outermost `together` is a thread, numbered from 1. Outside them, it is 0.
    """

    path: _Path = ()
    thread = 0

    def __await__(self) -> Generator[Any, None, "Whereabouts"]:
        yield self
        return self


@dataclass
class Abort:
    """Awaiting this fails the run, where an `except` in the dialogue cannot prevent it."""

    message: str

    def __await__(self) -> Generator[Any, None, NoReturn]:
        yield self
        raise AssertionError("an aborted dialogue is not resumed")


@dataclass
class _Branches:
    """The dialogues of one `together`, and the results or errors of those that have ended."""

    dialogues: Sequence[Dialogue[Any]]
    ends: dict[int, tuple[Any, Exception | None]]

    def __await__(self) -> Generator[Any, None, None]:
        yield self


_made: ContextVar[list[Dialogue[Any]]] = ContextVar("coroutines made")


def must_be_awaited(
    function: Callable[_Arguments, Dialogue[_Result]],
) -> Callable[_Arguments, Dialogue[_Result]]:
    """Return an async function whose calls fail the run unless they are awaited in a dialogue."""

    @functools.wraps(function)
    def noted(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Dialogue[_Result]:
        if (made := _made.get(None)) is None:
            raise RunFailed(
                f"{function.__name__} can be called only while simsweep runs `async def choose`, "
                "`async def reflect` or `async def play`. There, write `await` before it."
            )
        made.append(coroutine := function(*args, **kwargs))
        return coroutine

    return noted


def check_awaits_in(cls: type) -> None:
    """Apply `must_be_awaited` to the async methods that a class defines."""
    for name, method in list(vars(cls).items()):
        if inspect.iscoroutinefunction(method):
            setattr(cls, name, must_be_awaited(method))


@must_be_awaited
async def together(*dialogues: Dialogue[Any]) -> list[Any]:
    """Run coroutines side by side, and return their results in order.

    If any raises, the others still finish, and the first error in that order is then raised.
    """
    for one in dialogues:
        if not inspect.iscoroutine(one) or inspect.getcoroutinestate(one) != inspect.CORO_CREATED:
            await Abort(
                f"together takes calls of async functions, without `await`, and got {brief(one)}. "
                "Write `await together(a(), b())`, or for a list `await together(*calls)`."
            )
    branches = _Branches(dialogues, {})
    if dialogues:
        await branches
    ends = [end for _, end in sorted(branches.ends.items())]
    for error in filter(None, (error for _, error in ends)):
        raise error
    return [result for result, _ in ends]


async def converse(
    dialogues: Sequence[Dialogue[_Result]],
    calls: Calls,
    tracer: Tracer,
    step: int,
    order: Callable[[], random.Generator],
    waiting: Callable[[], AbstractContextManager[None]],
) -> list[_Result]:
    """Run `dialogues` to their ends, and return their results.

    Each round sends all their requests together. Once none has a request, those that want to
    write go in an order drawn from `order`. `waiting` is entered around each round of calls.
    """
    running, made = _Running(dialogues), list[Dialogue[Any]]()
    token = _made.set(made)
    try:
        ready: dict[_Path, Reply | None] = dict.fromkeys(running.dialogues)
        while ready:
            for path, reply in ready.items():
                running.resume(path, reply)
            awaited = sorted(running.awaited.items(), key=lambda pair: pair[0])
            requests = {path: one for path, one in awaited if isinstance(one, ModelRequest)}
            idle = [path for path, one in awaited if one is Pause.FOR_OTHERS]
            if requests:
                with waiting():
                    replies = await _send(list(requests.values()), calls, tracer, step)
                ready = dict(zip(requests, replies, strict=True)) | dict.fromkeys(idle)
            elif idle:
                await asyncio.sleep(0.002)  # The other may be of a concurrent ask to a router.
                ready = dict.fromkeys(path for path, _ in awaited)
            else:
                turns = order().permutation(len(awaited)).tolist() if awaited else ()
                ready = dict.fromkeys(awaited[turn][0] for turn in turns)
        for forgotten in (one for one in made if inspect.getcoroutinestate(one) != "CORO_CLOSED"):
            raise RunFailed(never_awaited(forgotten))
        return [running.results[position] for position in range(len(dialogues))]
    finally:
        _made.reset(token)
        for unfinished in (*running.dialogues.values(), *made):
            unfinished.close()


def never_awaited(coroutine: Any) -> str:
    """Return the message for a call of an async function that lacks its `await`."""
    name = coroutine.__name__
    owner = "" if name == "together" or "." not in coroutine.__qualname__ else "self."
    return f"{name}(...) was called and never awaited. Write `await {owner}{name}(...)`."


class _Running:
    """The `dialogues` that have not ended, what each has `awaited`, and the others' `results`."""

    def __init__(self, dialogues: Sequence[Dialogue[Any]]) -> None:
        self.dialogues: dict[_Path, Dialogue[Any]] = {(n,): d for n, d in enumerate(dialogues)}
        self.awaited: dict[_Path, ModelRequest | Pause] = {}
        self.results: dict[int, Any] = {}
        self._branches: dict[_Path, _Branches] = {}
        self._threads: dict[_Path, int] = {}
        self._thread_numbers = itertools.count(1)

    def resume(self, path: _Path, reply: Reply | None) -> None:
        """Run a dialogue until it waits again, or ends."""
        ready = [path]
        while ready:
            path = ready.pop()
            self.awaited.pop(path, None)
            try:
                awaited, reply = self.dialogues[path].send(reply), None
            except StopIteration as end:
                ready, reply = ready + self._end(path, end.value, None), None
            except Exception as error:
                if len(path) == 1:
                    raise
                ready, reply = ready + self._end(path, None, error), None
            else:
                ready += self._wait(path, awaited)

    def _wait(self, path: _Path, awaited: object) -> list[_Path]:
        """Note what a dialogue awaits, and return the branches that start, the first one last."""
        if isinstance(awaited, ModelRequest | Pause):
            self.awaited[path] = awaited
            return []
        if isinstance(awaited, _Branches):
            self._branches[path] = awaited
            started = {(*path, position): one for position, one in enumerate(awaited.dialogues)}
            self.dialogues |= started
            if len(path) == 1:
                self._threads |= zip(started, self._thread_numbers, strict=False)
            return list(reversed(started))
        if isinstance(awaited, Whereabouts):
            awaited.path, awaited.thread = path, self._threads.get(path[:2], 0)
            return [path]
        if isinstance(awaited, Abort):
            raise RunFailed(awaited.message)
        if isinstance(awaited, asyncio.Future):
            awaited.cancel()
        raise RunFailed(
            "A plug-in awaits something that is not simsweep's, such as asyncio.sleep, "
            "asyncio.gather or an HTTP client, so its run could not be repeated. Await only "
            "`self.generate(...)`, `self.prompt(...)`, `simsweep.together(a(), b())` and async "
            "functions of your own."
        )

    def _end(self, path: _Path, result: Any, error: Exception | None) -> list[_Path]:
        """Note a dialogue's end, and return the one that goes on if this was its last branch."""
        del self.dialogues[path]
        if len(path) == 1:
            self.results[path[0]] = result
            return []
        branches = self._branches[path[:-1]]
        branches.ends[path[-1]] = result, error
        return [path[:-1]] if len(branches.ends) == len(branches.dialogues) else []


async def _send(
    requests: list[ModelRequest], calls: Calls, tracer: Tracer, step: int
) -> list[Reply]:
    """Return one round's replies. If a call raises, the rest still finish, as they are paid for."""
    calls.next_round(step)
    pending = [calls.ask(one.model, one.prompt, one.agent, one.purpose) for one in requests]
    settled = await asyncio.gather(*pending, return_exceptions=True)
    replies, errors, traced = [], [], []
    for request, entry in zip(requests, settled, strict=True):
        if isinstance(entry, BaseException):
            errors.append(entry)
            continue
        replies.append(entry.reply)
        if parent := request.parent or tracer.step:
            traced.append((parent, entry))
    tracer.add_calls(traced)
    if errors:
        raise min(errors, key=lambda error: (isinstance(error, Paused), type(error) is RunFailed))
    return replies
