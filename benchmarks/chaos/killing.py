"""Runs sweep after sweep, killing processes at random moments until enough kills have landed."""

import contextlib
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.chaos import audit, victims
from benchmarks.fake_model import FakeModel
from sim_core.child_process import python_module

PATIENCE_S = 300


class Scheme(NamedTuple):
    """Whom to kill, and how long a start-up and a spell of work last, roughly."""

    roles: tuple[str, ...]
    transport: str
    steps: int
    start_s: float
    work_s: float


# litellm takes seconds to import, which 200 restarts would spend to no purpose.
SCHEMES = {
    "local": Scheme(("command", "worker"), "direct", 30, 1.5, 1.2),
    "ray": Scheme(
        ("command", "job", "actor", "ray_head", "prefect", "ray_node"), "litellm", 60, 12.0, 2.5
    ),
}


@dataclass
class Report:
    """What was done, and the harm that came of it."""

    kills: Counter[str] = field(default_factory=Counter)
    harm: Counter[str] = field(default_factory=Counter)
    sweeps: int = 0
    requests: int = 0
    lost_in_flight: int = 0

    def as_json(self) -> dict[str, Any]:
        """Return the report as one flat object."""
        return {key: value for key, value in vars(self).items() if key != "harm"} | self.harm


def torment(engine: str, kills: int, seed: int) -> Report:
    """Return the report of as many sweeps as it takes to land `kills` kills."""
    report, rng, scheme = Report(), random.Random(seed), SCHEMES[engine]
    while report.kills.total() < kills:
        with (
            tempfile.TemporaryDirectory() as name,
            contextlib.closing(FakeModel(audit.never_the_same)) as model,
        ):
            folder = Path(name)
            file = audit.write_experiment(folder, model.url, scheme.steps, scheme.transport)
            run = ["run", str(file), f"--engine={engine}", "--workers=2", f"--out={folder / 'out'}"]
            while not _one_command(
                python_module("simsweep", *run), model, scheme, kills, rng, report
            ):
                pass
            harm, lost_in_flight = audit.audit(folder, scheme.steps, model.seen)
            report.harm.update(harm)
            report.sweeps += 1
            report.requests += len(model.seen)
            report.lost_in_flight += lost_in_flight
    return report


def _one_command(
    line: list[str],
    model: FakeModel,
    scheme: Scheme,
    kills: int,
    rng: random.Random,
    report: Report,
) -> bool:
    """Return whether the command finished its sweep. Nothing but its own death may stop it."""
    with tempfile.TemporaryFile() as log, subprocess.Popen(line, stdout=log, stderr=log) as command:
        try:
            while report.kills.total() < kills and command.poll() is None:
                role = scheme.roles[report.kills.total() % len(scheme.roles)]
                _wait_a_while(command, model, scheme, rng)
                if command.poll() is None and (found := victims.find(command.pid, role)):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        # A node that is shut down sends SIGTERM, on which Ray runs code of its own.
                        gently = role != "command" and report.kills[role] % 2
                        rng.choice(found).send_signal(signal.SIGTERM if gently else signal.SIGKILL)
                        report.kills[role] += 1
                    if role == "command":
                        return False
            if command.wait(PATIENCE_S) != 0:
                log.seek(0)
                raise AssertionError(f"Exit code {command.returncode}:\n{log.read().decode()}")
            return True
        finally:
            command.kill()


def _wait_a_while(
    command: subprocess.Popen[bytes], model: FakeModel, scheme: Scheme, rng: random.Random
) -> None:
    """Mostly wait until calls flow, and then some. Sometimes aim at start-up or recovery."""
    delay = rng.uniform(0, scheme.start_s)
    if rng.random() < 0.75:
        before, deadline = len(model.seen), time.monotonic() + PATIENCE_S
        while len(model.seen) <= before + audit.CONCURRENCY and command.poll() is None:
            assert time.monotonic() < deadline, "The sweep hangs."
            time.sleep(0.005)
        delay = rng.uniform(0, scheme.work_s)
    with contextlib.suppress(subprocess.TimeoutExpired):
        command.wait(delay)
