"""A worker of the local engine: a launched agent that runs one attempt after another."""

from sim_core import offline, process_tuning
from sim_core.launcher.behavior import Behavior, action
from sim_core.launcher.fork_server import ForkServer

FORKED_AHEAD = 2  # While the experiment is read and tried. More would be wasted on a small sweep.


def server_of_workers() -> ForkServer:
    """Start the process from which the local engine's workers are forked."""
    offline.apply()
    server = ForkServer([__name__, "sim_core.job.runner"], process_tuning.job_environment())
    server.fork_ahead(FORKED_AHEAD)
    return server


class JobRunner(Behavior):
    """`out` is the sweep's output folder."""

    def __init__(self, out: str) -> None:
        self._out = out

    def on_setup(self) -> None:
        process_tuning.collect_rarely()

    @action
    def run(self, attempt: str) -> None:
        """Carry out an attempt's job spec."""
        # Here, so that the command does not wait for them before it starts the server.
        from sim_core.job.runner import run_job
        from sim_core.store.layout import open_folder

        run_job(open_folder(self._out), attempt)
