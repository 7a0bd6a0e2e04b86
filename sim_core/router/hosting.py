"""Holds one simulation open, with a folder, a journal, limits and a budget as any run has them."""

import asyncio
import contextlib
import math
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
from numpy.random import Generator

from sim_core.engine.batches import to_batches
from sim_core.engine.simulation import Simulation
from sim_core.errors import InputError, brief, suggest
from sim_core.experiment.design import Design
from sim_core.experiment.document import Node
from sim_core.experiment.schema import MAX_STEPS, Model
from sim_core.experiment.spec import Plan, Plugins
from sim_core.job import messages
from sim_core.job.client import CoordinatorClient
from sim_core.job.committer import Committer
from sim_core.llm.calls import Calls
from sim_core.llm.endpoint import Endpoint
from sim_core.plugins.registry import Registry, vet
from sim_core.policies.policy import Actions, Observations, Policy
from sim_core.resolve.compatibility import checked_builder
from sim_core.resolve.data_files import DataFiles
from sim_core.resolve.planner import Planner
from sim_core.store import layout
from sim_core.store.frames import load
from sim_core.store.journal import History, Journal
from sim_core.store.parquet import conform, selected_rows
from sim_core.store.writer import CommitWriter
from sim_core.sweep.coordinator import own
from sim_core.sweep.options import Options


class Steered(Policy):
    """Does what the router's caller says."""

    why_no_prompts = (
        "A world that prompts its agents within a step cannot be stepped from outside. Run it as "
        "an experiment."
    )

    def setup(self) -> None:
        self.orders: dict[int, Any] = {}

    def decide(self, seen: Observations, rng: Generator) -> Actions:
        return [self.orders.get(agent) for agent in seen.agents.tolist()]


def plan_for(
    modules: Any, agents: Any, group: Mapping[str, Any] | None = None, **keys: Any
) -> tuple[Plan, Registry]:
    """Return the plan of one run, by default endless and steered. Raises `InputError`.

    `group` has keys for every group, and its policy's `type` may be a class. `keys` are a file's.
    """
    registry, group = Registry(), group or {}
    policy = {"type": Steered, **group.get("policy", {})}
    if isinstance(cls := policy["type"], type):
        vet(cls, cls.__module__)
        registry.add(cls, cls.__module__, None)
        policy["type"] = getattr(cls, "name", None)
    environment = {}
    given = (
        modules
        if isinstance(modules, dict)
        else dict.fromkeys(modules if isinstance(modules, list | tuple) else [modules])
    )
    for module, params in given.items():
        if isinstance(module, type):
            vet(module, module.__module__)
            registry.add(module, module.__module__, None)
        environment[getattr(module, "name", module)] = params
    counts = agents if isinstance(agents, dict) else {"agents": agents}
    data = {
        "steps": MAX_STEPS,
        "environment": environment,
        "agents": {name: {**group, "count": n, "policy": policy} for name, n in counts.items()},
        **{key: value for key, value in keys.items() if value is not None},
    }
    planner = Planner(Design(Node(data, 0), "EnvRouter"), registry, DataFiles(Path()), asked=True)
    return planner.plan("EnvRouter", Plugins()).plan, registry


class OpenRun:
    """Make it, and use it, inside one event loop. Without `store`, its folder is temporary."""

    due = math.inf

    def __init__(self, plan: Plan, registry: Registry, store: Path | None) -> None:
        with contextlib.ExitStack() as stack:
            self._keeps = store is not None
            folder = layout.open_folder(store or stack.enter_context(tempfile.TemporaryDirectory()))
            if layout.holds_store(folder):
                raise InputError(f"{folder.root} holds results already. Choose a new folder.")
            options = Options(changed_models="keep")  # A run that is held open cannot be redone.
            self.sweep = stack.enter_context(own(folder, plan, options, self.notice))
            (run,) = self.sweep.view.runs
            self._attempt = self.sweep.begin([run], watched=False)
            job_spec = load(folder, messages.job_spec_name(self._attempt.name), messages.JobSpec)
            self._link = CoordinatorClient(job_spec, on_stop=lambda: None, on_orphaned=lambda: None)
            stack.callback(self._link.close, messages.Bye())
            self._link.listen()
            models = run.condition.spec.models.items()
            self._endpoints = {name: Endpoint(name, Model(**m), self._link) for name, m in models}
            calls = Calls(run, History(Journal(folder, self._attempt.name), ()), self._endpoints)

            builder = checked_builder(run.condition.spec, registry, plan.data)
            self.simulation = Simulation(run, builder, calls, self)
            self.simulation.start(None)
            writer = CommitWriter(folder, self._attempt.name)
            self._committer = Committer(writer, plan.tables, plan.otlp, self.notice)
            self._committer.follow(self.simulation)
            self._held = stack.pop_all()
        self.between_steps()

    def between_steps(self) -> None:
        """Commit the step that has ended, and open the next to asks."""
        self._committer.commit()
        self.simulation.world.now.step = self.simulation.step + 1
        self.simulation.world.tracer.step = self.simulation.root

    def waiting(self) -> contextlib.AbstractContextManager[None]:
        """Nothing is timed here."""
        return contextlib.nullcontext()

    def notice(self, text: str) -> None:
        """Tell the user something."""
        print(text, file=sys.stderr)

    def table(self, name: str) -> pa.Table:
        """Return a table's rows so far, committed or not."""
        view = self.sweep.view
        if name not in view.schemas:
            raise InputError(f"There is no table {brief(name)}. {suggest(name, view.schemas)}")
        self.sweep.tally()
        self.simulation.gather()
        schema = view.schemas[name]
        committed = selected_rows(self.sweep.folder, view.selections(name))
        pending = to_batches([self.simulation.recorder.rows], view.given.plan.tables).get(name, [])
        batches = [conform(batch, schema).cast(schema) for batch in (*committed, *pending)]
        return pa.Table.from_batches(batches, schema)

    async def close(self) -> None:
        """End the run, and write its tables if it has a folder of the user's."""
        with self._held:
            await asyncio.gather(*(endpoint.close() for endpoint in self._endpoints.values()))
            self.simulation.gather()
            self._committer.end(self.simulation, "done")
            self._committer.commit()
            self._committer.close()
            self.sweep.end(self._attempt)
            if self._keeps:
                self.sweep.compact()
