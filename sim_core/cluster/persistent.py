"""The Ray that `simsweep up` keeps running, as one command uses it."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from sim_core.cluster.embedded import START_S, short_temp_root
from sim_core.cluster.environment import LENDER, lending
from sim_core.cluster.jobs_api import Cluster
from sim_core.errors import ServiceError
from sim_core.sweep.permit_scheduler import AGAIN


class PersistentRay(Cluster):
    """Its jobs get this command's environment in place of `inherited`, the variables it has."""

    is_embedded = True

    def __init__(
        self, address: str, token: str, inherited: Iterable[str], is_kept: Callable[[], bool]
    ) -> None:
        super().__init__(address, token)
        self._is_kept = is_kept
        self._held = contextlib.ExitStack()
        private = self._held.enter_context(tempfile.TemporaryDirectory(dir=short_temp_root()))
        self.environment[LENDER] = str(Path(private, "environment"))
        if path := os.environ.get("PYTHONPATH"):  # Which is read before a job can borrow it.
            self.environment["PYTHONPATH"] = path
        changes = {
            name: os.environ.get(name)
            for name in (*inherited, *os.environ)
            if not name.startswith("RAY_") and name not in self.environment
        }
        self._held.enter_context(lending(Path(self.environment[LENDER]), changes))

    def wait_until_up(self, cancelled: Callable[[], bool]) -> None:
        """Return once jobs can be submitted, or `cancelled`. Raises `ServiceError`."""
        deadline = time.monotonic() + START_S  # If it has died, it is being started again.
        while not (self.answers() or cancelled()):
            if self.is_gone() or time.monotonic() > deadline:
                raise ServiceError(f"The Ray of `simsweep up` has ended. Nothing is lost: {AGAIN}")
            time.sleep(0.5)

    def is_gone(self) -> bool:
        """Return whether the process that keeps it has ended, and all its jobs with it."""
        return not self._is_kept()

    def close(self) -> None:
        """Let go of it."""
        self._held.close()
        super().close()
