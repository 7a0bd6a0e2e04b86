"""The router's public face: plain methods, which any thread may call."""

import asyncio
import contextlib
import inspect
import json
import math
import os
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from sim_core.env.ask_prompts import stubs
from sim_core.env.asking import Ask, AskResult, check_variables
from sim_core.env.module import Module
from sim_core.env.toolbox import Rejected
from sim_core.env.traces import Span
from sim_core.env.world import World
from sim_core.errors import InputError, Paused, RunFailed, SimsweepError, brief, suggest
from sim_core.llm.keys import redact
from sim_core.router.hosting import OpenRun, Steered, plan_for
from sim_core.store.state import NotData, decode_state, encode_state

Named = str | type[Module]


class EnvRouter:
    """A world of `modules` (names or classes, with their parameters) and a number of `agents`.

    `models`, `clock`, `ask`, `budget` and `traces` are as in an experiment file. With `store`, the
    replies and tables are kept in that folder. Mistakes raise `InputError`.
    """

    def __init__(
        self,
        modules: Mapping[Any, Mapping[str, Any] | None] | Sequence[Named] | Named,
        agents: int | Mapping[str, int],
        *,
        seed: int = 0,
        models: Mapping[str, Mapping[str, Any]] | None = None,
        store: str | os.PathLike[str] | None = None,
        traces: Mapping[str, Any] | None = None,
        clock: Mapping[str, Any] | None = None,
        ask: Mapping[str, Any] | None = None,
        budget: Mapping[str, Any] | None = None,
    ) -> None:
        keys = {"models": models, "traces": traces, "clock": clock, "ask": ask, "budget": budget}
        self._plan, self._registry = plan_for(modules, agents, seed=seed, **keys)
        self._store = None if store is None else Path(store)
        self._hosted: OpenRun | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._opening = threading.Lock()
        self._one_at_a_time = asyncio.Lock()
        self._closed = self._ended = False

    def __enter__(self) -> Self:
        self.init()
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def init(self, time: datetime | None = None) -> None:
        """Set the modules up, at `time` if it is given. Any other method does this if need be."""
        self._do(lambda hosted: None)
        if time is not None:
            self.set_time(time)

    def step(self, actions: Mapping[int, Any] | None = None) -> dict[str, Any]:
        """Apply `actions` by agent and advance. Return `step`, `rewards`, `metrics` and `done`."""

        async def step(hosted: OpenRun) -> dict[str, Any]:
            simulation = hosted.simulation
            if self._ended:
                raise InputError("A module has ended the run, so there are no more steps.")
            for agent, action in (actions or {}).items():
                number = _agent_of(agent, simulation.world)
                if simulation.world.actor is None:
                    raise InputError("No module of this world takes actions.")
                with _as_input_error(f"The action of agent {agent}"):
                    group = simulation.world.census.group_of(number or 0)
                    simulation.policies[group].action_type.encode(action)
            for policy in simulation.policies.values():
                assert isinstance(policy, Steered)
                policy.orders = dict(actions or {})
            self._ended = await simulation.advance(until=simulation.step + 1)
            hosted.between_steps()
            earned = zip(*(part.tolist() for part in simulation.rewards), strict=True)
            return {
                "step": simulation.step,
                "rewards": {agent: reward for agent, reward in earned if not math.isnan(reward)},
                "metrics": simulation.final_metrics,
                "done": self._ended,
            }

        result: dict[str, Any] = self._do(step)
        return result

    def ask(
        self,
        context: Mapping[str, Any] | None,
        instruction: str,
        readonly: bool = False,
        template_mode: bool = False,
        trace_id: str | None = None,
        parent_span_id: str | None = None,
        *,
        summary: bool = False,
    ) -> AskResult:
        """Have the coder model carry out `instruction`, wholly or not at all.

        `context` may give the `agent` that asks (by default, the experimenter) and `variables`.
        In `template_mode` the code is written once per instruction, and reused with new values.
        """
        context = dict(context or {})
        for key in context.keys() - {"agent", "variables"}:
            raise InputError(f"context has no key {brief(key)}. Values go under 'variables'.")
        if not isinstance(instruction, str) or not instruction.strip():
            raise InputError("The instruction must be text, and follows the context.")
        for given, digits in ((trace_id, 32), (parent_span_id, 16)):
            if given is not None and not (
                trace_id and re.fullmatch(f"[0-9a-f]{{{digits}}}", given)
            ):
                raise InputError("trace_id is 32 hex digits, and parent_span_id 16 that need it.")

        async def ask(hosted: OpenRun) -> AskResult:
            world = hosted.simulation.world
            if world.asker is None:
                raise InputError("An ask needs a model: models={'coder': {'model': ...}}.")
            with _as_input_error("variables"):
                plain = json.dumps(context.get("variables") or {}, default=lambda v: v.tolist())
                check_variables(variables := dict(json.loads(plain)), world.toolbox.tools)
            agent = _agent_of(context.get("agent"), world)
            parent = Span(trace_id, parent_span_id) if trace_id else None
            wish = Ask(
                redact(instruction),
                agent,
                variables,
                readonly,
                template_mode,
                summary,
                None,
                parent,
            )
            (result,) = await hosted.simulation.converse([world.asker.ask(wish)])
            return result

        result: AskResult = self._do(ask, may_overlap=True)
        return result

    def call(self, tool: str, caller: int | None = None, /, **arguments: Any) -> Any:
        """Call a tool, as the agent `caller` or as the experimenter. No model is involved."""

        def call(hosted: OpenRun) -> Any:
            world = hosted.simulation.world
            try:
                return world.toolbox.use(_agent_of(caller, world), tool, arguments)
            except Rejected as rejection:
                raise InputError(f"{tool}: {rejection}") from None

        return self._do(call)

    def set_time(self, time: datetime) -> None:
        """Make `time` the simulated time of the step in progress. The clock ticks on from there."""
        if not isinstance(time, datetime):
            raise InputError(f"The time must be a datetime, not {brief(time)}.")

        def set_time(hosted: OpenRun) -> None:
            now = hosted.simulation.world.now
            now.start = time - now.tick * (now.step - 1)

        self._do(set_time)

    def get_state(self) -> dict[str, bytes]:
        """Return each module's state and random stream, by name, as a checkpoint holds them."""

        def get_state(hosted: OpenRun) -> dict[str, bytes]:
            try:
                return {
                    m.name: encode_state((m.rng, m.get_state()))
                    for m in hosted.simulation.world.modules
                }
            except NotData as error:
                raise InputError(
                    f"A module's state holds {error}. Define get_state and set_state."
                ) from None

        result: dict[str, bytes] = self._do(get_state)
        return result

    def set_state(self, states: Mapping[str, bytes]) -> None:
        """Restore the modules that `states` names. The step, the time and the rows stay."""

        def set_state(hosted: OpenRun) -> None:
            modules = {module.name: module for module in hosted.simulation.world.modules}
            for name in states.keys() - modules.keys():
                raise InputError(f"There is no module {brief(name)}. {suggest(name, modules)}")
            with _as_input_error("This is not what get_state returned"):
                decoded = {name: decode_state(state) for name, state in states.items()}
            for name, (rng, state) in decoded.items():
                modules[name].rng = rng
                modules[name].set_state(state)
            self._ended = False

        self._do(set_state)

    def describe(self) -> str:
        """Return the world in words: its rules, agents, step, time and tools."""

        def describe(hosted: OpenRun) -> str:
            world = hosted.simulation.world
            time = f", at {world.now.time}" if world.now.time else ""
            tools = stubs(world.toolbox.offered(None))
            return f"{world.describe()}\nThis is step {world.now.step}{time}.\n\n{tools}".strip()

        return str(self._do(describe))

    def table(self, name: str) -> pa.Table:
        """Return the rows so far of a table, such as `asks` or a module's own."""
        return self._do(lambda hosted: hosted.table(name))

    def close(self) -> None:
        """Finish the asks under way, write the tables, and release everything."""
        with self._opening:
            loop, hosted, self._loop, self._closed = self._loop, self._hosted, None, True
        if loop is None:
            return

        async def close() -> None:
            others = (t for t in asyncio.all_tasks() if t.get_name() == "router call")
            await asyncio.gather(*others, return_exceptions=True)
            if hosted:
                await hosted.close()

        try:
            asyncio.run_coroutine_threadsafe(close(), loop).result()
        finally:
            loop.call_soon_threadsafe(loop.stop)

    def _do(self, work: Callable[[OpenRun], Any], *, may_overlap: bool = False) -> Any:
        """Run `work` on the router's own event loop, which leaves the caller's free."""

        async def do() -> Any:
            if task := asyncio.current_task():
                task.set_name("router call")
            hosted = self._hosted = self._hosted or OpenRun(self._plan, self._registry, self._store)
            overlaps = may_overlap and all(m.concurrent for m in hosted.simulation.world.modules)
            try:
                async with contextlib.nullcontext() if overlaps else self._one_at_a_time:
                    return await result if inspect.isawaitable(result := work(hosted)) else result
            except Paused:
                while (halt := hosted.sweep.halt) is None:
                    await asyncio.sleep(0.001)  # The report of the fault is still on its way.
                raise SimsweepError(halt.message) from None
            except RunFailed as failure:
                raise SimsweepError(str(failure)) from None

        with self._opening:
            if self._closed:
                raise InputError("The router is closed.")
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, daemon=True).start()
            pending = asyncio.run_coroutine_threadsafe(do(), self._loop)
        return pending.result()


def _agent_of(agent: Any, world: World) -> int | None:
    if agent is None:
        return None
    if agent not in world.census:
        why = world.census.why_not(agent)
        raise InputError(why[0].upper() + why[1:])
    return int(agent)


@contextlib.contextmanager
def _as_input_error(what: str) -> Any:
    try:
        yield
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{what}: {error}") from None
