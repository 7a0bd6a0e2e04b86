"""The far end of `isolation`: the agent that holds a group's policy for each run in progress."""

import asyncio
import contextlib
import functools
import gc
import inspect
import os
import pickle
import queue
import threading
import traceback
import weakref
from collections.abc import Callable, Hashable, Iterator
from time import monotonic
from typing import Any

import numpy as np
from cloudpickle import dumps
from numpy.random import Generator

from sim_core.actions import NO_ACTION
from sim_core.env.rows import Now
from sim_core.errors import RunFailed
from sim_core.experiment.spec import Plugins
from sim_core.isolation.protocol import (
    Done,
    Draws,
    Failed,
    HostRequest,
    Query,
    QueryResult,
    Unknown,
    WorldReference,
    members_of,
)
from sim_core.launcher.behavior import Behavior, action
from sim_core.plugins.registry import installed_packages
from sim_core.plugins.sources import imported
from sim_core.policies.policy import Observations, Policy
from sim_core.store.state import NotData, decode_state, encode_state

# A checkpoint is due once this many times its own cost has passed since the last.
WORK_PER_CHECKPOINT = 20


class PolicyHost(Behavior):
    """Policies run in one thread, which can wait for the world while the agent goes on replying."""

    def __init__(self, plugins: Plugins) -> None:
        self._plugins = plugins

    def on_setup(self) -> None:
        self._hosted: dict[int, HostedPolicy] = {}
        self._messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._importing: contextlib.ExitStack | None = None
        threading.Thread(target=self._work, daemon=True).start()

    def on_shutdown(self) -> None:
        if self._importing:
            self._importing.close()

    @action
    def receive(self, message: bytes) -> Any:
        """Take a pickled `HostRequest` or `QueryResult`, and return what the policy does next."""
        self._messages.put(message)
        return self._replies.get()

    def _work(self) -> None:
        while True:
            try:
                reply = self._obey(self._messages.get())
            except SystemExit as leaving:
                os._exit(leaving.code if isinstance(leaving.code, int) else 1)
            except RunFailed as failure:
                reply = Failed(str(failure))
            except BaseException:
                reply = Failed(traceback.format_exc().rstrip())
            self._replies.put(reply)

    def _obey(self, message: bytes) -> Done | Failed | Unknown:
        if not self._importing:  # Not in on_setup, where a crash would fail no request.
            with contextlib.ExitStack() as stack:
                _, self._watch = stack.enter_context(imported(self._plugins, installed_packages()))
                self._importing = stack.pop_all()
        order: HostRequest = pickle.loads(message)
        if not isinstance(order, HostRequest):  # An answer to the life before this one.
            return Unknown()
        if order.verb == "build":
            self._hosted[order.slot] = HostedPolicy(order.serial, self._ask)
        hosted = self._hosted.get(order.slot)
        if not (hosted and hosted.serial == order.serial):
            return Unknown()
        return hosted.obey(order)._replace(inputs=self._watch.take_news())

    def _ask(self, query: Query) -> QueryResult:
        self._replies.put(query)
        answer = pickle.loads(self._messages.get())
        if not isinstance(answer, QueryResult):
            os._exit(1)  # Its run has given the order up, and the next one needs the thread.
        return answer


class HostedPolicy:
    """One run's policy. Its public methods, but for `obey` and `ask`, are the verbs of orders."""

    policy: Policy

    def __init__(self, serial: int, ask: Callable[[Query], QueryResult]) -> None:
        self.serial = serial
        self._ask = ask
        self._asking = threading.Lock()
        self._now = Now()
        self._streams: list[Generator] = []
        self._copies: list[tuple[str, Any, bytes | None]] = []
        self._seen: Observations | None = None
        self._due = 0.0

    def obey(self, order: HostRequest) -> Done:
        """Carry out an order."""
        vars(self._now).update(vars(order.now))
        if order.verb != "build":
            self.policy.action_type = order.action_type or NO_ACTION
        self._uses_globals = order.draws.of_globals is not None
        order.draws.follow(self._streams)
        self._copies.clear()
        value = dumps(getattr(self, order.verb)(*order.arguments))
        self._check_copies()
        draws, checkpoint = self._draws(), None
        if order.ends_step and (began := monotonic()) >= self._due:
            with contextlib.suppress(Exception):  # The run finds out if it ever needs the state.
                checkpoint = self._encoded()
            self._due = monotonic() + WORK_PER_CHECKPOINT * (monotonic() - began)
        return Done(value, draws, checkpoint)

    def ask(self, target: int, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call a method of a part of the world, in the run's process."""
        with self._asking:
            answer = self._ask(Query(dumps((target, method, args, kwargs)), self._draws()))
            answer.draws.follow(self._streams)
        if answer.seen:
            fresh = pickle.loads(answer.seen)
            for slot in {*Observations.__slots__} - {"__weakref__"}:
                setattr(self._seen, slot, getattr(fresh, slot))
        if answer.error:
            raise answer.error
        if isinstance(value := answer.value, WorldReference):
            return WorldProxy(self, value)
        mutable = isinstance(value, Generator) or not isinstance(value, Hashable)
        if method == "__getattr__" and mutable:
            value = _watchable(value)
            self._copies.append((f"the world's {args[0]}", value, dumps(value)))
        return value

    def build(self, cls: type[Policy], given: dict[str, Any], world: WorldReference) -> None:
        """Make the policy, as `Component.build` did in the run's process."""
        self.policy = cls.with_attributes(
            given | {"now": self._now, "world": WorldProxy(self, world)}
        )

    def set_up(self) -> list[dict[str, str]]:
        """Set the policy up, and return its personas, which it may have added to."""
        self.policy.checked_setup()
        return self.policy.personas

    def hold(self, rng: Generator) -> None:
        """Keep a stream for good, since the policy may keep it too."""
        self._streams.append(rng)

    def decide(self, method: str, seen: bytes, stream: int) -> Any:
        """Call `decide` or `infer`."""
        self._seen = pickle.loads(seen)
        self._copies.append(("`seen`", self._seen, None))
        actions = getattr(self.policy, method)(self._seen, self._streams[stream])
        self._seen = None
        return actions

    def respond(self, agent: int, prompt: str, answer: Any, stream: int) -> Any:
        """Call `respond`. If it is async, it has nothing of simsweep's to wait for here."""
        policy: Any = self.policy
        response = policy.respond(agent, prompt, answer, self._streams[stream])
        return asyncio.run(response) if inspect.iscoroutine(response) else response

    def regroup(self, method: str, *arguments: Any) -> tuple[Any, list[dict[str, str]]]:
        """Call `add_agents` or `keep_agents`, and return the group's agents and personas."""
        getattr(self.policy, method)(*arguments)
        return self.policy.agents, self.policy.personas

    def call(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call any other method."""
        return getattr(self.policy, method)(*args, **kwargs)

    def learn(self, *outcomes: Any) -> None:
        """Call `learn`, whose result no run reads."""
        self.policy.learn(*outcomes)

    def read(self, name: str) -> list[Any]:
        """Return an attribute in a list, which is empty if there is none."""
        return [getattr(self.policy, name)] if hasattr(self.policy, name) else []

    def save(self) -> bytes | str:
        """Return a checkpoint, or what keeps there from being one."""
        try:
            return self._encoded()
        except NotData as error:
            return str(error)

    def restore(self, checkpoint: bytes) -> None:
        """Take back what `save` returned."""
        self._streams, state, members = decode_state(checkpoint)
        vars(self.policy).update(members)
        self.policy.set_state(state)

    def _encoded(self) -> bytes:
        return encode_state((self._streams, self.policy.get_state(), members_of(self.policy)))

    def _draws(self) -> Draws:
        return Draws.of(self._streams, self._uses_globals)

    def _check_copies(self) -> None:
        """Refuse what would work on the world's own data, and silently does not on a copy."""
        while self._copies:
            name, value, before = self._copies.pop()
            where = f"The isolated policy {self.policy.name} has only a copy of {name}"
            if before and dumps(value) != before:
                raise RunFailed(f"{where}, and changes it. Have a tool or a method do that.")
            try:
                kept, value = weakref.ref(value), None
            except TypeError:  # It is of a class with slots, or a bytearray.
                continue
            if kept() is not None:
                gc.collect()
            if kept() is not None:
                raise RunFailed(f"{where}, and keeps it. Keep a copy of the values instead.")


class _List(list[Any]):
    def __reduce__(self) -> Any:
        return list, ([*self],)


class _Dict(dict[Any, Any]):
    def __reduce__(self) -> Any:
        return dict, ({**self},)


class _Generator(Generator):
    pass


def _watchable(value: Any) -> Any:
    """Return a copy to which there can be a weak reference, which shows whether it is kept."""
    if type(value) is np.ndarray:
        return value.copy("K")  # Its views then refer to it, and not to a buffer.
    if type(value) is Generator:
        return _Generator(value.bit_generator)
    if type(value) is list:
        return _List(value)
    return _Dict(value) if type(value) is dict else value


class WorldProxy:
    """The world, or a part of it, as an isolated policy has it. Each use is a `Query`."""

    def __init__(self, hosted: HostedPolicy, reference: WorldReference) -> None:
        ask = functools.partial(hosted.ask, reference.number)
        vars(self).update(_remote_ask=ask, _remote_kind=reference.kind)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:  # For isinstance.
        return self._remote_kind

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if callable(getattr(self._remote_kind, name, None)):
            return functools.partial(self._remote_ask, name)
        return self._remote_ask("__getattr__", name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._remote_ask("__setattr__", name, value)

    def __getitem__(self, key: Any) -> Any:
        return self._remote_ask("__getitem__", key)

    def __iter__(self) -> Iterator[Any]:
        yield from self._remote_ask("__iter__")

    def __reduce__(self) -> Any:
        raise RunFailed(
            "An isolated policy reaches the world through self.world, and cannot copy a part of "
            "it or pass one on. Use a module's name, as in self.world['ledger']."
        )
