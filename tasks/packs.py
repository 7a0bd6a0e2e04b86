"""The task that sees one pack of runs through."""

from concurrent.futures import wait
from typing import Any

from prefect import State, task
from prefect.cache_policies import NO_CACHE
from prefect.logging import get_run_logger

from sim_core.errors import ServiceError
from sim_core.sweep.permit_scheduler import Halt
from sim_core.sweep.supervision import FRUITLESS_ATTEMPTS, JobDied
from tasks.live_sweeps import live_sweeps

LOG_S = 1.0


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
    """Have a Ray job run what is left of a pack, and wait for it.

    The store's checkpoints are this task's state: a retry continues from them.
    """
    sweep, _, attempts, packs, _ = live_sweeps[out]
    attempt, news = attempts.start(pack := packs[number]), attempts.news[pack]
    has_ended = False
    while not has_ended:
        has_ended = bool(wait([attempt], LOG_S).done)
        while news:
            get_run_logger().info("%s", news.pop(0))
    attempts.forget(pack)
    try:
        attempt.result()
    except ServiceError as error:
        sweep.stop(Halt("broken", str(error)))
        raise
    except JobDied as death:
        sweep.notice(f"{death}. Another continues from its checkpoints.")
        raise
