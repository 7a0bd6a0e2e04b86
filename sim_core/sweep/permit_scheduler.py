"""Decides which of the jobs' requests may be sent, and when the sweep must stop sending any."""

import asyncio
import contextlib
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sim_core.errors import StoreUnwritable
from sim_core.llm.permits import PermitRequest, RequestOutcome
from sim_core.sweep.budget import BudgetAccount
from sim_core.sweep.limiter import ModelLimiter
from sim_core.sweep.reported_models import ReportedModels
from sim_core.sweep.set_aside import SetAside

AGAIN = "run the same command to continue."


class Halt(NamedTuple):
    """Why a sweep stopped short.

    When it is `paused` or `refused` by a provider, the runs that call no model go on. When it is
    `interrupted`, or `broken` by a full disk or a lost service, no job starts.
    """

    kind: Literal["interrupted", "broken", "paused", "refused"]
    message: str


@dataclass(eq=False)
class Permit:
    """A request, and the function that gives its job the verdict."""

    request: PermitRequest
    answer: Callable[[bool], None]
    granted_at: float | None = None
    withdrawn: bool = False


class PermitScheduler:
    """Lives in one event loop. Other threads only read `halt`, `replies` and `cost_usd`."""

    def __init__(
        self,
        limiters: dict[str, ModelLimiter],
        budget: BudgetAccount,
        reported: ReportedModels,
        set_aside: SetAside,
        notice: Callable[[str], None],
    ) -> None:
        self._reported = reported
        self._set_aside = set_aside
        self._limiters = limiters
        self._budget = budget
        self._notice = notice
        self._queues: dict[str, deque[Permit]] = {key: deque() for key in limiters}
        self._backing_off: set[Permit] = set()
        # A run is admitted only if the budget looks like lasting it and those admitted before.
        self._applicants: dict[str, list[Permit]] = {}
        self._claims: dict[str, tuple[int, float]] = {}
        self._claimed_calls, self._claimed_usd = 0, 0.0
        self._timer: asyncio.Handle | None = None
        self._troubled: set[str] = set()
        self.halt: Halt | None = None
        self.replies = 0
        self.cost_usd: float | None = 0.0

    def add(self, key: str, limiter: ModelLimiter) -> None:
        """Take up a model's limits, unless they are known."""
        self._limiters.setdefault(key, limiter)
        self._queues.setdefault(key, deque())

    def ask(self, permit: Permit) -> None:
        """Queue a request. Its verdict comes later, and always comes."""
        request, loop = permit.request, asyncio.get_running_loop()
        if request.reported is not None:
            permit.answer(self._admits(request.model, request.reported))
        elif self.halt or request.run_id in self._set_aside:
            permit.answer(False)
        elif request.delay:
            # The last try falls where patience ends.
            delay = min(
                request.delay, self._limiters[request.limiter].patience_left(request, loop.time())
            )
            self._backing_off.add(permit)
            loop.call_later(delay, self._end_backoff, permit)
        else:
            self._enqueue(permit)

    def settle(self, permit: Permit, outcome: RequestOutcome | None) -> None:
        """End a permit. With no `outcome` it was cut short, and its reservation stays spent."""
        request, now = permit.request, asyncio.get_running_loop().time()
        limiter = self._limiters[request.limiter]
        permit.withdrawn = True
        if permit.granted_at is not None:
            limiter.leave(request, outcome, permit.granted_at, now)
            self._budget.settle(request, outcome)
            if outcome:
                self._react(limiter, request, outcome, now)
        self._review_soon()

    def end_run(self, run_id: str) -> None:
        """Release the budget that was set aside for a run, and forget its waiting requests."""
        self._claim(run_id, 0, 0.0)
        del self._claims[run_id]
        self._applicants.pop(run_id, None)
        self._backing_off = {p for p in self._backing_off if p.request.run_id != run_id}
        self._review_soon()

    def close(self, halt: Halt) -> None:
        """Refuse every request from now on."""
        urgency = ("paused", "refused", "broken", "interrupted").index
        if self.halt is None or urgency(halt.kind) > urgency(self.halt.kind):
            self.halt = halt
        lines: list[deque[Permit] | list[Permit] | set[Permit]] = [self._backing_off]
        for waiting in (*lines, *self._queues.values(), *self._applicants.values()):
            for permit in waiting:
                permit.answer(False)
            waiting.clear()

    def _admits(self, model: str, reported: str) -> bool:
        try:
            if self._reported.admits(model, reported):
                return True
            self.close(Halt("refused", self._reported.question()))
        except StoreUnwritable as error:
            self.close(Halt("broken", str(error)))
        return False

    def _after_passing_fault(
        self, limiter: ModelLimiter, request: PermitRequest, outcome: RequestOutcome, now: float
    ) -> None:
        where, patience = f"models.{limiter.name}", limiter.model.patience_s
        is_over = limiter.patience_left(request, now) <= 0
        wait = f" It asks to wait {outcome.retry_after:g} s." if outcome.retry_after else ""
        said = (
            f"{request.model} did not answer within the {patience:g} s of {where}.patience "
            f"({outcome.message}).{wait}"
        )
        # A server that takes a request and fails on it may be failing on that request alone.
        if outcome.fault == "outage" and outcome.sent and not outcome.retry_after:
            tries = request.failures + 1
            self._set_aside.failed(request.run_id, tries, 0 if is_over else patience, now, said)
            is_over = self._set_aside.is_outage
        if is_over:
            self.close(Halt("paused", f"{said} When it is back, {AGAIN}"))
        elif where not in self._troubled and not self.halt:
            self._troubled.add(where)
            self._notice(f"{request.model}: {outcome.message}. Retrying, for up to its patience.")

    def _react(
        self, limiter: ModelLimiter, request: PermitRequest, outcome: RequestOutcome, now: float
    ) -> None:
        where, said = f"models.{limiter.name}", outcome.message
        match outcome.fault:
            case None:
                self.replies += 1
                unknown = self.cost_usd is None or outcome.usd is None
                self.cost_usd = None if unknown else (self.cost_usd or 0) + (outcome.usd or 0)
                self._set_aside.answered(request.run_id)
            case "busy" | "outage":
                self._after_passing_fault(limiter, request, outcome, now)
            case "timeout":
                is_bounded = limiter.model.max_tokens is not None and request.usd > 0
                self._budget.count_timeout(request.usd if is_bounded else None)
                self._after_passing_fault(limiter, request, outcome, now)
            case "no_schema":
                self._notice(
                    f"{request.model} takes no JSON schema, so only the prompt asks for JSON."
                )
            case "credit":
                self.close(
                    Halt("paused", f"{where} is out of credit ({said}). Add some, and {AGAIN}")
                )
            case "quota":
                spent = f"{where} has spent its daily quota ({said})."
                self.close(Halt("paused", f"{spent} When that is renewed, {AGAIN}"))
            case "account":
                refused = f"The provider of {where} refuses the account ({said})."
                self.close(Halt("paused", f"{refused} When that is settled, {AGAIN}"))
            case "unsaved":
                self.close(Halt("broken", said))
            case "key":
                source = limiter.model.api_key_env
                fix = f"Check the key in {source}." if source else "Name its key with api_key_env."
                self.close(
                    Halt("refused", f"{where}: the API key is wrong or missing. {fix} {said}")
                )
            case "unknown_model":
                message = (
                    f"{where}: the model {request.model!r} was not found. Check `model` (as "
                    f"PROVIDER/NAME, with openai/ for a server of your own) and `api_base`. {said}"
                )
                self.close(Halt("refused", message))
            case "settings":
                fix = "If it takes no JSON schema, set response_schema: false; if no tools, "
                fix += "tool_mode: json."
                if "temperature" in said and limiter.model.temperature is not None:
                    fix = f"Remove {where}.temperature, which most thinking models do not take."
                rejects = f"{where}: {request.model} rejects the request. {said}"
                self.close(Halt("refused", f"{rejects} {fix}"))

    def _end_backoff(self, permit: Permit) -> None:
        with contextlib.suppress(KeyError):
            self._backing_off.remove(permit)
            self._enqueue(permit)

    def _enqueue(self, permit: Permit) -> None:
        request = permit.request
        if permit.withdrawn:
            return
        if request.run_id not in self._claims:
            self._applicants.setdefault(request.run_id, []).append(permit)
        elif request.delay:
            self._queues[request.limiter].appendleft(permit)  # Its whole step waits for it.
        else:
            self._queues[request.limiter].append(permit)
        self._review_soon()

    def _claim(self, run_id: str, calls: int, usd_each: float) -> None:
        before_calls, before_usd = self._claims.get(run_id, (0, 0.0))
        self._claimed_calls += calls - before_calls
        self._claimed_usd += calls * usd_each - before_calls * before_usd
        self._claims[run_id] = (calls, usd_each)

    def _review_soon(self) -> None:
        if self._timer is None or isinstance(self._timer, asyncio.TimerHandle):
            if self._timer:
                self._timer.cancel()
            self._timer = asyncio.get_running_loop().call_soon(self._review)

    def _review(self) -> None:
        self._timer = None
        if self.halt:
            return
        self._admit()
        loop, granted = asyncio.get_running_loop(), []
        now, wake, short = loop.time(), math.inf, False
        for key, queue in self._queues.items():
            limiter = self._limiters[key]
            while queue and limiter.has_room:
                request = queue[0].request
                if queue[0].withdrawn or request.run_id not in self._claims:  # Or it has ended.
                    queue.popleft()
                elif not self._budget.covers(request, is_alone=self._is_idle()):
                    short = True
                    break
                elif limiter.opens_at > now:
                    wake = min(wake, limiter.opens_at)
                    break
                else:
                    granted.append(self._grant(queue.popleft(), limiter, now))
        try:
            self._budget.secure()
        except StoreUnwritable as error:
            self.close(Halt("broken", str(error)))
        for permit in granted:
            if self.halt:
                self.settle(permit, RequestOutcome(0, 0.0, sent=False, fault="rejected"))
            permit.answer(not self.halt)
        # While anything is in flight, part of its reservation may yet come back.
        if short and self._is_idle():
            self.close(Halt("paused", f"{self._budget.why_not()}, and {AGAIN}"))
        elif wake < math.inf and self._timer is None:
            self._timer = loop.call_at(wake, self._review)

    def _is_idle(self) -> bool:
        return not any(limiter.in_flight for limiter in self._limiters.values())

    def _grant(self, permit: Permit, limiter: ModelLimiter, now: float) -> Permit:
        request = permit.request
        limiter.enter(request, now)
        self._budget.reserve(request)
        claimed = min(self._claims[request.run_id][0], request.calls_left)
        self._claim(request.run_id, max(claimed - (not request.delay), 0), request.usd)
        permit.granted_at = now
        return permit

    def _admit(self) -> None:
        while self._applicants:
            run_id, permits = next(iter(self._applicants.items()))
            first = permits[0].request
            calls = self._claimed_calls + first.calls_left
            usd = self._claimed_usd + first.calls_left * first.usd
            if self._claims and not self._budget.expects_to_cover(calls, usd):
                return
            del self._applicants[run_id]
            self._claim(run_id, first.calls_left, first.usd)
            for permit in permits:
                self._queues[permit.request.limiter].append(permit)
