"""The step loop. Both engines and the router run this, and nothing else steps a world."""

import contextlib
import copy
import functools
import time
from collections.abc import Iterator, Sequence
from time import monotonic
from typing import Any, Protocol, TypeVar

import msgspec
import numpy as np
import xxhash

from sim_core.engine.events import Events
from sim_core.engine.forks import MAX_SHARED_BYTES, Branch
from sim_core.engine.invalid_replies import Tally
from sim_core.engine.population import Population, Roster, with_bystanders
from sim_core.engine.recorder import Recorder, Rows
from sim_core.env import streams
from sim_core.env.dialogue import Dialogue, converse
from sim_core.env.pictures import encode_picture
from sim_core.env.traces import Span, new_span
from sim_core.env.world import Metrics
from sim_core.errors import RunFailed
from sim_core.experiment.spec import Run
from sim_core.llm.calls import Calls
from sim_core.policies.generation import CUT_OFF_ADVICE
from sim_core.policies.policy import Decisions, PendingDecisions, Policy, Status
from sim_core.resolve import trained
from sim_core.resolve.builder import Blueprint
from sim_core.store.records import FIRST_RELEASE, RELEASE, Counts
from sim_core.store.state import NotData, decode_state, encode_state

COMMIT_BYTES = 32_000_000

_NO_COUNTS = Counts()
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
        self.release = RELEASE  # That which made its first step.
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
        self._own_from = run.own_from
        self._past: Branch | None = None  # The rows committed so far, while arms may need them.

    def start(self, checkpoint: bytes | Branch | None) -> None:
        """Build the world and the policies, and bring them to `checkpoint` if there is one."""
        blueprint, replicate = self._blueprint, self.run.replicate
        if self._uses_globals:
            streams.seed_globals(blueprint.spec.seed, replicate)
        self.world = blueprint.world(replicate, uses_globals=self._uses_globals)
        self._population = Population(blueprint, self.world, replicate)
        self.policies = self._population.policies
        self._events = Events(blueprint, self.world, self._population, self._keep_learned)
        self._tally = Tally(blueprint, self._population, self.recorder, self._own_from)
        state = decode_state(checkpoint) if isinstance(checkpoint, bytes) else {}
        # A fault of another release may have touched the steps so far. The journal has the replies.
        is_suspect = self._waits or (self._uses_globals and self.world.defining("present"))
        if state and is_suspect and state.get("release") != RELEASE:
            checkpoint = None
        if checkpoint is None:
            self.recorder.add_agents(self._everyone, list(self.policies.values()))
            self._draw()
            self.gather()
            return
        self.world.sink.take()
        if isinstance(checkpoint, Branch):
            self._restore(decode_state(checkpoint.checkpoint))
            checkpoint.copy_rows(self.recorder.rows)
            self.recorder.size, self.recorder.usage = checkpoint.size, {}
            self._snapshot()
        else:
            self._restore(state)
            self.checkpoint = checkpoint

    async def finish(self, branches: dict[str, Branch]) -> None:
        """Run to the end. The first arm to reach its fork leaves a branch there for the others."""
        fork_at = self._blueprint.spec.fork_at or 0
        if self.step == 0 and fork_at > 1:
            self._past = Branch(b"", [], 0)
            if await self.advance(until=fork_at - 1):
                self._host.notice("Some runs end before their fork, so their arms do not differ.")
                return
            self._snapshot()
            past, self._past, self.final_metrics = self._past, None, {}
            if past and self.checkpoint:
                now = Rows._make(map(copy.copy, self.recorder.rows))
                size = past.size + self.recorder.size
                branches[self.run.control_id] = Branch(self.checkpoint, [*past.rows, now], size)
        await self.advance()

    @property
    def counts(self) -> Counts | None:
        """A copy of the run's counts, unless all are 0."""
        counts = self.world.counts if hasattr(self, "world") else _NO_COUNTS
        return None if counts == _NO_COUNTS else copy.copy(counts)

    def take_rows(self) -> tuple[Rows, int]:
        """Return the rows since the last call, and an estimate of their bytes."""
        rows, size = self.recorder.take_rows()
        if past := self._past:
            past.rows.append(rows)
            fits = past.size + size <= MAX_SHARED_BYTES
            self._past = past._replace(size=past.size + size) if fits else None
        return rows, size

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
        recorder, waits, learns = self.recorder, self._waits, population.learning
        sink, eventful = world.sink, self._events.due
        roster, varies = self._everyone, world.defining("present")
        may_end, now = world.defining("done"), world.now
        decide, observe = population.decide, world.actor.observe if world.actor else dict
        steps, every, with_rows = spec.steps, spec.record_every, spec.record_decisions
        for step in range(self.step + 1, (until or spec.steps) + 1):
            now.step = step
            if waits:
                world.tracer.step, began = new_span(self.root), time.time()
            if step in eventful:
                await self._events.happen(self.converse)
            if varies:
                roster = self._present()
            answers = decide(step, roster, observe())
            if waits:
                await self._deliberate(answers)
            actions, status = population.join(roster, answers)
            if status is None:
                rewards = world.step(roster.agents, actions.copy())
            else:
                acted = status < Status.INVALID
                rewards = world.step(roster.agents[acted], actions[acted])
            if roster.present is not None:
                roster, actions, status = with_bystanders(
                    self._blueprint.groups.values(), roster, actions, status, rewards
                )
                rewards = rewards[roster.agents]
            if learns and (reflections := population.learn(step, roster, actions, status, rewards)):
                await self.converse(reflections)
            metrics = world.metrics()
            last = (may_end and world.done()) or step == steps
            excess = (
                self._tally.add(step, roster, status, 0 if last else steps - step)
                if waits
                else None
            )
            keep = last or excess is not None or step % every == 0
            recorder.add_step(
                step,
                roster,
                actions,
                roster.all_ok if status is None else status.tobytes(),
                rewards,
                metrics,
                keep,
                keep and with_rows,
            )
            self.step = step
            if waits and world.tracer.step:
                world.tracer.add("step", world.tracer.step, self.root, began, time.time())
            if last:
                self._events.note_unreached()
                self._draw()
                for policy in self.policies.values():
                    self._keep_learned(policy)
            if waits or sink.recorded or sink.logged:
                self.gather()
            if excess:
                was_cut = any(usage.cut_off for usage in recorder.usage.values())
                raise RunFailed(f"{excess} {CUT_OFF_ADVICE}" if was_cut else excess)
            if last or step == until:
                recorder.catch_up()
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
        self._list_calls()
        self.recorder.add_writes(self.world.writes)
        chunks = self.world.sink.take()
        if self.step < self._own_from:  # Its spans, like its calls, are the control arm's.
            chunks = [chunk for chunk in chunks if chunk.table != "spans"]
        self.recorder.add_chunks(chunks)

    def leave(self, status: str) -> bool:
        """Record what is left when the run stops, and return whether a step was cut short."""
        cut_short = bool(self._calls.used)
        self._list_calls()
        if status != "paused" and hasattr(self, "world"):
            # A step that failed is not taken up again, so its asks and spans can be kept.
            top = Span(self.root.trace_id, None)
            self.world.tracer.add(
                "run", self.root, top, self._began, time.time(), ok=status == "done"
            )
            self.recorder.add_chunks(self.world.sink.logged)
        for module in self.world.modules if hasattr(self, "world") else ():
            with contextlib.suppress(Exception):  # The run's outcome is settled.
                module.teardown()
        return cut_short

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        aside = streams.globals_set_aside() if self._uses_globals else contextlib.nullcontext()
        with aside, self._host.waiting():
            yield

    async def _deliberate(self, answers: list[Any]) -> None:
        thinking = {
            n: a.dialogues for n, a in enumerate(answers) if isinstance(a, PendingDecisions)
        }
        results = iter(
            await self.converse([d for dialogues in thinking.values() for d in dialogues])
        )
        for index, dialogues in thinking.items():
            actions, status = zip(*(next(results) for _ in dialogues), strict=True)
            dtype = self._blueprint.action_type.dtype
            answers[index] = Decisions(np.array(actions, dtype), np.array(status, np.uint8))

    def _list_calls(self) -> None:
        used = self._calls.used
        if used and used[0].step < self._own_from:
            used.clear()  # They are the control arm's.
        self.recorder.add_calls(used)

    def _draw(self) -> None:
        for module in self.world.modules if self.run.replicate == 0 else ():
            if (picture := module.picture()) is not None:
                try:
                    encoded = encode_picture(picture)
                except ValueError as error:
                    raise RunFailed(f"{type(module).__name__}.picture: {error}") from None
                self.world.sink.log("pictures", module=module.name, picture=encoded)

    def _keep_learned(self, policy: Policy) -> None:
        if policy.learned:
            trained.keep(policy, self.world.sink, self._host.notice)

    def _present(self) -> Roster:
        if (present := self.world.present()) is None:
            return self._everyone
        if self._roster.present is None or not np.array_equal(present, self._roster.present):
            self._roster = Roster(list(self._blueprint.groups.values()), present)
        return self._roster

    def encode(self) -> bytes:
        """Return a checkpoint of the run as it stands between steps. Raises `NotData`."""
        state = {
            "step": self.step,
            "began": self._began,
            "release": self.release,
            "counts": msgspec.to_builtins(self.world.counts),
            "recorder": self.recorder.get_state(),
            "tally": (self._tally.decided, self._tally.unusable),
            "modules": [(module.rng, module.get_state()) for module in self.world.modules],
            "templates": self.world.asker and self.world.asker.templates,
            "streams": list(self.world.group_streams.values()),
            "told": self.world.told,
            "globals": streams.get_globals() if self._uses_globals else None,
            "policies": [policy.get_state() for policy in self.policies.values()],
        }
        return encode_state(state)

    def _snapshot(self) -> None:
        self.checkpoint = None
        try:
            self.checkpoint = self.encode() if self._can_save else None
        except NotData as error:
            self._can_save = False
            self._host.notice(
                f"A plug-in's state holds {error}, so its runs have no checkpoints: an interrupted "
                "one starts over, reusing its model replies. Define get_state and set_state."
            )

    def _restore(self, state: dict[str, Any]) -> None:
        self.step = self.world.now.step = state["step"]
        self._began, self.release = state["began"], state.get("release", FIRST_RELEASE)
        self.world.counts = msgspec.convert(state.get("counts", {}), Counts)
        self._events.repeat_sets(until=self.step)
        for module, (rng, own) in zip(self.world.modules, state["modules"], strict=True):
            module.rng = rng
            module.set_state(own)
        if self.world.asker:
            self.world.asker.templates = state["templates"] or self.world.asker.templates
        for policy, own in zip(self.policies.values(), state["policies"], strict=True):
            policy.set_state(own)
        self.world.group_streams = dict(zip(self.policies, state["streams"], strict=True))
        self.world.told = state.get("told", self.world.told)
        self._tally.decided, self._tally.unusable = state["tally"]
        if state["globals"]:
            streams.set_globals(state["globals"])
        self.recorder.set_state(state["recorder"])
        self.world.sink.take()
