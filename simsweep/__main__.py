"""`python -m simsweep`."""

import sys

if not sys.flags.safe_path:
    del sys.path[0]  # The working folder, where a user's tasks.py would shadow our package.

from simsweep.cli import main

main()
