"""Each group's return per episode over the steps, from an outside env's table of episodes."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from sim_core.analysis.inference import Codes, Reals
from sim_core.report.outline import Outline

MOST_GROUPS = 4
MOST_POINTS = 25

_TABLES = ("gymnasium_episodes", "pettingzoo_episodes")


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
