"""`run` and `check`, for Python."""

import contextlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any, Literal

from sim_core.child_process import python_module
from sim_core.errors import InputError, SimsweepError
from simsweep.results import Location, Results

Changes = Mapping[str, Any] | None


def run(
    file: Location,
    out: Location | None = None,
    *,
    set: Changes = None,  # noqa: A002  (named as the flag is)
    sweep: Changes = None,
    engine: Literal["ray", "local"] = "ray",
    workers: int | None = None,
    runs_per_job: int | None = None,
    ray_address: str | None = None,
    changed_plugins: Literal["keep", "redo"] | None = None,
    changed_models: Literal["keep", "redo"] | None = None,
    redo_older: bool = False,
) -> Results:
    """Run or resume an experiment, as `simsweep run` does. `set` and `sweep` are by dotted path.

    Raises `InputError` for bad input. After failed or paused runs, reading the results warns.
    """
    options = {
        "out": None if out is None else os.fspath(out),
        "engine": engine,
        "workers": workers,
        "runs-per-job": runs_per_job,
        "ray-address": ray_address,
        "changed-plugins": changed_plugins,
        "changed-models": changed_models,
        "redo-older": redo_older,
    }
    code, printed = run_command("run", file, options, set, sweep)
    return Results(printed["out"], code)


def check(file: Location, *, set: Changes = None, sweep: Changes = None) -> dict[str, Any]:  # noqa: A002
    """Return what `simsweep check --json` prints, or raise `InputError`."""
    return describe(Path(file), *_assignments(set, sweep))


def describe(file: Path, sets: list[str], sweeps: list[str]) -> dict[str, Any]:
    """Return an experiment's conditions and their run ids, or raise `InputError`."""
    from sim_core.dry_run.trial import resolve_and_try
    from sim_core.experiment.spec import Run

    plan, notices = resolve_and_try(file, sets, sweeps)
    return {
        "name": plan.name,
        "runs": len(plan.conditions) * plan.replicates,
        "replicates": plan.replicates,
        "conditions": [
            {
                "condition": condition.label,
                "arm": condition.arm,
                "values": dict(zip(plan.columns, condition.values, strict=True)),
                "run_ids": [Run.of(condition, n).run_id for n in range(plan.replicates)],
            }
            for condition in plan.conditions
        ],
        "notices": notices,
    }


def run_command(
    command: str,
    file: Location,
    options: Mapping[str, object],
    sets: Changes,
    sweeps: Changes,
    env: Mapping[str, str] | None = None,
) -> tuple[int, dict[str, Any]]:
    """Return the exit code and JSON of `run` or `plan`, or raise what kept it from starting."""
    if not isinstance(file, str | os.PathLike):
        raise InputError("`file` is the path of an experiment file.")
    flags = [
        f"--{name}" if value is True else f"--{name}={value}"
        for name, value in options.items()
        if value is not None and value is not False
    ]
    fixed, varied = _assignments(sets, sweeps)
    flags += [f"--set={text}" for text in fixed] + [f"--sweep={text}" for text in varied]
    code, printed = _call([command, "--json", "--for-python", *flags, "--", os.fspath(file)], env)
    if code == 130:
        raise KeyboardInterrupt
    if "runs" not in printed or code == InputError.exit_code:
        kind = InputError if code == InputError.exit_code else SimsweepError
        raise kind(printed.get("error", f"simsweep ended with exit code {code}."))
    return code, printed


def _assignments(sets: Changes, sweeps: Changes) -> tuple[list[str], list[str]]:
    if not all(isinstance(given, Mapping | None) for given in (sets, sweeps)):
        raise InputError("`set` and `sweep` are dicts by dotted path, such as {'seed': 7}.")

    def several(values: Any) -> Iterable[Any]:
        is_one = isinstance(values, str | Mapping) or not isinstance(values, Iterable)
        return [values] if is_one else values

    return (
        [f"{path}={_spell(value)}" for path, value in (sets or {}).items()],
        [f"{path}={','.join(map(_spell, several(of)))}" for path, of in (sweeps or {}).items()],
    )


def _spell(value: Any) -> str:
    def plain(other: Any) -> Any:
        return other.tolist() if hasattr(other, "tolist") else os.fspath(other)

    try:
        return json.dumps(value, default=plain, allow_nan=False)
    except (TypeError, ValueError):
        raise InputError(f"{value!r} is not a value that an experiment file could hold.") from None


def _call(arguments: list[str], env: Mapping[str, str] | None = None) -> tuple[int, dict[str, Any]]:
    """Run the command in a process of its own, and return its exit code and JSON.

    The caller's event loop, signal handlers, imports and environment are thereby left alone.
    """
    child = subprocess.Popen(
        python_module("simsweep", *arguments),
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=None if sys.stderr is sys.__stderr__ else subprocess.PIPE,
        start_new_session=True,
    )
    assert child.stdin and child.stdout
    relay = threading.Thread(target=_relay, args=[child.stderr], daemon=True)
    relay.start()
    with child:
        try:
            printed = child.stdout.read()
        except KeyboardInterrupt:
            child.stdin.close()  # Which the command takes as Ctrl-C.
            child.stdout.read()
            raise
        finally:
            relay.join()
    with contextlib.suppress(ValueError):
        return child.returncode, json.loads(printed)
    return child.returncode, {}


def _relay(stream: IO[bytes] | None) -> None:
    for line in stream or ():
        sys.stderr.write(line.decode(errors="replace"))
        sys.stderr.flush()
