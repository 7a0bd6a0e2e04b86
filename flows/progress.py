"""Shows a running sweep in Prefect's UI, and obeys the button there that cancels it."""

import contextlib
import contextvars
import threading
import time
from collections.abc import Iterator
from uuid import UUID

from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.context import FlowRunContext
from prefect.logging import get_run_logger

from sim_core.sweep.coordinator import SweepProgress
from sim_core.sweep.permit_scheduler import AGAIN, Halt
from tasks.live_sweeps import LiveSweep, live_sweeps

EVERY_S = 2.0
RAREST_LOG_S = 600.0


@contextlib.contextmanager
def reporting(out: str) -> Iterator[None]:
    """Report from a thread, so that a slow or lost server holds no job up."""
    over, reporter = threading.Event(), _Reporter(live_sweeps[out])

    def keep_reporting() -> None:
        last = False
        while not last:
            last = over.wait(EVERY_S)
            with contextlib.suppress(Exception):  # The flow itself deals with a lost server.
                reporter.report(last)

    thread = threading.Thread(target=contextvars.copy_context().run, args=[keep_reporting])
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


class _Reporter:
    def __init__(self, live: LiveSweep) -> None:
        self._live = live
        self._bar: UUID | None = None
        self._shown = self._logged = ""
        self._start = self._log_due = time.monotonic()

    def report(self, last: bool) -> None:
        live, log = self._live, get_run_logger()
        while live.notices:
            log.warning("%s", live.notices.pop(0))
        tally, now = live.sweep.tally(), time.monotonic()
        text = _wording(tally)
        if text != self._logged and (last or now >= self._log_due):
            log.info("%s", text)
            self._logged, self._log_due = text, now + min((now - self._start) / 4, RAREST_LOG_S)
        if text != self._shown:
            percent = float(int(100 * tally.work))
            if self._bar is None:
                self._bar = create_progress_artifact(percent, description=text)  # type: ignore[assignment]
            else:
                update_progress_artifact(self._bar, percent, description=text)
            self._shown = text
        if not last and _is_cancelled():
            live.sweep.stop(Halt("interrupted", f"Cancelled in Prefect. Nothing is lost: {AGAIN}"))


def _wording(tally: SweepProgress) -> str:
    parts = [f"{tally.ended:,} of {tally.total:,} runs ended"]
    parts += [f"{tally.failed:,} failed"] if tally.failed else []
    parts += [f"{tally.calls:,} model calls"] if tally.calls else []
    parts += [f"${tally.cost_usd:,.4f}"] if tally.cost_usd else []
    return f"{int(100 * tally.work)}%: {', '.join(parts)}"


def _is_cancelled() -> bool:
    context = FlowRunContext.get()
    assert context and context.flow_run
    state = context.client.read_flow_run(context.flow_run.id).state  # type: ignore[union-attr]
    return bool(state and (state.is_cancelling() or state.is_cancelled()))
