"""Compaction and the report on 10 and 100 million decision rows: peak memory, time and size.

Prints one JSON line per size and one of ratios, and exits 1 if a limit is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

AGENTS, STEPS, LEVELS = 5000, 100, [1.2, 2.0]
MOST_MB, MOST_REPORT_MB, MOST_EXCESS = 2000, 20, 1.2
STAGES = ("compaction", "report")


def experiment(millions: int) -> dict[str, Any]:
    """Return a sweep that makes this many million rows, with random actions."""
    return {
        "name": "large-tables",
        "steps": STEPS,
        "replicates": millions * 10**6 // (AGENTS * STEPS * len(LEVELS)),
        "environment": {"public_goods": {"group_size": 4}},
        "agents": {"all": {"count": AGENTS, "policy": "random"}},
        "sweep": {"grid": {"environment.public_goods.multiplier": LEVELS}},
    }


def perform(stage: str, work: Path) -> None:
    """Do one stage in this process."""
    from sim_core import process_tuning

    process_tuning.allocate_plainly()  # As the command line does.
    from sim_core.store.layout import open_folder

    folder = open_folder(work / "out")
    if stage == "sweep":
        from sim_core.resolve.reading import resolve
        from sim_core.sweep.coordinator import own
        from sim_core.sweep.local import run_locally
        from sim_core.sweep.options import Options

        with own(folder, resolve(work / "experiment.yaml").plan, Options(), print) as sweep:
            run_locally(sweep)
    elif stage == "compaction":
        from sim_core.store.compaction import compact
        from sim_core.store.opening import open_view

        compact(folder, open_view(folder))
    else:
        from simsweep.reporting import report

        report(work / "out")


def measured(stage: str, work: Path) -> dict[str, float]:
    """Return what a stage costs in a process of its own, imports included."""
    began = time.perf_counter()
    line = [sys.executable, "-m", __spec__.name, "--stage", stage, str(work)]
    with subprocess.Popen(line, stdout=sys.stderr) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"The {stage} failed.")
    return {
        "seconds": round(time.perf_counter() - began, 2),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 2),
        "peak_mb": round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6),
    }


def at_size(millions: int) -> dict[str, Any]:
    """Run a sweep without compacting it, and then measure each stage."""
    import pyarrow.parquet as pq

    with tempfile.TemporaryDirectory(prefix="simsweep-large-") as name:
        work = Path(name)
        (work / "experiment.yaml").write_text(json.dumps(experiment(millions)))
        measured("sweep", work)
        costs = {stage: measured(stage, work) for stage in STAGES}
        parts, page = (work / "out/tables/decisions").iterdir(), work / "out/report.html"
        return {
            "rows": sum(pq.read_metadata(part).num_rows for part in parts),
            **costs,
            "report_mb": round(page.stat().st_size / 1e6, 1),
            "says_what_it_sampled": "This is a sample" in page.read_text("utf-8"),
        }


def main() -> bool:
    """Return whether a limit was missed."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large_tables", description=__doc__)
    parser.add_argument("--millions", type=int, nargs=2, default=[10, 100], metavar="N")
    parser.add_argument("--stage", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.stage:
        perform(arguments.stage[0], Path(arguments.stage[1]))
        return False
    sizes = []
    for millions in arguments.millions:
        sizes.append(at_size(millions))
        print(json.dumps(sizes[-1]), flush=True)
    small, large = sizes
    ratios = {stage: large[stage]["seconds"] / small[stage]["seconds"] for stage in STAGES}
    limits = {
        "rows": large["rows"] == arguments.millions[1] * 10**6,
        "memory": all(large[stage]["peak_mb"] < MOST_MB for stage in STAGES),
        "time": max(ratios.values()) <= MOST_EXCESS * large["rows"] / small["rows"],
        "report": large["report_mb"] < MOST_REPORT_MB and large["says_what_it_sampled"],
    }
    missed = [name for name, kept in limits.items() if not kept]
    print(json.dumps({"time_ratio": {s: round(r, 1) for s, r in ratios.items()}, "missed": missed}))
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
