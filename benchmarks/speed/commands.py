"""Runs simsweep and its peers as whole commands, and takes their time and memory."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import psutil

from sim_core import offline

PEERS = Path(__file__).with_name("peers")
BIN = Path(sys.executable).parent
SAMPLE_S = 0.25

# What keeps AgentSociety's libraries from reporting home, besides the lack of a network.
_QUIET = {"MEM0_TELEMETRY": "False", "ANONYMIZED_TELEMETRY": "False", "HF_HUB_OFFLINE": "1"}


class Timed(NamedTuple):
    """A finished command. `peak_mb` is the most that all its processes held at once."""

    started_at: float
    seconds: float
    peak_mb: float
    printed: dict[str, Any]
    folder: Path

    def value(self, sql: str) -> Any:
        """Return one value from a sweep's Parquet files, which `sql` names as {table}."""
        tables = {p.name: f"'{p}/*.parquet'" for p in (self.folder / "out/tables").iterdir()}
        return duckdb.connect().execute(sql.format(**tables)).fetchall()[0][0]

    def run_span(self) -> tuple[float, float]:
        """Return the Unix times at which a sweep's first run began and its last ended."""
        began, ended = self.value(
            "select [min(epoch(start_time)), max(epoch(end_time))] from {spans} where name = 'run'"
        )
        return began, ended


class Commands:
    """Each command runs in a new folder, which lasts until `tidy`."""

    def __init__(self, scratch: Path, mesa_runs: int = 2000) -> None:
        self.mesa_runs = mesa_runs
        self._scratch = scratch
        self._folders: list[Path] = []
        self._environment = {**os.environ, "SIMSWEEP_HOME": str(scratch / "home")}
        for name in ("PREFECT_API_URL", "AWS_PROFILE", "AWS_ENDPOINT_URL_S3"):
            self._environment.pop(name, None)

    def sweep(
        self,
        experiment: Mapping[str, Any],
        engine: str,
        *,
        memory: bool = False,
        out: str = "out",
        env: Mapping[str, str] | None = None,
    ) -> Timed:
        """Time `simsweep run`, through to its Parquet files and its report."""
        folder = self._folder()
        (folder / "experiment.yaml").write_text(json.dumps(experiment))
        line = [BIN / "simsweep", "run", "experiment.yaml", f"--out={out}", f"--engine={engine}"]
        return _timed([*line, "--json"], folder, {**self._environment, **(env or {})}, memory)

    def again(self, first: Timed, *, memory: bool = False) -> Timed:
        """Time the default engine on a finished sweep."""
        line = [BIN / "simsweep", "run", "experiment.yaml", "--out=out", "--json"]
        return _timed(line, first.folder, self._environment, memory)

    def peer(self, script: str, *arguments: object, venv: str = "", memory: bool = False) -> Timed:
        """Time a script of `peers`, with no network, on the packages in the file `venv`.txt."""
        python, folder = _python_with(venv) if venv else Path(sys.executable), self._folder()
        # With this in its home folder, Ray does not probe cloud metadata addresses.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        environment = dict.fromkeys(("HOME", "TMPDIR", "RAY_TMPDIR"), str(folder))
        environment |= {"PATH": f"{python.parent}:{os.defpath}", **offline.SETTINGS, **_QUIET}
        given = [str(time.time()) if argument == "NOW" else argument for argument in arguments]
        line = [PEERS / "sealed", python, "-P", PEERS / f"{script}.py", *given]
        return _timed(line, folder, environment, memory)

    @contextlib.contextmanager
    def services(self) -> Iterator[None]:
        """Keep `simsweep up` running."""
        try:
            _timed([BIN / "simsweep", "up", "--json"], self._folder(), self._environment, False)
            yield
        finally:
            _timed([BIN / "simsweep", "down", "--json"], self._folder(), self._environment, False)

    def tidy(self) -> None:
        """Remove what the commands so far wrote."""
        while self._folders:
            shutil.rmtree(self._folders.pop())

    def _folder(self) -> Path:
        self._folders.append(Path(tempfile.mkdtemp(prefix="", dir=self._scratch)))
        return self._folders[-1]


@contextlib.contextmanager
def mock_model(latency_ms: int) -> Iterator[str]:
    """Give the address of the fake model that AgentSociety is given too."""
    line = [sys.executable, "-P", str(PEERS / "mock_model.py"), f"--latency-ms={latency_ms}"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def model_stats(url: str) -> dict[str, Any]:
    """Return what the fake model at `url` has counted."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url.removesuffix("/v1") + "/stats", timeout=10) as response:
        stats: dict[str, Any] = json.load(response)
    return stats


def _timed(
    line: Sequence[object], folder: Path, environment: Mapping[str, str], memory: bool
) -> Timed:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started_at, peak = time.time(), 0
        process = psutil.Popen(
            list(map(str, line)), cwd=folder, env=environment, stdout=out, stderr=err
        )
        while True:
            try:
                code = process.wait(SAMPLE_S if memory else None)
                break
            except psutil.TimeoutExpired:
                peak = max(peak, _held(process))
        seconds = time.time() - started_at
        out.seek(0)
        err.seek(0)
        if code:
            sys.exit(f"{' '.join(map(str, line))} failed:\n{err.read()[-4000:]}")
        return Timed(started_at, seconds, peak / 1e6, json.load(out), folder)


def _held(root: psutil.Process) -> int:
    """Return the proportional set size of a process tree, which counts shared pages once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def _python_with(name: str) -> Path:
    venv, wanted = Path(sys.prefix, "peers", name), (PEERS / f"{name}.txt").read_text()
    note, python = venv / "installed", venv / "bin/python"
    if not note.exists() or note.read_text() != wanted:
        base = os.environ.get("PEER_PYTHON", "python3.12")
        if subprocess.run([BIN / "uv", "venv", "-q", "--clear", "-p", base, venv]).returncode:
            sys.exit("The peers need Python 3.12. Give its path as PEER_PYTHON.")
        install = ["pip", "install", "-q", "--compile-bytecode", "-r", str(PEERS / f"{name}.txt")]
        subprocess.run([BIN / "uv", *install, "-p", python], check=True)
        note.write_text(wanted)
    return python
