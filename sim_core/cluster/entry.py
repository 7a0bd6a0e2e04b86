"""What a Ray job runs: `run OUT ATTEMPT`, `compact OUT` or `inspect OUT FILE`."""

import sys

from sim_core import offline, process_tuning
from sim_core.cluster.environment import borrow
from sim_core.cluster.lifeline import call_owner
from sim_core.cluster.release import mismatch
from sim_core.store.layout import open_folder


def main(action: str, out: str, name: str = "") -> str | None:
    """Join the cluster that started this job, and do its work there. Returns why it failed."""
    process_tuning.collect_rarely()
    borrow()
    offline.apply()
    try:
        if problem := mismatch():
            return _unfit(action, problem)
        # A job's actor has a line of its own, and the job ends with its actor.
        folder = open_folder(out, call_owner(end_with_it=action != "run"))
    except ConnectionError as error:
        return _unfit(action, str(error))
    with process_tuning.importing():
        import ray

    ray.init(log_to_driver=False)
    if action == "inspect":
        from sim_core.cluster.preflight import examine_all

        return examine_all(folder, name)
    if action == "run":
        from sim_core.cluster.actor import run_in_actor

        try:
            run_in_actor(folder, name)
        except ray.exceptions.RayActorError as error:
            return f"{error}\nits env actor ended"
    else:
        from ray.util.dask import ray_dask_get

        from sim_core.store.compaction import compact
        from sim_core.store.opening import open_view

        compact(folder, open_view(folder), ray_dask_get)
    return None


def _unfit(action: str, problem: str) -> str:
    from sim_core.cluster.preflight import verdict_on

    return verdict_on(problem) if action == "inspect" else f"its node is unfit: {problem}"


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
