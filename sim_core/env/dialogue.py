"""Dialogues with models, run in waves so that a model's latency decides nothing.

A dialogue is a generator. It yields a `Question` and is sent the reply. All code between yields,
tools included, runs in a fixed order while no call is in flight.
"""

import asyncio
import enum
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

from numpy import random

from sim_core.env.traces import Span, Tracer, new_span
from sim_core.errors import Paused, RunFailed
from sim_core.llm.calls import Calls
from sim_core.llm.transport import Prompt
from sim_core.store.records import Reply

_Result = TypeVar("_Result")


class Question(NamedTuple):
    """A model call. `agent` is None for the experimenter, and `model` a key of `models`."""

    model: str
    prompt: Prompt
    agent: int | None
    purpose: str
    parent: Span | None = None


class Pause(enum.Enum):
    """What a dialogue yields when it wants no reply."""

    TO_WRITE = "until the wave ends, and it is this dialogue's turn to write"
    FOR_OTHERS = "for one round, in which another dialogue's question is answered"


Dialogue = Generator[Question | Pause, Any, _Result]


async def converse(
    dialogues: Sequence[Dialogue[_Result]],
    calls: Calls,
    tracer: Tracer,
    step: int,
    order: Callable[[], random.Generator],
    waiting: Callable[[], AbstractContextManager[None]],
) -> list[_Result]:
    """Run `dialogues` to their ends, and return their results.

    A wave lasts until each has ended or wants to write. The writers then go in an order drawn
    from `order`. `waiting` is entered around each round of calls.
    """
    results: list[Any] = [None] * len(dialogues)
    wishes: dict[int, Question | Pause] = {}
    ready: dict[int, Reply | None] = dict.fromkeys(range(len(dialogues)))
    while ready:
        for index, reply in ready.items():
            try:
                wishes[index] = dialogues[index].send(reply)
            except StopIteration as end:
                results[index] = end.value
                wishes.pop(index, None)
        asking = {i: wish for i in sorted(wishes) if isinstance(wish := wishes[i], Question)}
        if asking:
            with waiting():
                replies = await ask_all(list(asking.values()), calls, tracer, step)
            ready = dict(zip(asking, replies, strict=True))
            ready |= {i: None for i in sorted(wishes) if wishes[i] is Pause.FOR_OTHERS}
        elif Pause.FOR_OTHERS in wishes.values():
            await asyncio.sleep(0.002)  # The other dialogue is one of a concurrent ask to a router.
            ready = dict.fromkeys(sorted(wishes))
        else:
            ready = dict.fromkeys(order().permutation(sorted(wishes)).tolist() if wishes else ())
    return results


async def ask_all(
    questions: list[Question], calls: Calls, tracer: Tracer, step: int
) -> list[Reply]:
    """Return one round's replies. If a call raises, the rest still finish, as they are paid for."""
    calls.next_round(step)
    pending = [calls.ask(q.model, q.prompt, q.agent, q.purpose) for q in questions]
    settled = await asyncio.gather(*pending, return_exceptions=True)
    replies, errors = [], []
    for question, entry in zip(questions, settled, strict=True):
        if isinstance(entry, BaseException):
            errors.append(entry)
            continue
        replies.append(entry.reply)
        if parent := question.parent or tracer.step:
            times = (entry.received_at - entry.latency_s, entry.received_at)
            tracer.add(f"call {entry.model}", new_span(parent), parent, *times, question.agent)
    if errors:
        raise min(errors, key=lambda error: (isinstance(error, Paused), type(error) is RunFailed))
    return replies
