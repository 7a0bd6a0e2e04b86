"""Opens an output folder for reading."""

import re

import msgspec

from sim_core.errors import InputError
from sim_core.experiment.spec import Plan
from sim_core.store import layout
from sim_core.store.catalog import Catalog
from sim_core.store.disk import Folder
from sim_core.store.frames import Damaged, load
from sim_core.store.layout import ForeignFolder
from sim_core.store.records import Given
from sim_core.store.view import View

_DATED = re.compile(r"\d{4}-\d\d-\d\dT\d{6}Z")


def open_view(folder: Folder, plan: Plan | None = None) -> View:
    """Return the experiment last given in `folder`, as far as it is committed now.

    With `plan`, it has that plan's runs and outcomes, whatever the folder was given since.
    """
    given = given_in(folder)
    live = layout.is_busy(folder)
    catalog = Catalog(folder)
    catalog.refresh()
    if plan is not None and not same_runs(plan, given.plan):
        given = msgspec.structs.replace(given, plan=plan, pause=None)
    elif plan is not None and _definitions(plan) != _definitions(given.plan):
        ours = {"outcomes": plan.outcomes, "ended_early": plan.ended_early}
        given = msgspec.structs.replace(given, plan=msgspec.structs.replace(given.plan, **ours))
    return View(given, catalog, live=live)


def given_in(folder: Folder) -> Given:
    """Return the experiment last given in `folder`, or raise an `InputError` that says why not."""
    holds_store, above = _holds_store(folder), folder.root.parent
    is_tables = not holds_store and folder.root.name == layout.TABLES
    if is_tables and _holds_store(layout.open_folder(above)):
        raise InputError(f"Give the output folder itself, {above}, and not its tables.")
    try:
        given = load(folder, layout.EXPERIMENT, Given) if holds_store else None
    except (FileNotFoundError, Damaged):
        raise InputError(
            f"{folder.root / layout.EXPERIMENT} is damaged or not written yet. "
            "`simsweep run` writes it, and reuses what is finished."
        ) from None
    if given is None and (dated := dated_in(folder)):
        raise InputError(
            f"{folder.root} holds a schedule's dated folders, which only `query` reads as one. "
            f"Give one of them, such as {folder.root / dated[-1]}."
        )
    if given is None:
        raise InputError(f"{folder.root} holds no results. Give the --out of a `simsweep run`.")
    return given


def last_given(folder: Folder) -> Given | None:
    """Return the experiment last given in `folder`, if there is one that can be read."""
    try:
        return load(folder, layout.EXPERIMENT, Given) if _holds_store(folder) else None
    except (FileNotFoundError, Damaged):
        return None


def dated_in(folder: Folder) -> list[str]:
    """Return the names of a schedule's dated folders, oldest first."""
    try:
        return sorted(filter(_DATED.fullmatch, folder.names("")))
    except (NotADirectoryError, PermissionError):
        return []


def same_runs(one: Plan, other: Plan) -> bool:
    """Return whether two plans have the same runs."""
    ours, theirs = ({c.identity for c in plan.conditions} for plan in (one, other))
    return (ours, one.replicates) == (theirs, other.replicates)


def _definitions(plan: Plan) -> list[object]:
    return [plan.ended_early, *(msgspec.structs.replace(o, values={}) for o in plan.outcomes)]


def _holds_store(folder: Folder) -> bool:
    try:
        return layout.holds_store(folder)
    except ForeignFolder:
        return False
