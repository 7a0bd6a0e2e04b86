"""The methods page's opening paragraph, and its parts on hypotheses, surveys, judges and audits."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from sim_core.analysis.audits import current_audits, sentences_of, subject_of
from sim_core.analysis.hypotheses import tested
from sim_core.analysis.naming import listed
from sim_core.analysis.respondents import assigned_in
from sim_core.analysis.snapshot import Snapshot
from sim_core.analysis.status import Summary
from sim_core.errors import count
from sim_core.experiment.paths import show
from sim_core.judging.transcripts import Excerpt
from sim_core.judging.verdicts import question_about
from sim_core.llm.calls import as_text
from sim_core.publishing.markdown import block, code, table
from sim_core.report.wording import span
from sim_core.store.records import RELEASE
from sim_core.store.view import View

MOST_ROWS = 400

Cleaned = Callable[[str], str]


def paragraph(
    snapshot: Snapshot, summary: Summary, times: Mapping[str, tuple[float, float]], cleaned: Cleaned
) -> str:
    """Return the study in a few sentences that can go into a paper."""
    plan, specs = snapshot.plan, [condition.spec for condition in snapshot.plan.conditions]
    worlds = [*dict.fromkeys(code(module.name) for spec in specs for module in spec.modules)]
    sizes = [sum(group.count for group in spec.groups) for spec in specs]
    lengths = snapshot.steps[snapshot.done].tolist() or [0]
    agents, steps = span(min(sizes), max(sizes)), span(min(lengths), max(lengths))
    what = f"simulated {listed(worlds)}" + f" with {agents} agents" * (agents != "0")
    what = (
        f"{what}, for {steps} step{'s' * (steps != '1')} a run"
        if worlds
        else f"surveyed {agents} simulated respondents"
    )
    found = [f"We {what}, using simsweep {RELEASE}."]
    varied = [
        f"{code(factor.name)} ({listed([code(cleaned(show(v, 40))) for v in factor.levels], 6)})"
        for factor in snapshot.factors[:-1]
    ]
    found += [f"We varied {listed(varied)}."] * bool(varied)
    if assigned := [
        f"{code(n)} ({listed([*map(code, of)], 6)})" for n, of in assigned_in(plan).items()
    ]:
        found.append(f"Agents were assigned at random, in equal cells, to {listed(assigned)}.")
    found.append(
        f"The design had {count(len(specs), 'condition')} with "
        f"{count(plan.replicates, 'replicate')}{' each' * (len(specs) > 1)}, and "
        f"{summary.runs['done']:,} of {count(summary.runs['total'], 'run')} finished."
    )
    for model, usage in summary.models.items():
        days = dict.fromkeys(
            f"{datetime.fromtimestamp(t, UTC):%Y-%m-%d}" for t in times.get(model, ())
        )
        found.append(
            f"{code(model)} answered {usage.calls:,} calls"
            + f" ({' to '.join(days)})" * bool(days)
            + "."
        )
    if due := sum(answers.total for answers in summary.losses.surveys):
        lost = sum(answers.lost for answers in summary.losses.surveys)
        unit = "the run, as the agents shared a world" if worlds else "the respondent"
        found.append(
            f"Of {due:,} survey answers, {lost:,} were refused, unusable or not reached, and were "
            f"left out. The unit of analysis was {unit}."
        )
    for outcome, judge in plan.judges:
        how = f"and corrected with {len(judge.labels):,} labels by prediction-powered inference"
        found.append(
            f"{code(outcome.name)} was judged by {code(judge.settings['model'])}, which was not "
            f"told the condition, {how if judge.labels else 'and which no person has checked'}."
        )
    if fixed := snapshot.view.given.registration:
        found.append(f"The hypotheses were fixed before any result (SHA-256 {code(fixed.hash)}).")
    return " ".join(found)


def hypotheses(snapshot: Snapshot, cleaned: Cleaned) -> list[str]:
    """Return each test's result, and how the hypotheses were fixed."""
    tests, notes = tested(snapshot)
    return [*(block(cleaned(test.sentence())) for test in tests), *notes]


def survey_answers(snapshot: Snapshot, cleaned: Cleaned) -> list[str]:
    """Return who was asked, answered and was lost, by condition, assigned cell and question."""
    if not snapshot.questions:
        return []
    assigned = list(assigned_in(snapshot.plan))
    rows = snapshot.table("surveys").select(["run_id", "agent", "question", "status"])
    cells = {
        (row["run_id"], row["agent"]): [
            f"{n}={show(row[n])}" for n in assigned if row[n] is not None
        ]
        for row in snapshot.table("agents").select(["run_id", "agent", *assigned]).to_pylist()
    }
    counts: dict[tuple[int, str, str], Counter[str]] = defaultdict(Counter)
    for run, agent, question, status in zip(*rows.to_pydict().values(), strict=True):
        cell = ", ".join(cells.get((run, agent), ()))
        counts[run // snapshot.plan.replicates, cell, question][status] += 1
    lines = []
    for (position, cell, question), of in sorted(counts.items())[:MOST_ROWS]:
        condition = snapshot.plan.conditions[position]
        parts = [condition.label, f"arm {condition.arm}" * bool(condition.arm), cell]
        label = ", ".join(filter(None, parts)).removeprefix("default, ")
        numbers = [of.total() - of["skipped"], of["ok"] + of["repaired"], of["repaired"]]
        numbers += [of[status] for status in ("invalid", "refused", "not_reached", "skipped")]
        lines.append([code(cleaned(label)), code(question), *(f"{n:,}" for n in numbers)])
    header = ["Condition", "Question", "Asked", "Answered", "Of those, when asked again"]
    header += ["Unusable", "Refused", "Not reached", "Skipped by `if`"]
    more = len(counts) - len(lines)
    return [table(header, lines), *[f"{more:,} more are in the table `surveys`."] * bool(more)]


def judges(snapshot: Snapshot) -> list[str]:
    """Return each judge's prompt."""
    found = []
    for outcome, judge in snapshot.plan.judges:
        example = Excerpt(None, "AGENT" * judge.per_agent, "TRANSCRIPT")
        found.append(f"{code(judge.settings['model'])} was sent this for {code(outcome.name)}:")
        found.append(block(as_text(question_about(example, outcome, judge).prompt().messages)))
    return found


def audits(view: View, cleaned: Cleaned) -> list[str]:
    """Return each audit's cells."""
    found = []
    for audit in current_audits(view):
        rows = [
            [
                code(cell.variant),
                *(
                    "none" if x is None else f"{x:.4g}"
                    for x in (cell.diff, cell.diff_low, cell.diff_high)
                ),
                code(cleaned(show(cell.changes))),
            ]
            for cell in audit.cells
        ]
        found.append(f"The difference in {code(cleaned(subject_of(audit)))}:")
        found.append(table(["Variant", "Difference", "95% from", "to", "Changes"], rows))
        found.append(block(cleaned("\n".join(sentences_of(audit)))))
    return found
