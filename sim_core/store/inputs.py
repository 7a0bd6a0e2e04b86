"""The store's record of plug-ins' inputs: their files, folders, packages and variables.

An input has a name, such as `file ../data/rates.csv`, and a value, such as a hash or a version.
Records are only ever added, each for some plug-in hashes.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from sim_core.store.disk import Folder
from sim_core.store.frames import Damaged, load, save
from sim_core.store.layout import INPUTS

UNKNOWN = ""
"""The value of an input that is used, and that the folder's owner is yet to look at."""
WRITTEN = "written"
"""The value of a file that the plug-in makes itself, such as a log or a cache. It is no input."""

Known = dict[str, set[str]]
"""Every value that is recorded for each input."""


class _InputsRecord(Struct, frozen=True):
    codes: list[str]
    values: dict[str, str]


def add_inputs(folder: Folder, name: str, codes: Sequence[str], values: Mapping[str, str]) -> None:
    """Write the record `name`. Raises `StoreUnwritable`."""
    save(folder, f"{INPUTS}/{name}", _InputsRecord(list(codes), dict(values)))


def read_inputs(
    folder: Folder, on_damage: Callable[[str], None] = lambda name: None
) -> dict[str, Known]:
    """Return what is known, by plug-in hash."""
    known: dict[str, Known] = defaultdict(lambda: defaultdict(set))
    for name in folder.names(INPUTS):
        try:
            record = load(folder, f"{INPUTS}/{name}", _InputsRecord)
        except Damaged as damage:
            on_damage(damage.name)
            continue
        for code in record.codes:
            for key, value in record.values.items():
                known[code][key].add(value)
    return known


def contradicts(value: str, recorded: set[str]) -> bool:
    """Return whether an input was ever recorded with another value."""
    return WRITTEN not in recorded and bool(recorded - {UNKNOWN, value})
