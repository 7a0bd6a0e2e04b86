"""Fixes an experiment's hypotheses in its store, before there is any result."""

import hashlib
import json
import time

from sim_core.experiment.spec import Plan, canonical
from sim_core.store.records import Registration


def registration_of(plan: Plan) -> Registration | None:
    """Return what would be fixed of a plan now, if it has hypotheses."""
    if not plan.hypotheses:
        return None
    metrics = {hypothesis["metric"] for hypothesis in plan.hypotheses.values()}
    outcomes = {o.name: o.definition() for o in plan.outcomes if o.name in metrics}
    design = plan.design_hash()
    content = json.dumps(canonical([plan.hypotheses, outcomes, design]))
    digest = hashlib.sha256(content.encode()).hexdigest()
    return Registration(digest, round(time.time()), plan.hypotheses, outcomes, design)


def registered(
    plan: Plan, earlier: Registration | None, *, has_results: bool
) -> Registration | None:
    """Return what a folder is to keep. Once it has results, that never changes."""
    new = registration_of(plan)
    return earlier if has_results or (earlier and new and earlier.hash == new.hash) else new
