"""Measures the costs that bound a sweep on a large cluster, mostly as CPU time.

    python -m benchmarks.cluster_costs s3://BUCKET/PREFIX

The prefix must be new. docs/reference/clusters.md works out an estimate from the figures.
"""

import contextlib
import json
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import msgspec
import psutil
import pyarrow as pa

from sim_core import offline
from sim_core.cluster.embedded import EmbeddedRay
from sim_core.experiment.schema import Model
from sim_core.experiment.spec import Plan
from sim_core.job import messages
from sim_core.llm.permits import PermitRequest, RequestOutcome, limiter_key
from sim_core.resolve.reading import resolve
from sim_core.store import layout
from sim_core.store.disk import Folder
from sim_core.store.log import Log
from sim_core.store.records import Progress
from sim_core.store.s3 import Bucket
from sim_core.store.writer import CommitWriter
from sim_core.sweep.coordinator import SweepCoordinator, own
from sim_core.sweep.options import LOOPBACK, Options

PERMITS, COMMITS, RUNS = 5000, 100, 20_000
MODEL = {"model": "openai/none", "api_base": "http://127.0.0.1:1/v1", "transport": "direct"}


def main(out: str) -> None:
    """Print one line for each cost."""
    offline.apply()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        with _sweep(Folder(scratch / "permits"), _plan(scratch, "llm")) as sweep:
            _permits(sweep)
        with _sweep(layout.open_folder(out), _plan(scratch, "random")) as sweep:
            _storage(sweep)
        _runs(Folder(scratch / "runs"), _plan(scratch, "random", replicates=RUNS))
        with _sweep(Folder(scratch / "job"), _plan(scratch, "random", steps=10**6)) as sweep:
            _job_start(sweep)


def _plan(scratch: Path, policy: str, **changes: int) -> Plan:
    experiment = {
        "steps": 10,
        "environment": {"public_goods": {}},
        "agents": {"all": {"count": 4, "policy": policy}},
        "models": {"main": MODEL} if policy == "llm" else {},
    }
    (file := scratch / "experiment.json").write_text(json.dumps(experiment | changes))
    return resolve(file).plan


def _sweep(folder: Folder, plan: Plan) -> contextlib.AbstractContextManager[SweepCoordinator]:
    return own(folder, plan, Options(), print)


@contextlib.contextmanager
def _cost(what: str, times: int = 1) -> Iterator[None]:
    send: Any = Bucket._send
    with mock.patch.object(Bucket, "_send", autospec=True, side_effect=send) as requests:
        cpu, wall = time.process_time(), time.perf_counter()
        yield
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    print(
        f"{what}: {1000 * cpu / times:.3g} ms of CPU, {1000 * wall / times:.3g} ms in all, "
        f"{requests.call_count / times:.3g} S3 requests"
    )


def _permits(sweep: SweepCoordinator) -> None:
    """One at a time, which is the dearest way: the command handles what arrives together."""
    limiter = limiter_key("main", Model.model_validate(MODEL))
    request, encode = PermitRequest(limiter, "none", "run", 1, 100, 0.0), msgspec.json.encode
    with (
        socket.create_connection((LOOPBACK, sweep.server.port)) as job,
        job.makefile("rb") as lines,
    ):
        job.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        job.sendall(encode(messages.Hello(sweep.server.expect({}).token)) + b"\n")
        lines.readline()
        began = time.process_time() - time.thread_time()  # Without this thread, which is the job.
        for number in range(PERMITS):
            job.sendall(encode(messages.PermitWanted(number, request)) + b"\n")
            assert msgspec.json.decode(lines.readline(), type=messages.PermitAnswer).granted
            job.sendall(encode(messages.PermitReturned(number, RequestOutcome(100, 0.0))) + b"\n")
        cpu = time.process_time() - time.thread_time() - began
    print(f"A permit, in the command: {1000 * cpu / PERMITS:.3g} ms of CPU")


def _storage(sweep: SweepCoordinator) -> None:
    folder, (run,) = sweep.folder, sweep.view.runs
    attempt = sweep.begin([run], watched=False)
    writer, log = CommitWriter(folder, attempt.name), Log(folder, "store/tmp/log")
    rows = {table: [pa.record_batch({"step": range(1000)})] for table in ("a", "b", "c")}
    with _cost("A commit of three tables and a checkpoint, in a job", COMMITS):
        for step in range(COMMITS):
            progress = Progress(run.run_id, run.history, "running", step, step + 1)
            writer.commit([progress], {run.run_id: bytes(4000)}, rows)
    with _cost("A journal write of 4 KB, in a job", COMMITS):
        for _ in range(COMMITS):
            log.append(["x" * 4000])
    writer.close()
    with _cost(f"The end of a job that made {COMMITS} commits, in the command"):
        sweep.end(attempt)
    with _cost("Checking a shard on resuming, in the command", 3 * COMMITS):
        assert not sweep.view.catalog.verify([run.run_id])
    list(folder.each(folder.delete, [f"store/tmp/log/{n}" for n in folder.names("store/tmp/log")]))


def _runs(folder: Folder, plan: Plan) -> None:
    memory = psutil.Process().memory_info().rss
    cost = _cost("A run: packing it and taking in its result, in the command", RUNS)
    with cost, _sweep(folder, plan) as sweep:
        for pack in sweep.packs():
            attempt = sweep.begin(pack.runs, watched=False)
            done = [Progress(run.run_id, run.history, "done", 0, 10) for run in pack.runs]
            CommitWriter(folder, attempt.name).commit(done, {}, {})
            sweep.end(attempt)
        grown = psutil.Process().memory_info().rss - memory
    print(f"A run, in the command: {grown / RUNS / 1000:.2g} KB")


def _job_start(sweep: SweepCoordinator) -> None:
    with contextlib.closing(EmbeddedRay(1)) as ray:
        ray.wait_until_up(lambda: False)
        # A first job, so that what Ray starts only once is not counted.
        ray.submit("first", "compact", str(sweep.folder.root)).wait(600)
        before, began = set(psutil.Process().children(recursive=True)), time.perf_counter()
        attempt = sweep.begin(sweep.view.runs, watched=False)
        job = ray.submit("measured", "run", str(sweep.folder.root), attempt.name)
        while not attempt.line.heard:
            assert job.is_alive(), job.kill()
            time.sleep(0.1)
        wall, new = time.perf_counter() - began, set(psutil.Process().children(True)) - before
        cpu = sum(sum(process.cpu_times()[:2]) for process in new)
        memory = sum(process.memory_full_info().uss for process in new)
        sweep.end(attempt)
    print(
        f"The start of a job, on its node: {cpu:.2g} s of CPU, {wall:.2g} s in all, "
        f"{memory / 1e6:.0f} MB in {len(new)} processes"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
