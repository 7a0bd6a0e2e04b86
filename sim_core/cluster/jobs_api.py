"""Submits and watches jobs through the REST form of Ray's Jobs API.

Ray's own client takes a second to import, has no timeouts, and lets `RAY_ADDRESS` override the
address that it is given.
"""

import contextlib
import ipaddress
import os
import shlex
import socket
import sys
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx

from sim_core.errors import InputError, ServiceError
from sim_core.sweep.grants import AGAIN
from sim_core.sweep.local import job_environment
from sim_core.sweep.owner import LOOPBACK

UNREACHABLE_S = 30.0
FINISH_S = 15.0

_ENDED = ("SUCCEEDED", "FAILED", "STOPPED")


class Cluster:
    """A Ray cluster that somebody else keeps running, at the address of its dashboard."""

    is_embedded = False

    def __init__(self, address: str, token: str | None = None) -> None:
        self.address = address.rstrip("/") if "://" in address else f"http://{address}"
        token = token or _users_token()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._http = httpx.Client(headers=headers, timeout=20)
        self._name = uuid.uuid4().hex[:8]
        self.environment = job_environment()

    def check(self) -> None:
        """Raise `InputError` unless the cluster answers and accepts our token."""
        try:
            self.request("GET", "version", timeout=5)["ray_version"]
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError) as error:
            refused = isinstance(error, httpx.HTTPStatusError) and error.response.status_code in (
                401,
                403,
            )
            raise InputError(
                f"Ray at {self.address} refuses the token. Set RAY_AUTH_TOKEN."
                if refused
                else f"No Ray cluster answers at {self.address} ({error}). --ray-address takes the "
                "address of its dashboard, such as http://127.0.0.1:8265."
            ) from None

    def owner_host(self) -> str:
        """Return the address of this machine by which the cluster's jobs can reach it."""
        host = urlsplit(self.address).hostname
        family, kind, _, _, where = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)[0]
        if ipaddress.ip_address(where[0]).is_loopback:
            return LOOPBACK
        with socket.socket(family, kind) as probe:
            probe.connect(where)  # Picks a route, and sends nothing.
            return str(probe.getsockname()[0])

    def wait_until_up(self, cancelled: Callable[[], bool]) -> None:
        """Return once jobs can be submitted, or `cancelled`. Raises `ServiceError`."""
        deadline = time.monotonic() + UNREACHABLE_S
        while not (self.answers() or cancelled()):
            if time.monotonic() > deadline:
                raise ServiceError(
                    f"Ray at {self.address} has stopped answering. Once it is back, {AGAIN}"
                )
            time.sleep(0.5)

    def answers(self) -> bool:
        """Return whether the Jobs API answers now."""
        try:
            return bool(self.request("GET", "version"))
        except (httpx.HTTPError, ValueError):
            return False

    def is_gone(self) -> bool:
        """Return whether the cluster is known to have ended, and all its jobs with it."""
        return False

    def submit(self, label: str, *arguments: str) -> "RayJob":
        """Start `sim_core.cluster.entry` with `arguments`. A failure shows as a dead job."""
        python = sys.executable if self.owner_host() == LOOPBACK else "python"
        job = RayJob(self, f"simsweep-{self._name}-{label}")
        try:
            self.request(
                "POST",
                "jobs/",
                json={
                    "submission_id": job.name,
                    "entrypoint": shlex.join(
                        ["exec", python, "-P", "-m", "sim_core.cluster.entry", *arguments]
                    ),
                    "runtime_env": {"env_vars": self.environment},
                },
            )
        except (httpx.HTTPError, ValueError) as error:
            job.details = {"status": "FAILED", "message": f"Ray did not take the job: {error}"}
        return job

    def request(self, method: str, path: str, **options: Any) -> Any:
        """Return the JSON that the API answers with. Raises `httpx.HTTPError` or `ValueError`."""
        response = self._http.request(method, f"{self.address}/api/{path}", **options)
        return response.raise_for_status().json()

    def close(self) -> None:
        """Let go of the cluster."""
        self._http.close()


class RayJob:
    """One submitted job. `details` is what Ray last said of it."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        self.name = name
        self.details: dict[str, Any] = {"status": "PENDING"}
        self._cluster = cluster
        self._last_heard = time.monotonic()

    def is_alive(self) -> bool:
        """Return whether it is running, or yet to start."""
        if self.details["status"] not in _ENDED:
            try:
                self.details = self._cluster.request("GET", f"jobs/{self.name}")
                self._last_heard = time.monotonic()
            except (httpx.HTTPError, ValueError) as error:
                unknown = (
                    isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 404
                )
                silent = time.monotonic() - self._last_heard > UNREACHABLE_S
                if unknown or silent or self._cluster.is_gone():
                    self.details = {"status": "FAILED", "message": "Ray itself ended"}
        return self.details["status"] not in _ENDED

    def wait(self, seconds: float) -> bool:
        """Return whether the job ends within `seconds`."""
        deadline = time.monotonic() + seconds
        while self.is_alive():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.1)
        return True

    def finish(self) -> None:
        """Wait for Ray to record the job's end, which frees its core."""
        if not self.wait(FINISH_S):
            self.kill()

    def kill(self) -> str:
        """Stop the job, and return what Ray knows of why it failed."""
        if not self.wait(1.0):
            with contextlib.suppress(httpx.HTTPError, ValueError):
                self._cluster.request("POST", f"jobs/{self.name}/stop", timeout=5)
            return "it lost touch with the sweep"
        return str(self.details.get("message") or self.details["status"]).strip()


def _users_token() -> str | None:
    if token := os.environ.get("RAY_AUTH_TOKEN"):
        return token.strip()
    try:
        path = os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token"
        return Path(path).read_text().strip()
    except (OSError, RuntimeError):
        return None
