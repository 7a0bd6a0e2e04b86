"""A run that is played step by step with stand-in replies, to be compared with another."""

import contextlib
import random
from time import process_time
from typing import Any, NamedTuple

import numpy as np
import xxhash
from msgspec.structs import replace

from sim_core.dry_run.offline_run import OfflineHost, offline_builder
from sim_core.dry_run.stand_in import made_up_arguments, stand_ins_for
from sim_core.engine.simulation import Simulation
from sim_core.env import streams
from sim_core.experiment.spec import Condition, Plan, Run
from sim_core.llm.calls import Calls
from sim_core.plugins.registry import Registry
from sim_core.policies.model_policy import ModelPolicy
from sim_core.resolve.builder import RunBuilder
from sim_core.store.journal import History, Key
from sim_core.store.records import Entry

# Larger groups are cut to these sizes, which most worlds can divide.
FEW_MODEL_AGENTS, FEW_AGENTS = 12, 240


class OutOfTime(BaseException):
    """The time for dry runs is used up."""


class StepHashes(NamedTuple):
    """Hashes of a step's prompts, which is empty if there were none, and of the results so far."""

    prompts: str
    results: str


class _NoReplies(History):
    def __init__(self) -> None:
        self.asked: list[Entry] = []

    def find(self, key: Key, prompt_hash: str) -> None:
        return None

    async def add(self, entry: Entry) -> None:
        self.asked.append(entry)


class DryRun(Simulation):
    """`steps` has what it has played, by number. A run that fails just ends.

    With `try_tools`, each tool is also called before each step, as stand-ins call none.
    """

    def __init__(
        self, run: Run, builder: RunBuilder, deadline: float, *, try_tools: bool = False
    ) -> None:
        self._stand_ins = stand_ins_for(builder.spec.models, self.expected_schema, cautious=False)
        self._replies = _NoReplies()
        calls = Calls(run, self._replies, dict(self._stand_ins))
        super().__init__(run, builder, calls, OfflineHost())
        self._deadline = deadline
        self._tries_tools = try_tools and uses_tools(builder)
        self._globals: tuple[Any, ...] | None = None
        self.steps: dict[int, StepHashes] = {}
        self.ended = self.failed = False

    def begin(self, checkpoint: bytes | None = None) -> "DryRun":
        """Set the run up, or resume it."""
        try:
            self.start(checkpoint)
        except (Exception, SystemExit):
            self.ended = self.failed = True
        self._globals = streams.get_globals()
        return self

    async def play(self, until: int) -> "DryRun":
        """Go on to the end, or to the step `until`. Raises `OutOfTime`."""
        assert self._globals
        streams.set_globals(self._globals)
        while not self.ended and self.step < until:
            if process_time() > self._deadline:
                raise OutOfTime
            try:
                await self._play_step()
            except (Exception, SystemExit):
                self.ended = self.failed = True
        self._globals = streams.get_globals()
        return self

    def save(self) -> bytes | None:
        """Return a checkpoint, if it can have one. Call this straight after `play`."""
        if self.ended or not self.step:
            return None
        with contextlib.suppress(Exception):
            self._snapshot()
        return self.checkpoint

    def closed(self) -> "DryRun":
        """Return the run, once its modules have given up what they hold."""
        self.close()
        return self

    async def _play_step(self) -> None:
        step = self.step + 1
        for stand_in in self._stand_ins.values():
            stand_in.seed(step)
        shown: list[Any] = self._call_tools(step) if self._tries_tools else []
        self.ended = await self.advance(step)
        shown += [
            (chunk.table, [np.asarray(column).tolist() for column in chunk.columns.values()])
            for chunk in self.take_rows()[0].chunks
            if chunk.step == step and chunk.table not in ("spans", "pictures", "policies")
        ]
        asked = sorted(
            f"{e.agent} {e.reply.served_by} {e.prompt_hash}" for e in self._replies.asked
        )
        self._replies.asked.clear()
        self.steps[step] = StepHashes(
            _hash(asked) if asked else "", _hash([self.recorder.digest, shown])
        )

    def _call_tools(self, step: int) -> list[Any]:
        world, choices, results = self.world, random.Random(step), []
        world.now.step = step
        for name, tool in world.toolbox.tools.items():
            schema = tool.arguments.model_json_schema()
            arguments = made_up_arguments(schema, choices, world.n_agents or 1)
            caller = None if tool.experimenter else choices.randrange(world.n_agents or 1)
            with contextlib.suppress(Exception):  # Made-up arguments prove no bug.
                results.append(world.toolbox.call(caller, name, (), arguments))
        return results


def uses_tools(builder: RunBuilder) -> bool:
    """Return whether a model may call the world's tools."""
    return bool(builder.spec.coder) or any(
        issubclass(cls, ModelPolicy) and vars(params)["tools"]
        for cls, params, _ in builder.all_configs
    )


class DryRuns:
    """Makes dry runs of a plan's conditions, until the `time.process_time` of `deadline`."""

    def __init__(self, plan: Plan, registry: Registry, deadline: float) -> None:
        self.plan, self.registry, self.deadline = plan, registry, deadline
        self._builders: dict[tuple[str, bool], RunBuilder] = {}

    def builder(self, condition: Condition, *, small: bool = True) -> RunBuilder:
        """Return the condition's builder: if `small` and the world allows it, with few agents."""
        if (key := (condition.identity, small)) not in self._builders:
            spec = condition.spec
            groups = [
                replace(g, count=min(g.count, FEW_MODEL_AGENTS if spec.models else FEW_AGENTS))
                for g in spec.groups
            ]
            if small and groups != spec.groups:
                with contextlib.suppress(Exception):
                    self._builders[key] = offline_builder(
                        replace(spec, groups=groups), self.registry, self.plan
                    )
            if key not in self._builders:
                self._builders[key] = offline_builder(spec, self.registry, self.plan)
        return self._builders[key]

    async def played(
        self,
        condition: Condition,
        until: int,
        replicate: int = 0,
        *,
        small: bool = True,
        try_tools: bool = False,
    ) -> DryRun:
        """Return a run that is played to the step `until`, and not closed."""
        run, builder = Run.of(condition, replicate), self.builder(condition, small=small)
        played = await DryRun(run, builder, self.deadline, try_tools=try_tools).begin().play(until)
        if (
            played.failed
            and not played.steps
            and builder.n_agents < sum(g.count for g in condition.spec.groups)
        ):
            played.close()  # The world needs all its agents.
            self._builders[condition.identity, small] = self.builder(condition, small=False)
            return await self.played(condition, until, replicate, small=small, try_tools=try_tools)
        return played


def _hash(value: object) -> str:
    return xxhash.xxh3_64_hexdigest(repr(value).encode(errors="replace"))
