"""The env actor: the Ray process that owns a job's worlds, or the one world of a router."""

import signal
import sys
from collections.abc import Callable
from typing import Any

import ray

from sim_core import process_tuning
from sim_core.cluster.environment import borrow
from sim_core.cluster.executor import require_cluster
from sim_core.errors import InputError
from sim_core.store.disk import Folder

CALLERS_AT_ONCE = 128


def _of_the_router(name: str) -> Callable[..., Any]:
    def method(self: "EnvActor", /, *args: Any, **kwargs: Any) -> Any:
        if self.router is None:
            raise InputError("The runs of a sweep take no calls from outside.")
        return getattr(self.router, name)(*args, **kwargs)

    method.__name__, method.__doc__ = name, f"Call `EnvRouter.{name}`."
    return method


class EnvActor:
    """Given a router's arguments, it holds that router. Otherwise it is there to `run` a job.

    It imports the engine late, so that the process that makes it need not.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # Plug-ins run in the user's folder, whose files must not shadow what is imported later.
        sys.path[:] = filter(None, sys.path)
        self.router = _router(*args, **kwargs) if args or kwargs else None

    def run(self, folder: Folder, attempt: str) -> None:
        """Step every run of an attempt's job spec, which is plain data, to its end."""
        # Ray's handler raises SystemExit wherever the code is, which would fail an innocent run.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        borrow()
        process_tuning.collect_rarely()
        with process_tuning.importing():
            from sim_core.cluster.isolation import on_ray
            from sim_core.job.runner import run_job

        run_job(folder, attempt, on_ray=on_ray)

    init, step, ask, call = map(_of_the_router, ["init", "step", "ask", "call"])
    set_time, describe, table = map(_of_the_router, ["set_time", "describe", "table"])
    get_state, set_state, close = map(_of_the_router, ["get_state", "set_state", "close"])


def run_in_actor(folder: Folder, attempt: str) -> None:
    """Run an attempt in a new actor. Ray restarts nothing: that is for the Prefect task."""
    # The job holds a core of this node already.
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    ray.get(_actor_class(label_selector=here).remote().run.remote(folder, attempt))


def env_actor(*args: Any, name: str | None = None, **kwargs: Any) -> Any:
    """Return a Ray actor with the methods of `EnvRouter(*args, **kwargs)`, on the caller's Ray.

    Other processes reach it through the handle, or by `ray.get_actor(name)`.
    """
    require_cluster()
    _router(*args, **kwargs)  # So that a mistake is raised here.
    return _actor_class(name=name, max_concurrency=CALLERS_AT_ONCE).remote(*args, **kwargs)


def _actor_class(**options: Any) -> Any:
    remote: Any = ray.remote(num_cpus=0, max_restarts=0)(EnvActor)
    return remote.options(**options)


def _router(*args: Any, **kwargs: Any) -> Any:
    from sim_core.router.router import EnvRouter

    return EnvRouter(*args, **kwargs)
