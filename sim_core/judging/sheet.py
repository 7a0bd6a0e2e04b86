"""Draws a random sample of what a judge has seen, as a sheet for a person to label."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa

from sim_core.analysis.exports import save, target_of
from sim_core.analysis.spreadsheets import MOST_CHARACTERS
from sim_core.errors import InputError, brief
from sim_core.experiment.paths import choices
from sim_core.experiment.spec import JudgeSpec, OutcomeSpec, Run
from sim_core.judging.transcripts import excerpts
from sim_core.store.disk import Folder
from sim_core.store.opening import open_view

USUAL_SHARE = 0.25


def write_sheet(folder: Folder, file: str, name: str | None, size: int | None, seed: int) -> int:
    """Write the sheet, and return its number of rows. Raises `InputError`.

    Every condition has the same share in the sample. The sheet shows neither it nor the verdict.
    """
    if (size is not None and size < 1) or seed < 0:
        raise InputError("A sample's size is at least 1, and its seed at least 0.")
    view, target = open_view(folder), target_of(file, (".csv", ".xlsx"))
    if target.exists():
        raise InputError(f"{target} exists, and may hold labels. Give another name.")
    outcome, judge = _judge_named(name, view.given.plan.judges)
    done = [run for run in view.runs if view.status(run) == "done"]
    rng, units = np.random.default_rng(seed), defaultdict[str, list[tuple[Run, int | None]]](list)
    whole = (pair for some in excerpts(folder, view, done, judge) for pair in some)
    for run, agents in (
        ((r, [p.agent for p in of]) for r, of in whole)
        if judge.per_agent
        else ((r, [None]) for r in done)
    ):
        units[run.condition.identity] += [(run, agent) for agent in agents]
    if not (ordered := [of[at] for of in units.values() for at in rng.permutation(len(of))]):
        raise InputError(f"No run in {folder.root} is done yet. `simsweep status` says why.")
    size = min(size or int(np.ceil(USUAL_SHARE * len(ordered))), len(ordered))
    places = ((np.arange(size) + rng.random()) * len(ordered) / size).astype(int)
    drawn = [ordered[place] for place in rng.permutation(places)]
    runs = list({run.run_id: run for run, _ in drawn}.values())
    texts = {
        (run.run_id, part.agent): part.text
        for some in excerpts(folder, view, runs, judge)
        for run, parts in some
        for part in parts
    }
    legal = " / ".join(judge.options or ()) or "{} to {}".format(*judge.scale or ())
    columns = {
        "run_id": [run.run_id for run, _ in drawn],
        **({"agent": [agent for _, agent in drawn]} if judge.per_agent else {}),
        "question": [f"{outcome.of} ({legal})"] * size,
        "transcript": [_cell(texts[r.run_id, a], target, f"{r.run_id}-{a}") for r, a in drawn],
    }
    columns.pop(outcome.name, None)
    return save(pa.table(columns | {outcome.name: pa.nulls(size, pa.string())}).to_reader(), target)


def _judge_named(
    name: str | None, judges: list[tuple[OutcomeSpec, JudgeSpec]]
) -> tuple[OutcomeSpec, JudgeSpec]:
    if len(found := [pair for pair in judges if name in (None, pair[0].name)]) == 1:
        return found[0]
    if not judges:
        raise InputError("The experiment has no judge. Add one under `outcomes`, and run it.")
    problem = f"{brief(name)} has no judge." if name else "Give an --outcome."
    raise InputError(f"{problem} {choices(name or '', [outcome.name for outcome, _ in judges])}")


def _cell(text: str, sheet: Path, name: str) -> str:
    """Return a transcript, or where it is kept if a spreadsheet would cut it."""
    if len(text.encode("utf-16-le")) // 2 <= MOST_CHARACTERS:
        return text
    file = sheet.with_name(f"{sheet.stem}-transcripts") / f"{name.removesuffix('-None')}.txt"
    try:
        file.parent.mkdir(exist_ok=True)
        file.write_text(text, "utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}.") from None
    return f"This one is too long for a cell. Read it in {file.parent.name}/{file.name}"
