"""Takes stock of a folder for a new owner: fences off old jobs, finds damage, notices new code."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import msgspec

from sim_core.errors import InputError, count
from sim_core.experiment.spec import Plan
from sim_core.job.messages import job_spec_name
from sim_core.store import layout
from sim_core.store.batches import take_waiting
from sim_core.store.catalog import Catalog
from sim_core.store.disk import Folder
from sim_core.store.frames import Damaged, load, save
from sim_core.store.journal import JournalIndex
from sim_core.store.records import Given, Spend
from sim_core.store.view import View
from sim_core.sweep.changed_inputs import PresentInputs
from sim_core.sweep.registration import registered
from sim_core.sweep.reuse import relate

MOST_NAMED = 10

PluginChoice = Literal["keep", "redo"]


class Recovered(NamedTuple):
    """A folder's contents, as far as they can be trusted."""

    view: View
    journal: JournalIndex
    spent: Spend
    last_attempt: int


def seal(folder: Folder, attempt: str) -> None:
    """End an attempt: whatever it has not committed by now never counts."""
    for log in (layout.journal_log(folder, attempt), layout.commit_log(folder, attempt)):
        log.seal()
        log.tidy()
    folder.delete(job_spec_name(attempt))


def recover(
    folder: Folder, plan: Plan, choice: PluginChoice | None, notice: Callable[[str], None]
) -> Recovered:
    """Call this as the folder's owner. Raises `InputError` if changed plug-ins need a `choice`."""
    damaged: dict[str, str] = {}
    try:
        before = load(folder, layout.EXPERIMENT, Given)
    except (FileNotFoundError, Damaged) as error:
        before = Given(plan)
        if isinstance(error, Damaged):
            notice(f"{error.name} is damaged. It is written anew.")
    for attempt in layout.attempts(folder, layout.JOBS):
        take_waiting(folder, attempt)  # Its runs will ask again.
        seal(folder, attempt)

    catalog = Catalog(folder)
    catalog.refresh()
    journal = JournalIndex(folder)
    inputs = PresentInputs(folder, plan)
    view = View(Given(plan := inputs.plan), catalog)
    kept, redone = _decide_on_changes(view, before, choice, inputs)
    inputs.record(kept)
    damaged |= dict.fromkeys(inputs.damaged, "What plug-ins use is taken to be as it was.")
    view.given = Given(plan, kept)
    for name in catalog.verify(view.stored_ids()):
        notice(f"{name} is damaged or missing. Its runs are computed again, from the journal.")
    # A log is never rewritten, so its damage would otherwise be news to every command.
    damaged |= dict.fromkeys(
        catalog.damaged, "What it recorded is computed again, from the journal."
    )
    damaged |= dict.fromkeys(journal.damaged, "Any reply lost there is asked for again if needed.")
    for name in sorted(damaged.keys() - {*before.reported_damage}):
        notice(f"{name} is damaged or missing. {damaged[name]}")

    accepted = {*before.accepted} | {c.code for c in plan.conditions if choice and c.code}
    view.given = msgspec.structs.replace(
        before,
        plan=plan,
        kept=kept,
        redone=redone,
        accepted=sorted(accepted),
        reported_damage=sorted(damaged),
        registration=registered(
            plan, before.registration, has_results=journal.total.calls > 0 or bool(catalog.states)
        ),
        lineages=relate(journal, before, plan),
        pause=None,
    )
    attempts = layout.attempts(folder, layout.COMMITS) + layout.attempts(folder, layout.JOURNAL)
    return Recovered(
        view, journal, _spent(folder, journal, notice), max(map(int, attempts), default=0)
    )


def remove_orphans(folder: Folder, catalog: Catalog) -> None:
    """Delete the checkpoints that no run will resume from. Call this when no job is running."""
    saved = (state.progress.checkpoint for state in catalog.states.values())
    needed = {checkpoint.name for checkpoint in saved if checkpoint}
    for name in folder.names(layout.CHECKPOINTS):
        if f"{layout.CHECKPOINTS}/{name}" not in needed:
            folder.delete(f"{layout.CHECKPOINTS}/{name}")


def _decide_on_changes(
    view: View, before: Given, choice: PluginChoice | None, inputs: PresentInputs
) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    changes = [
        (state.progress.code, run.condition.code)
        for run, current in zip(view.runs, view.states, strict=True)
        if not current
        and (state := view.catalog.states.get(run.run_id))
        and state.progress.status == "done"
        and state.progress.code != run.condition.code
    ]
    kept, redone = {*before.kept}, {*before.redone}
    if choice == "keep":
        kept, redone = kept | {*changes}, redone - {*changes}
    elif choice == "redo":
        kept, redone = kept - {*changes}, redone | {*changes}
    if undecided := sum(change not in kept and change not in redone for change in changes):
        old, new = before.plan.plugins.sources, view.given.plan.plugins.sources
        files = [s.path for name, s in new.items() if name not in old or old[name].text != s.text]
        files += inputs.changed_since({old for old, _ in {*changes} - kept - redone})
        files[MOST_NAMED:] = ["and more"] * (len(files) > MOST_NAMED)
        raise InputError(
            f"Plug-in code, or what it uses, has changed since {count(undecided, 'run')} "
            f"finished{' (' + ', '.join(files) + ')' if files else ''}. Add one of:\n"
            "  --changed-plugins keep   if the change alters no result\n"
            "  --changed-plugins redo   to run them again, paying only for prompts that changed"
        )
    return sorted(kept), sorted(redone)


def _spent(folder: Folder, journal: JournalIndex, notice: Callable[[str], None]) -> Spend:
    try:
        return load(folder, layout.SPEND, Spend)
    except (FileNotFoundError, Damaged) as error:
        least = journal.total
        if least.calls or isinstance(error, Damaged):
            notice(
                f"{layout.SPEND} is damaged or missing. Spending is counted again from the "
                "journal, which leaves out requests that brought no reply."
            )
            save(folder, layout.SPEND, least)
        return least
