"""A private Prefect server on loopback, which ends with the command and is restarted if it dies.

Its database is kept between commands, in a folder that one command uses at a time. A new folder
starts from a copy of the first migrated database, as migrating takes longer than all else.
"""

import contextlib
import itertools
import os
import secrets
import shutil
import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import httpx

from sim_core import offline
from sim_core.errors import ServiceError
from sim_core.store.disk import Disk
from sim_core.tether import Tethered, free_port, python_module

START_S = 180.0
FAILED_STARTS = 3

_SERVER_SETTINGS = {
    "PREFECT__SERVER_EPHEMERAL": "1",  # No scheduler and no web UI.
    "PREFECT__SERVER_FINAL": "1",
    "PREFECT_UI_ENABLED": "0",
    "PREFECT_API_BLOCKS_REGISTER_ON_START": "0",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_READ_BATCH_SIZE": "100",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
}


def state_folder() -> Path:
    """Return where simsweep keeps what belongs to no one sweep."""
    if given := os.environ.get("SIMSWEEP_HOME"):
        return Path(given).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "simsweep"


class EmbeddedPrefect:
    """Starts at once, without waiting. `settings` are the variables that point a client at it."""

    def __init__(self) -> None:
        self._held = contextlib.ExitStack()
        self._log = self._held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self.home = self._claim_home()
        self._template = self.home.parent / "template.db"
        self._port, self._password = free_port(), secrets.token_hex(16)
        self._closing = threading.Event()
        self._changing = threading.Lock()
        if not (self.home / "migrated").exists():
            self._reset_database()
        self._start()

    @property
    def settings(self) -> dict[str, str]:
        """The environment of a client."""
        return {
            "PREFECT_HOME": str(self.home),
            "PREFECT_PROFILES_PATH": str(self.home / "profiles.toml"),
            "PREFECT_API_URL": f"http://127.0.0.1:{self._port}/api",
            "PREFECT_API_AUTH_STRING": f"simsweep:{self._password}",
        }

    def wait_until_up(self, cancelled: Callable[[], bool]) -> None:
        """Return once the server answers, or `cancelled`. Raises `ServiceError`."""
        with httpx.Client(auth=("simsweep", self._password), timeout=5) as client:
            for failures in range(FAILED_STARTS):
                deadline = time.monotonic() + START_S
                while self._server.alive and time.monotonic() < deadline:
                    if cancelled():
                        return
                    with contextlib.suppress(httpx.HTTPError):
                        client.get(f"{self.settings['PREFECT_API_URL']}/health").raise_for_status()
                        self._keep_database()
                        threading.Thread(target=self._keep_running, daemon=True).start()
                        return
                    time.sleep(0.1)
                self._server.close()
                if failures or not (self.home / "migrated").exists():
                    # The database holds no result, so a broken one is not worth mending.
                    self._template.unlink(missing_ok=True)
                    self._reset_database()
                self._start()
        self._log.seek(0)
        said = self._log.read()[-2000:].decode(errors="replace")
        raise ServiceError(f"Prefect does not start. --engine local needs none. It said:\n{said}")

    def close(self) -> None:
        """End the server and free its folder."""
        self._closing.set()
        with self._changing:
            self._server.close()
        self._held.close()

    def _claim_home(self) -> Path:
        root = state_folder() / f"prefect-{version('prefect')}"
        for number in itertools.count():
            home = root / str(number)
            try:
                home.mkdir(parents=True, exist_ok=True)
                self._held.enter_context(Disk().lock(home / "lock"))
                return home
            except BlockingIOError:
                continue
            except OSError:  # A read-only home folder, as on many clusters.
                break
        home = Path(self._held.enter_context(tempfile.TemporaryDirectory())) / "0"
        home.mkdir()
        return home

    def _reset_database(self) -> None:
        for path in (self.home / "migrated", *self.home.glob("prefect.db*")):
            path.unlink(missing_ok=True)
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(self._template, self.home / "prefect.db")

    def _keep_database(self) -> None:
        if not (self.home / "migrated").exists() and not self._template.exists():
            copy = self.home / "prefect.db.copy"
            with (
                contextlib.closing(sqlite3.connect(self.home / "prefect.db")) as source,
                contextlib.closing(sqlite3.connect(copy)) as target,
            ):
                source.backup(target)
            copy.replace(self._template)
        (self.home / "migrated").touch()

    def _keep_running(self) -> None:
        while not self._closing.wait(0.5):
            with self._changing:
                if not self._server.alive and not self._closing.is_set():
                    self._server.close()
                    self._start()

    def _start(self) -> None:
        # The user's own settings are for their own server, and may name its database.
        env = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")}
        env |= offline.SETTINGS | _SERVER_SETTINGS | self.settings
        env["PREFECT_SERVER_API_AUTH_STRING"] = env["PREFECT_API_AUTH_STRING"]
        command = python_module(
            "uvicorn",
            "--factory",
            "prefect.server.api.server:create_app",
            "--host=127.0.0.1",
            f"--port={self._port}",
            "--log-level=error",
            "--lifespan=on",
        )
        self._server = Tethered(command, env=env, output=self._log, cwd=self.home)
