"""`up`, `down` and the schedules, for Python. Each returns its command's `--json`."""

import os
from collections.abc import Mapping
from typing import Any

from sim_core.errors import InputError, SimsweepError
from simsweep.api import Changes, assignments
from simsweep.python.command import call
from simsweep.results import Location


def up(*, port: int | None = None) -> dict[str, Any]:
    """Keep Prefect, Ray and a worker for schedules running, also after this process ends."""
    return dict(_command("up", _flags({"port": port})))


def down(*, force: bool = False) -> dict[str, Any]:
    """Stop what `up` started. A running sweep raises `InputError`, or `force` interrupts it."""
    return dict(_command("down", ["--force"] * force))


def deploy(
    file: Location,
    cron: str,
    out: Location | None = None,
    *,
    timezone: str = "UTC",
    dated: bool = False,
    name: str | None = None,
    secrets: Mapping[str, str] | None = None,
    set: Changes = None,  # noqa: A002  (named as the flag is)
    sweep: Changes = None,
    workers: int | None = None,
    runs_per_job: int | None = None,
    ray_address: str | None = None,
) -> dict[str, Any]:
    """Run an experiment on a schedule. `secrets` names a secret block for each variable."""
    if not isinstance(file, str | os.PathLike):
        raise InputError("`file` is the path of an experiment file.")
    if not isinstance(secrets, Mapping | None):
        raise InputError("`secrets` is a dict such as {'OPENAI_API_KEY': 'name-of-a-block'}.")
    options = {
        "cron": cron,
        "out": None if out is None else os.fspath(out),
        "timezone": timezone,
        "name": name,
        "workers": workers,
        "runs-per-job": runs_per_job,
        "ray-address": ray_address,
    }
    sets, sweeps = assignments(set, sweep)
    flags = _flags(options) + ["--dated"] * dated
    flags += [f"--set={text}" for text in sets] + [f"--sweep={text}" for text in sweeps]
    flags += [f"--secret={variable}={block}" for variable, block in (secrets or {}).items()]
    return dict(_command("deploy", [*flags, "--", os.fspath(file)]))


def schedules() -> list[dict[str, Any]]:
    """Describe every schedule."""
    return list(_command("schedules", []))


def trigger(name: str, *, wait: bool = False) -> dict[str, Any]:
    """Run a schedule once, now. A tick that fails raises nothing: see its `state`."""
    return dict(_command("trigger", [*["--wait"] * wait, "--", str(name)]))


def undeploy(name: str) -> dict[str, Any]:
    """Remove a schedule. Its results stay."""
    return dict(_command("undeploy", ["--", str(name)]))


def _flags(options: Mapping[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in options.items() if value is not None]


def _command(name: str, arguments: list[str]) -> Any:
    code, printed = call([name, "--json", "--for-python", *arguments])
    if code == 130:
        raise KeyboardInterrupt
    if code and "state" not in printed:
        kind = InputError if code == InputError.exit_code else SimsweepError
        raise kind(printed.get("error", f"simsweep ended with exit code {code}."))
    return printed
