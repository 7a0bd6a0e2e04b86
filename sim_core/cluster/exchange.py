"""The exchange for a Ray cluster, whose mailboxes are in an actor."""

import asyncio
import ctypes
import functools
import itertools
import queue
import signal
import threading
import uuid
from collections import Counter
from concurrent import futures
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sim_core.cluster.executor import require_cluster
from sim_core.launcher.exchange import Exchange
from sim_core.launcher.mailboxes import CLOSED, AgentGone, Mailboxes, Reply, pending, settle

# Each request that is not answered yet is a call in progress, and none may keep an answer out.
CALLS_AT_ONCE = 1_000_000
CLOSE_S = 30.0


class RayExchange(Exchange):
    """Joins the processes of a cluster, for as long as the one that made it lives."""

    def __init__(self) -> None:
        require_cluster()
        context = ray.get_runtime_context()
        self._address = (f"simsweep-exchange-{uuid.uuid4().hex}", context.namespace)
        remote: Any = ray.remote(num_cpus=0)(_MailboxActor)
        # Beside its maker, so that the loss of another node loses no message.
        here = NodeAffinitySchedulingStrategy(context.get_node_id(), soft=False)
        actor = remote.options(
            name=self._address[0], scheduling_strategy=here, max_concurrency=CALLS_AT_ONCE
        ).remote()
        _callers[self._address] = _Caller(actor, is_maker=True)

    def do(self, operation: str, *arguments: Any) -> Reply:
        with _finding:
            if self._address not in _callers:
                _callers[self._address] = _Caller(_find(*self._address), is_maker=False)
        return _callers[self._address].do(operation, *arguments)

    def close(self) -> None:
        if (caller := _callers.get(self._address)) and caller.is_maker:
            caller.close()


class _MailboxActor:
    def __init__(self) -> None:
        # On SIGTERM Ray would stop serving but stay, and callers would wait for ever. The default
        # action is set through C, since this is not the main thread.
        ctypes.CDLL(None).signal(signal.SIGTERM, None)
        self._mailboxes = Mailboxes()
        self._turns: Counter[str] = Counter()
        self._early: dict[tuple[str, int], asyncio.Event] = {}

    async def do(self, caller: str, turn: int, *operation: Any) -> Any:
        # Ray may deliver calls to an async actor in any order.
        if turn != self._turns[caller]:
            await self._early.setdefault((caller, turn), asyncio.Event()).wait()
        reply = self._mailboxes.do(*operation)
        self._turns[caller] += 1
        if following := self._early.pop((caller, turn + 1), None):
            following.set()
        try:
            return await asyncio.wrap_future(reply)
        except Exception as error:
            return error


class _Caller:
    """One process's use of the actor."""

    def __init__(self, actor: Any, *, is_maker: bool) -> None:
        self.is_maker = is_maker
        self._actor = actor
        self._name = uuid.uuid4().hex
        self._turns = itertools.count()
        self._lock = threading.Lock()
        self._waiting: set[Reply] = set()
        self._arrived: queue.SimpleQueue[tuple[Reply, Reply] | None] = queue.SimpleQueue()
        # Ray's own thread, which ends its futures, must not run a user's callbacks.
        threading.Thread(target=self._deliver, daemon=True).start()

    def do(self, *operation: Any) -> Reply:
        reply = pending()
        with self._lock:
            if self._actor is None or not ray.is_initialized():
                reply.set_exception(AgentGone(CLOSED))
                return reply
            self._waiting.add(reply)
            call = self._actor.do.remote(self._name, next(self._turns), *operation)
        call.future().add_done_callback(functools.partial(self._arrive, reply))
        return reply

    def close(self) -> None:
        self.do("close")
        with self._lock:
            actor, self._actor = self._actor, None
        if actor is not None and ray.is_initialized():
            futures.wait(list(self._waiting), CLOSE_S)
            ray.kill(actor)
            futures.wait(list(self._waiting), CLOSE_S)
        self._arrived.put(None)

    def _arrive(self, reply: Reply, call: Reply) -> None:
        self._arrived.put((reply, call))

    def _deliver(self) -> None:
        for reply, call in iter(self._arrived.get, None):
            settle(reply, AgentGone(CLOSED) if call.exception() else call.result())
            self._waiting.discard(reply)


def _find(name: str, namespace: str) -> Any:
    require_cluster()
    try:
        return ray.get_actor(name, namespace)
    except ValueError:
        return None


_callers: dict[tuple[str, str], _Caller] = {}
_finding = threading.Lock()
