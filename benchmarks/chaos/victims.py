"""Finds the processes of a command that we started, among its descendants and nowhere else."""

import contextlib

import psutil

# What a process's command line holds.
MARKS = {
    "worker": "sim_core.job.worker",
    "job": "sim_core.cluster.entry run",
    "actor": "ray::EnvActor",
    "exchange": "ray::_MailboxActor",
    "ray_head": "gcs_server --",
    "ray_node": "raylet/raylet --",
    "prefect": "prefect.server.api.server",
}


def find(command: int, role: str) -> list[psutil.Process]:
    """Return the live processes that play `role` for the command with this process id."""
    found = []
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(command)
        if role == "command":
            return [root]
        for process in root.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                line = " ".join(process.cmdline())
                if MARKS[role] in line and "sim_core.child_process" not in line:
                    # A worker is forked from its keeper, and that from the fork server.
                    elders = process.parents()[:2] if role == "worker" else []
                    if all(elder.cmdline() == process.cmdline() for elder in elders):
                        found.append(process)
    return found
