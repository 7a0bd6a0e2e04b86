"""`run`, `calibrate`, `audit` and `check`, for Python."""

import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

from sim_core.errors import InputError, SimsweepError, suggest
from simsweep.python.command import call
from simsweep.results import Location, Results

Changes = Mapping[str, Any] | None
Runnable = Location | Mapping[str, Any] | Callable[..., Any]
"""A file, a dict with a file's keys, or by itself a module's class, a Mesa model or a function."""


class Experiment(TypedDict, total=False):
    """The keys of an experiment file. Classes and functions may stand in place of their names."""

    name: str
    seed: int
    steps: int
    replicates: int | Mapping[str, Any]
    environment: Any
    agents: Mapping[str, Any]
    models: Mapping[str, Any]
    sweep: Mapping[str, Any]
    outcomes: Mapping[str, Any]
    ended_early: Literal["hold", "leave_out"]
    variants: Mapping[str, Mapping[str, Any]]
    hypotheses: Mapping[str, Mapping[str, Any]]
    events: Sequence[Mapping[str, Any]]
    fork: Mapping[str, Any]
    clock: Mapping[str, Any]
    ask: Mapping[str, Any]
    record: Mapping[str, Any]
    budget: Mapping[str, Any]
    run_timeout: float
    traces: Mapping[str, Any]
    plugins: Sequence[str]


def run(
    file: Runnable,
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
    **keys: Any,
) -> Results:
    """Run or resume an experiment, as `simsweep run` does. `set` and `sweep` are by dotted path.

    `keys` are further keys of the experiment, such as `steps` or `replicates`. Raises `InputError`
    for bad input. After failed or paused runs, reading the results warns.
    """
    options = {
        **shared_options(out, engine, workers, ray_address, changed_plugins, changed_models),
        "runs-per-job": runs_per_job,
        "redo-older": redo_older,
    }
    code, printed = run_command("run", file, options, set, sweep, keys=keys)
    return Results(printed["out"], code)


def calibrate(
    file: Runnable,
    out: Location | None = None,
    *,
    minimize: str,
    ranges: Mapping[str, Sequence[float]],
    runs: int = 200,
    set: Changes = None,  # noqa: A002
    engine: Literal["ray", "local"] = "ray",
    workers: int | None = None,
    ray_address: str | None = None,
    changed_plugins: Literal["keep", "redo"] | None = None,
    changed_models: Literal["keep", "redo"] | None = None,
    **keys: Any,
) -> dict[str, Any]:
    """Return what `simsweep calibrate --json` prints. `ranges` has each path's low and high end.

    Raises `InputError` for bad input, and `SimsweepError` if the search pauses.
    """
    if not isinstance(ranges, Mapping) or not all(isinstance(v, Iterable) for v in ranges.values()):
        raise InputError("`ranges` is a dict of ends by path, such as {'beta': (0.1, 0.9)}.")
    options = {
        **shared_options(out, engine, workers, ray_address, changed_plugins, changed_models),
        "minimize": minimize,
        "range": [f"{path}={':'.join(map(_spell, ends))}" for path, ends in ranges.items()],
        "runs": runs,
    }
    printed = run_command("calibrate", file, options, set, None, keys=keys)[1]
    if "best" not in printed:
        raise SimsweepError(printed["error"])
    return printed


def audit(
    file: Runnable,
    out: Location | None = None,
    *,
    metric: str,
    by: str,
    baseline: Any = None,
    level: Any = None,
    steps: str | int | None = None,
    price: bool = False,
    tables: bool = False,
    set: Changes = None,  # noqa: A002
    sweep: Changes = None,
    engine: Literal["ray", "local"] = "ray",
    workers: int | None = None,
    ray_address: str | None = None,
    changed_plugins: Literal["keep", "redo"] | None = None,
    changed_models: Literal["keep", "redo"] | None = None,
    **keys: Any,
) -> dict[str, Any]:
    """Return what `simsweep audit --json` prints. With `price`, that is what `plan` returns.

    `steps` are those to compare, such as `"10:20"`, so the length of the runs goes in `set`.
    Raises `InputError` for bad input, and `SimsweepError` if the audit pauses.
    """
    options = {
        **shared_options(out, engine, workers, ray_address, changed_plugins, changed_models),
        "metric": metric,
        "by": by,
        "baseline": None if baseline is None else _spell(baseline),
        "level": None if level is None else _spell(level),
        "steps": steps,
        "price": price,
        "tables": tables,
    }
    printed = run_command("audit", file, options, set, sweep, keys=keys)[1]
    if not price and "cells" not in printed:
        raise SimsweepError(printed["error"])
    return printed


def check(
    file: Runnable,
    *,
    set: Changes = None,  # noqa: A002
    sweep: Changes = None,
    **keys: Any,
) -> dict[str, Any]:
    """Return what `simsweep check --json` prints, or raise `InputError`."""
    with _as_file(file, set, sweep, keys) as given:
        return describe(given.file, given.sets, given.sweeps)


def describe(file: Path, sets: list[str], sweeps: list[str]) -> dict[str, Any]:
    """Return an experiment's conditions and their run ids, or raise `InputError`."""
    from sim_core.dry_run.trial import resolve_and_try
    from sim_core.experiment.spec import Run
    from sim_core.sweep.registration import registration_of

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
        **({"hypotheses_hash": fixed.hash} if (fixed := registration_of(plan)) else {}),
    }


def shared_options(
    out: Location | None,
    engine: str,
    workers: int | None,
    ray_address: str | None,
    changed_plugins: str | None,
    changed_models: str | None,
) -> dict[str, object]:
    """Return, by their flags, the options of every command that carries out runs."""
    return {
        "out": None if out is None else os.fspath(out),
        "engine": engine,
        "workers": workers,
        "ray-address": ray_address,
        "changed-plugins": changed_plugins,
        "changed-models": changed_models,
    }


def run_command(
    command: str,
    file: Runnable,
    options: Mapping[str, object],
    sets: Changes,
    sweeps: Changes,
    env: Mapping[str, str] | None = None,
    keys: Changes = None,
) -> tuple[int, dict[str, Any]]:
    """Return a command's exit code and JSON, or raise what kept it from starting."""
    search = [options[name] for name in ("minimize", "range") if name in options]
    with _as_file(file, sets, sweeps, keys or {}, search) as given:
        named = {**options, "out": options["out"] or given.out, "set": given.sets}
        flags = [
            f"--{name}" if value is True else f"--{name}={value}"
            for name, values in (named | {"sweep": given.sweeps}).items()
            for value in (values if isinstance(values, list) else [values])
            if value is not None and value is not False
        ]
        code, printed = call(
            [command, "--json", "--for-python", *flags, "--", str(given.file)], env
        )
    if code == 130:
        raise KeyboardInterrupt
    if "runs" not in printed or code == InputError.exit_code:
        kind = InputError if code == InputError.exit_code else SimsweepError
        raise kind(printed.get("error", f"simsweep ended with exit code {code}."))
    return code, printed


class _AsFile(NamedTuple):
    """An experiment as a command takes it. `out` is None where the file's name decides that."""

    file: Path
    sets: list[str]
    sweeps: list[str]
    out: Path | None


@contextlib.contextmanager
def _as_file(
    given: Runnable, sets: Changes, sweeps: Changes, keys: Mapping[str, Any], search: Any = ()
) -> Iterator[_AsFile]:
    _require_dicts(sets, sweeps)
    for key in (key for key in keys if key not in Experiment.__annotations__):
        hint = f"A parameter goes in `set`. {suggest(key, Experiment.__annotations__)}"
        raise InputError(f"{key!r} is neither an argument nor a key of an experiment. {hint}")
    lists = {path: list(_several(values)) for path, values in (sweeps or {}).items()}
    if isinstance(given, str | os.PathLike):
        yield _AsFile(Path(given), *assignments({**keys, **(sets or {})}, lists), None)
        return
    import msgspec

    from sim_core.resolve.reading import FROM_PYTHON
    from simsweep.python.experiments import convert

    converted = convert(given, keys, sets or {}, lists)
    with tempfile.TemporaryDirectory(prefix="simsweep-") as scratch:
        file = Path(scratch, "experiment").with_suffix(FROM_PYTHON)
        file.write_bytes(msgspec.json.encode(converted.experiment))
        changes = assignments(converted.sets, converted.sweeps)
        yield _AsFile(file, *changes, converted.default_out(*search))


def _several(values: Any) -> Iterable[Any]:
    is_one = isinstance(values, str | Mapping) or not isinstance(values, Iterable)
    return [values] if is_one else values


def assignments(sets: Changes, sweeps: Changes) -> tuple[list[str], list[str]]:
    """Return the values of --set and of --sweep. Raises `InputError`."""
    _require_dicts(sets, sweeps)
    return (
        [f"{path}={_spell(value)}" for path, value in (sets or {}).items()],
        [f"{path}={','.join(map(_spell, _several(of)))}" for path, of in (sweeps or {}).items()],
    )


def _require_dicts(*changes: Changes) -> None:
    if not all(isinstance(given, Mapping | None) for given in changes):
        raise InputError("`set` and `sweep` are dicts by dotted path, such as {'seed': 7}.")


def _spell(value: Any) -> str:
    def plain(other: Any) -> Any:
        return other.tolist() if hasattr(other, "tolist") else os.fspath(other)

    try:
        return json.dumps(value, default=plain, allow_nan=False)
    except (TypeError, ValueError):
        raise InputError(f"{value!r} is not a value that an experiment file could hold.") from None
