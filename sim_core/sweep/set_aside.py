"""Sets aside the runs whose own requests keep failing, so that they hold up no others."""

from collections import Counter
from collections.abc import Callable

from sim_core.errors import brief

# A condition that has had a run set aside gets this many tries per request, and no patience.
TRIES_WHEN_SUSPECT = 3
# After so many runs in a row, with no reply between, a condition's other runs are not tried.
MOST_OF_CONDITION = 10
# After so many in a row, whatever their conditions, it is the server that is failing.
MOST_IN_A_ROW = 200
MOST_NAMED = 5


class SetAside:
    """`condition_of` gives a run's condition in words. Other threads only read."""

    def __init__(self, condition_of: Callable[[str], str]) -> None:
        self._condition_of = condition_of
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
