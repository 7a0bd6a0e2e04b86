"""The parts of the page: tables, and figures as the JSON that plotly.js draws.

Importing plotly itself would take longer than the whole report.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from sim_core.actions import Array
from sim_core.report.labels import entry, literal, width_of

Json = dict[str, Any]

# Okabe and Ito's colours, which colour-blind readers can tell apart, with a darker yellow.
CATEGORIES = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#d55e00",
    "#cc79a7",
    "#56b4e9",
    "#222222",
    "#b8a900",
)
MARKERS = ("circle", "square", "diamond", "triangle-up", "cross", "x", "triangle-down", "star")
GREY = "#6b7480"
MOST_LINES = len(CATEGORIES)
MOST_TICKS = 12
# Viridis, but for its palest end, which a line on white cannot use.
_ORDERED = np.array([(68, 1, 84), (62, 74, 137), (38, 130, 142), (53, 183, 121), (181, 210, 40)])


class Figure(NamedTuple):
    """Text within `data` and `layout` is escaped by `literal`, and all other text is plain.

    `note` goes with it everywhere, and `caption` where it is seen without its page. One that has
    a `row_axis` gives the least `row_height`, in pixels.
    """

    title: str
    data: list[Json]
    layout: Json
    note: str = ""
    caption: str = ""
    row_height: int = 0


class RunLink(NamedTuple):
    """A link to a run's transcript, which may follow something that was `said` in it."""

    text: str
    run_id: str
    said: str = ""


class ReportTable(NamedTuple):
    """Cells of plain text, or of links. The first `labels` columns are words, the rest numbers."""

    header: list[str]
    rows: Sequence[Sequence[str | list[RunLink]]]
    note: str = ""
    labels: int = 1


class Finding(NamedTuple):
    """What happened to one `metric`. It is `clear` if a test found a difference that stands.

    `caveat` is the end of a sentence, if losses could explain it. `label` says what kind of finding
    it is, and `meaning` what the metric is.
    """

    headline: str
    sentences: list[str]
    warnings: list[str] = []
    figures: list[Figure] = []
    table: ReportTable | None = None
    clear: bool = False
    metric: str = ""
    caveat: str = ""
    label: str = ""
    meaning: str = ""


class Figures(NamedTuple):
    """A section's figures by metric, and what must be said about all of them."""

    by_metric: dict[str, list[Figure]]
    notes: list[str]


def as_json(value: Any) -> bytes:
    """Return JSON that can stand inside a script element, whatever its texts hold."""
    return msgspec.json.encode(value).replace(b"<", rb"\u003c")


def numbers(values: ArrayLike) -> list[Any]:
    """Return nested lists, in which whatever is not finite will be written as null."""
    found: list[Any] = np.asarray(values, float).tolist()
    return found


def colours(number: int, *, ordered: bool) -> list[str]:
    """Return a colour for each of `number` lines."""
    if not ordered or number <= 2:
        return list(CATEGORIES[:number])
    stops, at = np.linspace(0, 1, len(_ORDERED)), np.linspace(0, 1, number)
    channels = [np.interp(at, stops, channel).round().astype(int) for channel in _ORDERED.T]
    return ["#{:02x}{:02x}{:02x}".format(*colour) for colour in zip(*channels, strict=True)]


def axis(title: str, **more: Any) -> Json:
    """Return a numeric axis."""
    return {"title": {"text": literal(title, 32)}, "type": "linear", **more}


def value_axis(title: str, **more: Any) -> Json:
    """Return the numeric axis beside a `row_axis`, which leaves it little of a phone's width."""
    return axis("", autotickangles=[0, 45], nticks=4, **more) | {
        "title": {"text": literal(title, 20, 44)}
    }


def named_axis(title: str, names: Sequence[str], **more: Any) -> Json:
    """Return an axis on which 0, 1, ... are `names`, which plotly cannot mistake for dates."""
    ticks = list(range(0, len(names), -(-len(names) // MOST_TICKS)))
    text = [literal(names[tick]) for tick in ticks]
    plain = {"range": [-0.5, len(names) - 0.5], "showgrid": False, "autotickangles": [0, 90]}
    return axis(title, tickvals=ticks, ticktext=text, **plain | more)


def fit_side_by_side(names: Sequence[str]) -> bool:
    """Return whether a `named_axis` has room for these names, on a phone too."""
    return len(names) * (max(map(width_of, names)) + 1) <= 32


def row_axis(rows: Sequence[str]) -> Json:
    """Return an axis with these labels, from the top. They must be escaped by `literal`."""
    ticks = {"tickvals": list(range(len(rows))), "ticktext": list(rows)}
    bare = {"showline": False, "ticks": "", "ticklabelstandoff": 8}
    return axis("", **ticks, **bare, range=[len(rows) - 0.5, -0.5])


def legend(title: str) -> Json:
    """Return the part of a layout that shows a legend, whole and under the figure."""
    place = {"xref": "container", "yref": "container", "x": 0.01, "y": 0, "yanchor": "bottom"}
    whole = {"orientation": "h", "traceorder": "normal", "tracegroupgap": 0, "maxheight": 2000}
    heading = {"text": entry(title), "side": "top"}
    return {"showlegend": True, "legend": place | whole | {"title": heading}}


def coinciding(lines: Sequence[ArrayLike]) -> str:
    """Return a note if one of the lines hides another."""
    distinct = len({np.asarray(line, float).tobytes() for line in lines})
    return "" if distinct == len(lines) else f"{'Some' if distinct > 1 else 'The'} lines coincide."


def bars(middle: Array, low: Array, high: Array, colour: str) -> Json:
    """Return error bars. A point without an interval has none."""
    with np.errstate(invalid="ignore"):
        arms = {"array": numbers(high - middle), "arrayminus": numbers(middle - low)}
    return {**arms, "symmetric": False, "color": colour, "thickness": 1.5, "width": 4}


def band(x: Array, low: Array, high: Array, colour: str, group: str) -> Json:
    """Return a shaded band, with gaps where there is no interval."""
    known = np.flatnonzero(np.isfinite(low) & np.isfinite(high))
    xs: list[float | None] = []
    ys: list[float | None] = []
    for piece in np.split(known, np.flatnonzero(np.diff(known) > 1) + 1) if len(known) else ():
        xs += [*numbers(x[piece]), *numbers(x[piece[::-1]]), None]
        ys += [*numbers(low[piece]), *numbers(high[piece[::-1]]), None]
    return {
        "x": xs,
        "y": ys,
        "mode": "lines",
        "fill": "toself",
        "fillcolor": colour,
        "opacity": 0.18,
        "line": {"width": 0},
        "hoverinfo": "skip",
        "showlegend": False,
        "legendgroup": group,
    }
