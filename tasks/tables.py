"""The task that compacts the shards into Parquet."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from tasks.live_sweeps import live_sweeps


@task(name="compact", task_run_name="compact", cache_policy=NO_CACHE, persist_result=False)
def compact_tables(out: str) -> None:
    """Bring `tables/` up to date with Dask: on the user's cluster if there is one, else here.

    An embedded Ray has no cores but ours, so a job there would only add its start-up.
    """
    sweep, cluster, *_ = live_sweeps[out]
    if not cluster.is_embedded and not sweep.halt:
        job = cluster.submit("compact", "compact", str(sweep.folder.root))
        while not job.wait(0.5) and not sweep.interrupted:
            pass
        if job.details["status"] != "SUCCEEDED":
            last_line = job.kill().rpartition("\n")[2]
            sweep.notice(f"Compaction on the cluster failed, so it is done here: {last_line}")
    sweep.compact()
