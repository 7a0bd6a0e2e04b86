"""The step loop, which jobs, the dry run and the router all run."""

import contextlib
import copy
import functools
import time
from collections.abc import Iterator, Sequence
from time import monotonic
from typing import Any, Protocol, TypeVar

import numpy as np
import xxhash

from sim_core.actions import Array
from sim_core.engine import world_state
from sim_core.engine.active_agents import ActiveAgents, StepResult, the_living, with_bystanders
from sim_core.engine.events import Events
from sim_core.engine.forks import MAX_SHARED_BYTES, Branch
from sim_core.engine.invalid_replies import InvalidReplyCounter
from sim_core.engine.population import Population
from sim_core.engine.recorder import Recorder, Rows
from sim_core.engine.turns import Turns
from sim_core.env import lifecycle, streams
from sim_core.env.dialogue import Dialogue, converse
from sim_core.env.module import Module
from sim_core.env.naming import names_by_column
from sim_core.env.pictures import encode_picture
from sim_core.env.traces import Span, new_span
from sim_core.env.world import Metrics
from sim_core.errors import RunFailed
from sim_core.experiment.events import END
from sim_core.experiment.spec import Run
from sim_core.llm.calls import Calls
from sim_core.policies.generation import CUT_OFF_ADVICE
from sim_core.policies.policy import Policy, Status
from sim_core.resolve import trained
from sim_core.resolve.builder import RunBuilder
from sim_core.store.records import FIRST_RELEASE, RELEASE, Counts
from sim_core.store.state import NotData, decode_state, encode_state

COMMIT_BYTES = 32_000_000

_NO_COUNTS = Counts()
_Result = TypeVar("_Result")


class RunHost(Protocol):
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

    def __init__(self, run: Run, builder: RunBuilder, calls: Calls, host: RunHost) -> None:
        self.run = run
        self.step = 0
        self.release = RELEASE  # The one that made its first step.
        self.final_metrics: Metrics = {}
        self.checkpoint: bytes | None = None
        self.recorder = Recorder(run.run_id, builder.action_types)
        # From the run's id, so that every process that works on the run adds to the same trace.
        self.root = Span(xxhash.xxh3_128_hexdigest(run.run_id.encode()), run.run_id)
        self._builder = builder
        self._calls = calls
        self._host = host
        self._waits = bool(builder.spec.models)
        self._uses_globals = bool(run.condition.code)
        self._can_save = True
        self._open_modules: list[Module] = []
        self._began = time.time()
        self._own_from = run.own_from
        self._past: Branch | None = None  # The rows committed so far, while arms may need them.

    def start(self, checkpoint: bytes | Branch | None) -> None:
        """Build the world and the policies, and bring them to `checkpoint` if there is one."""
        builder, replicate = self._builder, self.run.replicate
        if self._uses_globals:
            streams.seed_globals(builder.spec.seed, replicate)
        self.world = builder.world(replicate, uses_globals=self._uses_globals)
        self._open_modules = [*self.world.modules]
        self._population = Population(builder, self.world, replicate)
        self.policies = self._population.policies
        self._has_absent, self._may_end = (
            bool(self.world.defining(m)) for m in ("present", "done")
        )
        self._turns = Turns(self.world) if builder.has_scripts else None
        if self._turns:
            self.world.turns = self._turns
        self._follow_census()
        self._events = Events(builder, self.world, self._population, replicate, self._keep_learned)
        self._invalid_replies = InvalidReplyCounter(
            builder, self._population, self._turns, self.recorder, self._own_from
        )
        state = decode_state(checkpoint) if isinstance(checkpoint, bytes) else {}
        # A fault of another release may have touched the steps so far. The journal has the replies.
        is_suspect = self._waits or (self._uses_globals and self._has_absent)
        if state and is_suspect and state.get("release") != RELEASE:
            checkpoint = None
        if checkpoint is None:
            names = names_by_column(self.world.modules)
            self.recorder.add_agents(self._everyone, list(self.policies.values()), names)
            self._end_lives()
            if metrics := self.world.metrics_at_start():
                self.recorder.add_start(self._everyone, metrics)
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
        fork_at = self._builder.spec.fork_at or 0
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
        world, population, census = self.world, self._population, self.world.census
        steps = self._builder.spec.steps
        for step in range(self.step + 1, (until or steps) + 1):
            world.now.step = step
            if self._waits:
                world.tracer.step, self._step_began = new_span(self.root), time.time()
            if step in self._events.due:
                await self._events.happen(step, self.converse)
                self._follow_census()

            active = self._present() if self._has_absent else self._everyone
            answers = population.decide(step, active, world.observe())
            if self._waits:
                await population.deliberate(active, answers, self.converse)
            actions, status = population.join(active, answers)
            rewards = self._act(active, actions, status)
            for script in self._turns.scripts() if self._turns else ():
                await self.converse([script])
            world.advance()

            if world.payments or active.present is not None:
                result = StepResult(active, actions, status, rewards)
                active, actions, status, rewards = with_bystanders(census, result, world.payments)
                world.payments.clear()
            if population.learning or world.talk.lines:
                await self._learn(step, active, actions, status, rewards)

            metrics = world.metrics()
            has_ended = (self._may_end and world.done()) or step == steps
            if has_ended and END in self._events.due:
                await self._events.happen(END, self.converse)
            self._record(step, active, actions, status, rewards, metrics, has_ended)
            if has_ended or step == until:
                self.recorder.catch_up()
                self.final_metrics, self.rewards = metrics, (active.agents, rewards)
                return has_ended
            self._between_steps()
        return True

    def _act(self, active: ActiveAgents, actions: Array, status: Array | None) -> Array:
        """Apply the actions, and return a reward or NaN for each living agent."""
        if self.world.census.changes != self._changes:
            raise RunFailed(
                "A module calls spawn or remove while agents observe and decide. Call them in act, "
                "play or advance."
            )
        if status is None:
            return self.world.act(active.agents, actions.copy())
        acted = status < Status.INVALID
        return self.world.act(active.agents[acted], actions[acted])

    async def _learn(self, step: int, *result: Any) -> None:
        """Have the policies learn and reflect. What was said in the step is then theirs to keep."""
        reflections, talk = self._population.learn(step, *result), self.world.talk
        if talk.lines:
            talk.restart()
        if reflections:
            await self.converse(reflections)
        talk.unshown.clear()

    def _follow_census(self) -> None:
        self._changes = self.world.census.changes
        self._everyone = self._active = the_living(self.world.census)

    def _end_lives(self) -> None:
        """If agents were born or have died, let go of the dead, and record them."""
        if (census := self.world.census).changes:
            lifecycle.bury(self.world)
            if self._past and not self.recorder.has_turnover:
                self._past.rows[:] = [rows._replace(agents=[]) for rows in self._past.rows]
            self.recorder.add_lives(census.end_step())
            self._follow_census()

    def _record(
        self,
        step: int,
        active: ActiveAgents,
        actions: Array,
        status: Array | None,
        rewards: Array,
        metrics: Metrics,
        last: bool,
    ) -> None:
        """Add a step to the digest and the rows."""
        world, spec, excess = self.world, self._builder.spec, None
        if self._waits:
            excess = self._invalid_replies.add(
                step, active, status, 0 if last else spec.steps - step
            )
        keep = last or excess is not None or step % spec.record_every == 0
        codes = active.all_ok if status is None else status.tobytes()
        self.recorder.add_step(
            step, active, actions, codes, rewards, metrics, keep, keep and spec.record_decisions
        )
        self.step = step
        if world.census.has_changed_in_step:
            self._end_lives()
        if world.payments:
            raise RunFailed("A module calls reward after advance(), when the step is settled.")
        if self._waits and (span := world.tracer.step):
            world.tracer.add("step", span, self.root, self._step_began, time.time())
        if last:
            self._events.note_unreached()
            self._draw()
            for policy in self.policies.values():
                self._keep_learned(policy)
        if self._waits or world.sink.recorded or world.sink.logged or world.writes:
            self.gather()
        if excess:
            was_cut = any(usage.cut_off for usage in self.recorder.usage.values())
            raise RunFailed(f"{excess} {CUT_OFF_ADVICE}" if was_cut else excess)

    def _between_steps(self) -> None:
        """Take a checkpoint and let the host commit, if either is due."""
        is_due = monotonic() >= self._host.due or self.recorder.size >= COMMIT_BYTES
        # Other runs may commit, or the sweep pause, while this one waits for a model.
        if is_due or self._waits:
            self._snapshot()
        if is_due:
            self._host.between_steps()

    async def converse(self, dialogues: Sequence[Dialogue[_Result]]) -> list[_Result]:
        """Run dialogues within the step in progress, and return their results."""
        step, spec = self.world.now.step, self._builder.spec
        order = functools.cache(
            lambda: streams.stream(spec.seed, self.run.replicate, f"waves {step}")
        )
        return await converse(dialogues, self._calls, self.world.tracer, step, order, self._waiting)

    def expected_schema(self, agent: int | None) -> dict[str, Any]:
        """Return the schema of what `agent` is being asked for: a turn's answer, or an action."""
        census, asking = self.world.census, self.world.talk.asking
        if agent in asking:
            return asking[agent][1].schema()
        group = census.group_of(agent or 0) if agent in census else next(iter(self.policies))
        return self.policies[group].action_type.schema()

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
            if (census := self.world.census).changes:
                self.recorder.add_lives([*census.end_step(), census.lives()])
        self.close()
        return cut_short

    def close(self) -> None:
        """Have the modules give up what they hold, unless they have."""
        while self._open_modules:
            with contextlib.suppress(Exception):  # The run's outcome is settled.
                self._open_modules.pop(0).teardown()

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        aside = streams.globals_set_aside() if self._uses_globals else contextlib.nullcontext()
        with aside, self._host.waiting():
            yield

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

    def _present(self) -> ActiveAgents:
        if (present := self.world.present()) is None:
            return self._everyone
        if self._active.present is None or not np.array_equal(present, self._active.present):
            self._active = ActiveAgents(self._everyone.agents, self._everyone.group, present)
        return self._active

    def encode(self) -> bytes:
        """Return a checkpoint of the run as it stands between steps. Raises `NotData`."""
        state = {
            "step": self.step,
            "began": self._began,
            "release": self.release,
            "recorder": self.recorder.get_state(),
            "tally": (self._invalid_replies.decided, self._invalid_replies.unusable),
            **world_state.state_of(self.world),
            "globals": streams.get_globals() if self._uses_globals else None,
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
        self._events.repeat_sets(until=self.step, has_turnover=bool(state.get("census")))
        world_state.restore(self.world, state)
        self._follow_census()
        self._invalid_replies.decided, self._invalid_replies.unusable = state["tally"]
        if state["globals"]:
            streams.set_globals(state["globals"])
        self.recorder.set_state(state["recorder"])
        self.recorder.has_turnover = bool(self.world.census.changes)
