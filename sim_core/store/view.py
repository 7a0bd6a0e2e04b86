"""The runs of one experiment within a store, which may hold those of many."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from sim_core.actions import LARGEST_EXACT
from sim_core.experiment.paths import show
from sim_core.experiment.spec import OutcomeSpec, Plan, Run, fingerprint, model_seed
from sim_core.store.arrays import from_list
from sim_core.store.catalog import Catalog, Piece, State
from sim_core.store.records import Given, Progress, Shard
from sim_core.store.schemas import REAL, RUNS, TEXT, WHOLE, column, sharded_with


class Selection(Struct, frozen=True):
    """The rows of a shard that count: those of `runs`, up to the step in `until` if it has one."""

    shard: Shard
    runs: list[str]
    until: dict[str, int]


class View:
    """The experiment `given`, seen through `catalog`. It is `live` if its sweep is running."""

    def __init__(self, given: Given, catalog: Catalog, *, live: bool = False) -> None:
        self.given = given
        self.live = live
        self.catalog = catalog
        self.schemas = sharded_with(given.plan.tables)
        self.runs = list(given.plan.runs())
        self._states: tuple[object, list[Run], list[State | None]] = None, [], []

    @property
    def states(self) -> list[State | None]:
        """The `state` of each of `runs`, looked up once until there is news. Do not change it."""
        as_of, runs, states = self._states
        if as_of != (now := (self.catalog.version, self.given.kept)) or runs is not self.runs:
            self._states = now, self.runs, (states := list(map(self.state, self.runs)))
        return states

    def all_progress(self) -> list[Progress | None]:
        """Return the `progress` of each of `runs`."""
        return [state.progress if state else None for state in self.states]

    def statuses(self) -> list[str]:
        """Return the `status` of each of `runs`."""
        return list(map(self._status_of, self.states))

    def unfinished(self) -> list[Run]:
        """Return the runs that are not done."""
        pairs = zip(self.runs, self.states, strict=True)
        return [run for run, state in pairs if not state or state.progress.status != "done"]

    def state(self, run: Run) -> State | None:
        """Return what is stored of `run`, unless plug-in code that was not kept made it."""
        state = self.catalog.states.get(run.run_id)
        if state is None or state.progress.code == run.condition.code:
            return state
        change = (state.progress.code, run.condition.code)
        return state if state.progress.status == "done" and change in self.given.kept else None

    def progress(self, run: Run) -> Progress | None:
        """Return how far `run` has come, if it has started."""
        state = self.state(run)
        return state.progress if state else None

    def status(self, run: Run) -> str:
        """Return `done`, `failed`, `paused` (stopped part of the way) or `pending`."""
        return self._status_of(self.state(run))

    def _status_of(self, state: State | None) -> str:
        status = state.progress.status if state else "pending"
        return status if status != "running" else "pending" if self.live else "paused"

    def finals(self, run: Run) -> dict[str, Any]:
        """Return a run's outcomes and then its metrics' final values, if it is done."""
        if not ((progress := self.progress(run)) and progress.status == "done"):
            return {}
        outcomes = {o.name: o.values.get(run.run_id) for o in self.given.plan.outcomes}
        return outcomes | progress.metrics | outcomes if outcomes else progress.metrics

    def judgement_id(self, run: Run, outcome: OutcomeSpec) -> str:
        """Return the id under which a judge's work on a done run is committed, as a run's is.

        A run that is computed again has other shards, and so is judged again.
        """
        shards = [
            shard.name for shard in self.catalog.states[run.run_id].pieces[-1].shards.values()
        ]
        return fingerprint([run.run_id, outcome.definition(), shards])[:16]

    def judgements(self, outcome: OutcomeSpec) -> Iterator[tuple[Run, State | None]]:
        """Yield the done runs, each with what is stored of a judge's work on it."""
        for run in self.runs:
            if self.status(run) == "done":
                state = self.catalog.states.get(self.judgement_id(run, outcome))
                yield run, state if state and state.progress.status != "paused" else None

    def judged(self) -> Iterator[tuple[Run, State]]:
        """Yield the stored work of all judges, each with the run that it is about."""
        for outcome, _ in self.given.plan.judges:
            yield from ((run, state) for run, state in self.judgements(outcome) if state)

    def stored_ids(self) -> list[str]:
        """Return the ids of the runs, and of the judges' work on them."""
        return [run.run_id for run in self.runs] + [s.progress.run_id for _, s in self.judged()]

    def take_up(self, plan: Plan) -> None:
        """Follow a plan that has gained runs or outcomes."""
        self.given, self.runs = replace(self.given, plan=plan), list(plan.runs())

    def with_plan(self, plan: Plan) -> "View":
        """Return the view of another plan in the same store."""
        return View(replace(self.given, plan=plan), self.catalog, live=self.live)

    def narrowed(self, runs: Sequence[Run]) -> "View":
        """Return a view for reading the metrics of `runs`, which has no others if they are few."""
        if 2 * len(runs) > len(self.runs):
            return self
        view = copy.copy(self)
        view.runs = list(runs)
        return view

    def callers(self) -> list[Run]:
        """Return the runs that calls are listed under: of those that share them, the longest."""
        longest: dict[str, tuple[tuple[int, bool], Run]] = {}
        calls_models = any(condition.spec.models for condition in self.given.plan.conditions)
        for run in self.runs if calls_models else ():
            if run.condition.spec.models and (progress := self.progress(run)):
                reach = (progress.step, progress.unfinished_step)
                if run.history not in longest or reach > longest[run.history][0]:
                    longest[run.history] = (reach, run)
        return [run for _, run in longest.values()]

    def selections(self, table: str) -> list[Selection]:
        """Return where the rows of one of the tables in `schemas` are."""
        found: dict[str, Selection] = {}
        if table not in self.catalog.tables:
            return []
        sources: Iterable[tuple[Run, State | None]] = zip(self.runs, self.states, strict=True)
        if table in ("calls", "judgements"):
            callers = self.callers() if table == "calls" else ()
            sources = [*((run, self.state(run)) for run in callers), *self.judged()]
        alike: dict[int, tuple[tuple[Piece, ...], list[str]]] = {}
        for run, state in sources:
            if state:
                if (key := id(state.pieces)) not in alike:
                    alike[key] = state.pieces, []
                alike[key][1].append(run.run_id)
        for pieces, run_ids in alike.values():
            for piece in pieces:
                is_outdated = pieces[-1].has_turnover and not piece.has_turnover
                if (shard := piece.shards.get(table)) and not (is_outdated and table == "agents"):
                    if shard.name not in found:
                        found[shard.name] = Selection(shard, [], {})
                    found[shard.name].runs.extend(run_ids)
                    # A later piece has the calls of the step that this one left unfinished.
                    if table == "calls" and piece.unfinished_step and piece is not pieces[-1]:
                        found[shard.name].until.update(dict.fromkeys(run_ids, piece.end))
        for selection in found.values():
            selection.runs.sort()
        return [found[name] for name in sorted(found)]

    def runs_table(self) -> pa.Table:
        """Return the table `runs`."""
        plan, progress = self.given.plan, self.all_progress()
        columns: dict[str, list[Any]] = {
            "run_id": [run.run_id for run in self.runs],
            "condition": [run.condition.label for run in self.runs],
            "replicate": [run.replicate for run in self.runs],
            "arm": [run.condition.arm for run in self.runs],
            "status": self.statuses(),
            "error": [p and p.error for p in progress],
            "steps": [p.step if p else 0 for p in progress],
            "digest": [p and p.digest for p in progress],
            "plugin_hash": [(p and p.code) or None for p in progress],
        }
        fields = list(RUNS)
        for position, (name, path) in enumerate(zip(plan.columns, plan.paths, strict=True)):
            kind, values = _one_type([c.values[position] for c in plan.conditions])
            fields.append(column(name, kind, f"The swept value of {path}"))
            columns[name] = [value for value in values for _ in range(plan.replicates)]
        if plan.seeds_models:
            name = "model_seed" if "model_seed" not in columns else "simsweep_model_seed"
            fields.append(column(name, WHOLE, "The seed that the model or function was given"))
            columns[name] = [model_seed(r.condition.spec.seed, r.replicate) for r in self.runs]
        for outcome in plan.outcomes:
            about = f"The outcome: {outcome.description}; null unless done"
            fields.append(column(outcome.name, REAL, about))
            columns[outcome.name] = [
                outcome.values.get(run.run_id) if p and p.status == "done" else None
                for run, p in zip(self.runs, progress, strict=True)
            ]
        for metric, values in self._final_metrics(progress):
            name = metric
            while name.lower() in map(str.lower, columns):
                name = f"metric_{name}"
            fields.append(column(name, REAL, f"The final value of {metric}; null unless done"))
            columns[name] = values
        if not all(condition.repeatable for condition in plan.conditions):
            name = "repeatable"
            while name in map(str.lower, columns):
                name = f"plugin_{name}"
            about = "False if a plug-in says that the same seed may give other results"
            fields.append(column(name, pa.bool_(), about))
            columns[name] = [run.condition.repeatable for run in self.runs]
        arrays = [from_list(columns[field.name], field.type) for field in fields]
        return pa.Table.from_arrays(arrays, schema=pa.schema(fields))

    @staticmethod
    def _final_metrics(progress: list[Progress | None]) -> Iterator[tuple[str, list[Any]]]:
        columns: dict[str, list[float | None]] = defaultdict(lambda: [None] * len(progress))
        for row, run in enumerate(progress):
            for name, value in run.metrics.items() if run and run.status == "done" else ():
                columns[name][row] = None if value is None else float(value)
        return iter(columns.items())


def _one_type(values: list[Any]) -> tuple[pa.DataType, list[Any]]:
    """Return a type that holds all the swept `values` without loss, and them in that type."""
    given = [value for value in values if value is not None]
    kinds = set(map(type, given))
    if kinds == {bool}:
        return pa.bool_(), values
    if kinds == {int} and all(abs(value) < 2**63 for value in given):
        return WHOLE, values
    exact = all(abs(value) <= LARGEST_EXACT for value in given if type(value) is int)
    if kinds and kinds <= {int, float} and exact:
        return REAL, values
    return TEXT, [None if value is None else show(value) for value in values]
