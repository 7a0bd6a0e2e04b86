"""`simsweep run`: own the folder, run an engine in a thread, and mind the user meanwhile."""

import contextlib
import functools
import importlib
import os
import shlex
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from sim_core import offline
from sim_core.analysis.findings import Findings
from sim_core.analysis.status import summarise
from sim_core.cluster import NO_RAY, has_ray, require_ray
from sim_core.dry_run.trial import resolve_and_try
from sim_core.errors import InputError, ServiceError, StoreUnwritable, count
from sim_core.experiment.spec import Plan
from sim_core.launcher.fork_server import ForkServer
from sim_core.resolve.reading import FROM_PYTHON
from sim_core.rounds.precision import more_replicates
from sim_core.rounds.review import OutcomeReview, Rule
from sim_core.store.disk import Folder
from sim_core.store.layout import open_folder
from sim_core.store.opening import last_given, same_runs
from sim_core.sweep.capacity import default_workers
from sim_core.sweep.coordinator import SweepCoordinator, own
from sim_core.sweep.local import run_locally
from sim_core.sweep.options import LOOPBACK, Options
from sim_core.sweep.permit_scheduler import AGAIN, Halt
from sim_core.sweep.recovery import PluginChoice
from sim_core.sweep.reported_models import ModelChoice
from simsweep.cli.folders import default_out, record_source, refuse_unrelated
from simsweep.cli.options import INTERRUPTED
from simsweep.cli.output import Result, say
from simsweep.cli.pages import summary_page
from simsweep.cli.progress import showing_progress
from simsweep.reporting import report_after_run

if TYPE_CHECKING:
    from sim_core.cluster.jobs_api import Cluster

_NEEDED_AFTERWARDS = ("dask.delayed", "dask.threaded")
_EXIT_CODES = {
    "interrupted": INTERRUPTED,
    "broken": 3,
    "paused": 3,
    "refused": InputError.exit_code,
}


class RunRequest(NamedTuple):
    """The command's arguments. `for_python` says that `simsweep.run` holds its standard input."""

    file: Path
    local: bool
    out: str | None = None
    sets: Sequence[str] = ()
    sweeps: Sequence[str] = ()
    workers: int | None = None
    runs_per_job: int | None = None
    ray_address: str | None = None
    changed_plugins: PluginChoice | None = None
    changed_models: ModelChoice | None = None
    for_python: bool = False
    redo_older: bool = False
    only: Callable[[Plan], frozenset[str]] | None = None  # Chooses a pilot's runs.
    resume_only: bool = False  # Refuses to change which runs the folder has.
    server: ForkServer | None = None  # Of the local engine's workers, if it is started already.


def run_sweep(request: RunRequest) -> Result:
    """Run or resume a sweep, leave its tables up to date, and return its summary."""
    begin(request)
    plan, notices = resolve_and_try(request.file, request.sets, request.sweeps)
    for notice in notices:
        say(notice)
    folder = open_folder(default_out(request.file) if request.out is None else request.out)
    # With `until`, the folder may have come further than the first round.
    whole = replace(plan, replicates=plan.until.most) if plan.until else plan
    if request.out is None:
        refuse_unrelated(folder, request.file, whole)
    if request.resume_only and not ((given := last_given(folder)) and _is_same(given.plan, plan)):
        raise InputError(f"The experiment has changed since {folder.root} was begun.")
    rule = functools.partial(more_replicates, notice=say) if plan.until else None
    return result_of(carry_out(request, folder, plan, notices, rule), request.for_python)


def begin(request: RunRequest) -> None:
    """Prepare this process, before the experiment is read."""
    offline.apply()
    if request.for_python:
        threading.Thread(target=_interrupt_when_input_ends, daemon=True).start()


def carry_out(
    request: RunRequest,
    folder: Folder,
    plan: Plan,
    notices: list[str],
    rule: Rule | None,
    conclude: Callable[[SweepCoordinator], None] | None = None,
) -> SweepCoordinator:
    """Do the plan's runs and those that `rule` adds, and return the closed coordinator.

    `conclude` is called once they are judged, before the tables are written.
    """

    def notify(text: str) -> None:
        say(text)
        notices.append(text)

    if not (request.local or request.ray_address or has_ray()):
        notify(f"{NO_RAY} The local engine takes its place.")
        request = request._replace(local=True)
    cluster = _given_cluster(request)
    host, is_all_here = cluster.way_back() if cluster else (LOOPBACK, True)
    options = Options(
        workers=request.workers
        or (cluster and cluster.cores)
        or default_workers(local=request.local),
        runs_per_job=request.runs_per_job,
        changed_plugins=request.changed_plugins,
        changed_models=request.changed_models,
        redo_older=request.redo_older,
        host=host,
        is_all_here=is_all_here,
        only=request.only(plan) if request.only else None,
    )
    reviewer = functools.partial(OutcomeReview, notice=notify, rule=rule)
    with own(folder, plan, options, notify, reviewer) as sweep, _interruptions() as interrupted:
        try:
            if sweep.shown is sweep.view and request.file.suffix != FROM_PYTHON:
                record_source(folder, request.file)
            _announce_hypotheses(sweep, notify)
            if plan.judges and not sweep.left:  # A round may wait for its verdicts.
                _attend(sweep, lambda _: sweep.rounds.advance(), interrupted)
            if (left := sweep.left) and not sweep.halt:
                if cluster:
                    from sim_core.cluster.preflight import inspect_nodes

                    inspect_nodes(cluster, sweep, interrupted)
                how, engine = _engine(sweep, request, cluster, notices)
                say(f"{how} for {count(left, 'run')}.")
                if any(condition.spec.models for condition in plan.conditions):
                    out = shlex.quote(str(folder.root))
                    say(f"To read the replies as they come: simsweep view {out}")
                _attend(sweep, engine, interrupted)
            if plan.judges:
                _attend(sweep, lambda _: sweep.rounds.judge(), interrupted)
        except (ServiceError, StoreUnwritable) as error:
            sweep.stop(Halt("broken", str(error)))
        try:
            if conclude:
                _attend(sweep, conclude, interrupted)
            sweep.compact()
        except StoreUnwritable as error:
            sweep.stop(Halt("broken", str(error)))
            say(f"The tables are not up to date. {error}")
    return sweep


def _announce_hypotheses(sweep: SweepCoordinator, notify: Callable[[str], None]) -> None:
    if (fixed := sweep.view.given.registration) and not sweep.view.catalog.states:
        notify(f"The hypotheses are fixed. To post to a registry, their hash is {fixed.hash}")


def _is_same(begun: Plan, plan: Plan) -> bool:
    is_adding = plan.until is not None and plan.until == begun.until
    return same_runs(begun, replace(plan, replicates=begun.replicates) if is_adding else plan)


def result_of(sweep: SweepCoordinator, for_python: bool) -> Result:
    """Write the report of a sweep that has ended, and return its summary."""
    summary, halt = summarise(sweep.folder, sweep.view), sweep.halt
    code = _EXIT_CODES[halt.kind] if halt else int(summary.runs["done"] < summary.runs["total"])
    findings = Findings(sweep.folder, sweep.view)
    data = summary.as_json() | findings.as_json() | {"new_model_calls": sweep.tally().calls}
    if halt:
        data |= {"stopped_because": halt.message, "error": halt.message}
    elif summary.failures:
        cause, hit, _ = summary.failures[0]
        say(f"{count(summary.runs['failed'], 'run')} failed, {hit:,} of them with: {cause}")
    report = None
    # Ctrl-C should end the command soon, and a refused sweep has nothing new to show.
    if code not in (INTERRUPTED, InputError.exit_code):
        report = report_after_run(sweep.folder, say, None if halt else sweep.shown)
    mention = f"\n\nReport: {report}" if report else ""

    def page() -> str:
        return summary_page(summary, sweep.view, findings) + mention

    def as_json() -> dict[str, Any]:
        if report and not for_python:
            say(mention.strip())
        return data | {"report": report}

    if for_python and code != InputError.exit_code:
        say(page() + (f"\n\n{halt.message}" if halt else ""))
    return Result(as_json, page, code, halt and halt.message)


def _given_cluster(request: RunRequest) -> "Cluster | None":
    if request.ray_address is None:
        return None
    if request.local:
        raise InputError("--ray-address has no use with --engine local. Give one or the other.")
    require_ray()
    from sim_core.cluster.jobs_api import Cluster

    cluster = Cluster(request.ray_address)
    cluster.check()
    return cluster


def _engine(
    sweep: SweepCoordinator, request: RunRequest, cluster: "Cluster | None", notices: list[str]
) -> tuple[str, Callable[[SweepCoordinator], None]]:
    if request.local:
        return "Starting the local engine", lambda sweep: _run_locally(sweep, request.server)
    from flows.services import find_services, run_with_prefect

    services = find_services(sweep, cluster)
    how = "Using the services of `simsweep up`" if services else "Starting Prefect and Ray"
    how = "Using the cluster" if cluster else how
    return how, lambda sweep: run_with_prefect(sweep, cluster, services, notices)


def _run_locally(sweep: SweepCoordinator, server: ForkServer | None) -> None:
    """Run the sweep, and meanwhile import what compacts it."""
    with ThreadPoolExecutor(1) as thread:
        thread.map(importlib.import_module, _NEEDED_AFTERWARDS)
        run_locally(sweep, server)


def _attend(
    sweep: SweepCoordinator,
    engine: Callable[[SweepCoordinator], object],
    interrupted: Callable[[], bool],
) -> None:
    # In a thread, the engine (and Prefect in it) cannot take over the signals.
    with_models = bool(sweep.plan.judges) or any(c.spec.models for c in sweep.plan.conditions)
    with ThreadPoolExecutor(1) as thread, showing_progress(with_models) as show:
        working = thread.submit(engine, sweep)
        try:
            while not working.done():
                wait([working], timeout=0.1)
                if interrupted() and not sweep.interrupted:
                    sweep.stop(Halt("interrupted", f"Interrupted. Nothing is lost: {AGAIN}"))
                    say("Stopping, once the replies in flight are in. Ctrl-C again quits at once.")
                show(sweep.tally())
        except BaseException:
            sweep.stop(Halt("interrupted", "The command failed."))
            raise
        working.result()


@contextlib.contextmanager
def _interruptions() -> Iterator[Callable[[], bool]]:
    """Give a function that says whether a signal came. A second Ctrl-C ends the process."""
    received: list[int] = []

    def handle(number: int, frame: object) -> None:
        if number == signal.SIGINT and received:
            os._exit(INTERRUPTED)  # As safe as a kill: all that counts is committed.
        received.append(number)

    signals = [signal.SIGINT, signal.SIGTERM]
    signals += [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
    before = {number: signal.signal(number, handle) for number in signals}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _interrupt_when_input_ends() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
