"""The flow of a sweep: pack what is unfinished, run a task per pack, compact, summarise."""

from typing import Any

from prefect import State, flow
from prefect.futures import wait
from prefect.states import Cancelled, Completed, Failed

from sim_core.errors import SimsweepError
from sim_core.sweep.grants import Halt
from tasks.context import current
from tasks.packs import run_pack
from tasks.summary import publish_summary
from tasks.tables import compact_tables


@flow(name="simsweep", persist_result=False)
def sweep_flow(experiment: str, out: str) -> State[Any]:
    """Finish the sweep in `tasks.context`. The parameters only label it in Prefect's records."""
    sweep, _, packs = current.get()
    packs.clear()
    packs.update({pack.number: pack for pack in sweep.packs()})
    futures = [run_pack.submit(number) for number in packs]
    wait(futures)
    for future in futures:
        try:
            future.result()
        except SimsweepError as error:
            sweep.stop(Halt("broken", str(error)))
    compact_tables()
    publish_summary()

    if sweep.halt:
        return (Cancelled if sweep.interrupted else Failed)(message=sweep.halt.message)
    if failed := sweep.tally().failed:
        return Failed(message=f"{failed} run(s) failed.")
    return Completed()
