"""The sections that have figures, for the page and for Python alike."""

from collections.abc import Callable
from typing import NamedTuple

import pyarrow.dataset as ds

from sim_core.analysis.humans import People
from sim_core.report.answer import AnswerSection, answer
from sim_core.report.figures import Figure, Figures
from sim_core.report.learning_curves import learning
from sim_core.report.outline import Outline
from sim_core.report.responses import responses
from sim_core.report.trajectories import trajectories


class Sections(NamedTuple):
    """The answer, and the figures that follow it."""

    answer: AnswerSection
    trajectories: Figures
    responses: Figures

    def by_name(self) -> dict[str, Figure]:
        """Return all figures in the page's order, by their titles. A repeated one is numbered."""
        every = [finding.figures for finding in self.answer.findings]
        every += [*self.trajectories.by_metric.values(), *self.responses.by_metric.values()]
        found: dict[str, Figure] = {}
        for figure in (figure for some in every for figure in some):
            names = (f"{figure.title} ({number})" for number in range(2, len(found) + 2))
            found[next(n for n in (figure.title, *names) if n not in found)] = figure
        return found


def sections_of(
    outline: Outline, table: Callable[[str], ds.Dataset], people: People | None = None
) -> Sections:
    """Return the sections. Raises `InputError`."""
    curves, over_time = learning(outline, trajectories(outline, table))
    found = answer(outline, curves, people)
    order = [finding.metric for finding in found.findings]
    caveats = {finding.metric: finding.caveat for finding in found.findings if finding.caveat}

    def captioned(figures: list[Figure], metric: str, caveat: str) -> list[Figure]:
        """A saved figure is read without its page."""
        losses = f"Mind the losses: {outline.public(caveat.partition(': ')[2])}." * bool(caveat)
        said = [outline.meaning(metric).replace("`", ""), losses]
        return [
            figure._replace(caption=" ".join(filter(None, [figure.caption, *said])))
            for figure in figures
        ]

    def in_order(section: Figures) -> Figures:
        metrics = sorted(
            section.by_metric, key=lambda m: order.index(m) if m in order else len(order)
        )
        return section._replace(
            by_metric={m: captioned(section.by_metric[m], m, caveats.get(m, "")) for m in metrics}
        )

    findings = [
        f._replace(
            figures=captioned(f.figures, f.metric, f.caveat), meaning=outline.meaning(f.metric)
        )
        for f in found.findings
    ]
    return Sections(
        found._replace(findings=findings), in_order(over_time), in_order(responses(outline))
    )
