"""The Prefect worker of `simsweep up`: `python -m flows.worker FILE_TO_TOUCH_WHEN_READY`."""

import asyncio
import contextlib
import os
import shlex
import sys
import time
from pathlib import Path

import httpx

from flows.service_discovery import POOL
from sim_core import process_tuning
from sim_core.child_process import python_module

_SETTINGS = {"PREFECT_WORKER_QUERY_SECONDS": "2", "PREFECT_WORKER_PREFETCH_SECONDS": "1"}


def main(ready: str) -> None:
    """Prepare the server for schedules, then run their ticks for ever."""
    os.environ.update(_SETTINGS)
    process_tuning.collect_rarely()
    from prefect.blocks.system import Secret
    from prefect.client.orchestration import get_client
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.workers.process import ProcessWorker

    from flows import records

    _wait_for_server()
    template = ProcessWorker.get_default_base_job_template()
    # Prefect's default puts a second process before each tick, to fetch code that we have.
    command = shlex.join(python_module("prefect.engine"))
    template["variables"]["properties"]["command"]["default"] = command
    with get_client(sync_client=True) as client:
        pool = WorkPoolCreate(name=POOL, type=ProcessWorker.type, base_job_template=template)
        client.create_work_pool(pool, overwrite=True)
    Secret.register_type_and_schema()
    # Ticks end with their worker. One that still counted as running would block its schedule.
    records.mark_crashed(pool=POOL)
    worker = ProcessWorker(work_pool_name=POOL, name="simsweep up")
    asyncio.run(worker.start(printer=lambda *_: Path(ready).touch()))


def _wait_for_server() -> None:
    with httpx.Client(trust_env=False) as client:
        while True:
            with contextlib.suppress(httpx.HTTPError):
                client.get(f"{os.environ['PREFECT_API_URL']}/health").raise_for_status()
                return
            time.sleep(0.2)


if __name__ == "__main__":
    main(*sys.argv[1:])
