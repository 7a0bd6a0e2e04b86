"""Writes a new sample of the store: `python -m tests.support.samples FOLDER [CALLS]`.

FOLDER holds an `experiment.yaml`. With CALLS, that budget pauses the sweep. Otherwise every run is
paused after `PAUSED_AT` steps, as by Ctrl-C. If its model has `batch`, one replicate is finished,
and the others are left waiting in a batch of their step `PAUSED_AT`.
"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

from msgspec.structs import replace

from benchmarks.fake_model import by_schema
from sim_core.engine.simulation import Simulation
from sim_core.errors import Paused
from sim_core.resolve.reading import resolve
from sim_core.store.disk import Folder
from sim_core.store.opening import open_view
from simsweep import Results
from tests.support.fake_batches import FakeBatches
from tests.support.inline import sweep_plan

PAUSED_AT = 3


def plan_of(sample, server, *sets):
    """Return a sample's plan, with its model at `server`, and with no absolute path."""
    file = sample / "experiment.yaml"
    server.behaviour = by_schema
    if "api_base:" in file.read_text():
        sets += (f"models.default.api_base={server.url}",)
    plan = resolve(file, sets).plan
    sources = {k: replace(s, path=Path(s.path).name) for k, s in plan.plugins.sources.items()}
    return replace(plan, plugins=replace(plan.plugins, sources=sources, folder=""))


def row_counts(out):
    results = Results(out)
    return {name: len(results.table(name)) for name in ("runs", *open_view(Folder(out)).schemas)}


def write(sample, server, calls=None):
    advance = Simulation.advance

    async def pause_early(simulation, until=None):
        if await advance(simulation, PAUSED_AT):
            return True
        simulation._snapshot()
        raise Paused

    with tempfile.TemporaryDirectory() as scratch:
        whole = sweep_plan(plan_of(sample, server), Folder(Path(scratch, "whole")))
        # The exponentials of logit demand differ in their last bit between processors.
        pinned = [run for run in whole.rows("runs") if "logit" not in run["condition"]]
        expected = {
            "digests": {run["run_id"]: run["digest"] for run in pinned},
            "rows_when_done": row_counts(whole.out),
            "calls_left": len(server.seen) - int(calls or 0),
        }
        plan = plan_of(sample, server, *[f"budget.calls={calls}"] * bool(calls))
        with mock.patch.object(Simulation, "advance", advance if calls else pause_early):
            out = sweep_plan(plan, Folder(Path(scratch, "out")), runs_per_job=calls and 1).out
        expected["rows"] = row_counts(out)
        _keep(sample, out, expected)


def write_with_batch(sample, server):
    def swept(out, *sets):
        return sweep_plan(plan_of(sample, server, *sets), Folder(out), with_outcomes=True)

    def hold(stage):
        bodies = list(server.batches.values())[-1].bodies if stage == "after" else {}
        server.holds = f"is step {PAUSED_AT}" in json.dumps(bodies)

    os.environ["SAMPLE_SERVER"] = server.url
    with tempfile.TemporaryDirectory() as scratch:
        whole = swept(Path(scratch, "whole"))
        expected = {"digests": whole.digests, "rows_when_done": row_counts(whole.out)}
        calls = sum(server.sizes)
        server.batches.clear()
        swept(out := Path(scratch, "out"), "replicates=1")
        server.on = hold
        swept(out)
        waiting = list(server.batches.values())[-1]
        expected |= {
            "rows": row_counts(out),
            "calls_left": calls - sum(server.sizes),
            "at_the_provider": {"id": waiting.id, "bodies": waiting.bodies},
        }
        _keep(sample, out, expected)


def _keep(sample, out, expected):
    shutil.make_archive(str(sample / "out"), "zip", out)
    (sample / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    has_batch = "batch:" in (folder / "experiment.yaml").read_text()
    with contextlib.closing(FakeBatches()) as model:
        (write_with_batch if has_batch else write)(folder, model, *sys.argv[2:])
