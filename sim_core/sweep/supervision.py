"""Sees one attempt at a pack through, on either engine, and judges its death if it dies."""

import os
import re
import time
from collections.abc import Callable
from typing import Protocol

from sim_core.errors import StoreUnwritable
from sim_core.experiment.spec import Run
from sim_core.job.runner import GRACE_S
from sim_core.llm.keys import redact
from sim_core.sweep.coordinator import SweepCoordinator
from sim_core.sweep.job_server import JobConnection
from sim_core.sweep.packing import Pack
from sim_core.sweep.permit_scheduler import AGAIN, Halt

POLL_S = 0.25
ASK_S = 2.0  # How often a silent job is asked after, once it has had its time to start.
STRIKES = 3
SLOW_START = 10  # How many times longer a job may take to start than it may then be silent.
FRUITLESS_ATTEMPTS = 6


class Job(Protocol):
    """A process, or a Ray job, that is carrying out an attempt."""

    def is_alive(self) -> bool:
        """Return whether it is running, or yet to start."""

    def is_queued(self) -> bool:
        """Return whether it has had no core yet, which is no fault of its runs."""

    def finish(self) -> None:
        """Let it go, after it has ended its attempt in order."""

    def kill(self) -> str:
        """End it, and return what is known of why it failed."""


class JobDied(Exception):
    """A job died with runs left. Another attempt continues them from their checkpoints."""


def attempt_pack(sweep: SweepCoordinator, pack: Pack, start: Callable[[str], Job]) -> None:
    """Run one job for what is left of `pack`. `start` is given the attempt's name."""
    try:
        if not (runs := sweep.left_in(pack)):
            return
        before = _standing(sweep, runs)
        attempt = sweep.begin(runs, watched=pack.attempts > 0)
        pack.attempts += 1
        try:
            job = start(attempt.name)
            silent = _watch(sweep, pack, attempt.line, job)
            if attempt.line.bye:
                job.finish()
                return
            never_started = attempt.line.connection is None and job.is_queued()
            diagnosis = job.kill()
        finally:
            sweep.end(attempt)
        if not (runs := sweep.left_in(pack)):
            return
        if silent:
            pack.silences += 1
            diagnosis = "it stopped responding"
        blamed = not silent and _blame(sweep, pack, runs, attempt.line, diagnosis)
        got_somewhere = blamed or _standing(sweep, runs) != before
        pack.fruitless = 0 if got_somewhere else pack.fruitless + (not never_started)
        if attempt.line.connection is None:
            _after_false_start(sweep, pack, diagnosis)
        elif pack.fruitless >= FRUITLESS_ATTEMPTS:
            sweep.fail(runs, f"Its job died {pack.fruitless} times with no progress: {diagnosis}")
    except StoreUnwritable as error:
        sweep.stop(Halt("broken", str(error)))
        return
    if sweep.left_in(pack):
        raise JobDied(f"The job of pack {pack.number} died: {_last_line(diagnosis)}")


def _after_false_start(sweep: SweepCoordinator, pack: Pack, diagnosis: str) -> None:
    """Give the trouble time to pass, or stop the sweep. A job that never called fails no run."""
    if pack.fruitless >= FRUITLESS_ATTEMPTS:
        said = f"{pack.fruitless} jobs in a row did not start: {_last_line(diagnosis)}."
        sweep.stop(Halt("broken", f"{said} Mend that, and {AGAIN}"))
    for _ in range(2**pack.fruitless - 1):
        if not sweep.halt:
            time.sleep(POLL_S)


def _last_line(diagnosis: str) -> str:
    return redact(diagnosis.strip().rpartition("\n")[2].rstrip("."))


def _standing(sweep: SweepCoordinator, runs: list[Run]) -> tuple[int, int, int]:
    """Return something that changes whenever a job gets anywhere."""
    replies = sweep.tally().calls if runs[0].condition.spec.models else 0
    return len(runs), sum(map(sweep.step_of, runs)), replies


def _watch(sweep: SweepCoordinator, pack: Pack, line: JobConnection, job: Job) -> bool:
    """Wait until the job is over or must be given up. Return whether it went silent."""
    # A plug-in that holds the interpreter for long looks the same, so each try gets longer.
    allowed = float(os.environ.get("SIMSWEEP_SILENCE_S", 30)) * 2**pack.silences
    heard, silence, queued, deadline = 0, 0.0, 0.0, None
    while not line.over.wait(POLL_S):
        # A job that talks is alive. Asking after hundreds at every poll would swamp Ray.
        starting = line.connection is None and silence < 3 * ASK_S
        if (starting or silence % ASK_S == ASK_S - POLL_S) and not job.is_alive():
            line.over.wait(1.0 if line.connection else 0)  # For its last words.
            break
        if sweep.interrupted:
            deadline = deadline or time.monotonic() + GRACE_S + 3
            if line.connection is None or time.monotonic() > deadline:
                break
        # Counted in polls, not by the clock, so that a suspended laptop condemns nobody.
        silence = silence + POLL_S if line.heard == heard else 0.0
        heard = line.heard
        if line.connection is None and job.is_queued():
            queued = silence
        if line.connection is None and silence > 3 * allowed:
            sweep.notice("A job is slow to start. The cluster may have no core free for it.")
        computing = (sweep.plan.run_timeout or 0) if line.computing else 0
        if silence > (allowed + computing if heard else queued + SLOW_START * allowed):
            return True
    return False


def _blame(
    sweep: SweepCoordinator, pack: Pack, runs: list[Run], line: JobConnection, diagnosis: str
) -> bool:
    """Fail the run that was computing, if the death was its doing. Return whether it was."""
    suspect = next((run for run in runs if run.run_id == line.computing), None)
    if suspect is None:
        return False
    words = "\n".join(line.last_words).strip()
    if timeout := re.search(r"Timeout \(.*?\)!", words):
        # Every thread is listed, and the main one, which runs the steps, comes last.
        stack = "Stack" + words[timeout.end() :].rpartition("Thread 0x")[2].lstrip(
            "0123456789abcdef"
        )
        error = f"{stack}\nThe run exceeded its run_timeout of {sweep.plan.run_timeout:g} s."
    elif crash := re.search(r"Fatal Python error: (.*)", words):
        error = f"{words.partition('Extension modules')[0]}The run crashed its process: {crash[1]}."
    else:
        # Anything may kill a process once. Dying in the same place again and again is the run.
        place = (suspect.run_id, sweep.step_of(suspect))
        pack.strikes[place] += 1
        if pack.strikes[place] < STRIKES:
            return False
        error = (
            f"{diagnosis}\nIts process died {STRIKES} times while this run was computing. A "
            "plug-in may be exiting, or running out of memory."
        )
    sweep.fail([suspect], error)
    return True
