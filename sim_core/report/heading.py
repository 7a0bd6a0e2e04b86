"""The top of the page: the experiment's question, its size, and what varied."""

from typing import Any, NamedTuple

from sim_core.analysis.naming import listed, shortened, spelled
from sim_core.errors import count
from sim_core.experiment.events import as_written
from sim_core.report.outline import MOST_LEVELS, Outline, Varied
from sim_core.report.wording import span

LONGEST_VALUE = 2000
_METHODS = {"lhs": "Latin hypercube", "sobol": "Sobol", "saltelli": "Saltelli"}


class Described(NamedTuple):
    """One thing that varied. `in_full` says what a level is, where its name does not."""

    name: str
    path: str
    values: str
    in_full: dict[str, str]
    meaning: str = ""


class Heading(NamedTuple):
    """`question` is the one in the comment that opens the experiment file, if there is one."""

    name: str
    question: str
    facts: dict[str, str]
    varied: list[Described]


def heading(outline: Outline) -> Heading:
    """Return the top of the page."""
    plan = outline.view.given.plan
    specs = [condition.spec for condition in plan.conditions]
    arms = len(outline.arms.names) if outline.arms else 1
    agents = [sum(group.count for group in spec.groups) for spec in specs]
    steps = outline.snapshot.steps[outline.snapshot.done].tolist()
    steps = steps or [spec.steps for spec in specs]
    swept = [v for v in outline.swept if not (outline.search and v.factor.path == "seed")]
    seeds = {spec.seed for spec in specs}
    facts = {
        "World": ", ".join({module.name: None for spec in specs for module in spec.modules}),
        "Agents": span(min(agents), max(agents)) * any(agents),
        "Steps": span(min(steps), max(steps)) * any(spec.modules for spec in specs),
        "Conditions": f"{len(specs) // arms:,}",
        "Arms": f"{arms:,}" * (arms > 1),
        "Replicates": f"{plan.replicates:,}",
        "Runs finished": f"{outline.done.sum():,} of {outline.done.size:,}",
        "Seed": str(specs[0].seed) * (len(seeds) == 1),
    }
    return Heading(
        name=plan.name,
        question=outline.public(plan.origin.question),
        facts={name: value for name, value in facts.items() if value},
        varied=[_described(outline, varied) for varied in swept],
    )


def _described(outline: Outline, varied: Varied) -> Described:
    names, path = (
        [varied.names[level] for level in varied.order],
        "" if varied.is_named else str(varied.factor.path),
    )
    values = listed(list(map(varied.quoted, names)), MOST_LEVELS)
    if varied.continuous or outline.search:
        values = f"{count(len(names), 'value')} from {names[0]} to {names[-1]}"
    if varied.sampled:
        method = outline.sample.get("method", "")
        values += f", in a {_METHODS.get(method, method)} sample" + " on a log scale" * varied.log
    if varied is outline.arms:
        forks = [c.spec.fork_at or 1 for c in outline.view.given.plan.conditions]
        values += f", which differ from step {span(min(forks), max(forks))} on"
        return Described(varied.title, path, values, _interventions(outline, varied))
    in_full = {}
    if varied.at is None:
        for name, level in zip(names[:MOST_LEVELS], varied.factor.levels, strict=False):
            if (text := outline.public(spelled(level))) != name:
                in_full[name] = (
                    text if len(text) <= LONGEST_VALUE else shortened(text, LONGEST_VALUE)
                )
    meaning = outline.public(outline.snapshot.plan.descriptions.get(path, ""))
    return Described(varied.title, path, values, in_full, meaning)


def _interventions(outline: Outline, arms: Varied) -> dict[str, str]:
    """Return the events that each arm adds to its control's, in the first condition."""
    conditions, found = outline.view.given.plan.conditions, {}
    control = conditions[0].spec.events
    for name, condition in zip(arms.names[:MOST_LEVELS], conditions, strict=False):
        lines = [
            f"Step {as_written(event)['at']}: "
            + ", ".join(_said(key, value) for key, value in event.items() if key != "at")
            for event in condition.spec.events
            if event not in control
        ]
        if lines:
            found[name] = "\n".join(shortened(outline.public(s), LONGEST_VALUE) for s in lines)
    return found


def _said(key: str, value: Any) -> str:
    if key == "set":
        return "set " + listed([f"{path} to {spelled(new)}" for path, new in value.items()])
    return f"{key} {spelled(value)}"
