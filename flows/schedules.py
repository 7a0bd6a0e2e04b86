"""Makes, lists, triggers and removes the Prefect deployments of the flow `tick`."""

import contextlib
import time
from collections.abc import Iterator
from datetime import UTC
from typing import Any
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import filters, objects
from prefect.client.schemas.actions import DeploymentScheduleCreate, WorkPoolCreate
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.utilities.callables import parameter_schema
from prefect.workers.process import ProcessWorker

from flows.cron import next_tick
from flows.service_discovery import POOL
from flows.tick import FLOW, FORMAT, tick
from sim_core.errors import InputError, ServiceError, brief, suggest

_PAGE = 200


def deploy(name: str, cron: str, timezone: str, parameters: dict[str, Any]) -> dict[str, Any]:
    """Make a schedule, or replace the one of this name and file, and describe it."""
    try:
        schedule = CronSchedule(cron=cron, timezone=timezone)
    except ValueError:
        raise InputError(f"--cron {brief(cron)} is a line that Prefect cannot schedule.") from None
    with _client() as client:
        earlier = _deployments(client).get(name)
        if earlier and (other := earlier.parameters.get("file")) != parameters["file"]:
            raise InputError(
                f"The schedule {name!r} runs another file, {other}. Give this one a --name, or "
                "remove that one with `simsweep undeploy`."
            )
        for variable, block in parameters["secrets"].items():
            try:
                client.read_block_document_by_name(block, "secret", include_secrets=False)
            except ObjectNotFound:
                # What was given is not shown, as it may be the key itself.
                raise InputError(
                    f"--secret {variable}: Prefect has no secret block of that name. Make one "
                    "under Blocks in its UI, and give its name here, never the key."
                ) from None
        template = ProcessWorker.get_default_base_job_template()
        with contextlib.suppress(ObjectAlreadyExists):
            client.create_work_pool(
                WorkPoolCreate(name=POOL, type=ProcessWorker.type, base_job_template=template)
            )
        made = client.create_deployment(
            client.create_flow_from_name(FLOW),
            name,
            schedules=[DeploymentScheduleCreate(schedule=schedule)],
            concurrency_limit=1,
            concurrency_options=objects.ConcurrencyOptions(
                collision_strategy=objects.ConcurrencyLimitStrategy.CANCEL_NEW
            ),
            parameters=parameters | {"version": FORMAT},
            parameter_openapi_schema=parameter_schema(tick.fn).model_dump_for_openapi(),
            entrypoint=f"{tick.fn.__module__}.{tick.fn.__name__}",
            pull_steps=[],
            work_pool_name=POOL,
            paused=False,
        )
        return _describe(client, client.read_deployment(made)) | {"replaced": bool(earlier)}


def listed() -> list[dict[str, Any]]:
    """Describe every schedule."""
    with _client() as client:
        return [_describe(client, found) for _, found in sorted(_deployments(client).items())]


def trigger(name: str, wait: bool) -> dict[str, Any]:
    """Ask for a tick now, and describe it: at once, or when it has ended."""
    with _client() as client:
        found = _named(client, name)
        if _ticks(client, found.id, ["PENDING", "RUNNING"]):
            raise InputError(f"A tick of {name!r} is running, and ticks never overlap.")
        run = client.create_flow_run_from_deployment(found.id)
        while wait and not (run.state and run.state.is_final()):
            time.sleep(0.5)
            run = client.read_flow_run(run.id)
        return {"name": name} | _describe_tick(run)


def undeploy(name: str) -> dict[str, Any]:
    """Remove a schedule, and describe it as it was."""
    with _client() as client:
        found = _named(client, name)
        described = _describe(client, found)
        client.delete_deployment(found.id)
        return described


def has_worker() -> bool:
    """Return whether a worker is online to run ticks."""
    with _client() as client:
        workers = client.read_workers_for_work_pool(POOL)
        return any(worker.status == objects.WorkerStatus.ONLINE for worker in workers)


@contextlib.contextmanager
def _client() -> Iterator[SyncPrefectClient]:
    try:
        with get_client(sync_client=True) as client:
            yield client
    except httpx.HTTPError as error:
        if isinstance(error, httpx.HTTPStatusError) and error.response.status_code in (401, 403):
            raise InputError(
                "Prefect refuses the password. Set PREFECT_API_AUTH_STRING or PREFECT_API_KEY."
            ) from None
        raise ServiceError(f"Prefect failed: {error}") from None
    except ObjectNotFound:
        raise InputError(
            "Prefect does not find what was asked for. It was just removed, or PREFECT_API_URL "
            "is not the address of the API, which on a server of your own ends in /api."
        ) from None


def _deployments(client: SyncPrefectClient) -> dict[str, DeploymentResponse]:
    ours = filters.FlowFilter(name=filters.FlowFilterName(any_=[FLOW]))
    found: dict[str, DeploymentResponse] = {}
    while page := client.read_deployments(flow_filter=ours, limit=_PAGE, offset=len(found)):
        found |= {deployment.name: deployment for deployment in page}
    return found


def _named(client: SyncPrefectClient, name: str) -> DeploymentResponse:
    if name not in (found := _deployments(client)):
        raise InputError(f"There is no schedule {brief(name)}. {suggest(name, found)}")
    return found[name]


def _ticks(client: SyncPrefectClient, deployment: UUID, states: list[str]) -> list[objects.FlowRun]:
    """Return the latest tick that is in one of `states`, if there is one."""
    types = filters.FlowRunFilterStateType(any_=list(map(objects.StateType, states)))
    return client.read_flow_runs(
        deployment_filter=filters.DeploymentFilter(
            id=filters.DeploymentFilterId(any_=[deployment])
        ),
        flow_run_filter=filters.FlowRunFilter(state=filters.FlowRunFilterState(type=types)),
        sort=FlowRunSort.EXPECTED_START_TIME_DESC,
        limit=1,
    )


def _describe(client: SyncPrefectClient, deployment: DeploymentResponse) -> dict[str, Any]:
    crons = [s for s in deployment.schedules if isinstance(s.schedule, CronSchedule)]
    cron = timezone = due = None
    for active, schedule in [(s.active, s.schedule) for s in crons[:1]]:
        assert isinstance(schedule, CronSchedule)
        cron, timezone = schedule.cron, schedule.timezone or "UTC"
        if active and not deployment.paused:
            due = next_tick(cron, timezone)
    # Cancelled ticks are left out, as one that found another running would hide that one.
    last = _ticks(client, deployment.id, ["PENDING", "RUNNING", "COMPLETED", "FAILED", "CRASHED"])
    return {
        "name": deployment.name,
        "file": deployment.parameters.get("file"),
        "out": deployment.parameters.get("out"),
        "dated": bool(deployment.parameters.get("dated")),
        "cron": cron,
        "timezone": timezone,
        "next": due and due.isoformat(),
        "last": _describe_tick(last[0]) if last else None,
    }


def _describe_tick(run: objects.FlowRun) -> dict[str, Any]:
    started = run.start_time and run.start_time.astimezone(UTC).isoformat(timespec="seconds")
    return {
        "flow_run": str(run.id),
        "state": run.state_type and run.state_type.value.lower(),
        "started": started,
        "message": run.state and run.state.message,
    }
