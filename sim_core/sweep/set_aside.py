"""Sets aside the runs whose own requests keep failing, so that they hold up no others."""

from collections import Counter
from collections.abc import Iterable

from sim_core.errors import brief
from sim_core.experiment.spec import Run

# A condition that has had a run set aside gets this many tries per request, and no patience.
TRIES_WHEN_SUSPECT = 3
# After so many runs in a row, with no reply between, a condition's other runs are not tried.
MOST_OF_CONDITION = 10
# After so many in a row, whatever their conditions, it is the server that is failing.
MOST_IN_A_ROW = 200
MOST_NAMED = 5


class SetAside:
    """Must be told of a run before its first request. Other threads only do that, and read."""

    def __init__(self) -> None:
        self._named: dict[str, str] = {}  # Each run's condition, in words.
        self._failing_since: dict[str, float] = {}
        self._runs: set[str] = set()
        self._in_a_row: Counter[str] = Counter()
        self._conditions: dict[str, None] = {}
        self._streak = 0
        self._said = ""

    def __contains__(self, run_id: str) -> bool:
        return bool(self._runs) and (
            run_id in self._runs or self._in_a_row[self._condition_of(run_id)] >= MOST_OF_CONDITION
        )

    def __bool__(self) -> bool:
        return bool(self._runs)

    @property
    def is_outage(self) -> bool:
        """Whether so many runs have failed in a row that their requests cannot be the cause."""
        return self._streak >= MOST_IN_A_ROW

    def expect_runs(self, runs: Iterable[Run]) -> None:
        """Take note of the conditions of those of `runs` that call a model."""
        for run in (run for run in runs if run.condition.spec.models):
            arm = run.condition.arm
            self._named[run.run_id] = run.condition.label + f" (arm {arm})" * bool(arm)

    def expect_questions(self, asking: Run) -> None:
        """Take note of questions that the command asks. Together they count as one condition."""
        self._named[asking.run_id] = "(a judge's or an audit's questions)"

    def answered(self, run_id: str) -> None:
        """Note that a run has had a reply."""
        self._failing_since.pop(run_id, None)
        if self._runs and run_id not in self._runs:
            self._streak = self._in_a_row[self._condition_of(run_id)] = 0

    def failed(self, run_id: str, tries: int, patience: float, now: float, said: str) -> None:
        """Note that a request has failed `tries` times, and set its run aside if that is enough."""
        since, condition = self._failing_since.setdefault(run_id, now), self._condition_of(run_id)
        is_suspect = condition in self._conditions and tries >= TRIES_WHEN_SUSPECT
        if run_id not in self._runs and (is_suspect or now - since >= patience):
            self._runs.add(run_id)
            self._in_a_row[condition] += 1
            self._conditions[condition] = None
            self._streak, self._said = self._streak + 1, said

    def explanation(self) -> str:
        """Return which conditions had runs set aside, and why."""
        names = [brief(name, 200) for name in self._conditions]
        more = f" and {len(names) - MOST_NAMED:,} more" * (len(names) > MOST_NAMED)
        return (
            f"{self._said} That stopped runs of the condition{'s' * (len(names) > 1)} "
            f"{', '.join(names[:MOST_NAMED])}{more}. Unless the server was down, it fails on "
            "their prompts. When that is mended,"
        )

    def _condition_of(self, run_id: str) -> str:
        return self._named.get(run_id, "")
