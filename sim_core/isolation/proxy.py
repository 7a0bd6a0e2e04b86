"""The near end of `isolation`: what a run has in place of a policy that lives elsewhere.

It keeps the policy's last checkpoint, and each message sent since. After a crash it sends them all
again. What the world answered is among them, so no tool is called twice, and a policy whose state
is not data comes back too.
"""

import asyncio
import functools
import itertools
import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from cloudpickle import dumps
from numpy.random import Generator

from sim_core.actions import NO_ACTION, ActionType, Array
from sim_core.env.component import Component
from sim_core.env.toolbox import Toolbox, as_json
from sim_core.env.world import World
from sim_core.errors import RunFailed
from sim_core.isolation import protocol
from sim_core.isolation.protocol import (
    Done,
    Draws,
    Failed,
    HostRequest,
    Query,
    QueryResult,
    Unknown,
    WorldReference,
)
from sim_core.launcher.exchange import portable
from sim_core.launcher.mailboxes import AgentDied
from sim_core.policies.policy import Actions, Observations, Outcomes, Policy
from sim_core.policies.policy_set import PolicySet
from sim_core.store.state import NotData, decode_state, encode_state

if TYPE_CHECKING:
    from sim_core.isolation.workers import IsolatedWorker

CRASHES = 3
MAX_LOG_BYTES = 256_000_000

_serials = itertools.count()


class _Sent(NamedTuple):
    """A message, and the pickled value of its reply if a repeat must give the same."""

    message: bytes
    expected: bytes | None
    is_query: bool = False


class PolicyProxy(Policy):
    """Has the methods and attributes of `policy`, which it builds again in `worker`."""

    def __init__(
        self, policy: Policy, worker: "IsolatedWorker", notice: Callable[[str], None]
    ) -> None:
        shared = ("name", "learned", "group", "agents", "action_type", "world", "now", "personas")
        vars(self).update({key: getattr(policy, key) for key in shared})
        self._kind = type(policy)
        self._worker = worker
        self._notice = notice
        self._title = f"The isolated policy {policy.name} of group {policy.group!r}"
        # A task has one run at a time, so its next policy may replace this one in the worker.
        self._place = (id(asyncio.current_task()), next(_serials))
        self._streams: list[Generator] = []
        self._parts: list[Any] = []
        self._founding: list[_Sent] = []  # What a resumed run does before it takes its state back.
        self._log: list[_Sent] = []
        self._logged_bytes = 0
        self._seen: tuple[Observations, bytes] | None = None
        self._busy = False
        left_out = {"world", "now", *Component.get_state(policy)}
        given = {key: value for key, value in vars(policy).items() if key not in left_out}
        self._order("build", self._kind, given, self._refer(self.world), founding=True)

    def checked_setup(self) -> None:
        self.personas = self._order("set_up", founding=True)

    def set_learned(self, state: dict[str, Any]) -> None:
        self._order("call", "set_learned", (state,), {}, founding=True)

    def set_parameter(self, key: str, value: Any) -> None:
        self._order("call", "set_parameter", (key, value), {}, founding=True)

    def retune(self) -> None:
        self._order("call", "retune", (), {}, founding=True)

    def hear(self, text: str) -> None:
        self._call("hear", text)

    def get_learned(self) -> dict[str, Any]:
        return dict(self._call("get_learned"))

    def decide(self, seen: Observations, rng: Generator) -> Actions:
        return self._decide("decide", seen, rng, ends_step=self._kind.learn is Policy.learn)

    def infer(self, seen: Observations, rng: Generator) -> Actions:
        return self._decide("infer", seen, rng, ends_step=False)

    def learn(self, outcomes: Outcomes) -> None:
        if self._kind.learn is not Policy.learn:
            self._order("learn", outcomes, ends_step=True)

    def respond(self, agent: int, prompt: str, answer: ActionType, rng: Generator) -> Any:
        """Have the policy answer a module's prompt."""
        return self._order("respond", agent, prompt, answer, self._held(rng))

    def add_agents(
        self, born: Array, parents: Array | None, personas: list[dict[str, str]]
    ) -> None:
        self.agents, self.personas = self._order("regroup", "add_agents", born, parents, personas)

    def keep_agents(self, keep: Array) -> None:
        self.agents, self.personas = self._order("regroup", "keep_agents", keep)

    def get_state(self) -> dict[str, Any]:
        """Return the state just as the policy itself would. Raises `NotData`."""
        if isinstance(checkpoint := self._order("save", logged=False), str):
            raise NotData(checkpoint)
        self._start_log(checkpoint)
        return dict(decode_state(checkpoint, self._streams)[1])

    def set_state(self, state: dict[str, Any]) -> None:
        self._streams = protocol.generators_in(state)
        self._order("restore", encode_state((self._streams, state, protocol.members_of(self))))

    def __getattr__(self, name: str) -> Any:
        """Give a module what it wants of the policy."""
        if name.startswith("__") or "_busy" not in vars(self):
            raise AttributeError(name)
        if callable(getattr(self._kind, name, None)):
            return functools.partial(self._call, name)
        for value in self._order("read", name, logged=False):
            return value
        raise AttributeError(f"{self._kind.__name__!r} object has no attribute {name!r}")

    def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return self._order("call", method, args, kwargs)

    def _decide(self, method: str, seen: Observations, rng: Generator, ends_step: bool) -> Actions:
        stream = self._held(rng)
        self._seen = (seen, self._pickled(seen))
        arguments = (method, self._seen[1], stream)
        actions: Actions = self._order("decide", *arguments, ends_step=ends_step)
        self._seen = None
        return actions

    def _held(self, rng: Generator) -> int:
        """Return the place of a stream among those that the policy holds."""
        if rng not in self._streams:
            self._order("hold", rng)
            self._streams.append(rng)
        return self._streams.index(rng)

    def _order(
        self,
        verb: str,
        *arguments: Any,
        founding: bool = False,
        logged: bool = True,
        ends_step: bool = False,
    ) -> Any:
        """Have the policy carry out an order, and answer its queries meanwhile."""
        if self._busy:
            raise RunFailed(f"{self._title} cannot be called while it waits for the world.")
        message, turn = self._message(verb, arguments, ends_step), list[_Sent]()
        self._busy = True
        try:
            while isinstance(reply := self._deliver(message, turn), Query):
                turn.append(_Sent(message, reply.value, is_query=True))
                message = self._answer(reply)
        finally:
            self._busy = False
        if isinstance(reply, Failed):
            raise RunFailed(reply.error)
        reply.draws.follow(self._streams)
        turn.append(_Sent(message, reply.value if verb in ("decide", "respond") else None))
        if reply.checkpoint:
            self._start_log(reply.checkpoint)
        elif logged:
            self._log += turn
            self._logged_bytes += sum(len(s.message) + len(s.expected or b"") for s in turn)
            self._founding += turn if founding else []
            if self._logged_bytes > MAX_LOG_BYTES:
                self._log.clear()
        return pickle.loads(reply.value)

    def _message(self, verb: str, arguments: tuple[Any, ...], ends_step: bool = False) -> bytes:
        kind = None if self.action_type is NO_ACTION else self.action_type
        order = HostRequest(*self._place, verb, arguments, self.now, kind, self._draws(), ends_step)
        return self._pickled(order)

    def _pickled(self, value: Any) -> bytes:
        try:
            return bytes(dumps(value))
        except Exception as error:
            raise RunFailed(f"{self._title} cannot be sent what it is to see: {error}.") from None

    def _start_log(self, checkpoint: bytes) -> None:
        restore = _Sent(self._message("restore", (checkpoint,)), None)
        self._log, self._logged_bytes = [*self._founding, restore], 0

    def _deliver(self, message: bytes, turn: list[_Sent]) -> Done | Failed | Query:
        """Return the reply to a message, bringing the policy back as often as that takes."""
        crashes, lost = 0, False
        while True:
            try:
                if not lost or self._repeat([*self._log, *turn]):
                    reply: Done | Failed | Query | Unknown = self._worker.send(message)
                    if not isinstance(reply, Unknown):
                        return reply
                # Another run may have met that crash first, so only a second loss counts.
                crashes, cause = crashes + lost, "its process ended between two calls"
            except AgentDied as death:
                crashes, cause = crashes + 1, str(death).rpartition("this request: ")[2]
            if crashes == CRASHES:
                raise RunFailed(
                    f"{self._title} crashed {CRASHES} times in step {self.now.step}: {cause}."
                )
            self._notice(f"{self._title} is restarted, as {cause}.")
            lost = True

    def _repeat(self, log: list[_Sent]) -> bool:
        """Send messages again. Return False if the policy was lost once more meanwhile."""
        if self._logged_bytes > MAX_LOG_BYTES:
            raise RunFailed(
                f"{self._title} crashed, with no checkpoint and more than the limit of "
                f"{MAX_LOG_BYTES:,} bytes of steps to repeat. Define get_state and set_state."
            )
        for message, expected, is_query in log:
            reply = self._worker.send(message)
            if isinstance(reply, Unknown):
                return False
            if isinstance(reply, Failed):
                raise RunFailed(reply.error)
            if isinstance(reply, Query) != is_query or not _same(expected, reply.value):
                raise RunFailed(
                    f"{self._title} acts differently since its restart. It must draw from `rng` "
                    "alone, and get_state must return all that it remembers."
                )
        return True

    def _answer(self, query: Query) -> bytes:
        query.draws.follow(self._streams)
        try:
            target, method, args, kwargs = pickle.loads(query.value)
            part, reads = self._parts[target], method == "__getattr__"
            value = getattr(part, *args) if reads else getattr(part, method)(*args, **kwargs)
            if isinstance(value, World | Component | PolicySet | Toolbox):
                value = self._refer(value)
            return bytes(dumps(QueryResult(value, None, self._draws(), self._seen_anew())))
        except Exception as error:
            return bytes(
                dumps(QueryResult(None, portable(error), self._draws(), self._seen_anew()))
            )

    def _seen_anew(self) -> bytes | None:
        """Observations are views of the world, and so show what a tool has just done."""
        if not self._seen or (content := self._pickled(self._seen[0])) == self._seen[1]:
            return None
        self._seen = (self._seen[0], content)
        return content

    def _refer(self, part: Any) -> WorldReference:
        if not any(part is known for known in self._parts):
            self._parts.append(part)
        number = next(n for n, known in enumerate(self._parts) if known is part)
        return WorldReference(number, part._kind if type(part) is PolicyProxy else type(part))

    def _draws(self) -> Draws:
        return Draws.of(self._streams, self.world.uses_globals)


def _same(expected: bytes | None, given: bytes) -> bool:
    # Equal values may pickle differently.
    return expected in (None, given) or (
        as_json(pickle.loads(expected or b"")) == as_json(pickle.loads(given))
    )
