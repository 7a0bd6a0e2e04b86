"""`plan`, `bundle` and `replay`, for Python."""

import os
from pathlib import Path
from typing import Any, Literal

from sim_core.errors import InputError
from sim_core.store.layout import open_folder
from simsweep.api import Changes, Runnable, run_command, shared_options
from simsweep.results import Location


def plan(
    file: Runnable,
    out: Location | None = None,
    *,
    pilot: int | None = None,
    set: Changes = None,  # noqa: A002  (named as the flag is)
    sweep: Changes = None,
    engine: Literal["ray", "local"] = "ray",
    workers: int | None = None,
    ray_address: str | None = None,
    changed_plugins: Literal["keep", "redo"] | None = None,
    changed_models: Literal["keep", "redo"] | None = None,
    **keys: Any,
) -> dict[str, Any]:
    """Return what `simsweep plan --json` prints. Only a `pilot` calls models.

    Raises `InputError` for bad input. A pilot that pauses raises nothing, and adds the key `error`.
    """
    options = {
        **shared_options(out, engine, workers, ray_address, changed_plugins, changed_models),
        "pilot": pilot,
    }
    return run_command("plan", file, options, set, sweep, keys=keys)[1]


def bundle(out: Location, file: Location, *, keep_paths: bool = False) -> dict[str, Any]:
    """Write the results in `out` as the bundle `file`, and return what `--json` prints.

    Raises `InputError`, or `SimsweepError` if the file cannot be written.
    """
    from sim_core.publishing.bundle import write_bundle

    if "://" in os.fspath(file):
        raise InputError(f"{file}: a bundle is written to a local file, not to an address.")
    folder, target = open_folder(os.fspath(out)), Path(file).expanduser()
    return write_bundle(folder, target, keep_paths=keep_paths)._asdict()


def replay(source: Location, *, trust: bool = False) -> dict[str, Any]:
    """Replay an output folder or a bundle, and return what `simsweep replay --json` prints.

    A difference raises nothing: see `identical`. Raises `InputError` for an altered bundle, and
    for code without `trust`.
    """
    from sim_core.publishing import replay as replaying

    return replaying.replay(os.fspath(source), trust=trust).as_json()
