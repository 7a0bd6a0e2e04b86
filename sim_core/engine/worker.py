"""A worker of the local engine: runs each attempt that is named on a socket."""

import io
import os
import sys
from pathlib import Path

from sim_core.engine.job import run_job
from sim_core.store.disk import Folder


def main(out: str, descriptor: str) -> None:
    """Serve until the socket closes."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # A worker is killed, not asked to leave.
    with os.fdopen(int(descriptor)) as orders:
        for attempt in orders:
            run_job(Folder(Path(out)), attempt.strip())


if __name__ == "__main__":
    main(*sys.argv[1:])
