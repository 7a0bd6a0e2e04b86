"""What an output folder holds, and who may write to it."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from sim_core.errors import InputError
from sim_core.store.address import address_in
from sim_core.store.disk import SCRATCH, UNSUPPORTED, Folder
from sim_core.store.frames import FORMAT, require_known
from sim_core.store.log import Log
from sim_core.store.remote import RemoteFolder

MARKER = "store/format.json"
LOCK = "store/lock"
EXPERIMENT = "store/experiment"
SOURCE = "store/source"
SPEND = "store/spend"
TABLE_INDEX = "store/tables"
INPUTS = "store/inputs"
JOBS = "store/jobs"
COMMITS = "store/commits"
JOURNAL = "store/journal"
BATCHES = "store/batches"
SHARDS = "store/shards"
CHECKPOINTS = "store/checkpoints"
TABLES = "tables"


class ForeignFolder(InputError):
    """The folder holds files that are not simsweep's."""


def commit_log(folder: Folder, attempt: str) -> Log:
    """Return the log of one job attempt's progress."""
    return Log(folder, f"{COMMITS}/{attempt}")


def journal_log(folder: Folder, attempt: str) -> Log:
    """Return the log of one job attempt's model replies."""
    return Log(folder, f"{JOURNAL}/{attempt}")


def attempts(folder: Folder, under: str) -> list[str]:
    """Return the attempts that have an entry in the folder `under`, oldest first."""
    return sorted(filter(str.isdecimal, folder.names(under)), key=int)


def holds_store(folder: Folder) -> bool:
    """Return whether `folder` holds a store, or False if it is empty or absent.

    Raises `InputError` if it holds anything else, or a store of a later format.
    """
    try:
        entries = folder.names("")
        inside = set(folder.names("store")) if "store" in entries else set()
    except OSError as error:
        raise InputError(f"{folder.root} cannot be used as a folder: {error.strerror}.") from None
    if {"format.json", "lock"} <= inside or {"experiment", "commits"} <= inside:
        require_known(_marked_format(folder) or FORMAT, folder.root)
        return True
    if entries and (entries != ["store"] or not inside <= {"lock", "tmp", "format.json"}):
        raise ForeignFolder(
            f"{folder.root} holds other files (such as {entries[0]!r}) and no results of "
            "simsweep. Choose a new or empty folder."
        )
    return False


@contextlib.contextmanager
def owned(folder: Folder) -> Iterator[list[str]]:
    """Be the folder's one owner, making it if need be. Gives the names of any files it mended."""
    existed = holds_store(folder)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(folder.locked(LOCK))
        except BlockingIOError:
            raise InputError(
                f"{folder.root} is in use: another sweep is running there. Wait for it, or choose "
                "another --out."
            ) from None
        except OSError as error:
            if error.errno in UNSUPPORTED:
                raise InputError(
                    f"{folder.root} is on a file system without file locks (flock), which keep "
                    "two sweeps from writing there at once. Choose an --out on another, such as "
                    "the cluster's scratch space, or an s3:// address."
                ) from None
            raise InputError(f"Cannot write to {folder.root}: {error.strerror}.") from None
        if not folder.is_remote:  # So that a lack of hard links shows before any call is paid for.
            folder.create(f"{SCRATCH}/trial", b"")
        for name in folder.names(SCRATCH):
            folder.delete(f"{SCRATCH}/{name}")
        unmarked = _marked_format(folder) is None
        if unmarked:
            folder.replace(MARKER, json.dumps({"format": FORMAT}).encode())
        yield [MARKER] if existed and unmarked else []


def is_busy(folder: Folder, *, untouched: bool = False) -> bool:
    """Return whether a sweep owns the folder now. `untouched` is as for `Folder.is_locked`."""
    return folder.is_locked(LOCK, untouched=untouched)


def _marked_format(folder: Folder) -> int | None:
    try:
        version = json.loads(folder.read(MARKER))["format"]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    return version if type(version) is int and version >= 1 else None


def open_folder(path: str | Path, lent: Mapping[str, str] | None = None) -> Folder:
    """Return the folder at a path or an `s3://` address. It need not exist.

    `lent` is what another process's `Folder.settings` gave.
    """
    if address := address_in(str(path)):
        return RemoteFolder(address, lent or {})
    return Folder(Path(path).expanduser().absolute())
