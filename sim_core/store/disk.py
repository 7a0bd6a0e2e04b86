"""Whole, durable files in a local folder, built from a handful of disk operations."""

import contextlib
import errno
import fcntl
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

from sim_core.errors import InputError, StoreUnwritable

SCRATCH = "store/tmp"


class Disk:
    """The operating system's operations, each promising no more than POSIX does."""

    def read(self, path: Path, offset: int = 0, length: int = -1) -> bytes:
        """Return a file's bytes, or a range of them."""
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)

    def names(self, folder: Path) -> list[str]:
        """Return what a folder holds."""
        return [path.name for path in folder.iterdir()]

    def write(self, path: Path, content: bytes, mode: int) -> None:
        """Make a new file."""
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)

    def sync(self, path: Path) -> None:
        """Make a file's bytes, or a folder's entries, survive a power cut."""
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def link(self, source: Path, target: Path) -> None:
        """Give a file a second name, or raise `FileExistsError`."""
        os.link(source, target)

    def rename(self, source: Path, target: Path) -> None:
        """Move a file over whatever is at `target`."""
        source.replace(target)

    def unlink(self, path: Path) -> None:
        """Remove a file, if it is there."""
        path.unlink(missing_ok=True)

    def mkdir(self, folder: Path) -> None:
        """Make a folder whose parent exists, unless it is there."""
        folder.mkdir(exist_ok=True)

    @contextlib.contextmanager
    def lock(self, path: Path) -> Iterator[None]:
        """Hold a lock that ends with this process, or raise `BlockingIOError`."""
        with path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield


class Folder:
    """Files under `root`, by relative name. A write is whole and durable once it returns.

    Reading a missing file raises `FileNotFoundError`; a failed write raises `StoreUnwritable`.
    """

    def __init__(self, root: Path, disk: Disk | None = None) -> None:
        self.root = root
        self.disk = disk or Disk()
        self._made: set[Path] = set()

    def read(self, name: str, offset: int = 0, length: int = -1) -> bytes:
        """Return a file's bytes, or a range of them."""
        return self.disk.read(self.root / name, offset, length)

    def names(self, folder: str) -> list[str]:
        """Return the sorted names in a folder, leaving out hidden ones."""
        try:
            return sorted(n for n in self.disk.names(self.root / folder) if not n.startswith("."))
        except FileNotFoundError:
            return []

    def create(self, name: str, content: bytes) -> bool:
        """Write a file only if there is none of that name, and return whether it was written."""
        with self._staged(name, content, 0o666) as (staged, target):
            try:
                self.disk.link(staged, target)
            except FileExistsError:
                return False
            except OSError as error:
                if error.errno in (errno.EPERM, errno.EOPNOTSUPP):
                    raise InputError(
                        f"{self.root} is on a file system without hard links, which commits "
                        "need. Choose another --out."
                    ) from None
                raise
            self.disk.sync(target.parent)
            return True

    def replace(self, name: str, content: bytes, *, private: bool = False) -> None:
        """Write a file over any of that name. Only this user can read a `private` one."""
        with self._staged(name, content, 0o600 if private else 0o666) as (staged, target):
            self.disk.rename(staged, target)
            self.disk.sync(target.parent)

    def delete(self, name: str) -> None:
        """Remove a file. After a power cut it may be back."""
        with self.writing(name):
            self.disk.unlink(self.root / name)

    def make(self, folder: Path) -> None:
        """Make a folder and its parents, durably."""
        if folder in self._made:
            return
        if self.root in folder.parents:
            self.make(folder.parent)
        try:
            self.disk.mkdir(folder)
        except FileNotFoundError:
            self.make(folder.parent)
            self.disk.mkdir(folder)
        with contextlib.suppress(PermissionError):  # A folder above ours need not be readable.
            self.disk.sync(folder.parent)
        self._made.add(folder)

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[None]:
        """Report an `OSError` of the block as `StoreUnwritable`."""
        try:
            yield
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            raise StoreUnwritable(
                f"Cannot write {self.root / name}: {error.strerror}. "
                + ("The disk is full. Free some space" if full else "Mend that")
                + ", then run the same command to continue."
            ) from None

    @contextlib.contextmanager
    def _staged(self, name: str, content: bytes, mode: int) -> Iterator[tuple[Path, Path]]:
        staged, target = self.root / SCRATCH / uuid.uuid4().hex, self.root / name
        with self.writing(name):
            try:
                self.make(staged.parent)
                self.make(target.parent)
                self.disk.write(staged, content, mode)
                self.disk.sync(staged)
                yield staged, target
            finally:
                self.disk.unlink(staged)
