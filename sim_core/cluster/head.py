"""Runs Ray's own command line, and ends when any part of Ray does, so that it is replaced whole.

`ray start --block` goes on without a part that left in order, as a node does if its agent dies.
"""

import contextlib
import os
import sys
from importlib.metadata import entry_points

from sim_core import process_tuning


def _leave_out_the_client_server() -> None:
    """No job uses it, it is slow to start, and no option turns it off.

    This is the only use of a private name of Ray's. If that moves, the server merely starts, and
    a test fails.
    """
    with contextlib.suppress(ImportError):
        from ray._private.node import Node

        Node.start_ray_client_server = lambda self: None  # type: ignore[method-assign]


if __name__ == "__main__":
    process_tuning.collect_rarely()
    # Ray's command line then takes Serve for not installed, and saves a second of imports.
    sys.modules["ray.serve"] = None  # type: ignore[assignment]
    _leave_out_the_client_server()
    try:
        entry_points(group="console_scripts")["ray"].load()()
    except SystemExit as ending:
        if ending.code:
            raise
    _, status = os.wait()
    sys.exit(f"A part of Ray ended with exit code {os.waitstatus_to_exitcode(status)}.")
