"""The step loop. Both engines and the router run this, and nothing else steps a world."""

import contextlib
import functools
import time
from collections.abc import Iterator, Sequence
from time import monotonic
from typing import Any, Protocol, TypeVar

import numpy as np
import xxhash

from sim_core.engine.blueprint import Blueprint
from sim_core.engine.events import Events
from sim_core.engine.population import Population, Roster
from sim_core.engine.recorder import Recorder
from sim_core.engine.tally import Tally
from sim_core.env import streams
from sim_core.env.dialogue import Dialogue, converse
from sim_core.env.traces import Span, new_span
from sim_core.env.world import Metrics
from sim_core.errors import RunFailed
from sim_core.experiment.spec import Run
from sim_core.llm.calls import Calls
from sim_core.policies.policy import Decisions, Deliberation, Status
from sim_core.store.state import NotData, decode_state, encode_state

COMMIT_BYTES = 32_000_000

_Result = TypeVar("_Result")


class Host(Protocol):
    """What a simulation needs of the job that runs it."""

    @property
    def due(self) -> float:
        """The `time.monotonic` at which `between_steps` is next wanted."""

    def between_steps(self) -> None:
        """Commit, if it is time. Raises `Paused` if the run is to stop here."""

    def waiting(self) -> contextlib.AbstractContextManager[None]:
        """Mark a block in which the run computes nothing, and others may."""

    def notice(self, text: str) -> None:
        """Tell the user something."""


class Simulation:
    """One run, from its start or a checkpoint to its end.

    `checkpoint` is the state after `step` whenever the host is in control, or None.
    """

    def __init__(
        self, run: Run, blueprint: Blueprint, everyone: Roster, calls: Calls, host: Host
    ) -> None:
        self.run = run
        self.step = 0
        self.final_metrics: Metrics = {}
        self.checkpoint: bytes | None = None
        self.recorder = Recorder(run.run_id, blueprint.action_type, list(blueprint.groups))
        # From the run's id, so that every process that works on the run adds to the same trace.
        self.root = Span(xxhash.xxh3_128_hexdigest(run.run_id.encode()), run.run_id)
        self._blueprint = blueprint
        self._everyone = self._roster = everyone
        self._calls = calls
        self._host = host
        self._waits = bool(blueprint.spec.models)
        self._uses_globals = bool(run.condition.code)
        self._can_save = True
        self._began = time.time()

    def start(self, checkpoint: bytes | None) -> None:
        """Build the world and the policies, and bring them to `checkpoint` if there is one."""
        blueprint, replicate = self._blueprint, self.run.replicate
        if self._uses_globals:
            streams.seed_globals(blueprint.spec.seed, replicate)
        self.world = blueprint.world(replicate, uses_globals=self._uses_globals)
        self.policies = blueprint.new_policies(self.world, replicate)
        self._population = Population(blueprint, self.policies, replicate)
        self._events = Events(blueprint, self.world, self._population)
        self._tally = Tally(blueprint.spec, self.policies, self.recorder)
        if checkpoint is None:
            self.recorder.add_agents(self._everyone, self.policies)
            self.gather()
        else:
            self.world.sink.take()
            self._restore(decode_state(checkpoint))
            self.checkpoint = checkpoint

    async def advance(self, until: int | None = None) -> bool:
        """Run to the end or to step `until`, and return whether the run has ended.

        Raises `Paused`, `RunFailed`, or whatever a plug-in raises.
        """
        spec, world, population, host = (
            self._blueprint.spec,
            self.world,
            self._population,
            self._host,
        )
        recorder, waits, learns = self.recorder, self._waits, any(population.learns)
        sink, eventful = world.sink, self._events.due
        for step in range(self.step + 1, (until or spec.steps) + 1):
            world.now.step = step
            if waits:
                world.tracer.step, began = new_span(self.root), time.time()
            if step in eventful:
                await self._events.happen(self.converse, self._present)
            roster = self._present()
            answers = population.decide(step, roster, world.observe())
            if waits:
                await self._deliberate(answers)
            actions, status = population.join(roster, answers)
            if status is None:
                rewards = world.step(roster.agents, actions.copy())
            else:
                acted = status < Status.INVALID
                rewards = world.step(roster.agents[acted], actions[acted])
            if roster.present is not None:
                rewards = rewards[roster.agents]
            if learns:
                population.learn(step, roster, actions, status, rewards)
            metrics = world.metrics()
            last = world.done() or step == spec.steps
            excess = (
                self._tally.add(roster, status, 0 if last else spec.steps - step) if waits else None
            )
            keep = last or excess is not None or step % spec.record_every == 0
            recorder.add_step(
                step,
                roster,
                actions.tobytes(),
                roster.all_ok if status is None else status.tobytes(),
                rewards.tobytes(),
                metrics,
                keep,
                keep and spec.record_decisions,
            )
            self.step = step
            if waits and world.tracer.step:
                world.tracer.add("step", world.tracer.step, self.root, began, time.time())
            if waits or sink.recorded or sink.logged:
                self.gather()
            if excess:
                raise RunFailed(excess)
            if last or step == until:
                self.final_metrics, self.rewards = metrics, (roster.agents, rewards)
                return last
            if waits:
                # Now, because other runs may commit, or the sweep pause, while this one waits.
                self._snapshot()
            if monotonic() >= host.due or recorder.size >= COMMIT_BYTES:
                if not waits:
                    self._snapshot()
                host.between_steps()
        return True

    async def converse(self, dialogues: Sequence[Dialogue[_Result]]) -> list[_Result]:
        """Run dialogues within the step in progress, and return their results."""
        step, spec = self.world.now.step, self._blueprint.spec
        order = functools.cache(
            lambda: streams.stream(spec.seed, self.run.replicate, f"waves {step}")
        )
        return await converse(dialogues, self._calls, self.world.tracer, step, order, self._waiting)

    def gather(self) -> None:
        """Hand the recorder the calls, tool writes and further rows that have come about."""
        self.recorder.add_calls(self._calls.used)
        self.recorder.add_writes(self.world.writes)
        self.recorder.add_chunks(self.world.sink.take())

    def leave(self, status: str) -> bool:
        """Record what is left when the run stops, and return whether a step was cut short."""
        cut_short = bool(self._calls.used)
        self.recorder.add_calls(self._calls.used)
        if status != "paused" and hasattr(self, "world"):
            # A step that failed is not taken up again, so its asks and spans can be kept.
            top = Span(self.root.trace_id, None)
            self.world.tracer.add(
                "run", self.root, top, self._began, time.time(), ok=status == "done"
            )
            self.recorder.add_chunks(self.world.sink.logged)
        return cut_short

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        aside = streams.globals_set_aside() if self._uses_globals else contextlib.nullcontext()
        with aside, self._host.waiting():
            yield

    async def _deliberate(self, answers: list[Any]) -> None:
        thinking = {n: a.dialogues for n, a in enumerate(answers) if isinstance(a, Deliberation)}
        results = iter(
            await self.converse([d for dialogues in thinking.values() for d in dialogues])
        )
        for index, dialogues in thinking.items():
            actions, status = zip(*(next(results) for _ in dialogues), strict=True)
            dtype = self._blueprint.action_type.dtype
            answers[index] = Decisions(np.array(actions, dtype), np.array(status, np.uint8))

    def _present(self) -> Roster:
        if (present := self.world.present()) is None:
            return self._everyone
        if self._roster.present is None or not np.array_equal(present, self._roster.present):
            self._roster = Roster(list(self._blueprint.groups.values()), present)
        return self._roster

    def _snapshot(self) -> None:
        self.checkpoint = None
        if not self._can_save:
            return
        state = {
            "step": self.step,
            "began": self._began,
            "recorder": self.recorder.get_state(),
            "tally": (self._tally.decided, self._tally.unusable),
            "modules": [(module.rng, module.get_state()) for module in self.world.modules],
            "templates": self.world.asker and self.world.asker.templates,
            "policies": [policy.get_state() for policy in self.policies],
            "streams": self._population.streams,
            "globals": streams.get_globals() if self._uses_globals else None,
        }
        try:
            self.checkpoint = encode_state(state)
        except NotData as error:
            self._can_save = False
            self._host.notice(
                f"A plug-in's state holds {error}, so its runs have no checkpoints: an interrupted "
                "one starts over, reusing its model replies. Define get_state and set_state."
            )

    def _restore(self, state: dict[str, Any]) -> None:
        self.step = self.world.now.step = state["step"]
        self._began = state["began"]
        self._events.repeat_sets(until=self.step)
        for module, (rng, own) in zip(self.world.modules, state["modules"], strict=True):
            module.rng = rng
            module.set_state(own)
        if self.world.asker:
            self.world.asker.templates = state["templates"]
        for policy, own in zip(self.policies, state["policies"], strict=True):
            policy.set_state(own)
        self._population.streams = state["streams"]
        self._tally.decided, self._tally.unusable = state["tally"]
        if state["globals"]:
            streams.set_globals(state["globals"])
        self.recorder.set_state(state["recorder"])
        self.world.sink.take()
