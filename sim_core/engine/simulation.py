"""The step loop. Both engines run this, and nothing else steps a world."""

import inspect
import math
from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from time import monotonic
from typing import Any, Protocol

import numpy as np

from sim_core.actions import Array
from sim_core.engine.blueprint import Blueprint
from sim_core.engine.population import Population, Roster
from sim_core.engine.recorder import Recorder
from sim_core.env import streams
from sim_core.env.world import Metrics
from sim_core.errors import RunFailed
from sim_core.experiment.spec import Run
from sim_core.llm.calls import Calls
from sim_core.policies.llm import LLM, all_settled
from sim_core.policies.policy import Status
from sim_core.store.state import NotData, decode_state, encode_state

COMMIT_BYTES = 32_000_000


class Host(Protocol):
    """What a simulation needs of the job that runs it."""

    @property
    def due(self) -> float:
        """The `time.monotonic` at which `between_steps` is next wanted."""

    def between_steps(self) -> None:
        """Commit, if it is time. Raises `Paused` if the run is to stop here."""

    def waiting(self) -> AbstractContextManager[None]:
        """Mark a block in which the run computes nothing, and others may."""

    def notice(self, text: str) -> None:
        """Tell the user something."""


class Simulation:
    """One run, from its start or a checkpoint to its end."""

    def __init__(self, run: Run, blueprint: Blueprint, everyone: Roster, calls: Calls) -> None:
        self.run = run
        self.step = 0
        self.final_metrics: Metrics = {}
        self.recorder = Recorder(run.run_id, blueprint.action_type, list(blueprint.groups))
        self._blueprint = blueprint
        self._everyone = self._roster = everyone
        self._calls = calls
        self._waits = bool(blueprint.spec.models)
        self._uses_globals = bool(run.condition.code)
        self._saved: bytes | None = None
        self._can_save = True
        # Of model decisions, by the `max_invalid` that they count against.
        self._decided: Counter[float] = Counter()
        self._unusable: Counter[float] = Counter()

    def start(self, checkpoint: bytes | None) -> None:
        """Build the world and the policies, and bring them to `checkpoint` if there is one."""
        if self._uses_globals:
            streams.seed_globals(self._blueprint.spec.seed, self.run.replicate)
        self._world = self._blueprint.world(self.run.replicate)
        policies = self._blueprint.new_policies(self._world, self._calls)
        self._population = Population(self._blueprint, policies, self.run.replicate)
        if checkpoint is None:
            self.recorder.add_agents(self._everyone)
        else:
            self._restore(decode_state(checkpoint))
            self._saved = checkpoint

    async def advance(self, host: Host) -> None:
        """Run to the end. Raises `Paused`, `RunFailed`, or whatever a plug-in raises."""
        spec, world, population = self._blueprint.spec, self._world, self._population
        recorder, waits, learns = self.recorder, self._waits, any(population.learns)
        for step in range(self.step + 1, spec.steps + 1):
            present = world.present()
            roster = self._everyone if present is None else self._roster_of(present)
            answers = population.decide(step, roster, world.observe())
            if waits:
                await self._wait_for(answers, host)
            actions, status = population.join(roster, answers)
            if status is None:
                rewards = world.step(roster.agents, actions.copy())
            else:
                acted = status < Status.INVALID
                rewards = world.step(roster.agents[acted], actions[acted])
            if present is not None:
                rewards = rewards[roster.agents]
            if learns:
                population.learn(step, roster, actions, status, rewards)
            metrics = world.metrics()
            last = world.done() or step == spec.steps
            excess = (
                self._tally(roster, status, 0 if last else spec.steps - step) if waits else None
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
            if waits:
                recorder.add_calls(self._calls.used)
            if excess:
                raise RunFailed(excess)
            if last:
                self.final_metrics = metrics
                return
            if waits:
                # Now, because other runs may commit, or the sweep pause, while this one waits.
                self._saved = self._snapshot(host)
            if monotonic() >= host.due or recorder.size >= COMMIT_BYTES:
                self._saved = self._saved if waits else self._snapshot(host)
                host.between_steps()

    @property
    def checkpoint(self) -> bytes | None:
        """The state after `step`, whenever the host is in control. None if it cannot be saved."""
        return self._saved

    def keep_unfinished_calls(self) -> bool:
        """Record the calls of a step that was cut short, and return whether there were any."""
        any_made = bool(self._calls.used)
        self.recorder.add_calls(self._calls.used)
        return any_made

    async def _wait_for(self, answers: list[Any], host: Host) -> None:
        pending = [index for index, answer in enumerate(answers) if inspect.isawaitable(answer)]
        with streams.globals_set_aside() if self._uses_globals else nullcontext(), host.waiting():
            results = await all_settled([answers[index] for index in pending])
        for index, result in zip(pending, results, strict=True):
            answers[index] = result

    def _roster_of(self, present: Array) -> Roster:
        if self._roster.present is None or not np.array_equal(present, self._roster.present):
            self._roster = Roster(list(self._blueprint.groups.values()), present)
        return self._roster

    def _tally(self, roster: Roster, status: Array | None, steps_left: int) -> str | None:
        """Count the model decisions, and say so if the run is now certain to have too many bad."""
        spec, policies = self._blueprint.spec, self._population.policies
        for seat in roster.seats:
            if isinstance(policy := policies[seat.group], LLM) and policy.model is not None:
                counts = Counter(() if status is None else status[seat.span].tolist())
                unusable = counts[Status.FALLBACK] + counts[Status.INVALID]
                usage = self.recorder.usage_of(spec.models[policy.model]["model"])
                usage.decisions += len(seat.agents)
                usage.repaired += counts[Status.REPAIRED]
                usage.invalid += unusable
                self._decided[policy.max_invalid] += len(seat.agents)
                self._unusable[policy.max_invalid] += unusable
        for limit, unusable in self._unusable.items():
            agents = sum(
                len(p.agents) for p in policies if isinstance(p, LLM) and p.max_invalid == limit
            )
            most = self._decided[limit] + agents * steps_left
            if unusable > limit * most and not math.isclose(unusable, limit * most):
                return (
                    f"Too many unusable replies: {unusable} of at most {most} model decisions, "
                    f"where max_invalid is {limit:g}. The table `calls` has the replies."
                )
        return None

    def _snapshot(self, host: Host) -> bytes | None:
        if not self._can_save:
            return None
        state = {
            "step": self.step,
            "recorder": self.recorder.get_state(),
            "tally": (self._decided, self._unusable),
            "modules": [(module.rng, module.get_state()) for module in self._world.modules],
            "policies": [policy.get_state() for policy in self._population.policies],
            "streams": self._population.streams,
            "globals": streams.get_globals() if self._uses_globals else None,
        }
        try:
            return encode_state(state)
        except NotData as error:
            self._can_save = False
            host.notice(
                f"A plug-in's state holds {error}, so its runs have no checkpoints: an interrupted "
                "one starts over, reusing its model replies. Define get_state and set_state."
            )
            return None

    def _restore(self, state: dict[str, Any]) -> None:
        for module, (rng, own) in zip(self._world.modules, state["modules"], strict=True):
            module.rng = rng
            module.set_state(own)
        for policy, own in zip(self._population.policies, state["policies"], strict=True):
            policy.set_state(own)
        self._population.streams = state["streams"]
        self._decided, self._unusable = state["tally"]
        if state["globals"]:
            streams.set_globals(state["globals"])
        self.recorder.set_state(state["recorder"])
        self.step = state["step"]
