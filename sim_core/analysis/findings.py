"""What a summary says of surveys, hypotheses and losses. Without them, it imports no statistics."""

import contextlib
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sim_core.analysis.status import ConditionMeans
from sim_core.errors import InputError
from sim_core.store.disk import Folder
from sim_core.store.view import View

if TYPE_CHECKING:
    from sim_core.analysis.comparison import Comparison
    from sim_core.analysis.hypotheses import Tested
    from sim_core.analysis.snapshot import Snapshot

MOST_METRICS = 8
MOST_ASSIGNED = 4


class Findings:
    """Each part is worked out when it is first used."""

    def __init__(self, folder: Folder, view: View) -> None:
        self._folder, self._view = folder, view

    @cached_property
    def hypotheses(self) -> "Tested | None":
        """The tests, if the experiment has or had hypotheses."""
        if not (self._view.given.plan.hypotheses or self._view.given.registration):
            return None
        from sim_core.analysis.hypotheses import tested

        return tested(self._snapshot)

    @cached_property
    def answers(self) -> list[list["Comparison"]]:
        """For the conditions, the arms and each assigned attribute, a comparison by question."""
        plan = self._view.given.plan
        if not any("survey" in event for c in plan.conditions for event in c.spec.events):
            return []
        from sim_core.analysis.comparison import compare
        from sim_core.analysis.respondents import assigned_in

        assigned, found = list(assigned_in(plan))[:MOST_ASSIGNED], []
        treatments = ["arm"] * any(c.arm for c in plan.conditions) + assigned
        is_swept = len({c.label for c in plan.conditions}) > 1
        for by in ["condition"] * (is_swept or not treatments) + treatments:
            found.append(own := list[Any]())
            for metric in self._snapshot.answer_metrics[:MOST_METRICS]:
                with contextlib.suppress(InputError):  # No finished run has asked it.
                    own.append(compare(self._snapshot, metric, by, power=False))
        return list(filter(None, found))

    def caveat_on_means(self, means: ConditionMeans) -> str:
        """Return a sentence on those of the means that losses could explain, if there are any."""
        if not means.have_losses:
            return ""
        from sim_core.analysis.cautions import about_means

        return about_means(self._snapshot, means.metrics, len(means.rows))

    def as_json(self) -> dict[str, Any]:
        """Return the keys that `--json` gains."""
        found: dict[str, Any] = {}
        if self.hypotheses:
            fixed = self._view.given.registration
            found["hypotheses"] = [test.as_json() for test in self.hypotheses.tests]
            found["hypotheses_hash"] = fixed and fixed.hash
        if self.answers:
            found["answers"] = [
                {"metric": one.metric, "by": one.by, "level": level, "mean": effect.mean}
                for of_factor in self.answers
                for one in of_factor
                for level, effect in zip(one.levels, one.effects, strict=True)
            ]
        return found

    @cached_property
    def _snapshot(self) -> "Snapshot":
        from sim_core.analysis.snapshot import Snapshot

        return Snapshot(self._folder, self._view)
