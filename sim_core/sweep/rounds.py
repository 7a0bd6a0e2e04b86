"""What a sweep does while no job runs: its batches, its judges, and the growth of its plan."""

import contextlib
from collections.abc import Iterator
from typing import Protocol

from sim_core.errors import InputError
from sim_core.experiment.spec import Plan
from sim_core.llm import keys
from sim_core.store.view import View
from sim_core.sweep.permit_scheduler import Halt


class Review(Protocol):
    """Looks at one sweep's results while no job runs. Its methods raise `InputError`."""

    grows: bool

    def judge(self) -> None:
        """Have the outcomes that are a model's verdicts judged, for the done runs."""

    def evaluated(self, view: View) -> Plan:
        """Return the view's plan, with the outcomes of its done runs."""

    def grown(self, view: View) -> Plan | None:
        """Return a plan that has further runs, or None. The same results must give the same."""


class RoundsOwner(Protocol):
    """What rounds need of the sweep."""

    plan: Plan
    view: View
    shown: View

    @property
    def halt(self) -> Halt | None:
        """Why the sweep is stopping short, or will end with runs left, if it is."""

    @property
    def stopped(self) -> bool:
        """Whether it sends no more model calls."""

    @property
    def left(self) -> int:
        """The number of runs that are still to do."""

    def as_here(self, plan: Plan) -> Plan:
        """Return a plan in the form that the view takes."""

    def extend(self, plan: Plan) -> None:
        """Take up a plan that has further runs."""

    def exchange_batches(self) -> bool:
        """See through the calls that wait for a batch, and return whether there were any."""


class Rounds:
    """Call its methods only while no job runs. They raise `StoreUnwritable`.

    `refusal` is what the review has found wrong with the experiment, if anything.
    """

    def __init__(self, owner: RoundsOwner, review: Review | None, *, may_grow: bool) -> None:
        self._owner, self._review = owner, review
        self.is_growing = bool(review and review.grows and may_grow)
        self.refusal: Halt | None = None

    def catch_up(self) -> None:
        """Take the view through the rounds that earlier commands have finished."""
        while self.is_growing and self._is_complete() and (plan := self._grown()):
            self._owner.view.take_up(self._owner.as_here(plan))

    def advance(self) -> bool:
        """Take up the runs that the results so far call for, and return whether there are any."""
        owner = self._owner
        if owner.exchange_batches() and owner.left and not owner.stopped:
            return True
        while self.is_growing and not (owner.left or owner.halt):
            self.judge()
            if not owner.halt and (plan := self._grown()):
                owner.extend(plan)
            if owner.left:
                return True
        return False

    def judge(self) -> None:
        """Have the done runs judged, unless the sweep has halted."""
        owner = self._owner
        owner.exchange_batches()
        while self._review and owner.shown is owner.view and not owner.halt:
            with self._refusing():
                self._review.judge()
            if not owner.exchange_batches():
                return

    def evaluated(self) -> Plan | None:
        """Return the plan with its outcomes, if it has any and the tables show this experiment."""
        self.judge()
        view = self._owner.view
        if self._review and self._owner.shown is view and view.given.plan.outcomes:
            with self._refusing():
                return self._review.evaluated(view)
        return None

    def _grown(self) -> Plan | None:
        assert self._review
        plan = None
        with self._refusing():
            plan = self._review.grown(self._owner.view)
        self.is_growing = plan is not None
        return plan

    def _is_complete(self) -> bool:
        view, judges = self._owner.view, self._owner.plan.judges
        verdicts = (state for outcome, _ in judges for _, state in view.judgements(outcome))
        return not view.unfinished() and all(verdicts)

    @contextlib.contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            again = "The finished runs are kept. Mend that, and run the experiment again."
            self.refusal = self.refusal or Halt("refused", f"{keys.redact(str(error))}\n{again}")
