"""Runs Ray's own command line, and ends when any part of Ray does, so that it is replaced whole.

`ray start --block` goes on without a part that left in order, as a node does if its agent dies.
"""

import os
import sys
from importlib.metadata import entry_points, version
from typing import Any

from sim_core import process_tuning

# Our own flag, which Ray never sees.
JOBS_ONLY = "--jobs-only"
TESTED = "2.61."


def _leave_out_unused_parts(*, with_dashboard_pages: bool) -> None:
    """Start no client server, and of the dashboard's nine processes perhaps only the two for jobs.

    They take seconds to start and 40 MB each, and `ray start` has no option for either. This is
    the only use of Ray's private names. With a Ray other than `TESTED`, those parts start, and
    tests fail.
    """
    if not version("ray").startswith(TESTED):
        return
    from ray._private import node, services

    start = services.start_ray_process

    def start_part(command: list[str], part: str, *args: Any, **kwargs: Any) -> Any:
        if part == "dashboard" and not with_dashboard_pages:
            command = [*command, "--modules-to-load=JobHead,NodeHead"]
        return start(command, part, *args, **kwargs)

    services.start_ray_process = start_part  # type: ignore[assignment]
    node.Node.start_ray_client_server = lambda self: None  # type: ignore[method-assign]


if __name__ == "__main__":
    process_tuning.collect_rarely()
    # Ray's command line then takes Serve for not installed, and saves a second of imports.
    sys.modules["ray.serve"] = None  # type: ignore[assignment]
    _leave_out_unused_parts(with_dashboard_pages=JOBS_ONLY not in sys.argv)
    sys.argv = [argument for argument in sys.argv if argument != JOBS_ONLY]
    try:
        entry_points(group="console_scripts")["ray"].load()()
    except SystemExit as ending:
        if ending.code:
            raise
    _, status = os.wait()
    sys.exit(f"A part of Ray ended with exit code {os.waitstatus_to_exitcode(status)}.")
