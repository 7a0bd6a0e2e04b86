"""The pictures that modules took of their worlds, with equal ones shown once."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import pyarrow.compute as pc
import pyarrow.dataset as ds

from sim_core.env.pictures import StoredGraph, StoredGrid, decode_picture
from sim_core.report.outline import Outline
from sim_core.report.wording import spread

MOST_CONDITIONS = 12
MOST_MODULES = 4


class Tile(NamedTuple):
    """One picture, the condition that it is of, and when it was taken."""

    title: str
    when: str
    picture: StoredGrid | StoredGraph


class Gallery(NamedTuple):
    """One module's pictures, by the tab that shows them, and the labels of their colours."""

    module: str
    labels: list[str]
    tiles: dict[str, list[Tile]]
    note: str


def galleries(outline: Outline, table: Callable[[str], ds.Dataset]) -> list[Gallery]:
    """Return a gallery for each module that offers pictures."""
    view = outline.view
    if not outline.snapshot.sizes["pictures"]:
        return []
    firsts = view.runs[:: view.given.plan.replicates]
    started = [at for at in range(len(firsts)) if view.progress(firsts[at])]
    for varied in reversed(outline.factors):
        if varied.sampled and varied.at is not None:  # A sample comes in no order of its own.
            started.sort(key=varied.at[varied.factor.codes].item)
    chosen = {firsts[at].run_id: outline.name_of(at) for at in spread(started, MOST_CONDITIONS)}
    if not chosen:
        return []
    rows = table("pictures").to_table(filter=pc.field("run_id").isin(list(chosen)))
    taken: dict[str, dict[str, dict[int, str]]] = defaultdict(lambda: {run: {} for run in chosen})
    for row in rows.to_pylist():
        taken[row["module"]][row["run_id"]][row["step"]] = row["picture"]
    note = "Replicate 0 only: an illustration, and not evidence."
    if len(chosen) < len(firsts):
        note += f" These are {len(chosen)} of the {len(firsts):,} {outline.unit}s."
    if len(taken) > MOST_MODULES:
        note += f" The table pictures has {len(taken) - MOST_MODULES} more modules."
    found = []
    for module in sorted(taken)[:MOST_MODULES]:
        tiles = _tiles([(chosen[run], of) for run, of in taken[module].items() if of])
        every = [tile for some in tiles.values() for tile in some]
        labels = list({label: None for tile in every for label in tile.picture.labels})
        found.append(Gallery(module, labels, tiles, note))
    return found


def _tiles(runs: list[tuple[str, dict[int, str]]]) -> dict[str, list[Tile]]:
    starts = [(name, *min(steps.items())) for name, steps in runs]
    ends = [(name, *max(steps.items())) for name, steps in runs]
    one_start = len({start[1:] for start in starts}) == 1
    _, first, start = starts[0]
    if [text for *_, text in starts] == [text for *_, text in ends]:
        kept = [("Every condition", starts[0][1:])] if one_start and len(runs) > 1 else []
        kept = kept or [(name, (step, text)) for name, step, text in starts]
        same = ", and the same at the end" * (starts != ends)
        return {"": [_tile(name, *taken, same) for name, taken in kept]}
    last = [_tile(*end) for end in ends]
    if one_start:
        return {"": [_tile("Common start" if len(runs) > 1 else "Start", first, start), *last]}
    return {"At the end": last, "At the start": [_tile(*start) for start in starts]}


def _tile(title: str, step: int, text: str, more: str = "") -> Tile:
    picture = decode_picture(text)
    when = (f"after step {step:,}" if step else "before step 1") + more
    if isinstance(picture, StoredGraph):
        if len(picture.nodes) < picture.size:
            when += f"; the first {len(picture.nodes)} of {picture.size:,} nodes"
    elif (kept := (len(picture.rows), len(picture.rows[0]))) != picture.shape:
        when += "; the top left {} by {} of {:,} by {:,} cells".format(*kept, *picture.shape)
    return Tile(title, when, picture)
