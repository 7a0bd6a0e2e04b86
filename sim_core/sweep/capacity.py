"""The cores and memory that this process may use, within a container's or a batch job's limits."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")
# The memory to allow for the command with its services, and for each job of a small world.
LOCAL_BYTES = (250_000_000, 250_000_000)
RAY_BYTES = (1_000_000_000, 400_000_000)


def usable_cores() -> int:
    """Return the number of cores to keep busy with worker processes."""
    return default_workers(local=True)


def default_workers(*, local: bool) -> int:
    """Return one job for each core, as far as the memory goes with that engine."""
    shared, each = LOCAL_BYTES if local else RAY_BYTES
    return max(min(core_limit(), (memory_limit() - shared) // each), 1)


def core_limit() -> int:
    """Return the number of cores that this process can keep busy."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    quotas = [
        *_settings("cpu", "cpu.max"),
        *_settings("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    shares = (math.ceil(quota / period) for quota, period in quotas)
    return min([len(allowed) if allowed else os.cpu_count() or 1, *shares])


def memory_limit() -> int:
    """Return the bytes of memory that this process and its children may hold."""
    limits = [*_settings("memory", "memory.max"), *_settings("memory", "memory.limit_in_bytes")]
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([installed, *(limit for (limit,) in limits)])


def _settings(controller: str, *files: str) -> Iterator[list[int]]:
    """Yield the numbers in `files` for each of our control groups that sets a limit there."""
    for group in _groups(controller):
        with contextlib.suppress(OSError, ValueError):  # No limit reads `max`, or -1.
            numbers = [int(word) for file in files for word in (group / file).read_text().split()]
            if min(numbers) > 0:
                yield numbers


def _groups(controller: str) -> Iterator[Path]:
    """Yield our control group and all above it: Slurm limits a job, and not each of its steps."""
    with contextlib.suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = PurePosixPath(path.lstrip("/"))
                root = CGROUPS / controller if controllers else CGROUPS
                yield from (root / group for group in (own, *own.parents))
