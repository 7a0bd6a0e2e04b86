"""The default number of jobs on a host of 64 cores and 256 GB, under control groups."""

import pytest

from sim_core.sweep.capacity import default_workers

V1 = "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/"


@pytest.mark.parametrize(
    ("membership", "files", "local", "ray"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64, 64),
        ("0::/", {"cpu.max": "200000 100000"}, 2, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1, 1),
        ("0::/", {"memory.max": str(2 << 30), "memory.low": "1"}, 7, 2),
        ("0::/", {"memory.max": str(200 << 20)}, 1, 1),
        ("0::/job/step", {"job/cpu.max": "400000 100000", "job/step/cpu.max": "max 1"}, 4, 4),
        (V1, {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3, 3),
        (V1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64, 64),
        (V1, {"memory/docker/abc/memory.limit_in_bytes": str(4 << 30)}, 16, 8),
    ],
)
def test_jobs_stay_within_the_limits(membership, files, local, ray, tmp_path, monkeypatch):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr("sim_core.sweep.capacity.CGROUPS", tmp_path)
    monkeypatch.setattr("sim_core.sweep.capacity.MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("os.sched_getaffinity", lambda process: set(range(64)), raising=False)
    monkeypatch.setattr("os.sysconf", {"SC_PAGE_SIZE": 4096, "SC_PHYS_PAGES": 1 << 26}.get)
    assert (default_workers(local=True), default_workers(local=False)) == (local, ray)
