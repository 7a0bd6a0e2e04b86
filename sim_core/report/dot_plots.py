"""Figures with a row for each level: values with their intervals, and shares as stacked bars."""

from collections.abc import Mapping, Sequence

import numpy as np

from sim_core.analysis.effects import Effect
from sim_core.analysis.inference import Reals
from sim_core.analysis.naming import number_format
from sim_core.report import figures, labels
from sim_core.report.figures import CATEGORIES, GREY, Figure, Json, numbers
from sim_core.report.labels import literal
from sim_core.report.wording import with_interval

Ends = tuple[float | None, float | None, float | None]
"""A value, and the ends of its interval."""

CLEAR, UNCLEAR, DOUBTED, BASELINE = "clear", "not clear", "losses could explain it", "baseline"
_MARKS = {
    CLEAR: (CATEGORIES[0], "circle"),
    UNCLEAR: (GREY, "circle-open"),
    DOUBTED: (CATEGORIES[3], "diamond-open"),
    BASELINE: (GREY, "square"),
}


def mean_of(effect: Effect) -> Ends:
    """Return a level's mean."""
    return effect.mean, effect.mean_low, effect.mean_high


def dot_plot(
    title: str,
    axis: str,
    rows: Sequence[str],
    series: Mapping[str, Mapping[int, Ends]],
    *,
    of_differences: bool = False,
) -> list[Figure]:
    """Return the figure, unless it would be empty. Each of `series` has values by row.

    The `rows` are labels already. A series without a name is in no legend.
    """
    known = {
        name: own
        for name, values in series.items()
        if (own := {y: ends for y, ends in values.items() if ends[0] is not None})
    }
    if not known.keys() - {BASELINE}:
        return []
    every = np.array([ends for own in known.values() for ends in own.values()], float)
    write = number_format(float(np.nanmax(np.abs(every))))
    shares_rows = len(every) > len({y for own in known.values() for y in own})
    data = []
    for number, (name, own) in enumerate(known.items()):
        colour, symbol = _MARKS.get(name, (CATEGORIES[number], figures.MARKERS[number]))
        value, low, high = np.array([*own.values()], float).T
        aside = 0.6 * ((number + 0.5) / len(known) - 0.5) * shares_rows
        data.append(
            {
                "name": labels.entry(name),
                "x": numbers(value),
                "y": [y + aside for y in own],
                "text": [with_interval(write, *ends, of_differences) for ends in own.values()],
                "hoverinfo": "text",
                "cliponaxis": False,
                "mode": "markers",
                "marker": {"color": colour, "symbol": symbol, "size": 9},
                "error_x": figures.bars(value, low, high, colour),
            }
        )
    zero = {"zeroline": True, "zerolinecolor": GREY, "rangemode": "tozero"}
    layout = {
        "xaxis": figures.value_axis(axis, **zero if of_differences else {}),
        "yaxis": figures.row_axis(rows),
    } | (figures.legend("") if any(known) else {})
    caption = "Bars are 95% intervals." * bool(np.isfinite(every[:, 1]).any())
    return [Figure(title, data, layout, caption=caption, row_height=26 + 12 * shares_rows)]


def stacked_shares(
    title: str, rows: Sequence[str], shares: Mapping[str, Reals], colours: Sequence[str], of: str
) -> Figure:
    """Return a bar for each of `rows`, which are labels already, divided into its `shares`."""
    data: list[Json] = [
        {
            "type": "bar",
            "orientation": "h",
            "name": labels.entry(name),
            "x": numbers(values),
            "y": list(range(len(rows))),
            "marker": {"color": colour, "line": {"color": "#ffffff", "width": 1}},
            "hovertext": literal(name, 32),
            "hovertemplate": "%{hovertext}: %{x:.1%}<extra></extra>",
        }
        for (name, values), colour in zip(shares.items(), colours, strict=True)
    ]
    layout = {
        "xaxis": figures.value_axis(f"share of {of}", tickformat=".0%", range=[0, 1], dtick=0.5),
        "yaxis": figures.row_axis(rows) | {"showgrid": False},
        "barmode": "stack",
        "bargap": 0.25,
    } | figures.legend("")
    return Figure(title, data, layout, row_height=30)
