"""How far a sweep is and what it has spent, at a cost that allows asking every few seconds."""

import contextlib
from collections import Counter
from typing import NamedTuple

from sim_core.analysis.status import Failure, failures_of, usage_of
from sim_core.report.outline import Outline
from sim_core.report.wording import dollars, share
from sim_core.store import layout
from sim_core.store.frames import Damaged, load
from sim_core.store.records import Spend
from sim_core.viewing.following import FreshReplies

MOST_CAUSES = 3


class SweepState(NamedTuple):
    """What progress.html shows. `done` is the share of all steps."""

    sentence: str
    done: float
    facts: dict[str, str]
    failures: list[Failure]


def sweep_state(outline: Outline, fresh: FreshReplies) -> SweepState:
    """Return the state of the outline's view, with the replies that are not committed yet."""
    view, runs, done = outline.view, Counter[str](), 0.0
    for run in view.runs:
        progress = view.progress(run)
        if progress and progress.status in ("done", "failed"):
            runs[progress.status] += 1
            done += 1
        elif progress or fresh.of(run):
            runs["begun"] += 1
            done += progress.step / max(run.condition.spec.steps, 1) if progress else 0
    facts = {
        "Finished": f"{runs['done']:,} of {len(view.runs):,}",
        "Failed": f"{runs['failed']:,}",
    }
    if view.live or runs["begun"]:
        facts["Under way" if view.live else "Paused"] = f"{runs['begun']:,}"
    if any(condition.spec.models for condition in view.given.plan.conditions):
        facts |= _spending(outline, fresh)
    if view.live:
        sentence = "The sweep is running."
    elif runs["done"] + runs["failed"] == len(view.runs):
        sentence = "The sweep has ended."
    elif view.given.pause:
        sentence = f"The sweep stopped: {outline.public(view.given.pause)}"
    else:
        sentence = "The sweep is not running. The same `simsweep run` continues it."
    failures = [f._replace(cause=outline.public(f.cause)) for f in failures_of(view)[:MOST_CAUSES]]
    return SweepState(sentence, done / max(len(view.runs), 1), facts, failures)


def _spending(outline: Outline, fresh: FreshReplies) -> dict[str, str]:
    plan, models, new = outline.view.given.plan, usage_of(outline.view).values(), fresh.paid()
    calls = sum(usage.calls for usage in models) + len(new)
    usd = sum(usage.cost_usd for usage in models) + sum(entry.cost_usd or 0 for entry in new)
    unpriced = sum(usage.unpriced for usage in models) + sum(e.cost_usd is None for e in new)
    decisions = sum(usage.decisions for usage in models)
    facts = {
        "Model calls": f"{calls:,}",
        "Cost": dollars(usd) if not unpriced else f"over {dollars(usd)}" if usd else "unknown",
        "Repaired decisions": share(sum(usage.repaired for usage in models), decisions),
        "Invalid decisions": share(sum(usage.invalid for usage in models), decisions),
    }
    # The budget also counts earlier experiments in the folder, and the calls in flight.
    spent = Spend()
    with contextlib.suppress(FileNotFoundError, Damaged):
        spent = load(outline.snapshot.folder, layout.SPEND, Spend)
    if plan.budget_usd is not None:
        facts["Budget used or reserved"] = f"{dollars(spent.usd)} of {dollars(plan.budget_usd)}"
    if plan.budget_calls is not None:
        facts["Calls used or reserved"] = f"{spent.calls:,} of {plan.budget_calls:,}"
    return facts
