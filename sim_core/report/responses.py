"""Each metric's final value against what varied: curves, heat maps or scatters, as suits."""

import numpy as np

from sim_core.analysis.answers import means_by
from sim_core.analysis.cautions import DIFFERENT_STEPS
from sim_core.analysis.inference import Codes, Reals
from sim_core.analysis.naming import listed, number_format, shortened
from sim_core.report import figures, labels
from sim_core.report.figures import MOST_LINES, Figure, Figures, Json, numbers
from sim_core.report.labels import literal
from sim_core.report.means import Means, means_of
from sim_core.report.outline import Outline, Varied
from sim_core.report.wording import spread

MOST_DOTS = 1000
MOST_SIDE = 100
MOST_ROWS = 40
MOST_CURVES = 8
PARTS = 8


def responses(outline: Outline) -> Figures:
    """Return figures of the metrics whose final values differ."""
    metrics = [metric for metric in outline.metrics if metric not in outline.unmoved]
    if not outline.factors or outline.search:
        return Figures({}, [])
    notes = ["Each metric is taken at its run's last step."]
    if len(np.unique(outline.snapshot.steps[outline.snapshot.done])) > 1:
        notes.append(f"{DIFFERENT_STEPS}.")
    bars = "Bars are 95% intervals of the mean."
    if not all(varied.continuous for varied in outline.factors):
        notes.append(bars if outline.draws.max() else "With one replicate, there are no intervals.")
    judges = outline.snapshot.plan.judges
    if labelled := [o.name for o, judge in judges if judge.labels and o.name in metrics]:
        notes.append(f"Here, the verdicts on {listed(labelled, 6)} are not corrected by labels.")
    if len(outline.all_factors) > MOST_CURVES:
        notes.append(f"Only the first {MOST_CURVES} factors have figures.")

    def captioned(figure: Figure) -> Figure:
        has_bars = any(trace.keys() & {"error_x", "error_y"} for trace in figure.data)
        return figure._replace(caption=" ".join(n for n in notes if has_bars or n != bars))

    return Figures({m: [*map(captioned, _figures(outline, m))] for m in metrics}, notes)


def _figures(outline: Outline, metric: str) -> list[Figure]:
    factors = outline.factors[:MOST_CURVES]
    if len(factors) == 2 and not any(varied.sampled or varied.continuous for varied in factors):
        across, lines = sorted(factors, key=lambda v: (v.at is None, -len(v.names)))
        if len(lines.names) <= MOST_LINES:
            return [_curve(outline, metric, across, lines), *_map(outline, metric, across, lines)]
    found = [
        _scatter(outline, metric, varied) if varied.continuous else _curve(outline, metric, varied)
        for varied in factors
    ]
    if len(factors) > 1:
        first, second, *_ = sorted(factors, key=lambda v: -_sway(outline, metric, v))
        found += _map(outline, metric, first, second)
    return found


def _means(outline: Outline, metric: str, group: Codes, groups: int) -> Means:
    """Return the mean of each group of conditions."""
    finals, found = outline.finals(metric), []
    for own in (group == number for number in range(groups)):
        setting = np.repeat(outline.setting[own], finals.shape[1])
        found.append(means_of(finals[own].reshape(-1, 1), setting, outline.draws[own].ravel()))
    return Means(*np.array(found)[:, :, 0].T)


def _by_condition(outline: Outline, metric: str) -> Reals:
    conditions, replicates = outline.done.shape
    condition = np.repeat(np.arange(conditions), replicates)
    return means_by(condition, outline.finals(metric).ravel(), conditions)


def _sway(outline: Outline, metric: str, varied: Varied) -> float:
    """Return how far apart the means of a factor's levels are."""
    group = varied.parts(4)[0] if varied.continuous else varied.factor.codes
    means = means_by(group, _by_condition(outline, metric), group.max() + 1)
    return float(np.nanmax(means) - np.nanmin(means))


def _number_axis(varied: Varied) -> Json:
    assert varied.at is not None
    axis = figures.axis(varied.title, type="log" if varied.log else "linear")
    if varied.log:
        axis |= {"minorloglabels": "complete", "tickformat": ",~g"}
        axis |= {"dtick": "D2"} if 10 < varied.at.max() / varied.at.min() <= 1000 else {}
    places = np.sort(np.log(varied.at) if varied.log else varied.at)
    if np.diff(places).min() >= np.ptp(places) / 12:
        axis |= {"tickvals": numbers(varied.at), "ticktext": varied.names}
    return axis


def _over(outline: Outline, *shown: Varied) -> str:
    others = outline.others(*shown)
    return f"Averaged over {listed(others, 6)}." if others else ""


def _curve(outline: Outline, metric: str, across: Varied, lines: Varied | None = None) -> Figure:
    in_rows = _is_wordy(across)
    order = spread(across.order, MOST_ROWS if in_rows else MOST_SIDE)
    place = np.full(len(across.names), -1)
    place[order] = range(len(order))
    place = place[across.factor.codes]
    x = np.arange(len(order), dtype=float) if across.at is None else across.at[order]
    levels = lines.order if lines else [0]
    colours = figures.colours(len(levels), ordered=bool(lines and lines.at is not None))
    if lines and lines is outline.arms:
        colours = [figures.GREY, *colours[:-1]]
    scattered = any(varied.sampled for varied in outline.all_factors if varied is not across)
    data, notes = [], [_over(outline, across, lines or across)]
    if len(outline.all_factors) == 1 and 1 < outline.draws.max() + 1 <= MOST_DOTS / len(order):
        shown = place >= 0
        at = np.repeat(x[place[shown]], outline.done.shape[1])
        aside = 0.12 * (across.at is None)
        dots = _dots(at + aside, outline.finals(metric)[shown].ravel(), "one run")
        data.append(dots | {"hovertemplate": "%{y:.4~g}"})
        notes.append("Grey dots are single runs.")
    for number, (level, colour) in enumerate(zip(levels, colours, strict=True)):
        group = np.where(lines.factor.codes == level, place, -1) if lines else place
        means = _means(outline, metric, group, len(order))
        dodge = 0 if across.at is not None else 0.6 * ((number + 0.5) / len(levels) - 0.5)
        trace = {
            "x": numbers(x + dodge),
            "y": numbers(means.mean),
            "text": [literal(across.names[at]) for at in order],
            "name": labels.entry(lines.names[level]) if lines else "mean",
            "mode": "markers" if across.at is None else "lines+markers",
            "marker": {"color": colour, "size": 8, "symbol": figures.MARKERS[number]},
            "line": {"color": colour, "width": 2.2},
            "hovertemplate": "%{text}: %{y:.4~g}",
        }
        data.append(trace | ({} if scattered else {"error_y": figures.bars(*means, colour)}))
    notes += [figures.coinciding([trace["y"] for trace in data[-len(levels) :]])]
    notes += ["There are no bars, as the levels were tried at sampled points."] * scattered
    if len(order) < len(across.names):
        notes.append(f"These are {len(order)} of {len(across.names):,} levels.")
    names, what = [across.names[at] for at in order], outline.final(metric)
    layout = figures.legend(lines.title) if lines else {}
    if in_rows:
        data = list(map(_transposed, data))
        layout |= {
            "xaxis": figures.value_axis(what),
            "yaxis": figures.row_axis([*map(labels.row, names)]),
        }
    elif across.at is None:
        layout |= {"xaxis": figures.named_axis(across.title, names), "yaxis": figures.axis(what)}
    else:
        layout |= {"xaxis": _number_axis(across) | {"showgrid": False}, "yaxis": figures.axis(what)}
    title = f"{metric} against {across.title}" + (f", by {lines.title}" if lines else "")
    note, row_height = " ".join(filter(None, notes)), (20 + 12 * len(levels)) * in_rows
    return Figure(title, data, layout, note, row_height=row_height)


def _transposed(trace: Json) -> Json:
    other = {"x": "y", "y": "x", "error_y": "error_x"}
    turned = {other.get(key, key): value for key, value in trace.items()}
    return turned | {"hovertemplate": trace["hovertemplate"].replace("%{y", "%{x")}


def _dots(x: Reals, y: Reals, name: str) -> Json:
    marker = {"color": figures.GREY, "size": 5, "opacity": 0.4}
    where = {"x": numbers(x), "y": numbers(y), "hovertemplate": "%{x:.4~g}: %{y:.4~g}"}
    return {"mode": "markers", "name": name, "marker": marker, **where}


def _some(means: Reals) -> tuple[Codes, str]:
    """Return the conditions that get a dot, and a note if others do not."""
    known = np.flatnonzero(np.isfinite(means))
    if len(known) <= MOST_DOTS:
        return known, ""
    chosen = np.random.default_rng(0).choice(known, MOST_DOTS, replace=False)
    return chosen, f" The dots are a random {MOST_DOTS:,} of {len(known):,}."


def _scatter(outline: Outline, metric: str, varied: Varied) -> Figure:
    assert varied.at is not None
    x, y = varied.at[varied.factor.codes], _by_condition(outline, metric)
    some, sampled = _some(y)
    part, names = varied.parts(max(2, min(PARTS, len(varied.names) // 8)))
    centres = [np.median(x[part == number]) for number in range(len(names))]
    trend = {
        "x": numbers(centres),
        "y": numbers(means_by(part, y, len(names))),
        "text": names,
        "name": "mean",
        "mode": "lines+markers",
        "line": {"color": figures.CATEGORIES[0], "width": 2.2},
        "hovertemplate": "%{text}: %{y:.4~g}",
    }
    layout = {"xaxis": _number_axis(varied), "yaxis": figures.axis(outline.final(metric))}
    note = f"A dot is one condition's mean. The line joins the means of {len(names)} ranges."
    data = [_dots(x[some], y[some], "one condition"), trend]
    return Figure(f"{metric} against {varied.title}", data, layout, note + sampled)


def _map(outline: Outline, metric: str, across: Varied, up: Varied) -> list[Figure]:
    """Return the metric over two factors, unless they have too many levels."""
    means = _by_condition(outline, metric)
    title = f"{metric} over {across.title} and {up.title}"
    side = {"text": literal(shortened(outline.final(metric), 40)), "side": "right"}
    scale = {
        "colorscale": "Viridis",
        "colorbar": {"title": side, "thickness": 12, "outlinewidth": 0},
    }
    note = "These two move it most. " * (len(outline.all_factors) > 2)
    if across.at is not None and up.at is not None and (across.sampled or up.sampled):
        some, sampled = _some(means)
        dots = {
            "x": numbers(across.at[across.factor.codes[some]]),
            "y": numbers(up.at[up.factor.codes[some]]),
            "mode": "markers",
            "marker": {
                "color": numbers(means[some]),
                "size": 11 if len(some) < 200 else 7,
                **scale,
            },
            "hovertemplate": "%{x:.4~g}, %{y:.4~g}: %{marker.color:.4~g}<extra></extra>",
        }
        layout = {"xaxis": _number_axis(across), "yaxis": _number_axis(up)}
        return [Figure(title, [dots], layout, f"{note}A dot is one condition's mean.{sampled}")]
    if _is_wordy(across) and not (_is_wordy(up) and len(up.names) >= len(across.names)):
        across, up = up, across
    (column, columns), (row, rows) = _side(across), _side(up)
    most_columns = figures.MOST_LINES if _is_wordy(across) else MOST_SIDE
    if len(columns) > most_columns or len(rows) > (MOST_ROWS if up.at is None else MOST_SIDE):
        return []
    cells = means_by(row * len(columns) + column, means, len(rows) * len(columns))
    write = number_format(float(np.nanmax(cells) - np.nanmin(cells)))
    small = len(columns) <= 8 and len(rows) <= 12
    heat: Json = {
        "type": "heatmap",
        "z": numbers(cells.reshape(len(rows), -1)),
        "hovertemplate": "%{z:.4~g}<extra></extra>",
        "hoverongaps": False,
        **scale,
    }
    if small:
        text = np.reshape([write(cell) for cell in cells], (len(rows), -1)).tolist()
        heat |= {"text": text, "texttemplate": "%{text}", "xgap": 2, "ygap": 2}
    bare: Json = {"showline": False, "ticks": ""}
    data, layout = [heat], {"yaxis": figures.named_axis(up.title, rows, **bare)}
    if _is_wordy(across):  # Its columns go by letters, which a legend explains.
        key = {"x": [None], "y": [None], "mode": "markers", "marker": {"color": "rgba(0,0,0,0)"}}
        letters = list("ABCDEFGH"[: len(columns)])
        data += [
            key | {"name": labels.entry(f"{a}: {b}")} for a, b in zip(letters, columns, strict=True)
        ]
        columns, layout = letters, layout | figures.legend(across.title)
    layout["xaxis"] = figures.named_axis(across.title, columns, **bare)
    if _is_wordy(up):
        heat["showscale"] = not small
        layout["yaxis"] = figures.row_axis([*map(labels.row, rows)]) | {"showgrid": False}
        layout["yaxis"]["title"] = {"text": literal(up.title, 20)}
        layout["xaxis"]["title"] = figures.value_axis(across.title)["title"]
    note += _over(outline, across, up) + " A blank cell has no value." * bool(np.isnan(cells).any())
    return [Figure(title, data, layout, note.strip(), row_height=36 * _is_wordy(up))]


def _is_wordy(varied: Varied) -> bool:
    return varied.at is None and not figures.fit_side_by_side(varied.names)


def _side(varied: Varied) -> tuple[Codes, list[str]]:
    """Return each condition's place along one side of a heat map, and the places' names."""
    if varied.continuous and (varied.sampled or len(varied.names) > MOST_SIDE):
        return varied.parts(5 if varied.sampled else 20)
    order = varied.order
    return np.argsort(order)[varied.factor.codes], [varied.names[level] for level in order]
