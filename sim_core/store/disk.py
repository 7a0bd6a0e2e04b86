"""Whole, durable files in a local folder, built from a handful of disk operations."""

import contextlib
import errno
import fcntl
import os
import re
import socket
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from sim_core.errors import InputError, StoreUnwritable
from sim_core.store.address import Address

SCRATCH = "store/tmp"

# How file systems say that they lack an operation. Cray's DVS and others give the kernel's own 524.
UNSUPPORTED = {errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS, errno.ENOLCK, errno.EINVAL, 524}

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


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
    This one is on a disk. `open_folder` may give its subclass for S3, so `root` is for messages.
    """

    is_remote = False

    def __init__(self, root: Path, disk: Disk | None = None) -> None:
        self.root: Path | Address = root
        self.disk = disk or Disk()
        self._path = root
        self._made: set[Path] = set()

    @property
    def identity(self) -> str:
        """Text that is the same however the folder was spelled, and differs for any other."""
        return f"{socket.gethostname()} {self._path.resolve()}"

    def settings(self, *, with_credentials: bool) -> dict[str, str]:
        """Return the environment variables that another process needs to open the folder."""
        return {}

    def read(self, name: str, offset: int = 0, length: int = -1) -> bytes:
        """Return a file's bytes, or a range of them."""
        return self.disk.read(self._path / name, offset, length)

    def names(self, folder: str) -> list[str]:
        """Return the sorted names in a folder, leaving out hidden ones."""
        try:
            return sorted(n for n in self.disk.names(self._path / folder) if not n.startswith("."))
        except FileNotFoundError:
            return []

    def create(self, name: str, content: bytes) -> bool:
        """Write a file only if there is none of that name, and return whether it was written."""
        # Beside its target, since AFS and older BeeGFS link only within one folder.
        with self._staged(name, content, 0o666, beside=True) as (staged, target):
            try:
                self.disk.link(staged, target)
            except FileExistsError:
                return False
            except OSError as error:
                if error.errno in {errno.EPERM, errno.EXDEV, *UNSUPPORTED}:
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
        with self._writing(name):
            self.disk.unlink(self._path / name)

    def swap(self, old: Sequence[str], new: Mapping[str, str]) -> None:
        """Remove files from one folder, and only then give the keys of `new` their names in it."""
        with self._writing(old[0]):
            folder = (self._path / old[0]).parent
            for name in old:
                self.disk.unlink(self._path / name)
            self.disk.sync(folder)
            for source, target in new.items():
                self.disk.rename(self._path / source, self._path / target)
            self.disk.sync(folder)

    def each(self, use: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        """Do as `map` does, but with a few items at once where a file is slow to reach."""
        return map(use, items)

    @contextlib.contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """Hold a lock that this process's death frees, or raise `BlockingIOError`."""
        with contextlib.ExitStack() as stack:
            self._make(self._path / SCRATCH)
            # `is_locked` holds the lock for an instant, so one refusal proves nothing.
            for _ in range(10):
                with contextlib.suppress(BlockingIOError):
                    stack.enter_context(self.disk.lock(self._path / name))
                    break
                time.sleep(0.05)
            else:
                raise BlockingIOError
            yield

    def is_locked(self, name: str, *, untouched: bool = False) -> bool:
        """Return whether anyone holds that lock now, by taking it for an instant.

        To leave it `untouched`, the system is asked. Linux lists no holder in another container.
        """
        if untouched:
            return self._has_listed_holder(name)
        try:
            with self.disk.lock(self._path / name):
                return False
        except OSError as error:
            return isinstance(error, BlockingIOError)

    def _has_listed_holder(self, name: str) -> bool:
        try:
            with (self._path / name).open("rb") as file:
                inode = os.fstat(file.fileno()).st_ino
                os.lockf(file.fileno(), os.F_TEST, 0)  # This sees an flock on macOS and over NFS.
            listed = Path("/proc/locks").read_text()
        except OSError as error:
            return error.filename is None and error.errno in (errno.EAGAIN, errno.EACCES)
        return bool(re.search(rf"FLOCK .* \w+:\w+:{inode} ", listed))

    def _make(self, folder: Path) -> None:
        """Make a folder and its parents, durably."""
        if folder in self._made:
            return
        if self._path in folder.parents:
            self._make(folder.parent)
        try:
            self.disk.mkdir(folder)
        except FileNotFoundError:
            self._make(folder.parent)
            self.disk.mkdir(folder)
        with contextlib.suppress(PermissionError):  # A folder above ours need not be readable.
            self.disk.sync(folder.parent)
        self._made.add(folder)

    @contextlib.contextmanager
    def _writing(self, name: str) -> Iterator[None]:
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
    def _staged(
        self, name: str, content: bytes, mode: int, *, beside: bool = False
    ) -> Iterator[tuple[Path, Path]]:
        target, unique = self._path / name, uuid.uuid4().hex
        staged = target.with_name(f".{unique}") if beside else self._path / SCRATCH / unique
        with self._writing(name):
            try:
                self._make(staged.parent)
                self._make(target.parent)
                self.disk.write(staged, content, mode)
                self.disk.sync(staged)
                yield staged, target
            finally:
                self.disk.unlink(staged)
