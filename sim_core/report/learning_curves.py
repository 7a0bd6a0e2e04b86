"""Learning curves: each group's return per episode in an outside env, or else a metric."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from sim_core.analysis.inference import Codes, Reals
from sim_core.analysis.naming import number_format
from sim_core.report.figures import Figures, Finding
from sim_core.report.outline import Outline

MOST_GROUPS = 4
MOST_POINTS = 25

_TABLES = ("gymnasium_episodes", "pettingzoo_episodes")


def learning(outline: Outline, over_time: Figures) -> tuple[list[Finding], Figures]:
    """If some policy learnt, return the trajectories that show it as findings, and the others."""
    if "policies" not in outline.view.catalog.tables:
        return [], over_time
    rest = dict(over_time.by_metric)
    curves = [name for name in rest if name not in outline.snapshot.metrics] or [*rest][:1]
    found = []
    for name in curves:
        figures, headline = rest.pop(name), f"How {name} changes while agents learn"
        lines = [trace for trace in figures[0].data if trace.get("showlegend", True)]
        if len(lines) == 1 and len(values := [y for y in lines[0]["y"] if np.isfinite(y)]) > 1:
            write = number_format(max(values) - min(values))
            headline = (
                f"While agents learn, {name} goes from {write(values[0])} to {write(values[-1])}"
            )
        caveat = outline.caveat(np.where(outline.done, 0, np.nan))
        own = Finding(headline + caveat, over_time.notes, figures=figures, metric=name)
        found.append(own._replace(caveat=caveat, label="Learning curve"))
    return found, over_time._replace(by_metric=rest)


def returns_by_group(
    outline: Outline, table: Callable[[str], ds.Dataset], rows: Codes, steps: Codes
) -> dict[str, Reals]:
    """Return, by title, each of these runs' mean return in the stretch that each step lies in.

    A stretch has several steps, as few episodes end in any one.
    """
    names = [name for name in _TABLES if name in outline.view.schemas]
    if not names:
        return {}
    runs = [outline.view.runs[row] for row in rows]
    groups = [*{g.name: None for run in runs for g in run.condition.spec.groups}][:MOST_GROUPS]
    keys = {"group": pa.array(groups), "run_id": pa.array([run.run_id for run in runs])}
    stretch = np.arange(len(steps)) * min(MOST_POINTS, len(steps)) // len(steps)
    sums, counts = np.zeros((2, len(groups), len(runs), stretch[-1] + 1))
    wanted = pc.field("group").isin(groups) & pc.field("run_id").isin(keys["run_id"])
    for batch in (b for name in names for b in table(name).to_batches(filter=wanted)):
        whose = [pc.index_in(batch[key], known).to_numpy() for key, known in keys.items()]
        where = *whose, stretch[np.searchsorted(steps, batch["step"].to_numpy())]
        np.add.at(sums, where, batch["reward"].to_numpy())
        np.add.at(counts, where, 1)
    means = np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0)
    return {
        f"return of {group}": of_group[:, stretch]
        for group, of_group in zip(groups, means, strict=True)
        if np.isfinite(of_group).any()
    }
