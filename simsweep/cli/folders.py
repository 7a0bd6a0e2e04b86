"""The output folder of a command without `--out`, which must not be another experiment's."""

import contextlib
import os
from pathlib import Path

from sim_core.errors import InputError
from sim_core.experiment.spec import Plan
from sim_core.store import layout
from sim_core.store.disk import Folder
from sim_core.store.frames import Damaged, load, save
from sim_core.store.opening import last_given
from simsweep.library import EXPERIMENT


def default_out(file: Path) -> Path:
    """Return where results go if --out is not given."""
    is_generic = file.name == EXPERIMENT and file.absolute().parent != Path.cwd()
    return Path("results", file.resolve().parent.name if is_generic else file.stem)


def record_source(folder: Folder, file: Path) -> None:
    """Note which file a local folder's experiment came from. Call this as the folder's owner."""
    if not folder.is_remote and _recorded_source(folder) != (source := _source(folder, file)):
        save(folder, layout.SOURCE, source)


def refuse_unrelated(folder: Folder, file: Path, plan: Plan) -> None:
    """Raise `InputError` if `folder` holds another experiment than `file`, edited or not."""
    given = last_given(folder)
    if given is None or not layout.attempts(folder, layout.COMMITS):
        return
    earlier, source = given.plan, _recorded_source(folder)
    theirs, ours = ({condition.identity for condition in of.conditions} for of in (earlier, plan))
    if source is None:  # As in a folder that the router wrote, or that came from a bucket.
        is_related = bool(theirs & ours) or earlier.origin.values == plan.origin.values
    elif source == _source(folder, file):
        is_alike = earlier.name == plan.name and bool(_parts(earlier) & _parts(plan))
        is_related = bool(theirs & ours) or is_alike
    else:  # A file that was moved or copied takes no run out of the tables.
        is_related = theirs <= ours and earlier.replicates <= plan.replicates
    if not is_related:
        origin = f" from {Path(str(folder.root), os.fsdecode(source)).resolve()}" if source else ""
        raise InputError(
            f"{folder.root} holds the results of another experiment, {earlier.name!r}{origin}. "
            "Give this one a folder of its own with --out. To replace the tables there, give "
            "that folder as --out."
        )


def _source(folder: Folder, file: Path) -> bytes:
    """Return the way from the folder to the file, which holds when the two move together."""
    return os.fsencode(
        os.path.relpath(file.expanduser().resolve(), Path(str(folder.root)).resolve())
    )


def _recorded_source(folder: Folder) -> bytes | None:
    with contextlib.suppress(FileNotFoundError, Damaged):
        return load(folder, layout.SOURCE, bytes)
    return None


def _parts(plan: Plan) -> set[tuple[str, str]]:
    specs = [condition.spec for condition in plan.conditions]
    modules = {("module", module.name) for spec in specs for module in spec.modules}
    return modules | {("group", group.name) for spec in specs for group in spec.groups}
