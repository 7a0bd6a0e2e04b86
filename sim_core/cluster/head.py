"""Runs Ray's own command line, and ends when any part of Ray does, so that it is replaced whole.

`ray start --block` goes on without a part that left in order, as a node does if its agent dies.
"""

import os
import sys
from importlib.metadata import entry_points

from sim_core import process_tuning

if __name__ == "__main__":
    process_tuning.collect_rarely()
    try:
        entry_points(group="console_scripts")["ray"].load()()
    except SystemExit as ending:
        if ending.code:
            raise
    _, status = os.wait()
    sys.exit(f"A part of Ray ended with exit code {os.waitstatus_to_exitcode(status)}.")
