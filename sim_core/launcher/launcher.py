"""Runs agents on an executor, and restarts those that fail."""

import contextlib
import logging
import os
import threading
import traceback
import uuid
import weakref
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, Self

from sim_core.errors import InputError, SimsweepError, brief, suggest
from sim_core.launcher.agent import live
from sim_core.launcher.behavior import Behavior, methods_of
from sim_core.launcher.exchange import Exchange, ThreadExchange
from sim_core.launcher.handle import Handle
from sim_core.launcher.mailboxes import AgentDied, AgentGone
from sim_core.launcher.pools import SeparatePools, before_pools_are_joined, workers_of

# How long a launch waits for a worker, in case an agent is just ending.
VACANCY_S = 2.0

_log = logging.getLogger("simsweep.launcher")


class UnknownAgent(InputError, LookupError):
    """No agent with this id was launched here."""


class NoFreeWorker(SimsweepError):
    """The executor has no worker for an agent, and each of the others keeps its own."""


@dataclass
class _Launched:
    handle: Handle
    exchange: Exchange
    packed: Any
    ended: bool = False
    error: BaseException | None = None


class Launcher:
    """Takes ownership of `executor`, and restarts each agent up to `max_restarts` times.

    If the executor does not tell how many workers it has, as with Dask and Ray, an agent that has
    found none after `start_timeout` seconds fails with `NoFreeWorker`.
    """

    def __init__(
        self,
        executor: Executor,
        close_exchange: bool = True,
        max_restarts: int = 0,
        *,
        start_timeout: float | None = 30.0,
    ) -> None:
        if not callable(getattr(executor, "submit", None)):
            raise InputError(f"A Launcher takes a concurrent.futures.Executor: {brief(executor)}.")
        if type(max_restarts) is not int or max_restarts < 0:
            raise InputError(f"max_restarts is a whole number from 0, not {brief(max_restarts)}.")
        is_pool = isinstance(executor, ProcessPoolExecutor)
        self._workers = workers_of(executor)
        self.start_timeout = start_timeout
        self._executor = SeparatePools(executor) if is_pool else executor
        self._close_exchange = close_exchange
        self._max_restarts = max_restarts
        self._changed = threading.Condition()
        self._launched: list[_Launched] = []
        self._by_id: dict[str, _Launched] = {}
        self._closed = False
        _open.add(self)

    def launch(
        self,
        behavior: Behavior,
        exchange: Exchange,
        agent_id: str | None = None,
        name: str | None = None,
    ) -> Handle:
        """Start an agent. Its handle takes requests at once. Raises `NoFreeWorker`."""
        name = name or type(behavior).__name__
        packed = self._packed(behavior, exchange)
        agent_id = uuid.uuid4().hex[:16] if agent_id is None else agent_id
        handle = Handle(exchange, agent_id, name, methods_of(behavior, "action"))
        with self._changed:
            if not self._changed.wait_for(self._has_room, VACANCY_S):
                raise NoFreeWorker(self._no_room(f"{name} cannot start", f"{self._workers} "))
            if self._closed:
                raise InputError("The launcher is closed.")
            life = exchange.do("open", agent_id, f"The agent {name} ({agent_id})").result()
            agent = self._by_id[agent_id] = _Launched(handle, exchange, packed)
            self._launched.append(agent)
            threading.Thread(target=self._supervise, args=(agent, life), daemon=True).start()
        return handle

    def running(self) -> set[str]:
        """Return the ids of the agents that have not ended for good."""
        with self._changed:
            return {agent_id for agent_id, agent in self._by_id.items() if not agent.ended}

    def wait(self, agent_id: str, ignore_error: bool = False, timeout: float | None = None) -> None:
        """Wait for an agent to end. Raises its error, `TimeoutError` or `UnknownAgent`."""
        with self._changed:
            if (agent := self._by_id.get(agent_id)) is None:
                hint = suggest(str(agent_id), map(str, self._by_id))
                raise UnknownAgent(f"No agent here has the id {brief(agent_id)}. {hint}")
            if not self._changed.wait_for(lambda: agent.ended, timeout):
                raise TimeoutError(f"{agent.handle.name} still runs after {timeout:g} s.")
        if agent.error and not ignore_error:
            raise agent.error

    def close(self) -> None:
        """Shut the agents down, wait for them, and raise the error of the first that failed.

        The last one launched goes first, so that it can still call those that it was given.
        """
        with self._changed:
            self._closed = True
        for agent in self._launched[::-1]:
            if not agent.ended:
                agent.handle.shutdown()
                self.wait(agent.handle.agent_id, ignore_error=True)
        with self._changed:
            launched, self._launched = self._launched, []
        _open.discard(self)
        self._executor.shutdown()
        for exchange in {agent.exchange for agent in launched if self._close_exchange}:
            exchange.close()
        if failed := [(agent.handle.name, agent.error) for agent in launched if agent.error]:
            (_, first), *others = failed
            for name, error in others:
                first.add_note(f"{name} failed too: {_summary(error)}")
            raise first

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *raised: object) -> None:
        # The block's own error says more than the failures that follow from it.
        with contextlib.suppress(Exception) if kind else contextlib.nullcontext():
            self.close()

    def _packed(self, behavior: Behavior, exchange: Exchange) -> Any:
        if not isinstance(behavior, Behavior):
            raise InputError(f"launch takes an instance of a Behavior, not {brief(behavior)}.")
        if not isinstance(exchange, Exchange):
            raise InputError(f"launch takes an exchange, such as ThreadExchange(): {exchange!r}.")
        if isinstance(exchange, ThreadExchange) and isinstance(self._executor, SeparatePools):
            raise InputError("A ThreadExchange does not reach processes. Use a ProcessExchange.")
        try:
            return exchange.pack(behavior)
        except Exception as error:
            raise InputError(
                f"{type(behavior).__name__} cannot be pickled for its worker: {error}. "
                "Make locks, files and connections in on_setup."
            ) from error

    def _has_room(self) -> bool:
        return self._closed or not self._workers or len(self.running()) < self._workers

    def _no_room(self, what: str, count: str) -> str:
        return (
            f"{what}: none of the executor's {count}workers is free, and an agent keeps its worker "
            "until it ends. Give the executor more workers, or shut an agent down."
        )

    def _supervise(self, agent: _Launched, life: int | None) -> None:
        handle, restarts, error = agent.handle, 0, None
        with contextlib.suppress(AgentGone):  # The exchange is closed.
            while life and (error := self._live(agent, life, restarts)):
                if restarts == self._max_restarts or isinstance(error, NoFreeWorker):
                    break
                restarts += 1
                _log.info("%r failed, for restart %d: %s", handle, restarts, _summary(error))
                life = agent.exchange.do("revive", handle.agent_id, _summary(error)).result()
        agent.exchange.do("end", handle.agent_id, error and _summary(error)).exception()
        with self._changed:
            agent.ended, agent.error, agent.packed = True, error, None
            self._changed.notify_all()

    def _live(self, agent: _Launched, life: int, restarts: int) -> BaseException | None:
        """Run one life of an agent, and return why it failed, if it did."""
        exchange, handle = agent.exchange, agent.handle
        try:
            task: Future[Any] = self._executor.submit(
                live, exchange, handle, agent.packed, life, restarts
            )
            late = not self._workers and not wait([task], self.start_timeout).done
            if late and exchange.do("abandon", handle.agent_id, life).result():
                task.cancel()
                what = f"{handle.name} has not started in {self.start_timeout:g} s (start_timeout)"
                return NoFreeWorker(self._no_room(what, ""))
            failure = task.result()
            return None if failure is None else exchange.unpack(failure)
        except SimsweepError as error:
            return error
        except BaseException as error:
            died = AgentDied(f"its worker was lost ({_summary(error)})")
            died.__cause__ = error
            return died


class ThreadLauncher(Launcher):
    """Runs up to `max_workers` agents, each in a thread of this process."""

    def __init__(self, max_workers: int | None = None, max_restarts: int = 0) -> None:
        super().__init__(ThreadPoolExecutor(max_workers, "agent"), max_restarts=max_restarts)


def _summary(error: BaseException) -> str:
    if isinstance(error, SimsweepError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def _close_all() -> None:
    for launcher in list(_open):
        try:
            launcher.close()
        except Exception:
            traceback.print_exc()


_open: weakref.WeakSet[Launcher] = weakref.WeakSet()
before_pools_are_joined(_close_all)
os.register_at_fork(after_in_child=_open.clear)
