"""Decides, when a sweep opens, which stored runs are made anew and which the tables show."""

from collections.abc import Callable, Iterable

import msgspec

from sim_core.errors import count
from sim_core.experiment.schema import Model
from sim_core.experiment.spec import Plan, Run
from sim_core.store.records import RELEASE, Given, Progress
from sim_core.store.view import View


def models_of(runs: Iterable[Run], judged: Plan | None) -> list[tuple[str, Model]]:
    """Return the distinct models of these runs and of a plan's judges, with their names."""
    distinct = {
        (name, msgspec.json.encode(settings)): settings
        for condition in {id(run.condition): run.condition for run in runs}.values()
        for name, settings in condition.spec.models.items()
    }
    for _, judge in judged.judges if judged else ():
        distinct[judge.model, msgspec.json.encode(judge.settings)] = judge.settings
    return [(name, Model(**settings)) for (name, _), settings in distinct.items()]


def outdated_runs(view: View, models: set[str], *, of_other_releases: bool) -> list[Progress]:
    """Return the stored runs that called one of `models`, and if asked those of other releases."""
    if not (models or of_other_releases):
        return []
    # Runs that are no part of this experiment may come back into it.
    stored = {run_id: state.progress for run_id, state in view.catalog.states.items()}
    outdated = {run_id for run_id, progress in stored.items() if models & progress.usage.keys()}
    for run in (run for run in view.runs if run.run_id in stored):
        names = {settings["model"] for settings in run.condition.spec.models.values()}
        if models & names or (of_other_releases and stored[run.run_id].release != RELEASE):
            outdated.add(run.run_id)
    return [stored[run_id] for run_id in sorted(outdated)]


def view_to_show(view: View, earlier: Given, notice: Callable[[str], None], *, pilot: bool) -> View:
    """Return `view`, or for a pilot that of the `earlier` experiment if `view` lacks its rows."""
    if len(view.catalog.states) == sum(map(bool, view.states)):
        return view
    others = view.catalog.states.keys() - {run.run_id for run in view.runs}
    hidden = others and sum(run.run_id in others for run in earlier.plan.runs())
    if not hidden:
        return view
    if not pilot:
        notice(
            f"This experiment leaves out {count(hidden, 'earlier run')}. Such runs leave the "
            "tables but stay in the store, and come back with their conditions."
        )
        return view
    notice(
        f"This experiment leaves out {count(hidden, 'earlier run')}, so the tables stay as "
        "they are. `run` reuses the pilot's runs. To look at them first, give another --out."
    )
    given = msgspec.structs.replace(
        view.given, plan=earlier.plan, reused=earlier.reused, pause=earlier.pause
    )
    return View(given, view.catalog)
