"""The answer of a Saltelli design: which parameters account for a metric's variance."""

import numpy as np

from sim_core.analysis.naming import listed, number_format
from sim_core.analysis.sensitivity import Index, describe, sensitivity
from sim_core.errors import InputError
from sim_core.report import figures, labels
from sim_core.report.figures import Figure, Finding, ReportTable, numbers
from sim_core.report.outline import Outline
from sim_core.report.wording import with_interval

MOST_BARS = 16
MOST_ROWS = 200
NOTE = (
    "A first-order Sobol index is the share of a metric's variance that a parameter accounts for "
    "alone, and a total index adds its interactions. They are estimates, so they can leave 0 to 1."
)

_write = number_format(1)


def apportioned(outline: Outline, metric: str) -> Finding:
    """Return the Sobol indices, or why there are none."""
    try:
        found = sensitivity(outline.snapshot, metric)
        known = [index for index in found.indices if index.st is not None]
        warnings = list(map(outline.public, found.warnings))
    except InputError as error:
        known, warnings = [], [outline.public(str(error))]
    if not known:
        return Finding(f"{metric} has no Sobol indices", [], warnings)
    given = known[0].given
    ranked = sorted((i for i in known if i.given == given), key=lambda index: -(index.st or 0))
    top, *rest = ranked
    close = [i.parameter for i in rest if top.st_low is None or top.st_low <= (i.st_high or 0)]
    if not close:
        headline = f"{top.parameter} accounts for more of {metric} than any other parameter"
        headline = headline if rest else f"{metric} varies with {top.parameter}"
    elif len(close) < len(rest):
        headline = (
            f"{listed([top.parameter, *close], 4)} account for more of {metric} than the rest"
        )
    else:
        headline = f"No one parameter clearly accounts for more of {metric} than the rest"
    alone = with_interval(_write, top.s1, top.s1_low, top.s1_high)
    sentences = [
        f"The share of the variance in {outline.final(metric)} that is due to {top.parameter} "
        f"is {alone} alone, and {_total(top)} with its interactions."
        + " Brackets hold 95% intervals."
        * (top.st_low is not None)
    ]
    if rest:
        totals = listed([f"{_total(index)} for {index.parameter}" for index in rest], 6)
        sentences.append(f"With interactions, it is {totals}.")
    if given:
        where = outline.public(describe(given))
        headline = f"At {where}: {headline}"
        sentences.append("The numbers below also have the other settings that were sampled.")
    caveat, table = outline.caveat(outline.finals(metric)), _table(outline, known)
    return Finding(
        headline + caveat, sentences, warnings, [_bars(metric, ranked)], table, caveat=caveat
    )


def _total(index: Index) -> str:
    return with_interval(_write, index.st, index.st_low, index.st_high)


def _bars(metric: str, ranked: list[Index]) -> Figure:
    shown, data = ranked[:MOST_BARS], []
    kinds = {
        "first-order": [(index.s1, index.s1_low, index.s1_high) for index in shown],
        "total": [(index.st, index.st_low, index.st_high) for index in shown],
    }
    for colour, (name, ends) in zip(figures.CATEGORIES, kinds.items(), strict=False):
        value, low, high = np.array(ends, float).T
        bar = {"type": "bar", "orientation": "h", "name": name, "marker": {"color": colour}}
        where = {"x": numbers(value), "y": list(range(len(shown))), "hovertemplate": "%{x:.3f}"}
        data.append(
            bar | where | {"error_x": figures.bars(value, low, high, figures.CATEGORIES[6])}
        )
    names = [labels.row(index.parameter) for index in shown]
    layout = {
        "xaxis": figures.value_axis(f"share of the variance in {metric}"),
        "yaxis": figures.row_axis(names) | {"showgrid": False},
        "bargap": 0.3,
    } | figures.legend("")
    note = f"These are the first {MOST_BARS} of {len(ranked)}." * (len(ranked) > MOST_BARS)
    return Figure(
        f"{metric}: Sobol indices", data, layout, note, "Error bars are 95% intervals.", 46
    )


def _table(outline: Outline, indices: list[Index]) -> ReportTable:
    rows = [
        [
            i.parameter + (f", at {outline.public(describe(i.given))}" if i.given else ""),
            with_interval(_write, i.s1, i.s1_low, i.s1_high),
            _total(i),
        ]
        for i in indices[:MOST_ROWS]
    ]
    note = f"`simsweep sensitivity` has all {len(indices):,} rows." * (len(indices) > MOST_ROWS)
    return ReportTable(
        ["Parameter", "First-order (95% interval)", "Total (95% interval)"], rows, note
    )
