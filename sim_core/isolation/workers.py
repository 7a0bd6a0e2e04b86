"""`isolation` on a group: its policy runs as a launched agent, in a process of its own."""

import contextlib
from collections.abc import Callable
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from sim_core.errors import Disrupted, RunFailed
from sim_core.experiment.spec import Plugins
from sim_core.policies.policy import Policy

if TYPE_CHECKING:
    from sim_core.launcher.exchange import Exchange
    from sim_core.launcher.handle import Handle

RESTARTS = 3
START_S = 300.0

Backend = Callable[[], tuple[Executor, "Exchange"]]


class Isolation:
    """One job's workers: one for each isolated group, which all the job's runs share.

    `on_ray` is given by a job that runs on Ray, which this package may not import. `on_inputs` is
    told of the files and packages that the policies use.
    """

    def __init__(
        self,
        plugins: Plugins,
        notice: Callable[[str], None],
        on_inputs: Callable[[dict[str, str]], None],
        on_ray: Backend | None = None,
    ) -> None:
        self._on_inputs = on_inputs
        self._plugins = plugins
        self._notice = notice
        self._on_ray = on_ray
        self._workers: dict[tuple[str, str], IsolatedWorker] = {}

    def wrap(self, policy: Policy, isolation: str) -> Policy:
        """Return a stand-in for a policy that is built, but not set up."""
        from sim_core.isolation.proxy import PolicyProxy  # Most jobs never pay for the launcher.

        if (key := (policy.group, isolation)) not in self._workers:
            if isolation == "ray" and not self._on_ray:
                self._notice("This engine has no Ray, so `isolation: ray` runs as `process`.")
            backend = self._on_ray if isolation == "ray" and self._on_ray else _in_processes
            self._workers[key] = IsolatedWorker(
                policy.group, self._plugins, backend, self._on_inputs
            )
        return PolicyProxy(policy, self._workers[key], self._notice)

    def close(self) -> None:
        """End the workers."""
        while self._workers:
            self._workers.popitem()[1].close()


class IsolatedWorker:
    """A launched `PolicyHost`. It is launched anew whenever it has used up its restarts."""

    def __init__(
        self,
        group: str,
        plugins: Plugins,
        backend: Backend,
        on_inputs: Callable[[dict[str, str]], None],
    ) -> None:
        from sim_core.launcher.launcher import Launcher

        self._on_inputs = on_inputs
        self._group = group
        self._plugins = plugins
        executor, self._exchange = backend()
        self._launcher = Launcher(executor, max_restarts=RESTARTS, start_timeout=START_S)
        self._handle: Handle | None = None

    def send(self, message: bytes) -> Any:
        """Return the host's reply. Raises `AgentDied`, `Disrupted` or `RunFailed`."""
        reply = self._deliver(message)
        if inputs := getattr(reply, "inputs", None):
            self._on_inputs(inputs)
        return reply

    def _deliver(self, message: bytes) -> Any:
        from sim_core.isolation.host import PolicyHost
        from sim_core.launcher.mailboxes import AgentGone

        if self._handle:
            with contextlib.suppress(AgentGone):
                return self._handle.action("receive", message).result()
        try:
            self._handle = self._launcher.launch(
                PolicyHost(self._plugins), self._exchange, name=self._group
            )
        except AgentGone:
            raise Disrupted("The exchange of its isolated policies was killed.") from None
        try:
            return self._handle.action("receive", message).result()
        except AgentGone as error:
            raise RunFailed(f"The isolated group {self._group!r} cannot start. {error}") from None

    def close(self) -> None:
        """End the process, and all that it started."""
        with contextlib.suppress(Exception):  # Each run has been told of its own crashes.
            self._launcher.close()
        self._exchange.close()


def _in_processes() -> tuple[Executor, "Exchange"]:
    from sim_core.launcher.fork_server import ForkServer
    from sim_core.launcher.processes import TetheredExecutor
    from sim_core.launcher.sockets import ProcessExchange

    return TetheredExecutor(ForkServer(["sim_core.isolation.host"])), ProcessExchange()
