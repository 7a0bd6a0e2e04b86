"""What a modeller meets: Mesa beside `batch_run`, a second run's time, and `until`'s coverage."""

import argparse
import contextlib
import itertools
import json
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from sim_core.analysis.inference import half_width
from sim_core.experiment.spec import Precision
from sim_core.rounds.precision import replicates_needed

STEPS = 200
PROCESSES = 9
TURN_S = 1.0

_BATCH_RUN = """\
import mesa
from mesa.examples import BoltzmannWealth

if __name__ == "__main__":
    grid = {{"n": [100, 200], "seed": range({replicates})}}
    mesa.batch_run(
        BoltzmannWealth, grid, number_processes=2, max_steps={steps}, display_progress=False
    )
"""
_SIMSWEEP = """\
import simsweep
from mesa.examples import BoltzmannWealth

sweep = {{"n": [100, 200]}}
results = simsweep.run(
    BoltzmannWealth, sweep=sweep, replicates={replicates}, steps={steps}, engine="local", workers=2
)
assert results.exit_code == 0
"""
_TWICE = """\
import time
import simsweep

def grow(rate, rng):
    return {"size": [rng.normal(rate * step) for step in range(20)]}

for seed in range(2):
    began = time.perf_counter()
    simsweep.run(grow, sweep={"rate": [0.1, 0.5]}, replicates=5, seed=seed, engine="local")
    print(time.perf_counter() - began)
"""


@contextlib.contextmanager
def _started(text: str) -> Iterator[subprocess.Popen[str]]:
    """Give the process of a script, which has a folder of its own and must succeed."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
        Path(folder, "study.py").write_text(text)
        command = [sys.executable, "study.py"]
        with subprocess.Popen(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=errors, text=True
        ) as script:
            try:
                yield script
            finally:
                _signal_all(script, signal.SIGCONT)
        if script.returncode:
            errors.seek(0)
            raise RuntimeError(errors.read())


def _signal_all(script: subprocess.Popen[str], number: signal.Signals) -> None:
    """Signal a script and all that descends from it, also what starts meanwhile."""
    done: set[psutil.Process] = set()
    while script.poll() is None:
        root = psutil.Process(script.pid)
        if not (new := {root, *root.children(recursive=True)} - done):
            return
        for process in new:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        done |= new


def in_turns(texts: Sequence[str]) -> list[float]:
    """Return the seconds of each script, which has the machine to itself for `TURN_S` at a time.

    A shared machine's speed changes within a minute by more than the scripts differ.
    """
    with contextlib.ExitStack() as stack:
        seconds = {}
        for text in texts:
            _signal_all(script := stack.enter_context(_started(text)), signal.SIGSTOP)
            seconds[script] = 0.0
        while left := [script for script in seconds if script.poll() is None]:
            for script in left:
                began = time.perf_counter()
                _signal_all(script, signal.SIGCONT)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    script.wait(TURN_S)
                _signal_all(script, signal.SIGSTOP)
                seconds[script] += time.perf_counter() - began
    return list(seconds.values())


def beside_batch_run(replicates: int, repeats: int) -> dict[str, Any]:
    """Return the seconds of the same runs under each, from the start of the script to its end."""
    scripts = [text.format(replicates=replicates, steps=STEPS) for text in (_BATCH_RUN, _SIMSWEEP)]
    theirs, ours = np.transpose([in_turns(scripts) for _ in range(repeats)])
    seconds = {"batch_run_s": theirs.round(1).tolist(), "simsweep_s": ours.round(1).tolist()}
    return seconds | {"median_ratio": float(np.median(ours / theirs))}


def second_run() -> dict[str, float]:
    """Return the median seconds of a process's first small sweep, and of its second."""
    printed = []
    for _ in range(PROCESSES):
        with _started(_TWICE) as script:
            printed.append(script.communicate()[0].split())
    first, second = np.array(printed, float).T
    return {
        "first_s": float(np.median(first)),
        "second_s": float(np.median(second)),
        "median_ratio": float(np.median(second / first)),
    }


def coverage(experiments: int) -> dict[str, float]:
    """Return how often the last interval holds the true mean, by distribution and half-width."""
    rng, found = np.random.default_rng(0), {}
    draws: dict[str, Callable[[int], Any]] = {
        "normal": rng.standard_normal,
        "exponential": lambda n: rng.exponential(size=n) - 1,
    }
    for (name, draw), wanted in itertools.product(draws.items(), (0.1, 0.25, 0.5)):
        until, hits = Precision(10, 1000, "x", wanted), 0
        for _ in range(experiments):
            values, count = draw(until.most), until.least
            while (needed := replicates_needed(values[None, :count], until)) > count:
                count = needed
            hits += bool(
                abs(values[:count].mean()) <= half_width(values[:count].std(ddof=1), count)
            )
        found[f"{name}, half-width {wanted} sd"] = hits / experiments
    return found


def main() -> None:
    """Print one line of JSON for each."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mesa-replicates", type=int, default=200)
    parser.add_argument("--experiments", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3, help="of the Mesa runs")
    options = parser.parse_args()
    print(json.dumps(coverage(options.experiments)))
    print(json.dumps(second_run()))
    if options.mesa_replicates:
        print(json.dumps(beside_batch_run(options.mesa_replicates, options.repeats)))


if __name__ == "__main__":
    main()
