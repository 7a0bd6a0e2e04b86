"""The methods page: what a paper's appendix must say about a sweep, in Markdown."""

import itertools
import json
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import pyarrow.dataset as ds

from sim_core.analysis.snapshot import Snapshot
from sim_core.analysis.status import Summary
from sim_core.env.component import Component, parameters_of
from sim_core.experiment.events import as_written
from sim_core.experiment.paths import show
from sim_core.experiment.schema import MAX_STEPS, OPERATIONAL_OF_MODEL
from sim_core.experiment.spec import Part, Plan, Spec
from sim_core.llm.calls import as_text
from sim_core.plugins.registry import Registry
from sim_core.policies import prompts
from sim_core.publishing import study
from sim_core.publishing.inputs import EXPERIMENT, PLAN
from sim_core.publishing.markdown import block, code, table
from sim_core.publishing.privacy import with_texts
from sim_core.store.records import Entry
from sim_core.store.view import View

PAGE = "methods.md"
MOST_LISTED = 20
MOST_CONDITIONS = 200

_STATUSES = ("done", "failed", "paused", "pending")
_TEMPLATES = ("system", "prompt")


class Asked:
    """When each model answered, and the first prompt of each kind.

    Each condition and group has its own kinds: one for each purpose, and each question of a survey.
    """

    def __init__(self, plan: Plan) -> None:
        self.replies = 0
        self.times: dict[str, tuple[float, float]] = {}
        self._conditions = {run.history: run.condition for run in reversed([*plan.runs()])}
        self._first: dict[tuple[str, str, str], list[Entry]] = defaultdict(list)

    def add(self, entry: Entry) -> None:
        """Take in one reply."""
        self.replies += 1
        times = (*self.times.get(entry.model, ()), entry.received_at)
        self.times[entry.model] = (min(times), max(times))
        condition = self._conditions.get(entry.history)
        if condition is None or len(entry.messages) > 2:  # A later turn repeats its first.
            return
        kept = self._first[condition.identity, _addressee(entry, condition.spec), entry.purpose]
        if not kept or (entry.purpose == "survey" and _respondent(entry) == _respondent(kept[0])):
            kept.append(entry)

    def prompts(self, cleaned: Callable[[str], str]) -> dict[tuple[str, str], list[str]]:
        """Return, by purpose and text, those to whom the first prompts went."""
        found = defaultdict(list)
        for (_, who, purpose), entries in self._first.items():
            for entry in sorted(entries, key=lambda entry: (entry.step, entry.attempt)):
                condition = self._conditions[entry.history]
                arm = f", arm {code(condition.arm)}" if condition.arm else ""
                found[purpose, as_text(entry.messages)].append(
                    f"{who} in {code(cleaned(condition.label))}{arm}"
                )
        return found


def _respondent(entry: Entry) -> tuple[str, int | None]:
    return entry.history, entry.agent


def _addressee(entry: Entry, spec: Spec) -> str:
    if entry.agent is None:
        return "the experimenter or the world"
    ends = itertools.accumulate(group.count for group in spec.groups)
    founders = (g.name for g, end in zip(spec.groups, ends, strict=True) if entry.agent < end)
    return next((f"group {code(name)}" for name in founders), "an agent born during the run")


def caveats(view: View, summary: Summary, cleaned: Callable[[str], str]) -> list[str]:
    """Return what is missing from the results, or cannot be checked in them."""
    total = summary.runs["total"]
    found = [
        f"{failure.runs:,} of {total:,} runs failed with: {code(cleaned(failure.cause))}"
        for failure in summary.failures[:MOST_LISTED]
    ]
    if others := sum(failure.runs for failure in summary.failures[MOST_LISTED:]):
        found.append(f"{others:,} more failed of other causes, which are in `runs.error`.")
    for status, what in (("paused", "stopped part of the way"), ("pending", "never started")):
        if summary.runs[status]:
            found.append(f"{summary.runs[status]:,} of {total:,} runs {what}.")
    found += summary.losses.sentences()
    for release, runs in summary.losses.other_releases.items():
        found.append(f"{runs:,} of {total:,} runs were made by simsweep {release}.")
    if kept := sum(p.code != run.condition.code for run in view.runs if (p := view.progress(run))):
        found.append(
            f"{kept:,} of {total:,} runs were made by an earlier version of a plug-in, and kept. "
            "The bundle holds only the last version, and `replay` shows whether that gives the "
            "same results."
        )
    if unrepeatable := sum(not run.condition.repeatable for run in view.runs):
        found.append(
            f"{unrepeatable:,} of {total:,} runs use a plug-in that says it is not repeatable "
            "(`repeatable = False`). The same seed may give other results, and `replay` may differ."
        )
    if unchecked := [o.name for o, judge in view.given.plan.judges if not judge.labels]:
        found.append(f"No person has checked the judge of {', '.join(map(code, unchecked))}.")
    specs = [condition.spec for condition in view.given.plan.conditions]
    if any(s.modules and (s.record_every > 1 or not s.record_decisions) for s in specs):
        found.append(
            "`record` left decisions or steps out of the tables. The digests cover them all."
        )
    return found


def page(
    plan: Plan,
    snapshot: Snapshot,
    summary: Summary,
    calls: ds.Dataset,
    asked: Asked,
    missing: Sequence[str],
    versions: Mapping[str, str],
    cleaned: Callable[[str], str],
) -> str:
    """Return the page. `plan` is the bundle's own, and `missing` what `caveats` returned.

    `cleaned` takes this machine's paths out of a condition's label.
    """
    view, specs = snapshot.view, [condition.spec for condition in plan.conditions]
    flags = [f"--set={text}" for text in plan.origin.sets]
    flags += [f"--sweep={text}" for text in plan.origin.sweeps]
    has_code = bool(plan.plugins.entries or plan.plugins.called)
    sections = {
        "Hypotheses": study.hypotheses(snapshot, cleaned),
        "Design": _design(plan, specs),
        "World and agents": _parts(plan, specs),
        "Models and cost": _models(plan, summary, calls, asked),
        "Prompts": _prompts(specs, asked, cleaned),
        "Sample sizes": _sample_sizes(plan, view, summary),
        "Survey answers": study.survey_answers(snapshot, cleaned),
        "Judges": study.judges(snapshot),
        "Audits": study.audits(view, cleaned),
        "Exclusions": ["\n".join(f"- {line}" for line in missing) or "Every run finished."],
        "Software": [
            "These are the versions with which the bundle was written.",
            table(["Software", "Version"], versions.items()),
        ],
        "Reproducing": [
            "The first command recomputes the runs from the recorded replies. The second, in the "
            "unzipped bundle, runs the experiment anew, and calls any models that it names.",
            block(
                f"simsweep replay BUNDLE{' --trust' * has_code}\n"
                + shlex.join(["simsweep", "run", EXPERIMENT, *flags])
            ),
        ],
    }
    parts = [
        f"# Methods: {code(plan.name)}",
        study.paragraph(snapshot, summary, asked.times, cleaned),
    ]
    for title, paragraphs in sections.items():
        parts += [f"## {title}", *paragraphs] if paragraphs else []
    return "\n\n".join(parts) + "\n"


def _design(plan: Plan, specs: list[Spec]) -> list[str]:
    rows = [
        ["Conditions", f"{len(specs):,}"],
        ["Replicates of each", f"{plan.replicates:,}"],
        ["Steps", _values("open" if s.steps == MAX_STEPS else s.steps for s in specs)],
        ["Seed", _values(spec.seed for spec in specs)],
    ]
    for position, path in enumerate(plan.paths):
        rows.append([f"Swept: {code(path)}", _values(c.values[position] for c in plan.conditions)])
    rows += [[f"Outcome: {code(o.name)}", code(o.description)] for o in plan.outcomes]
    if plan.outcomes or plan.ended_early:
        rows.append(["A run that ended early", code(plan.ended_early or "hold")])
    if until := plan.until:
        rule = f"From {until.least:,} to {until.most:,}, until each 95% interval of "
        rows.append(
            ["Rule for replicates", f"{rule}{code(until.outcome)} is ±{until.half_width:g}"]
        )
    if arms := [c for c in plan.conditions if c.arm]:
        rows.append(["Arms", _values(c.arm for c in arms)])
        rows.append(["Arms part at step", _values(c.spec.fork_at for c in arms if c.spec.fork_at)])
    if any(spec.clock for spec in specs):
        rows.append(["Clock", _values(spec.clock for spec in specs)])
    events = _distinct(
        [c.arm, as_written(event)] for c in plan.conditions for event in c.spec.events
    )
    lines = [f"{f'{arm}: ' if arm else ''}{show(event)}" for arm, event in events]
    lines[MOST_CONDITIONS:] = ["..."] if len(lines) > MOST_CONDITIONS else []
    return [
        table(["Setting", "Value"], rows),
        "Every random stream derives from the seed, the replicate's number and the stream's name, "
        "so conditions share their draws within a replicate. A model's samples are not seeded by "
        "simsweep, and are recorded.",
        *(["Events:", block("\n".join(lines))] if lines else []),
    ]


def _parts(plan: Plan, specs: list[Spec]) -> list[str]:
    registry = Registry()
    names = dict.fromkeys(plan.data, f"trained by an earlier sweep, and held in {PLAN}")
    names |= {key: name for name, key in plan.files.items()}
    found: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))

    def add(title: str, part: Part, cls: type[Component] | None, **more: Any) -> None:
        version = f"version {cls.version}" if cls else "from a plug-in, which has its defaults"
        of_part = found[f"{title} {code(part.name)}, {version}"]
        for key, value in (more | _defaults(cls) | part.params).items():
            if not (key in _TEMPLATES and "model" in part.params):
                of_part[key].append(with_texts(value, lambda text: names.get(text, text)))

    for spec in specs:
        for part in spec.modules:
            add("Module", part, registry.modules.get(part.name))
        for group in spec.groups if any(group.count for group in spec.groups) else ():
            more: dict[str, Any] = {"count": group.count}
            more |= {"personas": group.personas} if group.personas else {}
            cls = registry.policies.get(group.policy.name)
            add(f"Group {code(group.name)}: policy", group.policy, cls, **more)
    return [
        f"### {title}\n\n"
        + table(["Parameter", "Value"], ([code(key), _values(of)] for key, of in values.items()))
        for title, values in found.items()
    ]


def _models(plan: Plan, summary: Summary, calls: ds.Dataset, asked: Asked) -> list[str]:
    specs = [condition.spec for condition in plan.conditions]
    called = (model for spec in specs for model in spec.models.values())
    models = _distinct([*called, *(judge.settings for _, judge in plan.judges)])
    rows = calls.to_table(["model", "served_by", "with_schema", "input_tokens", "output_tokens"])
    sums = [(name, "sum") for name in rows.column_names[2:]]
    totals = rows.group_by(["model", "served_by"]).aggregate([([], "count_all"), *sums]).to_pylist()
    paragraphs = []
    for name in dict.fromkeys(model["model"] for model in models):
        own = [total for total in totals if total["model"] == name]
        given = [model for model in models if model["model"] == name]
        served = [f"{code(t['served_by'] or 'none')} ({t['count_all']:,} replies)" for t in own]
        facts = {"Reported by the provider as": ", ".join(sorted(served)) or "never called"}
        if times := asked.times.get(name):
            days = (f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M}" for time in times)
            facts["Called (UTC)"] = " to ".join(days)
        keys = {"temperature", "max_tokens", *(key for model in given for key in model)}
        for key in sorted(keys - {"model", *OPERATIONAL_OF_MODEL} | keys & {"price"}):
            facts[code(key)] = _values(model.get(key, "default") for model in given)
        for title, (key, _) in zip(
            ("Sent with a JSON schema", "Input tokens", "Output tokens"), sums, strict=True
        ):
            known = [total[f"{key}_sum"] for total in own if total[f"{key}_sum"] is not None]
            facts[title] = f"{sum(known):,}" if known else "unknown"
        if usage := summary.models.get(name):
            cost = f"${usage.cost_usd:,.6f}".rstrip("0").rstrip(".")
            if usage.unpriced:
                cost = f"{cost}, and unknown for {usage.unpriced:,} of the calls"
            facts["Cost"] = "unknown" if usage.unpriced == usage.calls else cost
            facts["Decisions"] = f"{usage.decisions:,}"
            facts["Decisions usable only when asked again"] = f"{usage.repaired:,}"
            facts["Decisions unusable: left out, or replaced by `on_invalid`"] = (
                f"{usage.invalid:,}"
            )
        paragraphs.append(f"### {code(name)}\n\n{table(['Fact', 'Value'], facts.items())}")
    return paragraphs or ["No model was called."]


def _prompts(specs: list[Spec], asked: Asked, cleaned: Callable[[str], str]) -> list[str]:
    policies = Registry().policies
    templates = _distinct(
        [
            group.name,
            key,
            (_defaults(policies.get(group.policy.name)) | group.policy.params).get(key),
        ]
        for spec in specs
        for group in spec.groups
        for key in (_TEMPLATES if group.model else ())
    )
    paragraphs = [
        f"The `{key}` template of group {code(group)}"
        + (" is its plug-in's." if text is None else f":\n\n{block(text)}")
        for group, key, text in templates
    ]
    if any(group.turns_to_model for spec in specs for group in spec.groups):
        paragraphs.append("A group that an event gives a model has these, unless it names others:")
        paragraphs += [block(prompts.SYSTEM), block(prompts.PROMPT)]
    sent = asked.prompts(cleaned)
    for (purpose, text), receivers in itertools.islice(sent.items(), MOST_CONDITIONS):
        more = f", and {len(receivers) - MOST_LISTED:,} more" * (len(receivers) > MOST_LISTED)
        paragraphs.append(
            f"The first `{purpose}` prompt, as it was sent for "
            f"{'; '.join(receivers[:MOST_LISTED])}{more}:"
        )
        paragraphs.append(block(text))
    if len(sent) > MOST_CONDITIONS:
        paragraphs.append(f"{len(sent) - MOST_CONDITIONS:,} more are in the table `calls`.")
    return paragraphs


def _sample_sizes(plan: Plan, view: View, summary: Summary) -> list[str]:
    rows = []
    for position, condition in enumerate(plan.conditions[:MOST_CONDITIONS]):
        runs = view.runs[position * plan.replicates : (position + 1) * plan.replicates]
        counts = Counter(map(view.status, runs))
        arm = f", arm {code(condition.arm)}" if condition.arm else ""
        rows.append([code(condition.label) + arm, *(f"{counts[s]:,}" for s in _STATUSES)])
    if more := len(plan.conditions) - len(rows):
        rows.append([f"{more:,} more, in the table `runs`", *[""] * len(_STATUSES)])
    rows.append(["All", *(f"{summary.runs[status]:,}" for status in _STATUSES)])
    return [table(["Condition", *(f"Runs {status}" for status in _STATUSES)], rows)]


def _defaults(cls: type[Component] | None) -> dict[str, Any]:
    fields = parameters_of(cls).model_fields if cls else {}
    return {k: f.get_default(call_default_factory=True) for k, f in fields.items()}


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list(map(json.loads, dict.fromkeys(json.dumps(v, default=str) for v in values)))


def _values(values: Iterable[Any]) -> str:
    distinct = _distinct(values)
    more = f", and {len(distinct) - MOST_LISTED:,} more" * (len(distinct) > MOST_LISTED)
    return ", ".join(code(show(value, 200)) for value in distinct[:MOST_LISTED]) + more
