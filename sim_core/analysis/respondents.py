"""Who the agents behind some values are: their attributes as factors, and which are one person."""

from typing import Any

import numpy as np

from sim_core.analysis.answers import AgentValues
from sim_core.analysis.factors import Factor
from sim_core.analysis.inference import Codes, codes
from sim_core.analysis.snapshot import Snapshot
from sim_core.errors import InputError
from sim_core.experiment.mistakes import validate
from sim_core.experiment.paths import show
from sim_core.experiment.personas import Personas
from sim_core.experiment.spec import Plan
from sim_core.resolve.personas import Casting, column_name

GROUP = "group"
MOST_LEVELS = 1000


def attributes_of(plan: Plan) -> list[str]:
    """Return the columns of the table `agents` that agents can be compared by."""
    return [GROUP, *(column.name for column in plan.tables.get("agents", ()))]


def assigned_in(plan: Plan) -> dict[str, list[str]]:
    """Return the attributes that are assigned at random, with their levels as written."""
    given = {repr(g.personas): g.personas for c in plan.conditions for g in c.spec.groups}
    found: dict[str, list[str]] = {}
    for personas in filter(None, given.values()):
        for name, levels in validate(Personas, personas, ()).levels.items():
            found[column_name(name)] = [
                *dict.fromkeys([*found.get(column_name(name), ()), *levels])
            ]
    return found


def attribute_named(plan: Plan, name: str) -> str | None:
    """Return the column of `agents` that a user means by `name`, if there is one."""
    spelled = name.lower().replace(" ", "_")
    return next((n for n in (spelled, column_name(spelled)) if n in attributes_of(plan)), None)


def attribute_factor(snapshot: Snapshot, agents: AgentValues, name: str) -> Factor:
    """Return an attribute with a code for each of `agents`, which is -1 where it has none."""
    table = snapshot.table("agents")
    keys = table["run_id"].to_numpy(), table["agent"].to_numpy()
    both = codes(*(np.concatenate(pair) for pair in zip(keys, agents[:2], strict=True)))
    row_of = np.zeros(len(both), np.intp)
    row_of[both[: len(table)]] = np.arange(len(table))
    values = table[name].take(row_of[both[len(table) :]]).to_pylist()
    groups = [group.name for c in snapshot.plan.conditions[:1] for group in c.spec.groups]
    written = groups if name == GROUP else assigned_in(snapshot.plan).get(name, [])

    def order(level: Any) -> tuple[int, Any]:
        spellings = (
            text for text in (show(level), f"{level}".removesuffix(".0")) if text in written
        )
        return next(map(written.index, spellings), len(written)), level

    levels = sorted({*values} - {None}, key=order)
    if len(levels) > MOST_LEVELS:
        raise InputError(f"{name} has {len(levels):,} values, and the limit is {MOST_LEVELS:,}.")
    position = {level: at for at, level in enumerate(levels)}
    return Factor(name, None, levels, np.array([position.get(v, -1) for v in values], np.intp))


def persons(snapshot: Snapshot, agents: AgentValues) -> Codes:
    """Number the agents of runs without a world, so that one who is asked again keeps its number.

    A row of a file is the same person wherever it is used. Any other persona is the same in the
    conditions of one replicate.
    """
    plan, numbers = snapshot.plan, dict[object, int]()
    of_run: dict[int, list[int]] = {}
    for position in np.unique(agents.run).tolist():
        spec, replicate = (run := snapshot.view.runs[position]).condition.spec, run.replicate
        given = {g.name: validate(Personas, g.personas, ()) for g in spec.groups if g.personas}
        casting, keys = Casting(given, given, plan.data, spec.seed, replicate), list[object]()
        for group in spec.groups:
            if file := group.personas and group.personas.get("file"):
                keys += ((file, row) for row in casting.rows_of_founders(group.name, group.count))
            else:
                keys += ((spec.seed, replicate, group.name, n) for n in range(group.count))
        of_run[position] = [numbers.setdefault(key, len(numbers)) for key in keys]
    pairs = zip(agents.run.tolist(), agents.agent.tolist(), strict=True)
    return np.array([of_run[run][agent] for run, agent in pairs], np.intp)
