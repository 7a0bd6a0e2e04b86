"""Runs a sweep's flow, with whichever of Prefect and Ray the user has not brought."""

import contextlib
import os
import re
from urllib.parse import urlsplit

import httpx

from flows.server import EmbeddedPrefect
from sim_core import offline
from sim_core.cluster.embedded import EmbeddedRay
from sim_core.cluster.jobs_api import Cluster
from sim_core.errors import InputError, ServiceError, SimsweepError
from sim_core.sweep.grants import AGAIN
from sim_core.sweep.owner import Sweep

FLOW_RUNS = 3

# The command has its own messages. Prefect's still reach its server.
_QUIET = {
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_INTERNAL_LEVEL": "CRITICAL",
    "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": "false",
}


def run_with_prefect(sweep: Sweep, cluster: Cluster | None) -> None:
    """Run all that is left of `sweep`. It sets Prefect's variables, so call it once per process."""
    offline.apply()
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    with contextlib.ExitStack() as stack:
        server = None
        if address := os.environ.get("PREFECT_API_URL"):
            _check_prefect(address)
        else:
            server = stack.enter_context(contextlib.closing(EmbeddedPrefect()))
        if cluster is None:
            cluster = stack.enter_context(contextlib.closing(EmbeddedRay(sweep.options.workers)))
        if server:
            for name in ("PREFECT_PROFILE", "PREFECT_API_KEY"):
                os.environ.pop(name, None)
            os.environ.update(server.settings)
        import flows.sweep  # noqa: F401  (seconds of work, done while the services start)

        if server:
            server.wait_until_up(lambda: sweep.interrupted)
        if not sweep.interrupted:
            _run_flow(sweep, cluster)


def _run_flow(sweep: Sweep, cluster: Cluster) -> None:
    from prefect import tags
    from prefect.task_runners import ThreadPoolTaskRunner

    from flows import records
    from flows.sweep import sweep_flow
    from tasks.context import Context, current

    current.set(Context(sweep, cluster, {}))
    tag = records.folder_tag(sweep.folder.root)
    configured = sweep_flow.with_options(
        # Prefect reads braces in a name as a template.
        flow_run_name=re.sub(r"[^\w .,=-]+", "-", sweep.plan.name)[:100],
        task_runner=ThreadPoolTaskRunner(max_workers=sweep.options.workers),
    )
    for _ in range(FLOW_RUNS):
        try:
            records.mark_crashed(tag)
            with tags(tag):
                state = configured(sweep.plan.name, str(sweep.folder.root), return_state=True)
            if isinstance(state.data, Exception):
                raise state.data
            if flow_run := state.state_details.flow_run_id:
                records.flush(flow_run)
            if not any(map(sweep.left_in, sweep.packs())):
                return
            problem = str(state.message)
        except SimsweepError:
            raise
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
        if not any(map(sweep.left_in, sweep.packs())):
            sweep.notice(
                f"Prefect's record of this sweep is incomplete ({problem}). The results are whole."
            )
            return
        sweep.notice(f"The Prefect flow broke off ({problem}). Another continues it.")
    raise ServiceError(f"Prefect keeps failing. Mend that or add --engine local, and {AGAIN}")


def _check_prefect(address: str) -> None:
    try:
        httpx.get(f"{address.rstrip('/')}/health", timeout=5)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        where = urlsplit(address).netloc.rpartition("@")[2] or address
        raise InputError(
            f"No Prefect server answers at {where}, which PREFECT_API_URL names ({error}). "
            "Unset the variable to use an embedded one."
        ) from None
