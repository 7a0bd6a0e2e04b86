"""Checks that a module or policy keeps the contract on which exact resume rests."""

import asyncio
import contextlib
import random
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from sim_core.actions import NO_ACTION
from sim_core.dry_run.offline_run import OfflineHost, offline_builder
from sim_core.dry_run.scripted import ModelCall, ScriptedJournal, ScriptedModel
from sim_core.dry_run.stand_in import made_up_arguments
from sim_core.engine.batches import to_batches
from sim_core.engine.simulation import Simulation
from sim_core.env import streams
from sim_core.env.module import Module
from sim_core.env.toolbox import Rejected
from sim_core.env.world import World
from sim_core.errors import RunFailed
from sim_core.experiment.spec import Run
from sim_core.llm.calls import Calls
from sim_core.policies.policy import Policy
from sim_core.resolve.builder import RunBuilder
from sim_core.resolve.compatibility import checked_builder
from sim_core.router.hosting import plan_for
from sim_core.store.parquet import conform
from sim_core.store.schemas import SHARDED
from sim_core.store.state import NotData, decode_state, encode_state

__all__ = ["ModelCall", "ScriptedModel", "check_module", "check_policy"]

Call = tuple[str, Mapping[str, Any]]

_TWICE = "two runs from the same seed differ"


class _Turnover(Exception):
    """Agents have been born, or have died."""


def check_module(
    module: type[Module] | str,
    params: Mapping[str, Any] | None = None,
    *,
    agents: int | Mapping[str, int] = 4,
    steps: int = 8,
    calls: Sequence[Call] = (),
    beside: Mapping[Any, Mapping[str, Any] | None] | None = None,
) -> None:
    """Play the module with random actions and tool calls. Raises `AssertionError` for a breach.

    It must give the same results twice, the same after a checkpoint at any step, and change nothing
    when it is only read. With `undoes_itself`, an undone call must leave no trace. Tools are called
    with simple made-up arguments, and with `calls`: pairs of a tool's name and its arguments.
    `beside` has any modules that it needs, with their parameters.

    A module with turns, births or deaths, or actions that differ by group, is played in whole runs
    by the policy `random` instead. `agents` may then give a count for each group.
    """
    modules = {module: params, **(beside or {})}
    plan, registry = plan_for(modules, agents, {"policy": {"type": "idle"}}, clock={})
    builder = checked_builder(plan.conditions[0].spec, registry, plan.data)

    def play_whole_runs() -> None:
        acts = builder.has_scripts or NO_ACTION not in builder.action_types.values()
        check_policy("random" if acts else "idle", world=modules, agents=agents, steps=steps)

    if builder.has_scripts or len({*builder.action_types.values()}) > 1:
        return play_whole_runs()

    def play(checkpoint: bytes | None = None, after: int = 0) -> Iterator[tuple[bytes, str]]:
        streams.seed_globals(0, 0)
        world = builder.world(0, uses_globals=True)
        with contextlib.ExitStack() as stack:
            for part in world.modules:
                stack.callback(part.teardown)
            if checkpoint:
                _restore(world, checkpoint)
            world.sink.take()
            for world.now.step in range(after + 1, steps + 1):
                happened = _step(world, builder, calls)
                if world.census.changes:
                    raise _Turnover
                yield _saved(world), happened
                if world.done():
                    return

    with streams.globals_set_aside():
        try:
            first = list(play())
        except _Turnover:
            return play_whole_runs()
        results = [happened for _, happened in first]
        _require_same(results, [h for _, h in play()], 0, _TWICE)
        for step, (checkpoint, _) in enumerate(first[:-1], 1):
            resumed = [happened for _, happened in play(checkpoint, step)]
            _require_same(results[step:], resumed, step, f"a run resumed after step {step} differs")
    return None


def check_policy(
    policy: type[Policy] | str,
    params: Mapping[str, Any] | None = None,
    *,
    world: Any = "public_goods",
    agents: int | Mapping[str, int] = 3,
    steps: int = 4,
    model: ScriptedModel | None = None,
    models: Sequence[str] = ("default",),
    personas: Any = None,
) -> pa.Table:
    """Play a policy, and return its table `decisions`. Raises `AssertionError` for a breach.

    It must send the same prompts and act the same twice, and after a checkpoint at any step.
    `world` is as `EnvRouter` takes it, and `personas` as a file has them. `model` answers under
    each of the names in `models`.
    """
    scripted, settings = model or ScriptedModel(), {name: {"model": name} for name in models}
    given = {"policy": {"type": policy, **(params or {})}, "personas": personas}
    plan, registry = plan_for(world, agents, given, steps=steps, models=settings)
    condition = replace(plan.conditions[0], code="a plug-in's")
    builder, journal = offline_builder(condition.spec, registry, plan), ScriptedJournal()

    async def play(checkpoint: bytes | None) -> tuple[Simulation, list[bytes], list[str]]:
        run, saved, digests = Run.of(condition, 0), [], []
        calls = Calls(run, journal, scripted.endpoints(builder))
        simulation, ended = Simulation(run, builder, calls, OfflineHost()), False
        try:
            simulation.start(checkpoint)
            while not ended:
                ended = await simulation.advance(simulation.step + 1)
                saved.append(simulation.encode())
                digests.append(simulation.recorder.digest.hex())
        except NotData as error:
            raise AssertionError(
                f"The state holds {error}. Define get_state and set_state."
            ) from None
        except RunFailed as failure:
            raise AssertionError(str(failure)) from None
        finally:
            simulation.leave("paused")
        return simulation, saved, digests

    async def check() -> Simulation:
        first, saved, digests = await play(None)
        journal.is_closed = True
        for step, checkpoint in enumerate([None, *saved[:-1]]):
            journal.breach = f"a run resumed after step {step} differs" if step else _TWICE
            _require_same(digests[step:], (await play(checkpoint))[2], step, journal.breach)
        return first

    # In a thread, as a notebook has an event loop of its own.
    with streams.globals_set_aside(), ThreadPoolExecutor(1) as thread:
        rows = thread.submit(asyncio.run, check()).result().take_rows()[0]
    schema = SHARDED["decisions"]
    batches = to_batches([rows], plan.tables).get("decisions", [])
    return pa.Table.from_batches([conform(b, schema).cast(schema) for b in batches], schema)


def _step(world: World, builder: RunBuilder, calls: Sequence[Call]) -> str:
    """Take a step that depends on its number alone, and return all that it showed."""
    choices, shown = random.Random(world.now.step), []
    tools = world.toolbox.tools
    made_up = [
        (name, made_up_arguments(tool.arguments.model_json_schema(), choices, world.n_agents))
        for name, tool in tools.items()
    ]
    for name, arguments in [*made_up, *calls]:
        if name in world.toolbox.self_undoing and not tools[name].readonly:
            _try_undoing(world, name, arguments)
        with (
            _unchanged(world, f"the readonly tool {name}")
            if name in tools and tools[name].readonly
            else contextlib.nullcontext()
        ):
            try:
                shown.append(world.toolbox.call(None, name, (), arguments))
            except RunFailed as failure:
                raise AssertionError(str(failure)) from None
            except Rejected as rejection:
                if (name, arguments) in calls and not isinstance(rejection.cause, ValueError):
                    raise AssertionError(f"{name} cannot be called so: {rejection}") from None
                shown.append(str(rejection))
    present = world.present()
    agents = world.census.alive.copy() if present is None else world.census.alive[present]
    agents = agents if world.actor else agents[:0]
    fields = world.observe()
    shown.append(repr(fields))
    (kind,) = {*builder.action_types.values()}
    actions = kind.sample(len(agents), np.random.default_rng(world.now.step))
    shown.append(world.step(agents, actions).tolist())
    with _unchanged(world, "rules or recount"):
        shown += [world.rules(), *map(world.recount, world.census.alive.tolist())]
    shown.append(repr(world.payments))
    world.payments.clear()
    world.talk.restart()
    return repr([*shown, world.metrics(), world.sink.take()])


def _try_undoing(world: World, name: str, arguments: Mapping[str, Any]) -> None:
    before = _saved(world)
    # A call that goes wrong is reported when it is made in earnest.
    with contextlib.suppress(Rejected, RunFailed), world.toolbox.transaction(name, keep=False):
        world.toolbox.call(None, name, (), arguments)
    if _saved(world) != before:
        raise AssertionError(f"The tool {name} makes a change that no on_undo takes back.")


def _saved(world: World) -> bytes:
    states = [(module.rng, module.get_state()) for module in world.modules]
    try:
        return encode_state((states, streams.get_globals()))
    except NotData as error:
        raise AssertionError(f"The state holds {error}. Define get_state and set_state.") from None


def _restore(world: World, checkpoint: bytes) -> None:
    states, of_globals = decode_state(checkpoint)
    for part, (rng, state) in zip(world.modules, states, strict=True):
        part.rng = rng
        try:
            part.set_state(state)
        except RunFailed as failure:
            raise AssertionError(str(failure)) from None
    streams.set_globals(of_globals)


@contextlib.contextmanager
def _unchanged(world: World, by: str) -> Iterator[None]:
    before = _saved(world), len(world.sink.recorded)
    yield
    if (_saved(world), len(world.sink.recorded)) != before:
        raise AssertionError(
            f"In step {world.now.step}, {by} changed state, rows or a random stream."
        )


def _require_same(wanted: list[str], found: list[str], after: int, breach: str) -> None:
    for step, (one, other) in enumerate(
        zip([*wanted, "the end"], [*found, "the end"], strict=False), after + 1
    ):
        if one != other:
            raise AssertionError(f"In step {step}, {breach}:\n{one[:1000]}\n{other[:1000]}")
