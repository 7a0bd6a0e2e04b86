"""A private Ray on loopback, which lasts as long as its owner and is replaced if it dies."""

import os
import secrets
import site
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from sim_core import offline
from sim_core.child_process import Tethered, free_port, python_module
from sim_core.cluster.head import JOBS_ONLY
from sim_core.cluster.jobs_api import UNREACHABLE_S, Cluster
from sim_core.errors import ServiceError

START_S = 180.0
FAILED_STARTS = 4
# Ray puts Unix sockets, whose paths are short, deep inside its temporary folder.
LONGEST_TEMP_ROOT = 24


def short_temp_root() -> str:
    """Return a folder for temporary folders that hold Unix sockets."""
    root = tempfile.gettempdir()
    return root if len(os.fsencode(root)) <= LONGEST_TEMP_ROOT else "/tmp"


class EmbeddedRay(Cluster):
    """Starts at once, without waiting. Any thread may wait for it.

    With `jobs_only`, its dashboard has no pages, and answers about nothing but jobs.
    """

    is_embedded = True

    def __init__(self, cores: int, *, jobs_only: bool = False) -> None:
        self.token = secrets.token_hex(32)
        self._cores = cores
        self._flags = [JOBS_ONLY] * jobs_only
        self._port = 0
        self._was_up = False
        self._changing = threading.Lock()
        super().__init__("127.0.0.1:0", self.token)
        self.environment["HOME"] = str(Path.home())
        offline.apply()
        # Taken once, as the command goes on to change its own for Prefect.
        self._inherited = {k: v for k, v in os.environ.items() if "RAY_ADDRESS" not in k}
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (closed by `close`)
        self._start()

    def wait_until_up(self, cancelled: Callable[[], bool]) -> None:
        """Return once jobs can be submitted, or `cancelled`. Raises `ServiceError`."""
        with self._changing:
            for _ in range(FAILED_STARTS):
                deadline = time.monotonic() + (UNREACHABLE_S if self._was_up else START_S)
                while self._head.alive and time.monotonic() < deadline:
                    if cancelled() or self.answers():
                        self._was_up = True
                        return
                    time.sleep(0.1)
                self._head.close()
                self._start()
            self._log.seek(0)
            said = self._log.read()[-2000:].decode(errors="replace")
            raise ServiceError(f"Ray does not start. --engine local needs none. It said:\n{said}")

    def answers(self) -> bool:
        """Return whether it takes jobs. The API answers before the node is up, which may fail."""
        return (self.home / "ray_current_cluster").exists() and super().answers()

    def is_gone(self) -> bool:
        """Return whether the head has ended, and all its jobs with it."""
        return not self._head.alive

    def close(self) -> None:
        """End Ray and remove its files."""
        self._head.close()
        self._log.close()
        super().close()

    def _start(self) -> None:
        home = self.home = Path(tempfile.mkdtemp(prefix="ss", dir=short_temp_root()))
        # Only this file, in its home folder, keeps Ray from probing cloud metadata addresses.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        port = self._port = free_port(self._port)  # Other processes may know the last one.
        env = self._inherited | {
            "HOME": str(home),
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.token,
            "DASHBOARD_METRIC_PORT": str(free_port()),
            # Workers started ahead lack the jobs' environment, so no job would use one.
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
        }
        command = python_module(
            "sim_core.cluster.head",
            "start",
            "--head",
            f"--num-cpus={self._cores}",
            f"--temp-dir={home}",
            f"--dashboard-port={port}",
            f"--ray-client-server-port={free_port()}",
            # Every other port is chosen by the system, so that two sweeps can run at once.
            "--port=0",
            "--dashboard-agent-listen-port=0",
            "--min-worker-port=0",
            "--max-worker-port=0",
            "--object-store-memory=100000000",  # Results go through the store, not through Ray.
            "--no-monitor",
            "--include-log-monitor=false",
            "--disable-usage-stats",
            *self._flags,
        )
        self._head = Tethered(command, env=env, output=self._log, cwd=home, scratch=home)
        self._was_up = False
        self.address = f"http://127.0.0.1:{port}"
