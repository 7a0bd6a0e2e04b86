"""The findings on hypotheses and audits."""

from itertools import groupby

from sim_core.analysis.audits import current_audits, losses_in, sentences_of, subject_of
from sim_core.analysis.caveats import but
from sim_core.analysis.hypotheses import SUPPORTED, HypothesisTest, tested
from sim_core.analysis.naming import number_format
from sim_core.report import contrasts, labels
from sim_core.report.dot_plots import CLEAR, DOUBTED, UNCLEAR, Ends, dot_plot
from sim_core.report.figures import Finding, ReportTable
from sim_core.report.outline import Outline
from sim_core.report.wording import with_interval
from sim_core.store.records import Audit, AuditCell


def hypotheses(outline: Outline) -> tuple[list[Finding], list[str]]:
    """Return a finding for each hypothesis, and notes on how they were fixed."""
    tests, notes = tested(outline.snapshot)
    found = []
    for exploratory, kind in ((False, "fixed in advance"), (True, "exploratory")):
        family = [test for test in tests if test.exploratory == exploratory]
        label = f"Hypotheses, {kind}: {_tally(family)}"
        by_name = groupby(family, lambda test: test.name)
        found += [_tested(outline, list(own))._replace(label=label) for _, own in by_name]
    return found, notes


def audits(outline: Outline) -> list[Finding]:
    """Return a finding with a specification curve for each audit."""
    return [_audited(outline, audit) for audit in current_audits(outline.view)]


def _tally(tests: list[HypothesisTest]) -> str:
    supported = [test for test in tests if test.verdict == SUPPORTED]
    doubted = sum(bool(test.effect and test.effect.caveat) for test in supported)
    losses = f", but losses could explain {'that' if len(supported) == 1 else doubted}"
    return f"{len(supported)} of {len(tests)} supported" + losses * bool(doubted)


def _tested(outline: Outline, tests: list[HypothesisTest]) -> Finding:
    """Return the finding on one hypothesis, which has a test for each level."""
    first, found = tests[0], tests[0].comparison
    headline = f"{first.name}: {_tally(tests)}"
    if len(tests) == 1:
        claim = first.claim.replace(" to be ", " is ", 1) if found else f"there is {first.claim}"
        headline = f"{first.verdict.capitalize()}: the hypothesis that {claim}"
        if few := first.lack():
            headline = f"{few.capitalize()} whether {claim}"
        headline += but(first.effect, brief=True, undecided=bool(few)) if first.effect else ""
    warnings = [outline.public(warning) for test in tests for warning in test.warnings]
    finding = Finding(
        outline.public(headline),
        [outline.public(test._replace(warnings=[]).sentence()) for test in tests],
        [*dict.fromkeys(warnings)],
    )
    if found is None:
        return finding
    one = contrasts.as_contrast(outline, found)
    return finding._replace(
        figures=contrasts.means(f"{first.name}: {found.description}", found.description, [one]),
        metric=found.metric,
        caveat=next((but(t.effect) for t in tests if t.effect and t.effect.caveat), ""),
    )


def _audited(outline: Outline, audit: Audit) -> Finding:
    cells = sorted(audit.cells, key=lambda cell: (cell.diff is None, -(cell.diff or 0)))
    series: dict[str, dict[int, Ends]] = {CLEAR: {}, UNCLEAR: {}, DOUBTED: {}}
    for y, cell in enumerate(cells):
        is_clear = (cell.diff_low or 0) * (cell.diff_high or 0) > 0
        series[DOUBTED if cell.caveat else CLEAR if is_clear else UNCLEAR][y] = _ends(cell)
    write = number_format(max((abs(cell.diff or 0) for cell in cells), default=0))
    table = [
        [c.variant, outline.public(", ".join(c.changes)), with_interval(write, *_ends(c), True)]
        for c in audit.cells
    ]
    subject, rows = outline.public(subject_of(audit)), [labels.row(c.variant) for c in cells]
    title = f"Specification curve of {audit.metric}, by {audit.by}"
    return Finding(
        f"Audit: {_conclusion(audit)}{losses_in(audit)}",
        [outline.public(sentence) for sentence in sentences_of(audit)],
        figures=dot_plot(title, subject, rows, series, of_differences=True),
        table=ReportTable(["Variant", "Changes", "Difference (95% interval)"], table, labels=2),
        metric=audit.metric,
    )


def _ends(cell: AuditCell) -> Ends:
    return cell.diff, cell.diff_low, cell.diff_high


def _conclusion(audit: Audit) -> str:
    if not audit.cells[0].diff:
        return f"the experiment gives no difference in {audit.metric}"
    measured = sum(cell.diff is not None for cell in audit.cells)
    if audit.same_sign < measured:
        return f"the difference in {audit.metric} does not always keep its sign"
    where = " wherever it could be measured" * (measured < len(audit.cells))
    return f"the difference in {audit.metric} keeps its sign{where}"
