import contextlib
import os
import subprocess

from sim_core import process_tuning
from sim_core.child_process import Tethered
from tests.support.command import wait_until


def test_a_process_with_over_1023_open_files_can_watch_its_children():
    process_tuning.allow_open_files()
    with contextlib.ExitStack() as stack:
        for _ in range(1030):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        lasting, brief = (
            Tethered(command, env=os.environ, output=subprocess.DEVNULL)
            for command in (["sleep", "60"], ["true"])
        )
        stack.callback(lasting.close)
        wait_until(lambda: not brief.alive)
        assert (lasting.alive, brief.close()) == (True, 0)
