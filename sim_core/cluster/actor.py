"""The env actor of a job: the Ray process that owns its worlds."""

import signal
import sys
from typing import Any

import ray

from sim_core import process_tuning
from sim_core.cluster.environment import borrow
from sim_core.store.disk import Folder


class EnvActor:
    """Imports the engine only when it runs, so that the job's driver need not."""

    def run(self, folder: Folder, attempt: str) -> None:
        """Step every run of an attempt's job spec, which is plain data, to its end."""
        # Ray's handler raises SystemExit wherever the code is, which would fail an innocent run.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        # Plug-ins run in the user's folder, whose files must not shadow what is imported later.
        sys.path[:] = filter(None, sys.path)
        borrow()
        process_tuning.collect_rarely()
        from sim_core.cluster.isolation import on_ray
        from sim_core.job.runner import run_job

        run_job(folder, attempt, on_ray=on_ray)


def run_in_actor(folder: Folder, attempt: str) -> None:
    """Run an attempt in a new actor. Ray restarts nothing: that is for the Prefect task."""
    # The job holds a core of this node already.
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    remote: Any = ray.remote(num_cpus=0, max_restarts=0)(EnvActor)
    actor = remote.options(label_selector=here).remote()
    ray.get(actor.run.remote(folder, attempt))
