"""The flow of a sweep: pack what is unfinished, run a task per pack, compact, summarise."""

from typing import Any
from uuid import UUID

from prefect import Flow, State, flow
from prefect.client.orchestration import get_client
from prefect.context import hydrated_context
from prefect.futures import wait
from prefect.logging import get_run_logger
from prefect.results import ResultStore
from prefect.states import Cancelled, Completed, Failed

from flows.progress import reporting
from sim_core.errors import SimsweepError, count
from sim_core.sweep.permit_scheduler import Halt
from sim_core.sweep.supervision import JobDied
from tasks.live_sweeps import live_sweeps
from tasks.packs import run_pack
from tasks.summary import publish_summary
from tasks.tables import compact_tables


@flow(name="simsweep", persist_result=False)
def finish_sweep(experiment: str, out: str) -> State[Any]:
    """Run what is left of the sweep that this process coordinates in `out`."""
    sweep, _, _, packs, _ = live_sweeps[out]
    given = sweep.view.given
    get_run_logger().info(
        "%s: %d runs, %d of them done before. Results: %s",
        *(experiment, len(sweep.view.runs), given.reused, out),
    )
    with reporting(out):
        left = list(packs)
        while left or (left := live_sweeps[out].next_round()):
            futures = {number: run_pack.submit(out, number) for number in left}
            wait(list(futures.values()))
            left = []
            for number, future in futures.items():
                try:
                    future.result()
                except JobDied:  # Its task has used up its retries, and the pack still gets on.
                    left.append(number)
                except SimsweepError as error:
                    sweep.stop(Halt("broken", str(error)))
    compact_tables(out)
    publish_summary(out)

    if sweep.halt:
        return (Cancelled if sweep.interrupted else Failed)(message=sweep.halt.message)
    if failed := sweep.tally().failed:
        return Failed(message=f"{count(failed, 'run')} failed.")
    return Completed()


def run_within(flow_run: UUID, configured: Flow[..., Any], *parameters: str) -> State[Any]:
    """Do a flow's work as part of a flow run that another process has begun, and will end."""
    with get_client(sync_client=True) as client:
        joined = {
            "flow": configured,
            "flow_run": client.read_flow_run(flow_run),
            "result_store": ResultStore(),
        }
        with hydrated_context({"flow_run_context": joined}, client):
            state: State[Any] = configured.fn(*parameters)
            return state
