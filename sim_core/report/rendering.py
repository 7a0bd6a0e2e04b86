"""A figure's style and size: on screen, and on paper with its title and caption."""

import math

import msgspec

from sim_core.report.figures import Figure, Json
from sim_core.report.labels import BREAK, NARROW_BREAK, lines_of, literal, width_of

PHONE_WIDTH, PAPER_WIDTH = 290, 720
_LINE, _LETTER = 16, 7  # Pixels, at the font's size.

# For a dark page, figures.js exchanges these colours.
_FONT = {"family": "Helvetica, Arial, sans-serif", "size": 12, "color": "#1b2430"}
_AXIS = {
    "automargin": True,
    "zeroline": False,
    "showline": True,
    "linecolor": "#c9d0d8",
    "gridcolor": "#edf0f3",
    "ticks": "outside",
    "ticklen": 4,
    "tickcolor": "#c9d0d8",
    "exponentformat": "power",
    "minexponent": 5,
    "separatethousands": True,
    "title": {"standoff": 10, "font": {"size": 13}},
}
_STYLE = {
    "font": _FONT,
    "paper_bgcolor": "#ffffff",
    "plot_bgcolor": "#ffffff",
    "margin": {"l": 8, "r": 22, "t": 14, "b": 8},
    "xaxis": _AXIS,
    "yaxis": _AXIS,
    "showlegend": False,
    "hovermode": "closest",
    "hoverlabel": {"bgcolor": "#ffffff", "font": _FONT, "namelength": -1},
}


def drawn(figure: Figure) -> Json:
    """Return what figures.js draws. To save it, that adds `paper` to the layout."""
    title = literal(figure.title, 76)
    caption = literal(f"{figure.caption} {figure.note}", 112)
    top = 26 + 20 * len(title.split(BREAK)) + _LINE * len(caption.split(BREAK)) * bool(caption)
    place = {"x": 0.012, "y": 1, "yanchor": "top", "pad": {"t": 24 if BREAK in title else 10}}
    paper = {
        "title": {"text": title, "font": {"size": 15}, "subtitle": {"text": caption}, **place},
        "margin": {"t": top + 10},
        "width": PAPER_WIDTH,
        "height": top + _height(figure, on_paper=True),
    }
    layout = figure.layout | {"template": {"layout": _STYLE}}
    height = _height(figure, on_paper=False)
    return {"data": figure.data, "layout": layout, "height": height, "paper": paper}


def for_paper(figure: Figure) -> Json:
    """Return the data and the layout of the figure that the page saves."""
    parts = drawn(figure)
    whole = msgspec.json.encode({"data": parts["data"], "layout": parts["layout"] | parts["paper"]})
    found: Json = msgspec.json.decode(whole.replace(NARROW_BREAK.encode(), b""))
    return found


def _height(figure: Figure, *, on_paper: bool) -> int:
    """Return a height in pixels that has room for every label, and for the legend."""

    def lines(label: str) -> list[str]:
        return lines_of(label, on_paper=on_paper)

    layout, height = figure.layout, 320
    if figure.row_height:
        rows = layout["yaxis"]["ticktext"]
        each = max(figure.row_height, 8 + _LINE * max(len(lines(label)) for label in rows))
        height = 66 + max(len(rows) * each, 90)
    height += _LINE * (len(lines(layout["xaxis"]["title"]["text"])) - 1)
    if not layout.get("showlegend"):
        return height
    names = [lines(t["name"]) for t in figure.data if "name" in t and t.get("showlegend", True)]
    widest = 50 + _LETTER * max((width_of(line) for name in names for line in name), default=0)
    columns = max((PAPER_WIDTH - 60 if on_paper else PHONE_WIDTH - 60) // widest, 1)
    each = 5 + _LINE * max(map(len, names), default=1)
    title = layout["legend"]["title"]["text"]
    return (
        height + 12 + math.ceil(len(names) / columns) * each + 18 * len(lines(title)) * bool(title)
    )
