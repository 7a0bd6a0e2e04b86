"""Finds the replies of earlier versions of an experiment that its runs may use again.

An edit gives a condition a new lineage, and so its runs a new history. The conditions before and
after it are related if they have the same seed, swept values and arm.
"""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from sim_core.experiment.spec import Condition, Plan, Run, fingerprint
from sim_core.llm.calls import settings_hash
from sim_core.store.disk import Folder
from sim_core.store.journal import JournalIndex
from sim_core.store.opening import last_given
from sim_core.store.records import Given, Lineage


def relate(journal: JournalIndex, before: Given, plan: Plan) -> list[Lineage]:
    """Tell `journal` which histories lend to which, and return all lineages given so far."""
    known = [*before.lineages, *(lineage for _, lineage in _lineages(before.plan))]
    current = list(_lineages(plan))
    related = defaultdict(list)
    for lineage in dict.fromkeys(known):
        related[lineage.point].append(lineage)
    for condition, own in current:
        for other in (other for other in related[own.point] if other.lineage != own.lineage):
            earlier = replace(condition, lineage=other.lineage)
            for replicate in range(plan.replicates):
                borrower, lender = (Run.of(c, replicate).history for c in (condition, earlier))
                journal.lenders[borrower][lender] = other.settings
    return list(dict.fromkeys([*known, *(lineage for _, lineage in current)]))


def journal_for(folder: Folder, plan: Plan) -> JournalIndex:
    """Return the journal as a sweep of `plan` would see it, writing nothing."""
    journal = JournalIndex(folder)
    if before := last_given(folder):
        relate(journal, before, plan)
        journal.accepted = before.reported
    return journal


def _lineages(plan: Plan) -> Iterator[tuple[Condition, Lineage]]:
    # By their last parts, so that a group or a model can be renamed.
    names = [path.rpartition(".")[2] for path in plan.paths]
    for condition in (c for c in plan.conditions if c.spec.models):
        swept = sorted(zip(names, condition.values, strict=True), key=lambda pair: pair[0])
        point = fingerprint([condition.spec.seed, swept, condition.control and condition.arm])
        settings = {settings_hash(model) for model in condition.spec.models.values()}
        only = settings.pop() if len(settings) == 1 else ""
        yield condition, Lineage(point[:16], condition.lineage, only)
