"""Private Prefect servers on loopback, which end with their owner and are restarted if they die.

A command's database is kept between commands, in a folder that one command uses at a time. A new
folder starts from a copy of the first migrated database, as migrating takes longer than all else.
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
import msgspec

from flows import proxies
from sim_core import offline
from sim_core.child_process import Tethered, free_port, python_module
from sim_core.errors import ServiceError
from sim_core.store.disk import Disk

START_S = 180.0
FAILED_STARTS = 3

_SERVER_SETTINGS = {
    "PREFECT__SERVER_FINAL": "1",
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


class Access(msgspec.Struct, frozen=True):
    """Where on loopback a server listens, and its password."""

    port: int
    password: str
    format: int = 1

    @property
    def url(self) -> str:
        """The address of its web UI."""
        return f"http://127.0.0.1:{self.port}"

    def settings(self, home: Path) -> dict[str, str]:
        """Return the variables that point a client at the server that keeps its files in `home`."""
        return {
            "PREFECT_HOME": str(home),
            "PREFECT_PROFILES_PATH": str(home / "profiles.toml"),
            "PREFECT_API_URL": f"{self.url}/api",
            "PREFECT_API_AUTH_STRING": f"simsweep:{self.password}",
        }


class _Server:
    """Starts at once, without waiting. `settings` are the variables that point a client at it."""

    def __init__(self, home: Path, access: Access, features: dict[str, str]) -> None:
        self.home = home
        self.settings = access.settings(home)
        # The user's own settings are for their own server, and may name its database.
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")}
        self.environment |= offline.SETTINGS | self.settings | proxies.exemption(access.url)
        self._access, self._features = access, features
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (closed by `close`)
        self._template = _databases() / "template.db"
        self._closing = threading.Event()
        self._changing = threading.Lock()
        if not (self.home / "migrated").exists():
            self._reset_database()
        self._start()

    def wait_until_up(self, cancelled: Callable[[], bool]) -> None:
        """Return once the server answers, or `cancelled`. Raises `ServiceError`."""
        with httpx.Client(timeout=5, trust_env=False) as client:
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
                if self._may_start_afresh(failures) or not (self.home / "migrated").exists():
                    with contextlib.suppress(OSError):
                        self._template.unlink()
                    self._reset_database()
                self._start()
        self._log.seek(0)
        said = self._log.read()[-2000:].decode(errors="replace")
        raise ServiceError(f"Prefect does not start. {self._advice()} It said:\n{said}")

    def close(self) -> None:
        """End the server."""
        self._closing.set()
        with self._changing:
            self._server.close()
        self._log.close()

    def _may_start_afresh(self, failures: int) -> bool:
        raise NotImplementedError

    def _advice(self) -> str:
        raise NotImplementedError

    def _reset_database(self) -> None:
        for path in (self.home / "migrated", *self.home.glob("prefect.db*")):
            path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            shutil.copyfile(self._template, self.home / "prefect.db")

    def _keep_database(self) -> None:
        if not (self.home / "migrated").exists() and not self._template.exists():
            copy = self.home / "prefect.db.copy"
            with (
                contextlib.closing(sqlite3.connect(self.home / "prefect.db")) as source,
                contextlib.closing(sqlite3.connect(copy)) as target,
            ):
                source.backup(target)
            with contextlib.suppress(OSError):
                self._template.parent.mkdir(exist_ok=True)
                copy.replace(self._template)
        (self.home / "migrated").touch()

    def _keep_running(self) -> None:
        while not self._closing.wait(0.5):
            with self._changing:
                if not self._server.alive and not self._closing.is_set():
                    self._server.close()
                    self._start()

    def _start(self) -> None:
        env = self.environment | _SERVER_SETTINGS | self._features
        env["PREFECT_SERVER_API_AUTH_STRING"] = env["PREFECT_API_AUTH_STRING"]
        command = python_module(
            "flows.asgi",
            "--factory",
            "prefect.server.api.server:create_app",
            "--host=127.0.0.1",
            f"--port={self._access.port}",
            "--log-level=error",
            "--lifespan=on",
        )
        self._server = Tethered(command, env=env, output=self._log, cwd=self.home)


class EmbeddedPrefect(_Server):
    """The server of one command, with no scheduler and no web UI."""

    def __init__(self) -> None:
        self._held = contextlib.ExitStack()
        features = {"PREFECT__SERVER_EPHEMERAL": "1", "PREFECT_UI_ENABLED": "0"}
        super().__init__(self._claim_home(), Access(free_port(), secrets.token_hex(16)), features)

    def close(self) -> None:
        """End the server and free its folder."""
        super().close()
        self._held.close()

    def _may_start_afresh(self, failures: int) -> bool:
        return failures > 0  # The database holds no result, so a broken one is not worth mending.

    def _advice(self) -> str:
        return "--engine local needs none."

    def _claim_home(self) -> Path:
        for number in itertools.count():
            home = _databases() / str(number)
            try:
                home.mkdir(parents=True, exist_ok=True)
                self._held.enter_context(Disk().lock(home / "lock"))
                return home
            except BlockingIOError:
                continue
            except OSError:  # A read-only home folder, as on many clusters.
                break
        return Path(self._held.enter_context(tempfile.TemporaryDirectory()))


class PersistentPrefect(_Server):
    """The server of `simsweep up`, with a scheduler and a web UI."""

    def __init__(self, home: Path, access: Access) -> None:
        home.mkdir(exist_ok=True)
        features = {
            "PREFECT_UI_API_URL": "/api",  # So that it works through a tunnel too.
            "PREFECT_UI_STATIC_DIRECTORY": str(home / "ui"),
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            # So that a running tick keeps its turn if the server is restarted.
            "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": (
                "prefect.server.concurrency.lease_storage.filesystem"
            ),
        }
        super().__init__(home, access, features)

    def _may_start_afresh(self, failures: int) -> bool:
        return False

    def _advice(self) -> str:
        return f"Removing {self.home} starts it afresh, without its schedules and secret blocks."


def _databases() -> Path:
    return state_folder() / f"prefect-{version('prefect')}"
