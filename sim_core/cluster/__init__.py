"""Ray: starting it, submitting jobs to it, and what those jobs run."""

import importlib.util

from sim_core.errors import InputError

NO_RAY = "Ray is not installed. It has no packages for Python 3.15, or for Macs with Intel chips."


def has_ray() -> bool:
    """Return whether Ray is installed."""
    return importlib.util.find_spec("ray") is not None


def require_ray() -> None:
    """Raise `InputError` unless Ray is installed."""
    if not has_ray():
        raise InputError(f"{NO_RAY} Sweeps still run on this machine, with `simsweep run`.")
