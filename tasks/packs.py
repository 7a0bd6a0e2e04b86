"""The task that sees one pack of runs through."""

from typing import Any

from prefect import State, task
from prefect.cache_policies import NO_CACHE
from prefect.logging import get_run_logger

from sim_core.cluster.ahead import submit_pack
from sim_core.cluster.jobs_api import RayJob
from sim_core.errors import ServiceError
from sim_core.sweep.permit_scheduler import Halt
from sim_core.sweep.supervision import FRUITLESS_ATTEMPTS, JobDied, attempt_pack
from tasks.live_sweeps import live_sweeps

MOST_NAMED = 5


def _job_died(task: Any, task_run: Any, state: State[Any]) -> bool:
    return isinstance(state.data, JobDied)


@task(
    name="run-pack",
    task_run_name="pack {number}",
    retries=FRUITLESS_ATTEMPTS - 1,
    retry_condition_fn=_job_died,
    cache_policy=NO_CACHE,
    persist_result=False,
)
def run_pack(out: str, number: int) -> None:
    """Submit a Ray job for what is left of a pack, and watch it.

    The store's checkpoints are this task's state: a retry continues from them.
    """
    sweep, cluster, packs, _, waiting = live_sweeps[out]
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
        runs, log = sweep.left_in(pack), get_run_logger()
        log.info("Ray job %s has %d runs.", job.name, len(runs))
        saved = [p for run in runs if (p := sweep.view.progress(run)) and p.checkpoint]
        for one in saved[:MOST_NAMED]:
            file = one.checkpoint and one.checkpoint.name
            log.info("Run %s resumes after step %d, from %s.", one.run_id, one.step, file)
        if len(saved) > MOST_NAMED:
            log.info("So do %d more runs.", len(saved) - MOST_NAMED)
        return job

    try:
        attempt_pack(sweep, pack, submit, ahead.attempt if ahead else None)
    except JobDied as death:
        sweep.notice(f"{death}. Another continues from its checkpoints.")
        raise
