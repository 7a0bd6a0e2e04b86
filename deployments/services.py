"""Keeps a private Prefect and Ray running until Ctrl-C: `python -m deployments.services`."""

import contextlib
import shlex
import signal

from flows.server import EmbeddedPrefect
from sim_core import offline
from sim_core.cluster.embedded import EmbeddedRay
from sim_core.sweep.owner import usable_cores


def main() -> None:
    """Start both, print the shell lines that point simsweep at them, and wait."""
    offline.apply()
    with (
        contextlib.suppress(KeyboardInterrupt),
        contextlib.closing(EmbeddedPrefect()) as prefect,
        contextlib.closing(EmbeddedRay(usable_cores())) as ray,
    ):
        prefect.wait_until_up(lambda: False)
        ray.wait_until_up(lambda: False)
        for name, value in {**prefect.settings, "RAY_AUTH_TOKEN": ray.token}.items():
            print(f"export {name}={shlex.quote(value)}")
        print(f"# simsweep run FILE --ray-address {ray.address}", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
