"""Runs the default engine under strace, with model agents: `python -m ... FOLDER`.

Where it may, the caller gives this a network namespace of its own, so that an attempt to reach out
shows in the trace and goes nowhere.
"""

import contextlib
import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

from benchmarks.fake_model import FakeModel
from sim_core import offline
from tests.support.command import SIMSWEEP
from tests.support.experiments import model_game

SET_FLAGS, UP_LOOPBACK_RUNNING = 0x8914, 0x49

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    if sys.argv[2:] == ["--isolated"]:
        with socket.socket() as handle:
            fcntl.ioctl(handle, SET_FLAGS, struct.pack("16sH14x", b"lo", UP_LOOPBACK_RUNNING))
    with contextlib.closing(FakeModel()) as server:
        game = model_game(server, model={"transport": "litellm"})
        (folder / "e.json").write_text(json.dumps(game))
        calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
        trace = ["strace", "-f", "--seccomp-bpf", "-s", "0", "-e", calls, "-o", "trace"]
        # The product must make these settings itself.
        env = {name: value for name, value in os.environ.items() if name not in offline.SETTINGS}
        sys.exit(subprocess.call([*trace, SIMSWEEP, "run", "e.json"], cwd=folder, env=env))
