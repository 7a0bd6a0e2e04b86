"""Commits the failure of runs whose job did not live to do so."""

import copy
from collections.abc import Sequence

from sim_core.actions import NO_ACTION
from sim_core.engine.batches import to_batches
from sim_core.engine.recorder import Recorder
from sim_core.experiment.spec import Run
from sim_core.llm.keys import redact
from sim_core.store.journal import JournalIndex
from sim_core.store.records import RELEASE, Progress
from sim_core.store.view import View
from sim_core.store.writer import CommitWriter


def record_failures(
    writer: CommitWriter, view: View, journal: JournalIndex, runs: Sequence[Run], error: str
) -> None:
    """Keep each run's rows so far, and add the calls that it paid for after its last commit."""
    records, rows = [], []
    for run in runs:
        before, recorder = view.progress(run), Recorder(run.run_id, {"": NO_ACTION})
        # The totals of a step that was cut short cannot be told from those of the steps before.
        continues = before is not None and before.status != "failed" and not before.unfinished_step
        step = before.step if before and continues else 0
        recorder.usage = copy.deepcopy(before.usage) if before and continues else {}
        paid = journal.entries(run.history, step, run.condition.code)
        recorder.add_calls([entry for entry in paid if entry.step <= run.condition.spec.steps])
        rows.append(recorder.take_rows()[0])
        records.append(
            Progress(
                run.run_id,
                run.history,
                "failed",
                start=step,
                step=step,
                code=run.condition.code,
                error=redact(error),
                usage=recorder.usage,
                unfinished_step=bool(paid),
                counts=before.counts if before and continues else None,
                has_turnover=bool(before and continues and before.has_turnover),
                release=before.release if before and continues else RELEASE,
            )
        )
    writer.commit(records, {}, to_batches(rows, {}))
