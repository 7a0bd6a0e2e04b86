"""Every exchange's mailboxes, wherever it keeps them.

An agent's *life* lasts from a start to the next crash. A request is queued until a life takes it,
and from then on shares that life's fate: it is never run twice, and never left unanswered.
"""

import itertools
import threading
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from sim_core.errors import InputError, SimsweepError

CLOSED = "The exchange is closed."
LEAVE = "leave"

Reply = Future[Any]


class AgentDied(SimsweepError):
    """An agent failed or was killed. A request that it was serving may have had part effect."""


class AgentGone(SimsweepError):
    """An agent has ended for good, or cannot be reached."""


@dataclass
class _Life:
    number: int
    begun: bool = False
    leaving: bool = False
    taken: dict[int, Reply] = field(default_factory=dict)
    waiting: list[Reply] = field(default_factory=list)


@dataclass
class _Mailbox:
    label: str
    life: _Life
    queued: deque[tuple[Any, Reply]] = field(default_factory=deque)
    stopping: bool = False
    obeyed: bool = False


class Mailboxes:
    """Any thread may call `do`. The operations are the methods that start with `_do_`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._numbers = itertools.count(1)
        self._open: dict[str, _Mailbox] = {}
        self._ended: dict[str, str] = {}
        self._settled: list[tuple[Reply, Any]] = []
        self._closed = False

    def do(self, operation: str, *arguments: Any) -> Reply:
        """Start an operation, and return the future of its result."""
        reply = pending()
        with self._lock:
            try:
                if self._closed:
                    raise AgentGone(CLOSED)
                result = getattr(self, f"_do_{operation}")(reply, *arguments)
            except SimsweepError as error:
                result = error
            settled, self._settled = self._settled, []
        # Outside the lock, because a future's callbacks may call again, or write to a socket.
        for future, outcome in settled if result is reply else [*settled, (reply, result)]:
            settle(future, outcome)
        return reply

    def _do_open(self, reply: Reply, agent: str, label: str) -> int:
        """Make a mailbox, and give the number of its first life."""
        if agent in self._open:
            raise InputError(f"An agent with the id {agent!r} is running already.")
        self._open[agent] = _Mailbox(label, _Life(next(self._numbers)))
        return self._open[agent].life.number

    def _do_call(self, reply: Reply, agent: str, request: Any) -> Reply:
        """Queue a request, and give its answer."""
        mailbox = self._mailbox(agent)
        if mailbox.stopping:
            raise AgentGone(f"{mailbox.label} was asked to shut down.")
        mailbox.queued.append((request, reply))
        self._wake(mailbox.life)
        return reply

    def _do_stop(self, reply: Reply, agent: str) -> None:
        """Have the agent leave once its queue is empty."""
        mailbox = self._mailbox(agent)
        mailbox.stopping = True
        self._wake(mailbox.life)

    def _do_begin(self, reply: Reply, agent: str, number: int) -> None:
        """Claim a life. Dask runs a task again if its worker dies, which must count as a crash."""
        life = self._life(agent, number)
        if life.begun:
            raise AgentDied("its worker was lost")
        life.begun = True

    def _do_abandon(self, reply: Reply, agent: str, number: int) -> bool:
        """Keep a life from beginning, and give whether that was in time."""
        life = self._life(agent, number)
        in_time, life.begun = not life.begun, True
        return in_time

    def _do_take(self, reply: Reply, agent: str, number: int) -> Any:
        """Give a numbered request or `LEAVE`. With neither, wait, and give None for "ask again".

        Asking again shows that the agent is alive, so one that is killed while idle loses nothing.
        """
        life, mailbox = self._life(agent, number), self._mailbox(agent)
        if life.leaving:
            return LEAVE
        if mailbox.queued:
            ticket = next(self._numbers)
            request, life.taken[ticket] = mailbox.queued.popleft()
            return ticket, request
        if mailbox.stopping:
            mailbox.obeyed = True
            return LEAVE
        life.waiting.append(reply)
        return reply

    def _do_answer(self, reply: Reply, agent: str, number: int, ticket: int, answer: Any) -> None:
        self._settled.append((self._life(agent, number).taken.pop(ticket), answer))

    def _do_leave(self, reply: Reply, agent: str, number: int) -> None:
        """Give this life no more requests."""
        life = self._life(agent, number)
        life.leaving = True
        self._wake(life)

    def _do_revive(self, reply: Reply, agent: str, cause: str) -> int | None:
        """Fail what a life had taken, and give the next one's number. None if it was to stop."""
        mailbox = self._mailbox(agent)
        self._bury(mailbox, cause)
        mailbox.life = _Life(next(self._numbers))
        return None if mailbox.obeyed else mailbox.life.number

    def _do_end(self, reply: Reply, agent: str, cause: str | None) -> None:
        """Close a mailbox for good, and fail all its requests."""
        mailbox = self._mailbox(agent)
        del self._open[agent]
        self._bury(mailbox, cause)
        why = f"{mailbox.label} has failed: {cause}" if cause else f"{mailbox.label} has shut down."
        self._ended[agent] = why
        self._settled += [(future, AgentGone(why)) for _, future in mailbox.queued]

    def _do_close(self, reply: Reply) -> None:
        for agent in list(self._open):
            self._do_end(reply, agent, "its exchange was closed")
        self._closed = True

    def _mailbox(self, agent: str) -> _Mailbox:
        if agent not in self._open:
            raise AgentGone(self._ended.get(agent, f"There is no agent {agent!r}."))
        return self._open[agent]

    def _life(self, agent: str, number: int) -> _Life:
        mailbox = self._mailbox(agent)
        if mailbox.life.number != number:
            raise AgentGone(f"{mailbox.label} has been restarted elsewhere.")
        return mailbox.life

    def _wake(self, life: _Life) -> None:
        self._settled += [(future, None) for future in life.waiting]
        life.waiting.clear()

    def _bury(self, mailbox: _Mailbox, cause: str | None) -> None:
        why = f"{mailbox.label} died while it served this request: {cause}"
        self._wake(mailbox.life)
        self._settled += [(future, AgentDied(why)) for future in mailbox.life.taken.values()]


def pending() -> Reply:
    """Return a future that cannot be cancelled, as a request cannot be taken back."""
    future: Reply = Future()
    future.set_running_or_notify_cancel()
    return future


def settle(future: Reply, outcome: Any) -> None:
    """Give a future its result, or its error if `outcome` is one."""
    if isinstance(outcome, BaseException):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
