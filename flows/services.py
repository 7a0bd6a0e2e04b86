"""Runs a sweep's flow, on the user's Prefect and Ray, those of `simsweep up`, or its own."""

import contextlib
import os
import re
import threading
from collections.abc import Iterator
from urllib.parse import urlsplit
from uuid import UUID

import httpx

from flows import proxies, service_discovery
from flows.server import EmbeddedPrefect
from flows.service_discovery import Services
from sim_core import offline, process_tuning
from sim_core.child_process import JOINED_FLOW_RUN
from sim_core.cluster.attempts import RayAttempts
from sim_core.cluster.embedded import EmbeddedRay
from sim_core.cluster.jobs_api import Cluster
from sim_core.cluster.persistent import PersistentRay
from sim_core.errors import InputError, ServiceError, SimsweepError
from sim_core.sweep.coordinator import SweepCoordinator
from sim_core.sweep.permit_scheduler import AGAIN, Halt
from tasks.live_sweeps import LiveSweep, live_sweeps

FLOW_RUNS = 3

# The command has its own messages. Prefect's still reach its server.
_QUIET = {
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_INTERNAL_LEVEL": "CRITICAL",
    "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": "false",
}


def find_services(sweep: SweepCoordinator, cluster: Cluster | None) -> Services | None:
    """Return the services of `simsweep up`, if this command needs them and can use them."""
    try:
        services = service_discovery.find()
    except InputError as error:
        sweep.notice(str(error))
        return None
    if cluster and _users_prefect(services):
        return None
    if services and services.installation != service_discovery.installation():
        sweep.notice(f"`simsweep up` runs another installation, {services.installation}.")
    elif services and not services.answer():
        sweep.notice(f"The Prefect of `simsweep up` does not answer at {services.prefect.url}.")
    else:
        return services
    return None


def connect() -> Services | None:
    """Point Prefect, yet to be imported, at the server for schedules. None means the user's own."""
    _prepare()
    services = service_discovery.find()
    if address := _users_prefect(services):
        _check_prefect(address)
        return None
    if not services:
        raise InputError(
            "Schedules need a Prefect server that keeps running. Start one with `simsweep up`, "
            "or name your own in PREFECT_API_URL."
        )
    if not services.answer():
        raise ServiceError(
            f"The Prefect of `simsweep up` does not answer at {services.prefect.url}."
        )
    _point_at(services.settings)
    return services


def run_with_prefect(
    sweep: SweepCoordinator, cluster: Cluster | None, services: Services | None, notices: list[str]
) -> None:
    """Run all that is left of `sweep`. It sets Prefect's variables, so call it once per process.

    What is added to `notices` goes to the flow run's log.
    """
    _prepare()
    with contextlib.ExitStack() as stack:
        server = None
        if services:
            stack.enter_context(_minding(sweep))
        if not (address := _users_prefect(services)) and not services:
            server = stack.enter_context(contextlib.closing(EmbeddedPrefect()))
        if cluster is None:  # First, so that its jobs get the user's own settings for proxies.
            cluster = stack.enter_context(contextlib.closing(_ray(sweep, services)))
        if address:
            _check_prefect(address)
        elif ours := server or services:
            _point_at(ours.settings)
        packs = sweep.packs()
        attempts = stack.enter_context(contextlib.closing(RayAttempts(sweep, cluster)))
        for pack in packs[: sweep.options.workers]:  # They need not wait while Prefect loads.
            attempts.start(pack)
        with process_tuning.importing():
            import flows.sweep  # noqa: F401  (seconds of work, done while the services start)
        try:
            if server:
                server.wait_until_up(lambda: sweep.interrupted)
        except ServiceError as error:
            sweep.stop(Halt("broken", str(error)))  # Now, or the first jobs would go on spending.
            raise
        if not sweep.interrupted:
            _run_flow(LiveSweep(sweep, cluster, attempts, {p.number: p for p in packs}, notices))


def _ray(sweep: SweepCoordinator, services: Services | None) -> Cluster:
    if not services:
        return EmbeddedRay(sweep.options.workers, jobs_only=True)
    return PersistentRay(
        services.ray_address, services.ray_token, services.variables, service_discovery.is_kept
    )


@contextlib.contextmanager
def _minding(sweep: SweepCoordinator) -> Iterator[None]:
    """Show `down` that the sweep is running, and stop it in order if the services are going."""
    over = threading.Event()

    def watch() -> None:
        while not over.wait(0.25):
            if service_discovery.read_posted(service_discovery.record()) is None:
                said = f"The services of `simsweep up` were stopped. Nothing is lost: {AGAIN}"
                sweep.stop(Halt("interrupted" if service_discovery.is_kept() else "broken", said))
                return

    watcher = threading.Thread(target=watch)
    with service_discovery.using(str(sweep.folder.root)):
        watcher.start()
        try:
            yield
        finally:
            over.set()
            watcher.join()


def _run_flow(live: LiveSweep) -> None:
    from prefect import tags
    from prefect.task_runners import ThreadPoolTaskRunner

    from flows import records
    from flows.sweep import finish_sweep, run_within

    sweep = live.sweep
    tag = records.folder_tag(sweep.folder)
    configured = finish_sweep.with_options(
        # Prefect reads braces in a name as a template.
        flow_run_name=re.sub(r"[^\w .,=-]+", "-", sweep.plan.name)[:100],
        task_runner=ThreadPoolTaskRunner(max_workers=sweep.options.workers),
    )
    parameters = (sweep.plan.name, str(sweep.folder.root))
    for _ in range(FLOW_RUNS):
        live_sweeps[parameters[1]] = live
        try:
            records.mark_crashed(tag=tag)
            if joined := os.environ.get(JOINED_FLOW_RUN):
                flow_run: UUID | None = UUID(joined)
                state = run_within(UUID(joined), configured, *parameters)
            else:
                with tags(tag):
                    state = configured(*parameters, return_state=True)
                flow_run = state.state_details.flow_run_id
            if isinstance(state.data, Exception):
                raise state.data
            if flow_run:
                records.flush(flow_run)
            if not any(map(sweep.left_in, sweep.packs())):
                return
            problem = str(state.message)
        except SimsweepError:
            raise
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
        if not (any(map(sweep.left_in, sweep.packs())) or live.next_round()):
            sweep.notice(
                f"Prefect's record of this sweep is incomplete ({problem}). The results are whole."
            )
            return
        sweep.notice(f"The Prefect flow broke off ({problem}). Another continues it.")
    raise ServiceError(f"Prefect keeps failing. Mend that or add --engine local, and {AGAIN}")


def _users_prefect(services: Services | None) -> str | None:
    address = os.environ.get("PREFECT_API_URL")
    return None if services and address == services.settings["PREFECT_API_URL"] else address


def _prepare() -> None:
    offline.apply()
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)


def _point_at(settings: dict[str, str]) -> None:
    for name in ("PREFECT_PROFILE", "PREFECT_API_KEY"):
        os.environ.pop(name, None)
    os.environ.update(settings | proxies.exemption(settings["PREFECT_API_URL"]))


def _check_prefect(address: str) -> None:
    """Try the user's server with Prefect's own client, which has their settings for TLS."""
    os.environ.update(proxies.exemption(address))
    try:
        from prefect.client.orchestration import get_client
        from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

        with (
            temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}),
            get_client({"timeout": 5}, sync_client=True) as client,
        ):
            problem = client.api_healthcheck()
    except (OSError, ImportError, ValueError, httpx.InvalidURL) as error:
        problem = error
    if problem is None or isinstance(problem, httpx.HTTPStatusError):
        return
    advice = "Unset the variable to use simsweep's own."
    if isinstance(problem, OSError) or "CERTIFICATE" in str(problem):
        advice = (
            "For a private certificate, name its authority's file in PREFECT_API_SSL_CERT_FILE."
        )
    elif "proxy" in str(problem).lower():
        advice = "Add its host to NO_PROXY, or name an HTTP proxy."
        problem = ValueError("the environment's proxy cannot be used")  # It may hold a password.
    where = urlsplit(address).netloc.rpartition("@")[2] or address
    raise InputError(
        f"No Prefect server answers at {where}, which PREFECT_API_URL names ({problem}). {advice}"
    )
