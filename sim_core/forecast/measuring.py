"""Dry runs of the real step loop, which show how long prompts are and who is asked when."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field
from time import process_time
from typing import NamedTuple

from msgspec.structs import replace

from sim_core.dry_run.offline_run import (
    OfflineHost,
    RecordedReplies,
    cause_of,
    offline_builder,
)
from sim_core.dry_run.stand_in import stand_ins_for
from sim_core.engine.simulation import Simulation
from sim_core.experiment.spec import Plan, Run
from sim_core.forecast.workload import Range, calls_in, is_regular
from sim_core.llm.calls import Calls
from sim_core.llm.transport import Schema
from sim_core.plugins.registry import Registry
from sim_core.policies.prompts import UNUSABLE
from sim_core.resolve.builder import RunBuilder
from sim_core.store.journal import History, Key
from sim_core.store.records import Entry

# What one dry run may take. The steps that it does not reach are extrapolated.
MOST_CALLS = 4000
MOST_SECONDS = 2.0
RULE_SECONDS = 0.2
# With more model agents than this, each group is cut to a size that most worlds can divide.
MOST_AGENTS, FEWER_AGENTS = 1000, 240


class Size(NamedTuple):
    """The tokens of some calls."""

    calls: float = 0
    read: float = 0
    written: float = 0

    def plus(self, other: "Size") -> "Size":
        """Return the sum."""
        return Size(self.calls + other.calls, self.read + other.read, self.written + other.written)


@dataclass
class MeasuredRun(History):
    """One dry run: its calls by step and key of `models`. It is its own, empty journal."""

    builder: RunBuilder
    steps: dict[int, dict[str, Size]] = field(default_factory=lambda: defaultdict(dict))
    rounds: dict[int, int] = field(default_factory=dict)  # Of calls, one after another, by step.
    has_turnover: bool = False
    reached: int = 0
    ended: bool = False
    calls: int = 0
    setup_seconds: float = 0.0
    seconds: float = 0.0
    error: str | None = None

    def find(self, key: Key, prompt_hash: str) -> None:
        return None

    async def add(self, entry: Entry) -> None:
        self.calls += 1
        self.rounds[entry.step] = entry.round + 1
        if not entry.messages[-1]["content"].startswith(UNUSABLE):  # The stand-in's mistake.
            reply, of_step = entry.reply, self.steps[entry.step]
            size = Size(1, reply.input_tokens or 0, reply.output_tokens or 0)
            of_step[str(reply.served_by)] = of_step.get(str(reply.served_by), Size()).plus(size)

    def attendance(self, model: str, first: int, last: int) -> float:
        """Return the calls that these steps really make to a model, per call by the settings."""
        if not (self.ended and last <= self.builder.spec.steps):
            last = min(last, self.reached)
            first = first if first <= last else 1
        expected = calls_in(self.builder, first, last).get(model, Range()).low
        return self._total(model, first, last).calls / expected if expected else 1.0

    def typical_call(self, model: str, first: int, last: int) -> Size | None:
        """Return the mean size of a call in these steps, or None if there was no call at all."""
        key = model if any(model in of_step for of_step in self.steps.values()) else None
        total = self._total(key, first, last)
        if not self.ended and (beyond := last - max(first - 1, self.reached)) > 0:
            final, before = (self._total(key, s, s) for s in (self.reached, self.reached - 1))
            total = total.plus(self._grown(final, before, last - beyond + 1, last))
        if not total.calls:
            total = self._total(key, 1, self.reached + 1)
        if not total.calls:
            return None
        return Size(1, total.read / total.calls, total.written / total.calls)

    def rounds_per_step(self) -> float:
        """Return how often a step waits for replies, on average."""
        return sum(self.rounds.values()) / max(self.reached, 1)

    def seconds_for(self, steps: int) -> float:
        """Return how long a run of this many steps computes."""
        steps = min(steps, self.reached) if self.ended else steps
        return self.setup_seconds + self.seconds * steps / max(self.reached, 1)

    def _total(self, model: str | None, first: int, last: int) -> Size:
        total = Size()
        for step, of_step in self.steps.items():
            for key, size in of_step.items() if first <= step <= last else ():
                total = total.plus(size) if model in (None, key) else total
        return total

    def _grown(self, final: Size, before: Size, first: int, last: int) -> Size:
        """Extrapolate: prompts go on growing as they last did, until the memory is full."""
        steps, growth = last - first + 1, 0.0
        if final.calls and before.calls:
            params = [config.params for config in self.builder.policies]
            room = max(_number(p, "history") for p in params) + 1 - self.reached
            growing = range(first - self.reached, min(last - self.reached, room) + 1)
            ahead = (growing.start + growing.stop - 1) * len(growing) / 2
            ahead += (steps - len(growing)) * max(room, 0)
            per_step = max(final.read / final.calls - before.read / before.calls, 0)
            most = max(_number(p, "memory_tokens") for p in params)
            growth = min(per_step * ahead / steps, most) * final.calls
        return Size(final.calls * steps, (final.read + growth) * steps, final.written * steps)


def _number(params: object, name: str) -> int:
    value = getattr(params, name, 0)
    return value if isinstance(value, int) else 0


def measure(run: Run, registry: Registry, plan: Plan) -> MeasuredRun:
    """Return a dry run. Raises what a plug-in raises when it is checked."""
    spec = run.condition.spec
    whole = offline_builder(spec, registry, plan)
    # Where agents share calls, those of a few do not tell those of many.
    if spec.model_agents > MOST_AGENTS and not whole.draws_labels:
        groups = [replace(group, count=min(group.count, FEWER_AGENTS)) for group in spec.groups]
        try:
            smaller = offline_builder(replace(spec, groups=groups), registry, plan)
        except Exception:
            smaller = None
        if smaller and (tried := _longest(run, smaller)).error is None:
            return tried
    return _longest(run, whole)


def follow(run: Run, builder: RunBuilder, recorded: RecordedReplies) -> bool:
    """Run from the journal, and return whether an end or a missing reply was reached in time."""
    simulation = Simulation(run, builder, Calls(run, recorded, {}), OfflineHost())
    played = MeasuredRun(builder)
    asyncio.run(_play(simulation, played, MOST_SECONDS))
    return played.ended or played.error is not None


def _longest(run: Run, builder: RunBuilder) -> MeasuredRun:
    """A game that the stand-in's own choices cut short is played again, cautiously."""
    first = _with_stand_ins(run, builder, cautious=False)
    early = first.ended and first.reached < builder.spec.steps
    if not (early and first.calls) or is_regular(builder):
        return first
    second = _with_stand_ins(run, builder, cautious=True)
    return second if not second.ended or second.reached > first.reached else first


def _with_stand_ins(run: Run, builder: RunBuilder, *, cautious: bool) -> MeasuredRun:
    def action_schema(agent: int | None) -> Schema:
        return simulation.expected_schema(agent)

    endpoints = stand_ins_for(builder.spec.models, action_schema, cautious=cautious)
    measured = MeasuredRun(builder)
    simulation = Simulation(run, builder, Calls(run, measured, dict(endpoints)), OfflineHost())
    asyncio.run(_play(simulation, measured, MOST_SECONDS if endpoints else RULE_SECONDS))
    return measured


async def _play(simulation: Simulation, into: MeasuredRun, seconds: float) -> None:
    began = process_time()
    try:
        simulation.start(None)
        into.setup_seconds, began = process_time() - began, process_time()
        while not into.ended and into.calls < MOST_CALLS and into.seconds < seconds:
            into.ended = await simulation.advance(simulation.step + 1)
            into.reached, into.seconds = simulation.step, process_time() - began
            into.has_turnover = simulation.recorder.has_turnover
            simulation.take_rows()
    except (Exception, SystemExit) as error:
        into.error = cause_of(error)
    simulation.leave("paused")
