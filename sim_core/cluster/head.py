"""Ray's own command line, without two parts that no job uses and that take a third of its start.

It ends when any of its parts does, so that it is replaced whole.
"""

import sys
from collections.abc import Callable
from typing import Any

from sim_core import process_tuning


def _ending_with(dead_processes: Callable[[Any], list[Any]]) -> Callable[[Any], list[Any]]:
    """Ray goes on without a part that left in order, as its node does if its agent is killed."""

    def look(node: Any) -> list[Any]:
        for part, process in dead_processes(node):
            sys.exit(f"Ray's {part} ended with exit code {process.returncode}.")
        return []

    return look


if __name__ == "__main__":
    process_tuning.collect_rarely()
    sys.modules["ray.serve"] = None  # type: ignore[assignment]  # It counts as not installed.
    from ray._private.node import Node
    from ray.scripts.scripts import main

    Node.start_ray_client_server = lambda self: None  # type: ignore[method-assign]
    Node.dead_processes = _ending_with(Node.dead_processes)  # type: ignore[method-assign]
    main()  # type: ignore[no-untyped-call]
