"""Submits and watches jobs through the REST form of Ray's Jobs API.

Ray's own client takes a second to import, has no timeouts, and lets `RAY_ADDRESS` override the
address that it is given.
"""

import contextlib
import json
import os
import shlex
import sys
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx

from sim_core import offline, process_tuning
from sim_core.cluster import addresses
from sim_core.cluster.lifeline import OWNER
from sim_core.errors import InputError, ServiceError
from sim_core.process_tuning import job_environment
from sim_core.sweep.capacity import default_workers
from sim_core.sweep.coordinator import SweepCoordinator
from sim_core.sweep.options import LOOPBACK
from sim_core.sweep.permit_scheduler import AGAIN

UNREACHABLE_S = 30.0
FINISH_S = 15.0
MOST_JOBS = 4096
# What the Ray of `simsweep up` claims, so that each command can limit itself with --workers.
UNCOUNTED_CORES = 4096

_ENDED = ("SUCCEEDED", "FAILED", "STOPPED")


class Cluster:
    """A Ray cluster that somebody else keeps running, at the address of its dashboard."""

    is_embedded = False  # Whether simsweep started it, so that it has no cores but this machine's.

    def __init__(self, address: str, token: str | None = None) -> None:
        self.address = address.rstrip("/") if "://" in address else f"http://{address}"
        token = token or _users_token()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        # A client that is given its transport does not look at the environment's proxies.
        direct = httpx.HTTPTransport() if offline.is_direct(self.address) else None
        try:
            self._http = httpx.Client(headers=headers, timeout=20, transport=direct)
        except (ImportError, ValueError, httpx.InvalidURL):
            raise InputError(
                f"Ray at {self.address} cannot be reached through a proxy of the kind that the "
                "environment names. Add its host to NO_PROXY, or name an HTTP proxy."
            ) from None
        self._name = uuid.uuid4().hex[:8]
        self._nodes: list[dict[str, Any]] = []
        self._sweep: SweepCoordinator | None = None
        self.environment = job_environment()
        self._seeing_out = ThreadPoolExecutor()

    @property
    def cores(self) -> int:
        """The number of jobs that the nodes had room for, in all, when `check` was called."""
        if self.is_embedded:
            return default_workers(local=False)
        return min(sum(self._node_cores()), MOST_JOBS)

    def check(self) -> None:
        """Raise `InputError` unless the cluster answers, accepts our token and runs our Ray."""
        try:
            theirs = self.request("GET", "version", timeout=5)["ray_version"]
            if theirs != (ours := version("ray")):
                raise InputError(
                    f"The cluster at {self.address} has Ray {theirs}, where this command has "
                    f"{ours}. Install the same on both."
                )
            listed = self.request("GET", "v0/nodes", params={"limit": 10_000})["data"]["result"]
            self._nodes = [node for node in listed["result"] if node["state"] == "ALIVE"]
            self.is_embedded = self._node_cores() == [UNCOUNTED_CORES]
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError) as error:
            status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else 0
            reason = f"HTTP {status}" if status else error
            raise InputError(
                f"Ray at {self.address} refuses the token. Set RAY_AUTH_TOKEN."
                if status in (401, 403)
                else f"No Ray cluster answers at {self.address} ({reason}). --ray-address takes "
                "the address of its dashboard, such as http://127.0.0.1:8265."
            ) from None

    def way_back(self) -> addresses.WayBack:
        """Return how the cluster's jobs can reach this machine."""
        nodes = [node["node_ip"] for node in self._nodes]
        dashboard = urlsplit(self.address).hostname or LOOPBACK
        return addresses.way_back(dashboard, nodes, has_cores=bool(self.cores))

    def attach(self, sweep: SweepCoordinator) -> None:
        """Let the jobs submitted from now on ask `sweep` for the settings of its store."""
        self._sweep = sweep
        process_tuning.allow_open_files()  # Every job keeps a connection.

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

    def submit(self, label: str, action: str, *arguments: str) -> "RayJob":
        """Start `sim_core.cluster.entry` with these arguments. A failure shows as a dead job."""
        # Our own Python wherever a node has it, as on one machine or with shared home folders.
        python = f'"$(command -v {shlex.quote(sys.executable)} || echo python)"'
        command = shlex.join(["-P", "-m", "sim_core.cluster.entry", action, *arguments])
        job = RayJob(self, f"simsweep-{self._name}-{label}")
        try:
            self.request(
                "POST",
                "jobs/",
                json={
                    "submission_id": job.name,
                    "entrypoint": f"exec {python} {command}",
                    # Ray runs a job that asks for no core on the head, however many there are.
                    "entrypoint_num_cpus": 1 if action == "run" else None,
                    "runtime_env": {"env_vars": self.environment | self._way_to_owner()},
                },
            )
        except (httpx.HTTPError, ValueError) as error:
            said = str(error).partition("\n")[0]  # httpx goes on to advertise a web page.
            job.details = {"status": "FAILED", "message": f"Ray did not take the job: {said}"}
        return job

    def see_out(self, job: "RayJob") -> None:
        """Wait in the background for a job to end, and kill it if it does not."""
        self._seeing_out.submit(lambda: job.wait(FINISH_S) or job.kill())

    def request(self, method: str, path: str, **options: Any) -> Any:
        """Return the JSON that the API answers with. Raises `httpx.HTTPError` or `ValueError`."""
        response = self._http.request(method, f"{self.address}/api/{path}", **options)
        return response.raise_for_status().json()

    def close(self) -> None:
        """Let go of the cluster, once Ray has recorded the end of the finished jobs."""
        self._seeing_out.shutdown()
        self._http.close()

    def _node_cores(self) -> list[int]:
        return [int(node["resources_total"].get("CPU", 0)) for node in self._nodes]

    def _way_to_owner(self) -> dict[str, str]:
        if (sweep := self._sweep) is None:
            return {}
        host, settings = sweep.options.host, sweep.folder.settings
        # Credentials do not cross a network, as the models' keys do not.
        secret = settings(with_credentials=True) if sweep.options.lends_secrets else {}
        line = sweep.server.expect(settings(with_credentials=False), secret)
        return {OWNER: json.dumps([host, sweep.server.port, line.token])}


class RayJob:
    """One submitted job. `details` is what Ray last said of it."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        self.name = name
        self.details: dict[str, Any] = {"status": "PENDING"}
        self._cluster = cluster
        self._unheard_since: float | None = None

    def is_alive(self) -> bool:
        """Return whether it is running, or yet to start."""
        if self.details["status"] not in _ENDED:
            try:
                self.details = self._cluster.request("GET", f"jobs/{self.name}")
                self._unheard_since = None
            except (httpx.HTTPError, ValueError) as error:
                unknown = (
                    isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 404
                )
                self._unheard_since = self._unheard_since or time.monotonic()
                silent = time.monotonic() - self._unheard_since > UNREACHABLE_S
                if unknown or silent or self._cluster.is_gone():
                    self.details = {"status": "FAILED", "message": "Ray itself ended"}
        return self.details["status"] not in _ENDED

    def is_queued(self) -> bool:
        """Return whether, as last heard, it waits for a core or Ray tired of its waiting."""
        gave_up = self.details.get("error_type") == "JOB_SUPERVISOR_ACTOR_START_TIMEOUT"
        return gave_up or self.details["status"] == "PENDING"

    def wait(self, seconds: float) -> bool:
        """Return whether the job ends within `seconds`."""
        deadline = time.monotonic() + seconds
        while self.is_alive():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.1)
        return True

    def finish(self) -> None:
        """See to it, in the background, that the job ends and so frees its core."""
        self._cluster.see_out(self)

    def stop(self) -> None:
        """Ask Ray to stop the job, without waiting for its end."""
        with contextlib.suppress(httpx.HTTPError, ValueError):
            self._cluster.request("POST", f"jobs/{self.name}/stop", timeout=5)

    def kill(self) -> str:
        """Stop the job, and return what Ray knows of why it failed."""
        if not self.wait(1.0):
            self.stop()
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
