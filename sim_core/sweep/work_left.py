"""The runs that one command has yet to do, and how far it has come."""

from collections.abc import Iterable

from sim_core.experiment.spec import Run
from sim_core.store.records import Progress
from sim_core.store.view import View


class WorkLeft:
    """A view's unfinished runs. One that failed in an earlier command gets another try.

    With `only`, it has just the runs of those ids, and the controls of their forks. `total` also
    counts the runs that were done before.
    """

    def __init__(self, view: View, only: frozenset[str] | None) -> None:
        self.runs: dict[str, Run] = {}
        self.failed = self._found = 0
        self._shares: dict[str, float] = {}
        runs, total = view.unfinished(), len(view.runs)
        if only is not None:
            wanted = only | {run.control_id for run in view.runs if run.run_id in only}
            runs, total = [run for run in runs if run.run_id in wanted], len(wanted)
        self.add(runs, total)

    def __len__(self) -> int:
        return len(self.runs)

    @property
    def share_done(self) -> float:
        """How much of the work that this command found is done, from 0 to 1."""
        return (self._found - len(self.runs) + sum(self._shares.values())) / (self._found or 1)

    def add(self, runs: list[Run], total: int) -> None:
        """Take up further runs, which bring the sweep to `total`."""
        self.runs.update((run.run_id, run) for run in runs)
        self.total, self._found = total, self._found + len(runs)

    def note(self, news: Iterable[Progress]) -> None:
        """Take in what has been committed."""
        for progress in news:
            if progress.status in ("done", "failed"):
                self.failed += progress.status == "failed"
                self.runs.pop(progress.run_id, None)
                self._shares.pop(progress.run_id, None)
            elif run := self.runs.get(progress.run_id):
                self._shares[run.run_id] = progress.step / run.condition.spec.steps
