"""Starts and stops the process that keeps Prefect, Ray and a worker running, and is that process.

All that it starts is tethered to it, so its end, however it comes, is the end of exactly those.
"""

import contextlib
import fcntl
import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from typing import IO

import msgspec

from flows import service_discovery
from flows.server import START_S, Access, PersistentPrefect
from flows.service_discovery import Services
from sim_core import offline
from sim_core.child_process import Tethered, free_port, python_module
from sim_core.cluster.embedded import EmbeddedRay
from sim_core.cluster.jobs_api import UNCOUNTED_CORES
from sim_core.errors import InputError, ServiceError, SimsweepError

LEAVING_S = 45.0
STOP_S = LEAVING_S + 45
POLL_S = 0.1

_STDERR = 2


def up(port: int | None, say: Callable[[str], None]) -> tuple[Services, bool]:
    """Return the services, and whether this call started them. `port` is Prefect's."""
    deadline = time.monotonic() + START_S + STOP_S
    with _lock_file() as lock:
        while not (services := service_discovery.find()):
            if _take(lock):
                _choose_access(port)
                say("Starting Prefect, Ray and a worker for schedules.")
                return _start(lock), True
            if time.monotonic() > deadline:
                raise ServiceError(f"Another `simsweep up` neither starts nor ends. {_see_log()}")
            time.sleep(POLL_S)
    if not services.answer():
        raise ServiceError(
            f"The services are up, but nothing answers at {services.prefect.url}. They may be on "
            "another machine that shares this home folder: if so, set SIMSWEEP_HOME to a folder "
            "for this one. Otherwise run `simsweep down` first."
        )
    if port not in (None, services.prefect.port):
        raise InputError(
            f"Prefect is already up on port {services.prefect.port}. Run `simsweep down` first."
        )
    return services, False


def down(force: bool) -> tuple[bool, list[str]]:
    """Return whether anything was stopped, and the sweeps that were interrupted for it."""
    if (running := service_discovery.sweeps()) and not force:
        raise InputError(
            "A sweep is running on these services, so nothing was stopped:\n"
            + "".join(f"  {out}\n" for out in running)
            + "Wait for it, or interrupt it with `simsweep down --force`, which loses nothing."
        )
    was_up = False
    deadline = time.monotonic() + STOP_S
    while service_discovery.is_kept():
        was_up = True
        # Again and again, as it may still be starting.
        service_discovery.record().unlink(missing_ok=True)
        if time.monotonic() > deadline:
            raise ServiceError(
                f"The services do not stop. End the process `python -m {__name__}`, and all that "
                f"it started ends with it. {_see_log()}"
            )
        time.sleep(POLL_S)
    return was_up, running


def _lock_file() -> IO[bytes]:
    try:
        service_discovery.folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        return (service_discovery.folder() / "lock").open("ab")
    except OSError as error:
        raise InputError(
            f"Cannot write to {service_discovery.folder()}: {error.strerror}. Set SIMSWEEP_HOME "
            "to a folder that you can write to."
        ) from None


def _take(lock: IO[bytes]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        raise InputError(
            f"{service_discovery.folder()} is on a file system without file locks (flock), by "
            "which commands find the services. Set SIMSWEEP_HOME to a folder on a local disk."
        ) from None
    return True


def _choose_access(port: int | None) -> None:
    """Keep the last port and password where possible, so that bookmarks and logins last."""
    try:
        last = _access()
    except (OSError, msgspec.DecodeError):
        last = Access(0, secrets.token_hex(16))
    chosen = Access(free_port(port or last.port), last.password)
    if port and chosen.port != port:
        raise InputError(f"Port {port} is in use, or not yours to use. Choose another --port.")
    (service_discovery.folder() / "access.json").write_bytes(msgspec.json.encode(chosen))


def _access() -> Access:
    return msgspec.json.decode(
        (service_discovery.folder() / "access.json").read_bytes(), type=Access
    )


def _start(lock: IO[bytes]) -> Services:
    log = service_discovery.folder() / "log"
    with log.open("wb") as output:
        keeper = subprocess.Popen(
            python_module(__name__),
            env=os.environ | {"SIMSWEEP_HOME": str(service_discovery.folder().parent)},
            cwd=service_discovery.folder(),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[lock.fileno()],  # The lock is its own from here on, with no gap.
            start_new_session=True,
        )
    try:
        while not (services := service_discovery.find()):
            if keeper.poll() is not None:
                said = log.read_text(errors="replace")[-3000:].strip()
                raise ServiceError(said or "The services were stopped while they started.")
            time.sleep(POLL_S)
    except KeyboardInterrupt:
        keeper.terminate()
        keeper.wait()
        raise
    return services


def _see_log() -> str:
    return f"See {service_discovery.folder() / 'log'}."


def _keep_up() -> None:
    offline.apply()
    with contextlib.ExitStack() as stack:
        access = _access()
        home = service_discovery.folder() / "prefect"
        prefect = stack.enter_context(contextlib.closing(PersistentPrefect(home, access)))
        ray = stack.enter_context(contextlib.closing(EmbeddedRay(UNCOUNTED_CORES)))
        worker = stack.enter_context(contextlib.closing(_ScheduleWorker(prefect.environment)))
        prefect.wait_until_up(lambda: False)
        ray.wait_until_up(lambda: False)
        worker.wait_until_up()
        services = Services(
            access, ray.address, ray.token, service_discovery.installation(), list(os.environ)
        )
        with (
            contextlib.suppress(KeyboardInterrupt),
            service_discovery.posted(service_discovery.record(), msgspec.json.encode(services)),
        ):
            while service_discovery.record().exists():
                time.sleep(0.25)
                if ray.is_gone():
                    ray.wait_until_up(lambda: not service_discovery.record().exists())
                    if ray.address != services.ray_address:
                        raise ServiceError("Ray died, and another program has taken its port.")
                worker.keep_running()
        # Sweeps see that the record is gone, and stop in order.
        deadline = time.monotonic() + LEAVING_S
        while service_discovery.sweeps() and time.monotonic() < deadline:
            time.sleep(1)
            if not service_discovery.sweeps():
                time.sleep(1)  # For a tick to record its end.


class _ScheduleWorker:
    """The process that runs the schedules' ticks. It waits for Prefect by itself."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self._ready = service_discovery.folder() / "worker-ready"
        self._start()

    def wait_until_up(self) -> None:
        deadline = time.monotonic() + START_S
        while not self._ready.exists():
            if not self._process.alive or time.monotonic() > deadline:
                raise ServiceError("The worker for schedules does not start.")
            time.sleep(POLL_S)

    def keep_running(self) -> None:
        if not self._process.alive and time.monotonic() > self._not_again_before:
            self.close()
            self._start()

    def close(self) -> None:
        self._process.close()

    def _start(self) -> None:
        self._ready.unlink(missing_ok=True)
        self._not_again_before = time.monotonic() + 30
        command = python_module("flows.worker", str(self._ready))
        self._process = Tethered(command, env=self._environment, output=_STDERR)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            _keep_up()
    except SimsweepError as error:
        sys.exit(str(error))
