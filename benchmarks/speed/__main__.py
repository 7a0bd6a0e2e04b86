"""Measures each work several times, and writes docs/performance.md if all were measured."""

import argparse
import platform
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.speed import works
from benchmarks.speed.bucket import bucket
from benchmarks.speed.commands import Commands
from benchmarks.speed.million_agents import million_agents
from benchmarks.speed.works import Reading, constant_game
from sim_core.cluster.embedded import short_temp_root
from sim_core.sweep.capacity import usable_cores

PAGE = Path(__file__).parents[2] / "docs/performance.md"
METHOD = Path(__file__).with_name("method.md")
WORKS = works.WORKS | {work.__name__: work for work in (million_agents, bucket)}
ONCE = ("million_runs",)  # It takes as long as half of the others together.


def figure(value: float) -> str:
    """Return a number to three significant digits, without an exponent."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def row(readings: list[Reading]) -> str:
    """Return the table's line for the repeats of one reading."""
    first, ratios = readings[0], [reading.ours / reading.theirs for reading in readings]
    ratio, target = median(ratios), ""
    if first.at_least:
        target = f"at least {figure(first.at_least)}" + ", **missed**" * (ratio < first.at_least)
    elif first.at_most:
        target = f"at most {figure(first.at_most)}" + ", **missed**" * (ratio > first.at_most)
    spread = f" ({figure(min(ratios))} to {figure(max(ratios))})" * (len(ratios) > 1)
    cells = (
        first.work,
        f"{figure(median(reading.ours for reading in readings))} {first.unit}",
        f"{first.reference}: {figure(median(reading.theirs for reading in readings))}",
        figure(ratio) + spread,
        target,
    )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, choices=range(1, 100), metavar="N")
    parser.add_argument("--only", nargs="+", choices=WORKS, default=list(WORKS))
    parser.add_argument("--mesa-runs", type=int, default=2000, help="of the 2,000, to save time")
    given = parser.parse_args()
    readings: dict[tuple[str, str], list[Reading]] = defaultdict(list)
    with tempfile.TemporaryDirectory(prefix="", dir=short_temp_root()) as scratch:
        commands = Commands(Path(scratch), given.mesa_runs)
        if {"metrics_only", "model_agents", "many_runs"} & {*given.only}:
            commands.sweep(constant_game(1), "ray")  # Makes Prefect's database, once a machine.
        for repeat in range(given.repeats):
            for name in (name for name in given.only if not (repeat and name in ONCE)):
                for reading in WORKS[name](commands):
                    readings[reading.work, reading.unit].append(reading)
                    print(row([reading]), file=sys.stderr, flush=True)
                commands.tidy()
    head = ["| Work | simsweep | Beside | Ratio | Target |", "|---|---|---|---|---|"]
    table = "\n".join([*head, *map(row, readings.values())])
    print(table)
    if {*given.only} == {*WORKS}:
        machine = (
            f"{usable_cores()} cores ({platform.machine()}), Python {platform.python_version()}"
        )
        repeats = f"medians of {given.repeats} repeats, with the range of the ratios"
        taken = repeats if given.repeats > 1 else "from a single repeat, and so without a spread"
        command = "make bench" + f' BENCH="{" ".join(sys.argv[1:])}"' * bool(sys.argv[1:])
        filled = {"table": table, "machine": machine, "taken": taken, "command": command}
        PAGE.write_text(METHOD.read_text().format(**filled))


if __name__ == "__main__":
    main()
