"""Gathers the progress of a job's runs, and commits it together when that is worth its cost."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from time import monotonic

from msgspec.structs import replace

from sim_core.engine.batches import to_batches
from sim_core.engine.recorder import Rows
from sim_core.engine.simulation import COMMIT_BYTES, Simulation
from sim_core.errors import Paused
from sim_core.experiment.spec import Column
from sim_core.job.otlp import SpanExporter
from sim_core.store.records import RELEASE, Progress, Status
from sim_core.store.writer import CommitWriter

# Commits start at the shorter interval, and thin out as a job ages, to keep its files few.
SHORTEST_INTERVAL_S = 0.5
USUAL_INTERVAL_S = 2.0
LONGEST_INTERVAL_S = 15.0
INTERVALS_PER_AGE = 50


class Committer:
    """`due` is the `time.monotonic` at which the next commit should be made.

    While model calls are coming and going, it may wait `slack` seconds more for a lull.
    """

    def __init__(
        self,
        writer: CommitWriter,
        tables: Mapping[str, list[Column]],
        otlp: str | None,
        notice: Callable[[str], None],
    ) -> None:
        self._writer = writer
        self._tables = tables
        self._exporter = SpanExporter(otlp, notice) if otlp else None
        self._born = monotonic()
        self.due = self._born + SHORTEST_INTERVAL_S
        self.slack = 2 * SHORTEST_INTERVAL_S
        self._committed: dict[Simulation, int] = {}
        self._progress: list[Progress] = []
        self._states: dict[str, bytes] = {}
        self._rows: list[Rows] = []
        self._size = 0

    def follow(self, simulation: Simulation, committed: int = 0) -> None:
        """Include a run in commits. Its rows up to the step `committed` are in earlier ones."""
        self._committed[simulation] = committed

    @contextlib.contextmanager
    def leaving_out(self, simulation: Simulation) -> Iterator[None]:
        """Commit no more of a run that is past its last step, until its outcome is known.

        If the job pauses meanwhile, the run's last commit stands.
        """
        committed, has_paused = self._committed.pop(simulation), False
        try:
            yield
        except Paused:
            has_paused = True
            raise
        finally:
            if not has_paused:
                self._committed[simulation] = committed

    def end(self, simulation: Simulation, status: Status, error: str | None = None) -> None:
        """Note that a run goes no further in this job."""
        if simulation not in self._committed:
            return
        self._note(simulation, status, error, simulation.leave(status))
        del self._committed[simulation]
        if self._size >= COMMIT_BYTES:
            self.due = 0.0

    def add(self, progress: Progress) -> None:
        """Note the end of a run that never came to have a simulation."""
        self._progress.append(replace(progress, release=RELEASE))

    def commit(self) -> None:
        """Commit all that is new. Raises `Fenced` or `StoreUnwritable`."""
        for simulation, step in self._committed.items():
            if simulation.step > step:
                self._note(simulation, "running")
        if self._progress:
            self._writer.commit(self._progress, self._states, to_batches(self._rows, self._tables))
            if self._exporter:
                self._exporter.export(self._rows)
            self._progress, self._states, self._rows, self._size = [], {}, [], 0
        age = monotonic() - self._born
        interval = max(min(age, USUAL_INTERVAL_S), age / INTERVALS_PER_AGE)
        self.due = monotonic() + min(max(interval, SHORTEST_INTERVAL_S), LONGEST_INTERVAL_S)

    def close(self) -> None:
        """Wait for the export of the committed spans."""
        if self._exporter:
            self._exporter.close()

    def _note(
        self, simulation: Simulation, status: Status, error: str | None = None, cut: bool = False
    ) -> None:
        run, recorder = simulation.run, simulation.recorder
        self._progress.append(
            Progress(
                run_id=run.run_id,
                history=run.history,
                status=status,
                start=self._committed[simulation],
                step=simulation.step,
                code=run.condition.code,
                digest=recorder.digest.hex() if status == "done" else None,
                error=error,
                metrics={
                    str(name): value if value is None or math.isfinite(value) else str(value)
                    for name, value in simulation.final_metrics.items()
                },
                usage=recorder.usage,
                unfinished_step=cut,
                counts=simulation.counts,
                release=simulation.release,
                has_turnover=recorder.has_turnover,
            )
        )
        if status in ("running", "paused") and simulation.checkpoint:
            self._states[run.run_id] = simulation.checkpoint
        rows, size = simulation.take_rows()
        self._rows.append(rows)
        self._size += size
        self._committed[simulation] = simulation.step
