"""The env actor: the Ray process that owns the worlds of one job."""

import sys
from typing import Any

import ray

from sim_core.engine.job import run_job
from sim_core.store.disk import Folder


class EnvActor:
    """Built from a handle to the store. Its ticket there holds the rest, as plain data."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        # Plug-ins run in the user's folder, whose files must not shadow what is imported later.
        sys.path[:] = filter(None, sys.path)

    def run(self, attempt: str) -> None:
        """Step every run of an attempt's ticket to its end."""
        run_job(self._folder, attempt)


def run_in_actor(folder: Folder, attempt: str) -> None:
    """Run an attempt in a new actor. Ray restarts nothing: that is for the Prefect task."""
    actor: Any = ray.remote(num_cpus=1, max_restarts=0)(EnvActor).remote(folder)
    ray.get(actor.run.remote(attempt))
