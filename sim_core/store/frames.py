"""The line format of every record in the store: `CHECKSUM FORMAT COMMIT COUNT JSON`.

Each line stands alone, so damage to a file costs only the lines that it touches. `COUNT` is the
number of lines in the commit, which shows when some are missing.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import msgspec
import xxhash

from sim_core.errors import InputError
from sim_core.store.disk import Folder

FORMAT = 1

_Record = TypeVar("_Record")


class Damaged(Exception):
    """The named file is missing, torn or altered."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


class Line(NamedTuple):
    """An intact line, and its `offset` and `size` in its file."""

    commit: int
    lines_in_commit: int
    body: bytes
    offset: int
    size: int


def checksum(content: bytes) -> str:
    """Return the hash that shows accidental damage. It is no defence against forgery."""
    return xxhash.xxh3_64_hexdigest(content)


def require_known(version: int, what: object) -> None:
    """Refuse something written in a later format than this release knows."""
    if version > FORMAT:
        raise InputError(
            f"{what} was written by a newer version of simsweep (format {version}; this one "
            f"reads up to {FORMAT}). Upgrade simsweep, or choose another folder."
        )


def frame(commit: int, records: Sequence[object]) -> bytes:
    """Return the lines of one commit."""
    head = b"%d %d %d " % (FORMAT, commit, len(records))
    bodies = (head + msgspec.json.encode(record) for record in records)
    return b"".join(b"%b %b\n" % (checksum(body).encode(), body) for body in bodies)


def unframe(content: bytes, name: str) -> Iterator[Line | None]:
    """Yield each line of a file, with None for a damaged one."""
    end = -1
    for line in content.split(b"\n"):
        end += len(line) + 1
        if not line:
            continue
        if checksum(line[17:]).encode() + b" " != line[:17]:
            yield None
            continue
        version, _, rest = line[17:].partition(b" ")
        require_known(int(version), name)
        commit, count, body = rest.split(b" ", 2)
        yield Line(int(commit), int(count), body, end - len(line), len(line))


def save(folder: Folder, name: str, record: object, *, private: bool = False) -> None:
    """Write a file that holds one record."""
    folder.replace(name, frame(0, [record]), private=private)


def load(folder: Folder, name: str, kind: type[_Record]) -> _Record:
    """Read a file that `save` wrote. Raises `FileNotFoundError` or `Damaged`."""
    lines = list(unframe(folder.read(name), name))
    if len(lines) != 1 or lines[0] is None:
        raise Damaged(name)
    return msgspec.json.decode(lines[0].body, type=kind)


def read_checked(
    folder: Folder, name: str, expected: str, offset: int = 0, size: int = -1
) -> bytes:
    """Return a data file's bytes, or raise `Damaged` if they lack the `expected` checksum."""
    try:
        content = folder.read(name, offset, size)
    except FileNotFoundError:
        raise Damaged(name) from None
    if checksum(content) != expected:
        raise Damaged(name)
    return content
