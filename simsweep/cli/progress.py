"""Shows a running sweep: a bar on a terminal, and plain lines elsewhere."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator
from datetime import timedelta

from sim_core.errors import count
from sim_core.report.wording import dollars
from sim_core.sweep.coordinator import SweepProgress
from simsweep.cli.output import say

FIRST_LINES_S = 2.0
LAST_LINES_S = 60.0
TELLING_SHARE, TELLING_S = 0.1, 15.0


class _Wording:
    """Words a tally. The time left is judged from the pace since work first moved."""

    def __init__(self, with_models: bool) -> None:
        self._with_models = with_models
        self._first: tuple[float, float] | None = None

    def counts(self, tally: SweepProgress) -> str:
        parts = [f"{tally.ended:,}/{tally.total:,} runs"]
        parts += [f"{tally.failed:,} failed"] if tally.failed else []
        if self._with_models:
            cost = "cost unknown" if tally.cost_usd is None else dollars(tally.cost_usd)
            parts += [count(tally.calls, "call"), cost]
        return ", ".join(parts)

    def time_left(self, tally: SweepProgress) -> str:
        if not tally.work or tally.work >= 1:
            return ""
        since, work_then = self._first = self._first or (time.monotonic(), tally.work)
        elapsed, gained = time.monotonic() - since, tally.work - work_then
        # The first steps are slow, as jobs start one after another, so they do not show the pace.
        if gained <= 0 or (gained < TELLING_SHARE and elapsed < TELLING_S):
            return ""
        seconds = elapsed * (1 - tally.work) / gained
        return f", about {timedelta(seconds=math.ceil(min(seconds, 1e9)))} left"


@contextlib.contextmanager
def showing_progress(with_models: bool) -> Iterator[Callable[[SweepProgress], None]]:
    """Give a function to call with each new tally."""
    with (_bar if sys.stderr.isatty() else _lines)(_Wording(with_models)) as show:
        yield show


@contextlib.contextmanager
def _bar(wording: _Wording) -> Iterator[Callable[[SweepProgress], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    text = TextColumn("{task.description}", markup=False)
    columns = (SpinnerColumn(), BarColumn(20), TimeElapsedColumn(), text)
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("", total=1)
        yield lambda tally: progress.update(
            task, completed=tally.work, description=wording.counts(tally) + wording.time_left(tally)
        )


@contextlib.contextmanager
def _lines(wording: _Wording) -> Iterator[Callable[[SweepProgress], None]]:
    start = time.monotonic()
    due, last = start, ""

    def show(tally: SweepProgress) -> None:
        nonlocal due, last
        now, text = time.monotonic(), wording.counts(tally) + wording.time_left(tally)
        if text != last and (now >= due or tally.work >= 1):
            say(text)
            due, last = now + min(max((now - start) / 10, FIRST_LINES_S), LAST_LINES_S), text

    yield show
