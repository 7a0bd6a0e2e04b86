"""The answer of `calibrate`: the loss over each parameter, and the best runs beside the target."""

from typing import Any

import numpy as np

from sim_core.analysis.inference import Codes, Reals
from sim_core.analysis.naming import number_format
from sim_core.analysis.outcomes import outcomes
from sim_core.analysis.series import series_of
from sim_core.errors import count
from sim_core.report import figures
from sim_core.report.figures import CATEGORIES, GREY, Figure, Finding, ReportTable, numbers
from sim_core.report.outline import Outline, Varied
from sim_core.report.wording import rounded, spread

MOST_DOTS = 2000
MOST_FITS = 8
MOST_STEPS = 400


def calibrated(outline: Outline) -> Finding:
    """Return the finding on a search, which has no `best` values until it has ended."""
    search = outline.search
    loss, best = search["minimize"], search.get("best", {})
    if (outcome := outline.snapshot.outcomes.get(loss)) and not outcome.values:
        return Finding(f"The search for the lowest {loss} has no result yet", [])
    losses = outcomes(outline.snapshot, loss).values
    # The search names its parameters as the user did, and in the order of the plan's columns.
    searched = [outline.varied(f) for f in outline.snapshot.factors if f.path not in ("seed", None)]
    paths = dict(zip((varied.title for varied in searched), best, strict=False))
    caveat = outline.caveat(losses)
    drawn = [
        _profile(varied, loss, losses, search, paths.get(varied.title))
        for varied in searched
        if varied.at is not None and len(varied.at) > 1
    ]
    if not best:
        headline = f"The search for the lowest {loss} has not ended"
        return Finding(headline, [], figures=drawn, metric=loss, label="Calibration")
    write = number_format(abs(search["loss"]))
    sentence = f"There, {loss} averages {write(search['loss'])}"
    if (interval := search["loss_interval"]) and interval[0] < interval[1]:
        sentence += f" (95% interval {write(interval[0])} to {write(interval[1])})"
    ranges = {
        title: " to ".join({rounded(end, 5): 0 for end in search["plausible"][path]})
        for title, path in paths.items()
    }
    values = {title: rounded(best[path], 5) for title, path in paths.items()}
    is_best = np.all(
        [
            v.at[v.factor.codes] == best[paths[v.title]]
            for v in searched
            if v.at is not None and v.title in paths
        ],
        axis=0,
    )
    return Finding(
        f"{loss} is lowest at {', '.join(f'{k} = {v}' for k, v in values.items())}{caveat}",
        [f"{sentence} over {count(search['replicates'], 'fresh run')}."],
        [
            f"The data leave {title} open: runs from {ranges[title]} fit about as well."
            for title, path in paths.items()
            if path in search["open"]
        ],
        _fit(outline, loss, np.flatnonzero(is_best & outline.snapshot.done)) + drawn,
        ReportTable(
            ["Parameter", "Best", "Fits about as well"], [[t, values[t], ranges[t]] for t in paths]
        ),
        metric=loss,
        caveat=caveat,
        label="Calibration",
    )


def _profile(
    varied: Varied, loss: str, losses: Reals, search: dict[str, Any], path: str | None
) -> Figure:
    assert varied.at is not None
    some = spread(np.flatnonzero(np.isfinite(losses)).tolist(), MOST_DOTS)
    dots = {"x": numbers(varied.at[varied.factor.codes[some]]), "y": numbers(losses[some])}
    data = [dots | {"name": "one run", "marker": {"color": GREY, "size": 5, "opacity": 0.5}}]
    layout = {"xaxis": figures.axis(varied.title), "yaxis": figures.axis(loss)} | figures.legend("")
    note = "The other parameters differ from run to run." * (len(search.get("best", ())) > 1)
    if path:
        marker = {"color": CATEGORIES[3], "size": 13, "symbol": "star"}
        data.append(
            {"x": [search["best"][path]], "y": [search["loss"]], "name": "best", "marker": marker}
        )
        low, high = search["plausible"][path]
        band = {"type": "rect", "x0": low, "x1": high, "y0": 0, "y1": 1, "yref": "paper"}
        layout["shapes"] = [
            band | {"fillcolor": CATEGORIES[0], "opacity": 0.12, "line": {"width": 0}}
        ]
        note = ("The shaded values fit about as well as the best. " * (low < high) + note).strip()
    traces = [trace | {"mode": "markers"} for trace in data]
    return Figure(f"{loss} over {varied.title}, in the search", traces, layout, note)


def _fit(outline: Outline, loss: str, rows: Codes) -> list[Figure]:
    """Return runs at the best values beside the target, if the loss has one."""
    snapshot, outcome = outline.snapshot, outline.snapshot.outcomes.get(loss)
    if not (outcome and outcome.target and len(rows)):
        return []
    runs, data = [outline.view.runs[row] for row in rows[-MOST_FITS:]], list[figures.Json]()
    for series in series_of(snapshot.folder, outline.view, outcome.of, runs):
        some = spread(range(len(series.steps)), MOST_STEPS)
        line = {"x": numbers(series.steps[some]), "y": numbers(series.values[some]), "opacity": 0.6}
        line |= {"mode": "lines", "line": {"color": CATEGORIES[0], "width": 1.5}}
        data.append(
            line
            | {"name": "runs at the best values", "legendgroup": "runs", "showlegend": not data}
        )
    steps, values = zip(*spread(outcome.target, MOST_DOTS), strict=True)
    marker = {"color": CATEGORIES[6], "size": 6}
    data.append({"x": steps, "y": values, "name": "target", "mode": "markers", "marker": marker})
    layout = {"xaxis": figures.axis("step"), "yaxis": figures.axis(outcome.of)} | figures.legend("")
    return [Figure(f"{outcome.of}: the best fit and its target", data, layout)]
