"""The task that sees one pack of runs through."""

from typing import Any

from prefect import State, task
from prefect.cache_policies import NO_CACHE
from prefect.logging import get_run_logger

from sim_core.cluster.ahead import submit_pack
from sim_core.cluster.jobs_api import RayJob
from sim_core.errors import ServiceError
from sim_core.sweep.permit_scheduler import Halt
from sim_core.sweep.supervision import JobDied, attempt_pack
from tasks.context import current


def _job_died(task: Any, task_run: Any, state: State[Any]) -> bool:
    return isinstance(state.data, JobDied)


# `attempt_pack` stops raising once more attempts are pointless, so the count is no limit.
@task(
    name="run-pack",
    task_run_name="pack {number}",
    retries=1_000_000,
    retry_condition_fn=_job_died,
    cache_policy=NO_CACHE,
    persist_result=False,
)
def run_pack(number: int) -> None:
    """Submit a Ray job for what is left of a pack, and watch it.

    The store's checkpoints are this task's state: a retry continues from them.
    """
    sweep, cluster, packs, _, waiting = current.get()
    if not sweep.left_in(pack := packs[number]):
        return
    try:
        cluster.wait_until_up(lambda: sweep.interrupted)
    except ServiceError as error:
        sweep.stop(Halt("broken", str(error)))
        raise

    ahead = waiting.pop(pack, None)

    def submit(attempt: str) -> RayJob:
        job = ahead.job if ahead else submit_pack(sweep, cluster, pack, attempt)
        get_run_logger().info("Ray job %s has %d runs.", job.name, len(sweep.left_in(pack)))
        return job

    try:
        attempt_pack(sweep, pack, submit, ahead.attempt if ahead else None)
    except JobDied as death:
        sweep.notice(f"{death}. Another continues from its checkpoints.")
        raise
