"""Drives the installed command as a user would."""

import contextlib
import json
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path
from typing import NamedTuple

import psutil
import pyarrow.parquet as pq

ROOT = Path(__file__).parents[2]
SIMSWEEP = str(Path(sys.executable).with_name("simsweep"))


class Finished(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Running:
    """A command in the background. A mark in its environment identifies all that it starts."""

    def __init__(self, line, folder, env):
        self.mark = uuid.uuid4().hex
        self._files = [folder / f".{self.mark}.{name}" for name in ("out", "err")]
        with self._files[0].open("w") as out, self._files[1].open("w") as err:
            self.process = subprocess.Popen(
                line,
                cwd=folder,
                env={**os.environ, **env, "TEST_MARK": self.mark},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )
        self.pid = self.process.pid

    @property
    def printed(self):
        return self._files[0].read_text()

    def finish(self, timeout=900):
        code = self.process.wait(timeout)
        return Finished(code, *(file.read_text() for file in self._files))

    def until(self, condition, timeout=300):
        """Wait for `condition`, failing with the command's messages if the command ends first."""

        def reached():
            ended = self.process.poll() is not None
            assert condition() or not ended, self.finish().err
            return condition()

        wait_until(reached, timeout)

    def survivors(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("TEST_MARK") == self.mark:
                    found.append(process)
        return found


class Lab:
    """A user's working folder."""

    def __init__(self, folder):
        self.folder = folder
        self.file = folder / "experiment.yaml"
        self.out = folder / "out"
        self.started = []

    def write(self, experiment, **files):
        text = experiment if isinstance(experiment, str) else json.dumps(experiment, indent=1)
        self.file.write_text(text)
        for name, source in files.items():
            (self.folder / f"{name}.py").write_text(source)
        return self.file

    def spawn(self, *line, env=None):
        self.started.append(Running(list(map(str, line)), self.folder, env or {}))
        return self.started[-1]

    def call(self, *arguments, env=None):
        return self.spawn(SIMSWEEP, *arguments, env=env).finish()

    def start(self, *flags, engine="local", out="out", env=None):
        line = ["run", self.file.name, "--json", "--out", out, "--engine", engine, *flags]
        return self.spawn(SIMSWEEP, *line, env=env)

    def run(self, *flags, expect=0, **options):
        finished = self.start(*flags, **options).finish()
        assert finished.code == expect, finished.err
        return finished

    def rows(self, table, out="out"):
        return read_rows(self.folder / out, table)

    def digests(self, out="out"):
        return digests_in(self.folder / out)


def read_rows(out, table):
    rows = pq.read_table(out / "tables" / table).to_pylist()
    order = ("run_id", "step", "agent", "name", "attempt")
    if table == "runs":
        return rows
    return sorted(
        rows, key=lambda row: [-1 if row[k] is None else row[k] for k in order if k in row]
    )


def digests_in(out):
    found = {row["run_id"]: row["digest"] for row in read_rows(out, "runs")}
    assert found and all(found.values())
    return found


def everything_in(out):
    """All tables, but for what is timed."""
    return {
        table: [{k: v for k, v in row.items() if k != "latency_s"} for row in read_rows(out, table)]
        for table in sorted(path.name for path in (out / "tables").iterdir())
        if table != "spans"
    }


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
